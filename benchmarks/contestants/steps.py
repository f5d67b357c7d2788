"""The steps of every workload, written once for cldiff and PyTorch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks import models
from benchmarks.contestants import Case
from benchmarks.models import Library, Module, Tensor
from benchmarks.workloads import Chain, Matmul, Operation, Training, weight_source

Step = Callable[..., Sequence[Tensor]]


def unchanged(value: Any) -> Any:
    """Return `value`."""
    return value


def readable(library: Library, tensor: Tensor) -> Tensor:
    """Return a tensor in a type that NumPy has."""
    return tensor.float() if tensor.dtype == library.bfloat16 else tensor


def initialised(library: Library, network: Training) -> Module:
    """Build a network with the weights that every contestant starts from."""
    model, draw = network.build(library), weight_source()
    with library.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1:
                parameter.copy_(library.tensor(draw(tuple(parameter.shape))))
            elif name.endswith("bias"):
                parameter.zero_()
    return model


def make_step(
    library: Library,
    case: Case,
    *,
    place: Callable[[Any], Any] = unchanged,
    compile_forward: Callable[[Any], Any] = unchanged,
    **adam_options: bool,
) -> tuple[Step, list[Tensor]]:
    """Return the step of a case and its arguments.

    `place` moves a tensor or a model to its device and layout, and `compile_forward` wraps a
    network's forward pass and loss.
    """
    workload = case.workload
    tensors = [place(library.tensor(array)) for array in workload.arrays()]
    match workload:
        case Training():
            model = place(initialised(library, workload))
            adam = getattr(library.optim, workload.optimizer)
            optimizer = adam(model.parameters(), lr=workload.learning_rate, **adam_options)
            cross_entropy = library.nn.functional.cross_entropy
            loss_of = compile_forward(lambda x, labels: cross_entropy(model(x), labels))
            if workload.precision == "bfloat16":
                # A CUDA graph cannot hold PyTorch's cache of converted weights.
                where = tensors[0].device.type
                loss_of = library.autocast(where, library.bfloat16, cache_enabled=False)(loss_of)

            def train(x: Tensor, labels: Tensor) -> list[Tensor]:
                optimizer.zero_grad()
                loss = loss_of(x, labels)
                loss.backward()
                optimizer.step()
                if case.contestant.plain:
                    loss.item()
                return [loss.detach()]

            return train, tensors
        case Chain():

            def differentiate(x: Tensor, y: Tensor) -> list[Tensor]:
                value = models.chain(library, x, y)
                return [value.detach(), *library.autograd.grad(value, (x, y))]

            return differentiate, [tensor.requires_grad_() for tensor in tensors]
        case Matmul(precision="bfloat16"):
            return workload.multiply, [tensor.to(library.bfloat16) for tensor in tensors]
        case Matmul():
            return workload.multiply, tensors
        case Operation():
            return functools.partial(workload.function, library), tensors


def matmul_precision(case: Case) -> str:
    """Return the argument of `set_float32_matmul_precision` for a case."""
    return "high" if getattr(case.workload, "precision", "") == "tf32" else "highest"
