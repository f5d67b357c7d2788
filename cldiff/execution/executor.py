"""The one place where plans run, for plain and for compiled code."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress, count
from operator import attrgetter, is_not, ne
from typing import Any, NamedTuple

import numpy as np

from cldiff.builder.assembly import Assembly
from cldiff.builder.ops import Op
from cldiff.compiler.plan import Argument, HostStep, Launch, Plan
from cldiff.compiler.planning import Request, make_plan
from cldiff.compiler.relaying import can_relay
from cldiff.compiler.target import Target, avoid_tensor_cores, avoid_work_groups, target_for
from cldiff.dtypes import DType, Number
from cldiff.execution import proving
from cldiff.execution.supply import GroupTooLargeError, Supply, Use
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.devices import Device
from cldiff.runtime.driver import DriverError, translate
from cldiff.runtime.exclusion import Uninterrupted
from cldiff.runtime.queue import Command
from cldiff.runtime.shortcut import Pace

# Sizes are built into a plan's kernels once it has run for about this long for each of them.
_SECONDS_WORTH_A_BUILD = 0.4
_SECONDS_A_RELAY_SPARES_A_LAUNCH = 1e-5
_BUILD_SECONDS_A_NODE = 0.02
# Later, state that lies outside the arena is likely to be replaced at every step.
_RUNS_THAT_MOVE_STATE = 2
_IDENTITY = attrgetter("identity")

# Buffers by their places.
Buffers = Sequence[Buffer] | Mapping[int, Buffer]
_Users = list[tuple[Callable[[int, Any], None], int]]


class _Copy(NamedTuple):
    """A launch that is left out when its two places hold the same buffer."""

    command: Command
    source: int
    destination: int


class Executor:
    """A request, planned and built for a device. Its kernels keep their arguments between runs.

    `inputs` and `scalars` are the graph positions that each run supplies. `donors` has, for each
    place that may take over an input's buffer, that input's position.
    """

    _bound: tuple[list[Any], list[Any]]
    _supply: Supply | None

    def __init__(self, request: Request, device: Device, trial: Target | None = None) -> None:
        self._request, self._queue = request, device.queue
        self._runs = 0
        use = _use_of(request)
        expect = partial(self._queue.programs.expect, len(request.order) * _BUILD_SECONDS_A_NODE)
        plan = make_plan(request, trial or target_for(device), expect)
        if trial is not None:
            self._equip(Supply(self._queue, plan))
        else:
            while not self._accepts(plan, device, use):
                plan = make_plan(request, target_for(device))
        launches = [step for step in plan.steps if isinstance(step, Launch)]
        # Not the plan's own, which may be a copy from the disk.
        self.target, self.inputs, self.results = target_for(device), plan.inputs, plan.results
        self.launch_count = len(launches)
        self._calls_host = len(launches) < len(plan.steps)
        self._reports_faults = any(launch.reports_faults for launch in launches)
        self._in_place = [pair for launch in launches for pair in launch.in_place]
        self._specialised_after = (
            _runs_worth_a_build(launches, plan.target) if use is Use.PLAIN else 0
        )
        self._lay_out(plan)

    def _accepts(self, plan: Plan, device: Device, use: Use) -> bool:
        """Take a plan's kernels. If the device refuses them, ask less of it from now on."""
        has_tiles = plan.uses_tensor_cores
        if not has_tiles or proving.is_proved(device, target_for(device), Executor):
            with contextlib.suppress(*[GroupTooLargeError] * plan.target.is_gpu):
                self._equip(Supply(self._queue, plan, use))
                return True
        (avoid_tensor_cores if has_tiles else avoid_work_groups)(device)
        return False

    def _lay_out(self, plan: Plan) -> None:
        """Sort the slots into those that each run finds a buffer for, and mere temporaries."""
        slots = dict(enumerate(plan.slots, len(plan.inputs)))
        # A host step can fail halfway, when it would be too late to keep an overwritten input.
        self.donors = {
            place: slot.donor
            for place, slot in slots.items()
            if slot.donor is not None and not self._calls_host
        }
        lasting = {result.place for result in plan.results} | self.donors.keys()
        self.sizes = {place: slot.size for place, slot in slots.items() if place in lasting}
        self._temporary_sizes = [x.size for place, x in slots.items() if place not in lasting]
        self._temporary_places = [place for place in slots if place not in lasting]
        self._blank = [*[None] * len(slots), self._queue.fault_report]
        self._token = object()

    def guarded(self) -> contextlib.AbstractContextManager[None]:
        """Return a block for a run and its consequences, which Ctrl-C cannot part."""
        return contextlib.nullcontext() if self._calls_host else Uninterrupted()

    def prepare(self) -> None:
        """Count a run, and change to better kernels when there are some."""
        self._runs += 1
        supply = self._supply
        if self._runs == self._specialised_after:
            plan = make_plan(self._request, self.target)
            supply = self._supply = Supply.on_order(self._queue, plan)
        if supply is not None and supply.has_better():
            try:
                self._equip(supply)
            except GroupTooLargeError:
                self._supply = None

    def run(
        self, inputs: Sequence[Buffer], numbers: Sequence[Number], spare: Mapping[int, Buffer]
    ) -> list[Buffer]:
        """Enqueue every step, and return each place's buffer. `spare` ones are written over.

        If memory runs out, nothing has been enqueued.
        """
        queue = self._queue
        pool, buffers = queue.pool, [*inputs, *self._blank]
        temporaries = pool.temporaries(self._token, self._temporary_sizes, self._take)
        for place, buffer in zip(self._temporary_places, temporaries, strict=True):
            buffers[place] = buffer
        for place, size in self.sizes.items():
            buffers[place] = spare[place] if place in spare else self._take(size)
        ready: list[Any] = buffers
        identities = list(map(_IDENTITY, ready))
        changed = compress(count(), map(is_not, identities, self._bound[0]))
        self._bind(ready, changed, identities, numbers)
        for source, destination in self._in_place:
            if ready[source] is not ready[destination]:
                queue.copy(ready[source], ready[destination])
        self._launch(self._commands or self._needed_commands(ready), temporaries)
        return ready

    def would_move(self, buffer: Buffer) -> bool:
        """Whether a result is better written to the arena than over this buffer."""
        return (
            self._has_arena
            and self._runs < _RUNS_THAT_MOVE_STATE
            and self._queue.pool.would_move(buffer)
        )

    def repeatable_commands(self, buffers: Sequence[Buffer]) -> list[Command] | None:
        """Return the launches of a run on these buffers, if it consisted of nothing else."""
        if self._calls_host or any(buffers[a] is not buffers[b] for a, b in self._in_place):
            return None
        return list(self._needed_commands(buffers))

    def can_repeat(self) -> bool:
        """Whether the last run's kernels are still the best, and its temporaries set aside."""
        if self._supply is not None and self._supply.has_better():
            return False
        return not self._temporary_sizes or self._queue.pool.has_parked(self._token)

    def repeat(
        self,
        commands: list[Command],
        inputs: Mapping[int, Buffer],
        fresh: Sequence[int],
        numbers: Sequence[Number],
    ) -> dict[int, Buffer]:
        """Like `run`, where all but some inputs and `fresh` places keep the last run's buffers."""
        pool = self._queue.pool
        temporaries = pool.temporaries(self._token, self._temporary_sizes, self._take)
        buffers = {place: pool.take(self.sizes[place]) for place in fresh}
        buffers.update(inputs)
        identities, changed = self._bound[0].copy(), []
        for place, buffer in buffers.items():
            if buffer.identity is not identities[place]:
                identities[place] = buffer.identity
                changed.append(place)
        self._bind(buffers, changed, identities, numbers)
        self._launch(commands, temporaries)
        return buffers

    def _launch(self, commands: Iterable[Command], temporaries: list[Buffer]) -> None:
        queue = self._queue
        queue.launch(commands, None if self._calls_host else self._pace)
        queue.may_have_faulted |= self._reports_faults
        if self._runs > 1 and temporaries:
            queue.pool.park(self._token, temporaries)

    def _bind(
        self,
        buffers: Buffers,
        changed: Iterable[int],
        identities: list[Any],
        numbers: Sequence[Number],
    ) -> None:
        """Set the arguments that differ from the last run's."""
        packed = [pack(number) for pack, number in zip(self._packers, numbers, strict=True)]
        # Unknown until every kernel has its own, in case Ctrl-C comes in between.
        (_, old_packed), self._bound = self._bound, self._unbound
        try:
            for place in changed:
                handle = buffers[place].handle
                for set_buffer, index in self._buffer_users[place]:
                    set_buffer(index, handle)
            for at in compress(count(), map(ne, packed, old_packed)):
                for set_bytes, index in self._scalar_users[at]:
                    set_bytes(index, packed[at])
        except DriverError as error:
            raise translate(error) from None
        self._bound = identities, packed

    def _needed_commands(self, buffers: Sequence[Buffer]) -> Iterator[Command]:
        for step in self._steps:
            if isinstance(step, Command):
                yield step
            elif isinstance(step, HostStep):
                self._call_host(step, buffers)
            elif buffers[step.source] is not buffers[step.destination]:
                yield step.command

    def _call_host(self, step: HostStep, buffers: Sequence[Buffer]) -> None:
        node, (operand,) = step.node, step.node.inputs
        array = self._queue.read(buffers[step.source], operand.shape, operand.dtype.numpy)
        result = np.asarray(node.arg(array), node.dtype.numpy).reshape(node.shape)
        self._queue.write(buffers[step.destination], result)

    def _equip(self, supply: Supply) -> None:
        """Take a kernel object for each launch, and note who takes which argument."""
        plan, pool = supply.plan, self._queue.pool
        kernels = supply.kernels(size := plan.target.group_size)
        buffer_users: list[_Users] = [[] for _ in range(len(plan.inputs) + len(plan.slots) + 1)]
        scalar_users: dict[tuple[int, DType], _Users] = defaultdict(list)
        tables: dict[tuple[DType, tuple[int, ...]], Buffer] = {}
        steps: list[Command | _Copy | HostStep] = []
        for at, step in enumerate(plan.steps):
            if isinstance(step, HostStep):
                steps.append(step)
            elif at in kernels:
                kernel, assembly = kernels[at], step.assembly
                set_buffer = kernel.set_buffer
                if assembly.over_arena:
                    set_buffer = pool.arena.setter(kernel, len(assembly.arguments))
                for index, key in enumerate(assembly.arguments):
                    assert isinstance(key, Argument)
                    if key.dtype is None:
                        buffer_users[key.place].append((set_buffer, index))
                    else:
                        scalar_users[key.place, key.dtype].append((kernel.set_bytes, index))
                if assembly.sizes and not kernel.is_interpreted:
                    kernel.set_buffer(len(assembly.arguments), self._table(assembly, tables).handle)
                work = step.work.share(step.repeats)
                for turn in range(step.repeats):
                    command = Command(kernel, assembly.groups * size, size, work, turn)
                    steps.append(_Copy(command, *step.copied) if step.copied else command)
        commands = [step for step in steps if isinstance(step, Command)]
        scalars = sorted(scalar_users, key=lambda key: key[0])
        seconds = sum(launch.seconds(plan.target) for launch in plan.launches().values())
        with Uninterrupted():
            self._has_arena = any(x.assembly.over_arena for x in plan.launches().values())
            self._take = pool.take_from_arena if self._has_arena else pool.take
            self._pace = Pace(seconds * plan.target.compute_units)
            self.scalars = [position for position, _ in scalars]
            self._packers = [dtype.pack for _, dtype in scalars]
            self._scalar_users = [scalar_users[key] for key in scalars]
            self._buffer_users, self._tables, self._steps = buffer_users, tables, steps
            self._commands = commands if len(commands) == len(steps) else None
            self._unbound: tuple[list[Any], list[Any]] = [0] * len(buffer_users), [0] * len(scalars)
            self._bound = self._unbound
            self._supply = supply if supply.may_improve else None

    def _table(self, assembly: Assembly, tables: dict[Any, Buffer]) -> Buffer:
        key = (assembly.size_dtype, assembly.sizes)
        if key not in tables:
            tables[key] = self._queue.table(np.array(assembly.sizes, assembly.size_dtype.numpy))
        return tables[key]


def _use_of(request: Request) -> Use:
    """Say how a plan is used. A compiled module is owed a replay's kernels only for a few."""
    if request.replacing is not None:
        return Use.REPLAYED
    calls = (arg for op, _, _, arg in request.structure.entries if op is Op.SUBGRAPH)
    owed = {function for function in calls if function.promotions}
    for function in owed:
        function.promotions -= 1
    return Use.AROUND_A_REPLAY if owed else Use.PLAIN


def _runs_worth_a_build(launches: Sequence[Launch], target: Target) -> int:
    spared = _SECONDS_A_RELAY_SPARES_A_LAUNCH * can_relay(target)
    seconds = max(sum(launch.seconds(target) + spared for launch in launches), 1e-12)
    return int(len(launches) * _SECONDS_WORTH_A_BUILD / seconds) + 100
