"""Who is timed, and on what. Each module here imports one library and prepares its jobs."""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workloads import (
    LARGE_NETWORKS,
    Chain,
    Matmul,
    Operation,
    Training,
    Workload,
    workloads,
)


class UnavailableError(Exception):
    """A peer is installed, but cannot use the device."""


@dataclass(frozen=True)
class Job:
    """A workload that is ready to run in one library."""

    description: str  # of the library's version and its device
    step: Callable[[], Sequence[Any]]  # starts the work and returns its results
    wait: Callable[[Sequence[Any]], object]  # until these results, and all before them, are done
    read: Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class Contestant:
    """A library, used in one way."""

    name: str
    library: str
    kinds: tuple[type, ...]
    compiled: bool = False
    plain: bool = False  # waits for every step, as a loop with loss.item() does
    graphed: bool = False  # replays a CUDA graph

    def layouts(self, workload: Workload, device: str) -> tuple[str, ...]:
        """List the image layouts in which to run `workload`: none where it takes no part."""
        if not isinstance(workload, self.kinds) or (self.graphed and device != "gpu"):
            return ()
        if self.library == "tinygrad" and workload.name not in ("mlp", "cnn"):
            return ()
        if self.library == "jax" and workload.name in LARGE_NETWORKS:
            return ()
        if self.library == "numpy" and device != "cpu":
            return ()
        if self.library == "jax" and workload.name == "cnn":
            return ("nchw", "nhwc", "nhwc-tiles")  # the last pools by reshaping into 2x2 tiles
        user_chooses = self.library in ("torch", "jax")
        if user_chooses and isinstance(workload, Training) and workload.reads_images:
            is_large_on_gpu = device == "gpu" and workload.name in LARGE_NETWORKS
            return ("nhwc",) if is_large_on_gpu else ("nchw", "nhwc")
        return ("default",)


# In running order. The first to run a workload gives the results that the others must match,
# and the slowest to compile come last.
CONTESTANTS = (
    Contestant("numpy", "numpy", (Matmul,)),
    Contestant("torch", "torch", (Training, Chain, Matmul)),
    Contestant("torch-plain", "torch", (Training, Chain, Operation), plain=True),
    Contestant("torch-graph", "torch", (Training,), graphed=True),
    Contestant("cldiff", "cldiff", (Training, Chain, Matmul), compiled=True),
    Contestant("cldiff-plain", "cldiff", (Training, Chain, Operation), plain=True),
    Contestant("jax", "jax", (Training, Chain), compiled=True),
    Contestant("tinygrad", "tinygrad", (Training,), compiled=True),
    Contestant("torch-compile-graph", "torch", (Training,), compiled=True, graphed=True),
    Contestant("torch-compile", "torch", (Training, Chain), compiled=True),
)


@dataclass(frozen=True)
class Case:
    """One contestant on one workload."""

    contestant: Contestant
    workload: Workload
    device: str
    layout: str = "default"

    @property
    def name(self) -> str:
        """A name such as cnn/torch/nhwc."""
        return f"{self.workload.name}/{self.contestant.name}/{self.layout}".removesuffix("/default")

    @property
    def is_default(self) -> bool:
        """Whether it runs when no workloads are named."""
        return self.device == "gpu" or self.workload.name not in LARGE_NETWORKS

    @property
    def waits_for_each_step(self) -> bool:
        """Whether the timer must. A plain training step has its own wait, in loss.item()."""
        return self.contestant.plain and not isinstance(self.workload, Training)

    def prepare(self) -> Job:
        """Import the library, and put the workload's arrays on the device."""
        return importlib.import_module(f"{__name__}.with_{self.contestant.library}").prepare(self)


def cases(device: str) -> list[Case]:
    """List the cases of cldiff and of every installed peer."""
    return [
        Case(contestant, workload, device, layout)
        for contestant in CONTESTANTS
        if contestant.library == "cldiff" or importlib.util.find_spec(contestant.library)
        for workload in workloads(device)
        for layout in contestant.layouts(workload, device)
    ]
