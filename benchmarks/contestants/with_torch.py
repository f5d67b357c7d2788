"""PyTorch: eager or compiled, with or without a CUDA graph."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from benchmarks import models
from benchmarks.contestants import Case, Job, UnavailableError
from benchmarks.contestants.steps import Step, make_step, matmul_precision, readable, unchanged
from benchmarks.workloads import Chain


class GraphedStep:
    """A step that runs normally until its state exists, and from then on replays a CUDA graph."""

    WARM_UP_STEPS = 3

    def __init__(self, step: Step) -> None:
        self.step = step
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self) -> Sequence[torch.Tensor]:
        """Take one step."""
        self.calls += 1
        if self.calls <= self.WARM_UP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                results = self.step()
            torch.cuda.synchronize()
            return results
        if self.calls == self.WARM_UP_STEPS + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.results = self.step()
        self.graph.replay()
        return self.results


def whole_chain(x: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
    """Differentiate the chain as one graph, which compiles to faster code than autograd's two."""
    differentiate = torch.func.grad_and_value(lambda x, y: models.chain(torch, x, y), (0, 1))
    gradients, value = differentiate(x, y)
    return [value, *gradients]


def prepare(case: Case) -> Job:
    """Prepare a case, with fused Adam and with TF32 off unless the workload asks for it."""
    on_gpu, contestant = case.device == "gpu", case.contestant
    if on_gpu and not torch.cuda.is_available():
        raise UnavailableError("PyTorch finds no CUDA device")
    torch.set_float32_matmul_precision(matmul_precision(case))
    torch.backends.cudnn.allow_tf32 = matmul_precision(case) == "high"
    torch.backends.cudnn.benchmark = True
    if contestant.compiled:
        torch.compiler.reset()  # else later models would pass the limit on recompiling

    def place(value: Any) -> Any:
        value = value.to("cuda" if on_gpu else "cpu")
        if case.layout == "nhwc" and (isinstance(value, torch.nn.Module) or value.ndim == 4):
            return value.to(memory_format=torch.channels_last)
        return value

    compile_forward: Any = torch.compile(dynamic=False) if contestant.compiled else unchanged
    step, arguments = make_step(
        torch,
        case,
        place=place,
        compile_forward=compile_forward,
        fused=True,
        capturable=contestant.graphed,
    )
    if contestant.compiled and isinstance(case.workload, Chain):
        step, arguments = torch.compile(whole_chain), [tensor.detach() for tensor in arguments]
    step = functools.partial(step, *arguments)
    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads"
    return Job(
        f"PyTorch {torch.__version__} on {hardware}",
        GraphedStep(step) if contestant.graphed else step,
        wait=(lambda _: torch.cuda.synchronize()) if on_gpu else unchanged,
        read=lambda tensor: readable(torch, tensor).cpu().numpy(),
    )
