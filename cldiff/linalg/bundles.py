"""Launching a routine on many small matrices, which take each step of it together.

A work group copies a bundle of matrices to scratch memory. On a processor their elements are
interleaved, and each is a lane of a vector. On a GPU a team of work items shares each matrix.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from typing import Any

from cldiff.builder.assembly import Assembly, Part, assemble
from cldiff.builder.ops import Op
from cldiff.builder.routine import Array, Routine
from cldiff.builder.terms import Term, literal, minimum
from cldiff.compiler.plan import Launch, Plan
from cldiff.compiler.target import Target, target_for
from cldiff.dtypes import DType, bool_, int32, int64
from cldiff.execution import pending, submission
from cldiff.execution.supply import Supply
from cldiff.graph.index import NARROW_LIMIT
from cldiff.linalg.checks import common_device
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import Device
from cldiff.runtime.exclusion import lock
from cldiff.runtime.profiling import Work
from cldiff.runtime.queue import Command
from cldiff.tape.value import Value
from cldiff.tensors.core import unwrap, wrap
from cldiff.transforms.tracing import Signature

_GPU_GROUP = 32
# A GPU's matrix lies in local memory if one of these teams has a member for each row.
_TEAMS = (16, _GPU_GROUP)
_GROUPS_PER_CORE = 4
_STEPS_FOR_A_PRODUCT = 16
# Beside the matrix: a column of the right side, the order of the rows, the pivots, and `info`.
_SIDE_ROWS = 4
# One more leaves room for a gap after each line.
_SPARE_ROWS = _SIDE_ROWS + 1

_HELD = (Op.BUFFER, Op.HOST)
_KIND, _DATA = attrgetter("shape", "dtype"), attrgetter("data")


def _footprint(order: Any) -> Any:
    return order * (order + _SPARE_ROWS)


class Cells:
    """Scratch memory that holds one number for each matrix of a bundle at each position."""

    def __init__(self, bundle: Bundle, scratch: Array, start: Term) -> None:
        self._bundle = bundle
        self._array = bundle.routine.offset(scratch, start * bundle.lanes)

    def _address(self, position: Term | int | tuple[Term, Term]) -> Term:
        bundle = self._bundle
        if isinstance(position, tuple):
            position = bundle.place(*position)
        return bundle.routine.index(position) * bundle.lanes

    def __getitem__(self, position: Term | int | tuple[Term, Term]) -> Term:
        bundle = self._bundle
        return bundle.routine.let(self._array.load(self._address(position), bundle.lanes))

    def __setitem__(self, position: Term | int | tuple[Term, Term], value: Term) -> None:
        bundle = self._bundle
        bundle.routine.store(self._array, self._address(position), value.spread(bundle.lanes))

    def get(self, position: Term | int | tuple[Term, Term], lane: Term) -> Term:
        """Return one matrix's number."""
        return self._bundle.routine.let(self._array.load(self._address(position) + lane))

    def put(self, position: Term | int | tuple[Term, Term], lane: Term, value: Term) -> None:
        """Set one matrix's number."""
        self._bundle.routine.store(self._array, self._address(position) + lane, value)


