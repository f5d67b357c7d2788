"""A plan's launches with their arguments bound. A replay changes only those that differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from cldiff.compiler.plan import BuiltLaunch, HostStep, Plan
from cldiff.graph.node import Node
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.driver import DriverError, translate
from cldiff.runtime.queue import Command, Queue

_Setter = tuple[Callable[[int, Any], None], int]


class BoundLaunches:
    """Each launch has a kernel object of its own, which remembers its arguments."""

    def __init__(self, plan: Plan, queue: Queue, nodes: Sequence[Node]) -> None:
        self.queue = queue
        self._reports_faults = plan.reports_faults
        self._steps: list[BuiltLaunch | HostStep] = []
        self._handles: list[Any] = [None] * (len(plan.inputs) + len(plan.slots) + 1)
        self._buffer_users: list[list[_Setter]] = [[] for _ in self._handles]
        scalar_users: dict[int, list[_Setter]] = defaultdict(list)
        for step in plan.build(queue, specialise=True):
            if isinstance(step, BuiltLaunch):
                step = step._replace(command=step.command.copy())
                kernel = step.command.kernel
                for index, place in step.buffers:
                    self._buffer_users[place].append((kernel.set_buffer, index))
                for index, position, pack in step.scalars:
                    kernel.set_bytes(index, pack(nodes[position].data))
                    if nodes[position].arg is not None:
                        scalar_users[position].append((kernel.set_bytes, index))
                if step.table:
                    kernel.set_buffer(step.table[0], step.table[1].handle)
            self._steps.append(step)
        self._scalars = [
            (nodes[at].arg, nodes[at].dtype, users) for at, users in scalar_users.items()
        ]
        self._numbers: list[Any] = [None] * len(self._scalars)
        plain = [x.command for x in self._steps if isinstance(x, BuiltLaunch) and not x.copied]
        self._in_place = [
            pair for step in self._steps if isinstance(step, BuiltLaunch) for pair in step.in_place
        ]
        self._commands = plain if len(plain) == len(self._steps) else None

    def bind(self, buffers: Iterable[tuple[int, Buffer]]) -> None:
        """Point the kernels at these buffers, by place, and at the live numbers' present values."""
        try:
            self._bind_buffers(buffers)
            self._bind_numbers()
        except DriverError as error:
            raise translate(error) from None

    def _bind_buffers(self, buffers: Iterable[tuple[int, Buffer]]) -> None:
        bound = self._handles
        for place, buffer in buffers:
            if buffer.handle is not bound[place]:
                # Unknown until every user has it, in case Ctrl-C comes in between.
                handle, bound[place] = buffer.handle, None
                for set_buffer, index in self._buffer_users[place]:
                    set_buffer(index, handle)
                bound[place] = handle

    def _bind_numbers(self) -> None:
        for at, (read, dtype, users) in enumerate(self._scalars):
            number = read()
            if number != self._numbers[at] or not number:
                packed, self._numbers[at] = dtype.pack(dtype.convert(number)), None
                for set_bytes, index in users:
                    set_bytes(index, packed)
                self._numbers[at] = number

    def launch(self, buffers: Sequence[Buffer] = ()) -> None:
        """Enqueue everything, after `bind`. The `buffers` may be left out if no state has moved."""
        for source, destination in self._in_place if buffers else ():
            if buffers[source].handle is not buffers[destination].handle:
                self.queue.copy(buffers[source], buffers[destination])
        self.queue.launch(self._commands or self._needed_commands(buffers))
        self.queue.may_have_faulted |= self._reports_faults

    def _needed_commands(self, buffers: Sequence[Buffer]) -> Iterator[Command]:
        for step in self._steps:
            if isinstance(step, HostStep):
                step.run(self.queue, buffers)
            elif (
                not step.copied
                or self._handles[step.copied[0]] is not self._handles[step.copied[1]]
            ):
                yield step.command
