"""A compiled graph. It is plain data, which `execution` builds and runs."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from cldiff.builder.assembly import Assembly, Part
from cldiff.compiler.target import Target
from cldiff.dtypes import DType
from cldiff.graph.node import Node
from cldiff.runtime.profiling import Work

if TYPE_CHECKING:
    from cldiff.compiler.memory import Slot

_MOST_SPECIALISATIONS = 8
_MOST_BYTES_AN_OPERATION = 32
_TENSOR_CORES_SPEEDUP = 10


class Argument(NamedTuple):
    """A kernel argument: the buffer at a place or, with a dtype, the scalar at a graph position."""

    place: int
    dtype: DType | None
    identity: int = 0

    def __hash__(self) -> int:
        # A buffer's place depends on sizes, which a hash would fix.
        return self.place if self.dtype else self.identity


class Launch(NamedTuple):
    """One kernel's tasks. `copied` has the two places of a launch that only copies.

    `in_place` pairs an input's place with that of the output from which the kernel reads it.
    `assembly` is the parts as a kernel, which at first takes its sizes from a table. A kernel
    that `repeats` is told which turn it is by its global offset.
    """

    label: str
    parts: list[Part]
    work: Work
    copied: tuple[int, int] | None
    reports_faults: bool
    in_place: list[tuple[int, int]]
    assembly: Assembly
    repeats: int = 1

    @property
    def uses_tensor_cores(self) -> bool:
        """Whether any of its routines does."""
        return any(part.code.has_tiles for part in self.parts)

    def seconds(self, target: Target) -> float:
        """Estimate how long it runs."""
        flops, bandwidth = (2e11, 2e10) if target.is_gpu else (6e10, 8e9)
        speedup = _TENSOR_CORES_SPEEDUP if self.uses_tensor_cores else 1
        arithmetic = self.work.flops / speedup + self.work.additions
        # A batch is a small part of the buffer that it is taken from.
        traffic = min(self.work.bytes, _MOST_BYTES_AN_OPERATION * arithmetic)
        return (arithmetic / flops + traffic / bandwidth) / target.compute_units


class HostStep(NamedTuple):
    """A call of `node.arg` on the host, from one place's contents to another's."""

    node: Node
    source: int
    destination: int


class Result(NamedTuple):
    """Where a graph position's value ends up (nowhere if empty), and its layout if not plain."""

    position: int
    place: int | None
    layout: tuple[int, ...] | None


class Plan(NamedTuple):
    """Steps over numbered places: the graph's input buffers, the slots, and the fault report."""

    target: Target
    inputs: list[int]
    slots: list[Slot]
    steps: list[Launch | HostStep]
    results: list[Result]

    def launches(self) -> dict[int, Launch]:
        """Return each step that needs a kernel, by its position."""
        return {
            at: step
            for at, step in enumerate(self.steps)
            if isinstance(step, Launch) and not (step.copied and len(set(step.copied)) == 1)
        }

    @property
    def uses_tensor_cores(self) -> bool:
        """Whether any of its kernels does."""
        return any(launch.uses_tensor_cores for launch in self.launches().values())

    def specialised(self) -> Plan:
        """Return the plan with its sizes built into its kernels."""
        launches, steps = self.launches(), list(self.steps)
        # An unrolled loop can use one kernel with a great many sizes; it stays as it is.
        forms = {(x.assembly.source.name, x.assembly.sizes) for x in launches.values()}
        uses = Counter(name for name, _ in forms)
        for at, launch in launches.items():
            if uses[launch.assembly.source.name] <= _MOST_SPECIALISATIONS:
                assembly = self.target.assemble(launch.label, launch.parts, specialise=True)
                steps[at] = launch._replace(assembly=assembly)
        return self._replace(steps=steps)
