"""Asking for gradients: `backward` and `grad`."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from cldiff.ops.arguments import as_list, wrap_like
from cldiff.tape.backward import Leaf, Target, gradients
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, constant, mode, recording
from cldiff.tensors.core import unwrap, wrap, write
from cldiff.transforms.gradients import CachedWalk
from cldiff.transforms.mapping import Batch, Unbatchable

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


class GradientListener(Protocol):
    """Something that acts on gradients before the optimizer does, say to average them."""

    def gradients_ready(self, tensors: list[Tensor]) -> None:
        """Take the tensors whose `grad` a call of `backward` has just changed."""


after_backward: weakref.WeakSet[GradientListener] = weakref.WeakSet()


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add the gradients of `tensors` to the `grad` of the leaves, or of `inputs` alone."""
    if regime.batch is not None:
        raise Unbatchable("vmap: backward() cannot fill in a `grad` for each example; use grad()")
    if inputs is not None and not (inputs := as_list(inputs)):
        raise RuntimeError("backward: `inputs` cannot be empty")
    chosen = None if inputs is None else {target_of(x): x for x in as_list(inputs)}
    found = _differentiate(tensors, grad_tensors, chosen, retain_graph, create_graph)
    changed = []
    with recording(create_graph):
        for target, gradient in found.items():
            owner = chosen[target] if chosen else cast("Leaf", target).owner()
            # A leaf may have been frozen since the forward pass.
            if owner is not None and (chosen or owner._leaf is not None):
                if not (chosen and vars(owner).get("_retains_grad")):
                    accumulate(owner, gradient)
                changed.append(owner)
    if after_backward:
        for listener in list(after_backward):
            listener.gradients_ready(changed)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradients of `outputs` with respect to `inputs`, leaving `grad` alone.

    With `is_grads_batched`, `grad_outputs` and the results have a first axis of separate cases.
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported; use backward()")
    tensors = as_list(inputs)
    targets = [target_of(tensor) for tensor in tensors]
    differentiate = _differentiate_batch if is_grads_batched else _differentiate
    found = differentiate(outputs, grad_outputs, set(targets), retain_graph, create_graph)
    cases = as_list(grad_outputs)[0]._shape[:1] if is_grads_batched else ()
    results: list[Tensor | None] = []
    for position, (tensor, target) in enumerate(zip(tensors, targets, strict=True)):
        if target in found:
            with recording(create_graph):
                results.append(wrap(found[target]))
        elif materialize_grads:
            results.append(wrap(constant(0, tensor.dtype, cases + tensor._shape)))
        elif allow_unused:
            results.append(None)
        else:
            raise RuntimeError(
                f"grad: the differentiated tensor at index {position} appears to not have been "
                "used in the graph; set allow_unused=True if that is intended"
            )
    return tuple(results)


def target_of(tensor: Tensor) -> Target:
    """Return where on the tape a tensor's gradient arrives."""
    _announce()
    if not tensor.requires_grad:
        raise RuntimeError("one of the differentiated tensors does not require grad")
    return tensor._leaf or unwrap(tensor)


def _announce() -> None:
    if regime.capture is not None:
        regime.capture.differentiate()


def _differentiate(
    outputs: Any, seeds: Any, targets: Any, retain_graph: bool | None, create_graph: bool
) -> dict[Target, Value]:
    _announce()
    outputs = as_list(outputs)
    seeds = [None] * len(outputs) if seeds is None else as_list(seeds)
    if len(seeds) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors but {len(seeds)} gradients")
    pairs = []
    for position, (output, seed) in enumerate(zip(outputs, seeds, strict=True)):
        with recording(True):
            value = unwrap(output)
            pairs.append((value, _seed(position, value, seed)))
    retain = create_graph if retain_graph is None else retain_graph
    return gradients(
        pairs, targets, retain_graph=retain, create_graph=create_graph, walk=CachedWalk
    )


def _differentiate_batch(
    outputs: Any, seeds: Any, targets: Any, retain_graph: bool | None, create_graph: bool
) -> dict[Target, Value]:
    given: list[Any] = [None] if seeds is None else as_list(seeds)
    sizes = {x._shape[0] if x is not None and x._shape else None for x in given}
    if len(sizes) != 1 or None in sizes:
        raise RuntimeError("grad: with is_grads_batched, all grad_outputs need the same first size")
    batch = Batch(cast("int", sizes.pop()))
    with recording(create_graph):
        with batch.entered():
            examples = [wrap(batch.example_of(unwrap(seed))) for seed in given]
            found = _differentiate(outputs, examples, targets, retain_graph, create_graph)
        return dict(zip(found, batch.results([*found.values()]), strict=True))


def _seed(position: int, output: Value, seed: Tensor | None) -> Value:
    if output.record is None:
        raise RuntimeError(
            f"element {position} of tensors does not require grad and does not have a grad_fn"
        )
    if seed is None:
        if output.size != 1:
            raise RuntimeError(
                f"grad can be implicitly created only for scalar outputs, not shape {output.shape}"
            )
        return constant(1, output.dtype, output.shape)
    if seed._shape != output.shape:
        raise RuntimeError(
            f"mismatch in shape: gradient {position} has shape {seed._shape}, "
            f"but its output has shape {output.shape}"
        )
    return unwrap(seed).cast(output.dtype)


def clear_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    """Forget the gradients of some tensors, or fill them with zeros."""
    for tensor in tensors:
        if set_to_none:
            tensor.grad = None
        elif (gradient := tensor.grad) is not None:
            with recording(False):
                (gradient.detach_() if gradient.requires_grad else gradient).zero_()


def accumulate(tensor: Tensor, gradient: Value) -> None:
    """Add a gradient to a tensor's `grad`."""
    earlier = tensor.grad
    if not mode.recording:
        gradient = gradient.detached()
    if gradient.device is not tensor._storage.value.device and not gradient.record:
        gradient = gradient.alias()
        gradient.device = tensor._storage.value.device or gradient.device
    if earlier is None:
        tensor.grad = wrap_like(gradient, tensor)
    elif mode.recording:
        tensor.grad = wrap_like(unwrap(earlier) + gradient, earlier)
    else:
        write(earlier, unwrap(earlier) + gradient)