class Bundle:
    """A routine's view of its matrices, of `order` rows, whose right sides have `columns`.

    Row numbers are kept as floats, so that all of the scratch memory has one type. `team` is one of
    `_TEAMS`, or 0 where the scratch memory is global.
    """

    def __init__(self, routine: Routine, target: Target, dtype: DType, team: int) -> None:
        self.routine, self.dtype, self._is_gpu = routine, dtype, target.is_gpu
        self.lanes, self._team = 1 if target.is_gpu else target.lanes, team or _GPU_GROUP
        whole = routine.pointer(dtype, writable=True)
        self._count, self._share, self.order, self.columns = (
            routine.scalar(routine.index_dtype) for _ in range(4)
        )
        if target.is_gpu:
            self._number = routine.thread() / self._team
            self._member = routine.thread() % self._team
        if team:
            scratch = routine.local(dtype, _GPU_GROUP // team * _footprint(team))
            scratch = routine.offset(scratch, self._number * _footprint(team))
        else:
            scratch = routine.offset(whole, routine.group * _footprint(self.order) * self.lanes)
        self.column, self.rows, self.pivots, self.info, self.matrix = (
            Cells(self, scratch, self.order * row) for row in range(_SIDE_ROWS + 1)
        )

    def place(self, row: Term, column: Term) -> Term:
        """Return an element's position. A team's rows are neighbours, and meet different banks."""
        return column * (self.order | 1) + row if self._is_gpu else row * self.order + column

    def shared(self, start: Term | int, stop: Term | int) -> AbstractContextManager[Term]:
        """Return a loop whose rounds are independent, so that a team can divide them."""
        if self._is_gpu:
            return self.routine.loop(self._member + start, stop, self._team, unroll=1)
        return self.routine.loop(start, stop, unroll=1)

    def inner(self, start: Term | int, stop: Term) -> AbstractContextManager[Term]:
        """Return an innermost loop, whose counting would take half of a GPU's time."""
        return self.routine.loop(start, stop, unroll=4 if self._is_gpu else 1)

    def alone(self) -> AbstractContextManager[None]:
        """Return a block that only one of a team runs."""
        return self.routine.when(self._member.equals(0) if self._is_gpu else literal(True, bool_))

    def meet(self) -> None:
        """Wait until the whole team sees what each member has written."""
        if self._is_gpu:
            self.routine.barrier(also_global=True)

    def row_number(self, cells: Cells, position: Term, lane: Term) -> Term:
        """Return a number of one matrix as an index."""
        return cells.get(position, lane).cast(self.routine.index_dtype)

    def number(self, value: Term | int) -> Term:
        """Return a whole number as a float in every lane."""
        term = value.cast(self.dtype) if isinstance(value, Term) else literal(value, self.dtype)
        return term.spread(self.lanes)

    @contextmanager
    def each_of_share(self) -> Iterator[None]:
        """Repeat a block for each bundle of this work group."""
        routine = self.routine
        start = routine.group * self._share
        if self._is_gpu:
            self._first = start + self._number
            yield
            return
        stop = minimum(start + self._share, self._count)
        with routine.loop(start, stop, self.lanes, unroll=1) as self._first:
            yield

    @contextmanager
    def each_matrix(self) -> Iterator[tuple[Term, Term]]:
        """Yield each lane, and its matrix's place in the batch. Spare lanes repeat the last."""
        with self.routine.loop(0, self.lanes, unroll=1) as lane:
            yield lane, self.routine.let(minimum(self._first + lane, self._count - 1))

    def fetch(self, source: Array) -> None:
        """Copy the matrices from a buffer."""
        with self._each_number(self.matrix, self.order * self.order) as (position, lane, address):
            self.matrix.put(position, lane, source.load(address))
        self.meet()

    def deliver(self, cells: Cells, destination: Array, length: Term | int) -> None:
        """Copy `length` numbers for each matrix to a buffer."""
        self.meet()
        with self._each_number(cells, length) as (position, lane, address):
            value = cells.get(position, lane).cast(destination.dtype)
            self.routine.store(destination, address, value)

    @contextmanager
    def _each_number(self, cells: Cells, length: Term | int) -> Iterator[tuple[Term, Term, Term]]:
        """Yield each number's position and lane, and its address in a buffer."""
        with self.each_matrix() as (lane, item):
            if self._is_gpu and cells is self.matrix:
                with self.shared(0, self.order) as column, self.inner(0, self.order) as row:
                    yield self.place(row, column), lane, item * length + row * self.order + column
                return
            rounds = self.shared if self._is_gpu else functools.partial(self.routine.loop, unroll=4)
            with rounds(0, length) as at:
                yield at, lane, item * length + at


@functools.cache
def _assembly(
    write: Callable[..., None],
    target: Target,
    inputs: tuple[DType, ...],
    outputs: tuple[DType, ...],
    settings: tuple[bool, ...],
    team: int,
    index_dtype: DType,
) -> tuple[Part, Assembly]:
    routine = Routine(index_dtype, whole_vectors=target.clang_builtins)
    arrays = [routine.pointer(dtype) for dtype in inputs]
    arrays += [routine.pointer(dtype, writable=True) for dtype in outputs]
    bundle = Bundle(routine, target, inputs[0], team)
    with bundle.each_of_share():
        write(bundle, *arrays, *settings)
    part = Part(routine.finish(), (), 1, range(len(routine.parameters)))
    # A GPU's attributes fix the size of a group, which is smaller here.
    attributes = "" if target.is_gpu else target.attributes
    return part, assemble(write.__name__, [part], attributes, specialise=True)


class _Launch:
    """A command that lacks only its buffers: the operands', and new ones of these `sizes`."""

    def __init__(self, supply: Supply, items: int, scalars: list[bytes], sizes: list[int]) -> None:
        self._supply, self._items, self._scalars, self.sizes = supply, items, scalars, sizes
        self._command = self._best_command()

    def command(self) -> Command:
        """Return the command, with the best kernel that there is by now."""
        if self._supply.may_improve and self._supply.has_better():
            self._command = self._best_command()
        return self._command

    def _best_command(self) -> Command:
        step, kernel = self._supply.plan.launches()[0], self._supply.kernels(self._items)[0]
        buffers = len(step.assembly.arguments) - len(self._scalars)
        for index, packed in enumerate(self._scalars, buffers):
            kernel.set_bytes(index, packed)
        return Command(kernel, step.assembly.groups * self._items, self._items, step.work)


@functools.lru_cache(maxsize=64)
def _prepared(
    write: Callable[..., None],
    device: Device,
    target: Target,
    operands: Signature,
    results: Signature,
    settings: tuple[bool, ...],
) -> _Launch:
    (*batch, order, columns), dtype = operands[-1]
    count = math.prod(batch)
    if target.is_gpu:
        team, lanes, items = next((x for x in _TEAMS if order <= x), 0), 1, _GPU_GROUP
        share = items // (team or items)
    else:
        team, lanes, items = 0, target.lanes, 1
        share = -(-count // (lanes * target.compute_units * _GROUPS_PER_CORE)) * lanes
    groups = -(-count // share)
    scratch = 0 if team else groups * lanes * _footprint(order) * dtype.itemsize

    largest = count * order * max(order + _SPARE_ROWS, columns)
    index_dtype = int32 if target.is_gpu and largest < NARROW_LIMIT else int64
    kinds = (tuple([kind for _, kind in side]) for side in (operands, results))
    part, kernel = _assembly(write, target, *kinds, settings, team, index_dtype)
    read = sum(math.prod(shape) * kind.itemsize for shape, kind in operands)
    written = [count * math.prod(shape) * kind.itemsize for shape, kind in results]
    work = Work((write.__name__,), 0, read + sum(written), _STEPS_FOR_A_PRODUCT * count * order**3)
    parts, kernel = [part._replace(groups=groups)], kernel._replace(groups=groups)
    plan = Plan(target, [], [], [Launch(write.__name__, parts, work, None, False, [], kernel)], [])
    scalars = [index_dtype.pack(number) for number in (count, share, order, columns)]
    return _Launch(Supply(device.queue, plan), items, scalars, [*written, scratch])


def launch(
    write: Callable[..., None], operands: Sequence[Tensor], results: Signature, *settings: bool
) -> list[Tensor]:
    """Run `write(bundle, *operands, *results, *settings)` as a kernel, and return the results.

    The first operand is a batch of square matrices, and a second is their right sides. The shapes
    of `results` leave out the batch. One build serves all sizes, or on a GPU three do.
    """
    with lock:
        values = [*map(unwrap, operands)]
        placed = common_device(write.__name__, *operands)
        device = placed or submission.device_of(values[0])
        for value in values:
            if value.op not in _HELD:
                pending.compute(value)
            submission.bring_to(device, value)
        kinds, queue = tuple(map(_KIND, values)), device.queue
        prepared = _prepared(write, device, target_for(device), kinds, results, settings)
        command, made = prepared.command(), [*map(queue.pool.allocate, prepared.sizes)]
        for index, buffer in enumerate([*map(_DATA, values), *made]):
            command.kernel.set_buffer(index, buffer.handle)
        queue.launch([command])
    batch = values[0].shape[:-2]
    return [
        wrap(Value(Op.BUFFER, (), batch + shape, dtype, None, placed, buffer))
        for (shape, dtype), buffer in zip(results, made, strict=False)
    ]
