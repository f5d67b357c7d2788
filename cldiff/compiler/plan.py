"""A compiled graph, and running it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cldiff.builder.assembly import Assembly, Part, assemble
from cldiff.compiler.target import Target
from cldiff.dtypes import DType
from cldiff.graph.node import Node
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.profiling import Work
from cldiff.runtime.programs import Kernel
from cldiff.runtime.queue import Command, Queue

if TYPE_CHECKING:
    from cldiff.compiler.memory import Slot

# Sizes are built into a plan's kernels once it has run for about this long for each of them.
_SECONDS_WORTH_A_BUILD = 0.4
_MOST_SPECIALISATIONS = 8


class Argument(NamedTuple):
    """A kernel argument: the buffer at a place or, with a dtype, the scalar at a graph position."""

    place: int
    dtype: DType | None
    identity: int = 0


class Launch(NamedTuple):
    """One kernel's tasks. `copied` has the two places of a launch that only copies.

    `in_place` pairs an input's place with that of the output from which the kernel reads it.
    `assembly` is the parts as a kernel that takes its sizes from a table.
    """

    label: str
    parts: list[Part]
    work: Work
    copied: tuple[int, int] | None
    reports_faults: bool
    in_place: list[tuple[int, int]]
    assembly: Assembly


class HostStep(NamedTuple):
    """A call of `node.arg` on the host, from one place's contents to another's."""

    node: Node
    source: int
    destination: int

    def run(self, queue: Queue, buffers: Sequence[Buffer]) -> None:
        """Wait for the input, call the function, and upload what it returns."""
        (operand,) = self.node.inputs
        array = queue.read(buffers[self.source], operand.shape, operand.dtype.numpy)
        result = np.asarray(self.node.arg(array), self.node.dtype.numpy).reshape(self.node.shape)
        queue.write(buffers[self.destination], result)


class Result(NamedTuple):
    """Where a graph position's value ends up (nowhere if empty), and its layout if not plain."""

    position: int
    place: int | None
    layout: tuple[int, ...] | None


class BuiltLaunch(NamedTuple):
    """A launch's kernel, and where each argument comes from."""

    command: Command
    buffers: list[tuple[int, int]]
    scalars: list[tuple[int, int, Any]]
    table: tuple[int, Buffer] | None
    copied: tuple[int, int] | None
    in_place: list[tuple[int, int]]


class GroupTooLargeError(Exception):
    """A built kernel cannot run with the group size that it was written for."""


class Plan:
    """Steps over numbered places: the graph's input buffers, the slots, and the fault report."""

    def __init__(
        self,
        target: Target,
        inputs: list[int],
        slots: list[Slot],
        steps: list[Launch | HostStep],
        results: list[Result],
    ) -> None:
        self.target = target
        self.inputs = inputs
        self.slots = slots
        self.steps = steps
        self.results = results
        launches = [step for step in steps if isinstance(step, Launch)]
        self.reports_faults = any(launch.reports_faults for launch in launches)
        self.calls_host = len(launches) < len(steps)
        self._built: list[BuiltLaunch | HostStep] | None = None
        seconds = sum(_estimated_seconds(launch.work, target) for launch in launches)
        self._runs_until_specialised = int(
            len(launches) * _SECONDS_WORTH_A_BUILD / max(seconds, 1e-12) + 100
        )

    def prepare(self, queue: Queue) -> None:
        """Build what the next run needs."""
        self._runs_until_specialised -= 1
        if self._built is None or self._runs_until_specialised == 0:
            self._built = self.build(queue, specialise=self._built is not None)

    def build(self, queue: Queue, *, specialise: bool) -> list[BuiltLaunch | HostStep]:
        """Build the kernels that are new."""
        launches = {
            at: step
            for at, step in enumerate(self.steps)
            if isinstance(step, Launch) and not (step.copied and len(set(step.copied)) == 1)
        }
        assemblies = {at: step.assembly for at, step in launches.items()}
        if specialise:
            # An unrolled loop can use one kernel with a great many sizes; it stays as it is.
            uses = Counter(
                name for name, _ in {(x.source.name, x.sizes) for x in assemblies.values()}
            )
            for at, generic in assemblies.items():
                if uses[generic.source.name] <= _MOST_SPECIALISATIONS:
                    assemblies[at] = self._specialised(launches[at])
        kernels = queue.programs.kernels(assembly.source for assembly in assemblies.values())
        if any(kernel.group_limit < self.target.group_size for kernel in kernels.values()):
            raise GroupTooLargeError
        tables: dict[tuple[DType, tuple[int, ...]], Buffer] = {}
        built: list[BuiltLaunch | HostStep] = []
        for at, step in enumerate(self.steps):
            if isinstance(step, HostStep):
                built.append(step)
            elif assembly := assemblies.get(at):
                sizes = (assembly.size_dtype, assembly.sizes)
                if assembly.sizes and sizes not in tables:
                    tables[sizes] = queue.table(np.array(assembly.sizes, assembly.size_dtype.numpy))
                kernel = kernels[assembly.source.name]
                built.append(self._bind(step, assembly, kernel, tables.get(sizes)))
        return built

    def _specialised(self, launch: Launch) -> Assembly:
        attributes, fence = self.target.attributes, self.target.needs_fenced_branches
        return assemble(launch.label, launch.parts, attributes, specialise=True, fence=fence)

    def run(self, queue: Queue, buffers: Sequence[Buffer], nodes: Sequence[Node]) -> None:
        """Enqueue every step, after `prepare`. `nodes` supplies the scalars."""
        queue.launch(self._commands(queue, buffers, nodes))
        queue.may_have_faulted |= self.reports_faults

    def _commands(
        self, queue: Queue, buffers: Sequence[Buffer], nodes: Sequence[Node]
    ) -> Iterator[Command]:
        """Yield each command as its arguments are set, since launches share kernels."""
        handles = [buffer.handle for buffer in buffers]
        for step in self._built or ():
            if isinstance(step, HostStep):
                step.run(queue, buffers)
                continue
            command, buffer_arguments, scalar_arguments, table, copied, _ = step
            if copied and handles[copied[0]] is handles[copied[1]]:
                continue
            kernel = command.kernel
            set_buffer = kernel.set_buffer
            for index, place in buffer_arguments:
                set_buffer(index, handles[place])
            for index, position, pack in scalar_arguments:
                kernel.set_bytes(index, pack(nodes[position].data))
            if table:
                set_buffer(table[0], table[1].handle)
            yield command

    def _bind(
        self, launch: Launch, assembly: Assembly, kernel: Kernel, table: Buffer | None
    ) -> BuiltLaunch:
        arguments = [
            (index, key)
            for index, key in enumerate(assembly.arguments)
            if isinstance(key, Argument)
        ]
        size = self.target.group_size
        return BuiltLaunch(
            Command(kernel, assembly.groups * size, size, launch.work),
            [(index, key.place) for index, key in arguments if key.dtype is None],
            [(index, key.place, key.dtype.pack) for index, key in arguments if key.dtype],
            (len(arguments), table) if table else None,
            launch.copied,
            launch.in_place,
        )


def _estimated_seconds(work: Work, target: Target) -> float:
    flops, bandwidth = (2e11, 2e10) if target.is_gpu else (6e10, 8e9)
    return (work.flops / flops + work.bytes / bandwidth) / target.compute_units
