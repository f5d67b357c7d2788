"""Launching a routine on many small matrices, which take each step of it together.

A bundle of matrices is copied to scratch memory with their elements interleaved. On a processor
each is then a lane of a vector, and on a GPU each has a work item, whose loads coalesce.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cldiff.builder.assembly import Assembly, Part, assemble
from cldiff.builder.ops import Op
from cldiff.builder.routine import Array, Routine
from cldiff.builder.terms import Term, literal, minimum
from cldiff.compiler.target import Target, target_for
from cldiff.dtypes import DType, Shape, int64
from cldiff.execution import pending, submission
from cldiff.linalg.checks import common_device
from cldiff.ops.tensor import Tensor
from cldiff.runtime.exclusion import lock
from cldiff.runtime.profiling import Work
from cldiff.runtime.queue import Command
from cldiff.tape.value import Value
from cldiff.tensors.core import unwrap, wrap

_GPU_WIDTH = 32
_GROUPS_PER_CORE = 4
# Beside the matrix: a column of the right side, the order of the rows, the pivots, and `info`.
_SPARE_ROWS = 4


def _width(target: Target) -> int:
    return _GPU_WIDTH if target.is_gpu else target.lanes


class Cells:
    """Scratch memory that holds one number for each matrix of a bundle at each position."""

    def __init__(self, bundle: Bundle, scratch: Array, start: Term) -> None:
        self._bundle = bundle
        self._array = bundle.routine.offset(scratch, start * bundle.width)

    def _address(self, position: Term | int | tuple[Term, Term]) -> Term:
        bundle = self._bundle
        if isinstance(position, tuple):
            position = position[0] * bundle.order + position[1]
        return bundle.routine.index(position) * bundle.width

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

    Row numbers are kept as floats, so that all of the scratch memory has one type.
    """

    def __init__(self, routine: Routine, target: Target, dtype: DType) -> None:
        self.routine, self.dtype, self._is_gpu = routine, dtype, target.is_gpu
        self.width = _width(target)
        self.lanes = 1 if target.is_gpu else self.width
        whole = routine.pointer(dtype, writable=True)
        self._count, self._share, self.order, self.columns = (
            routine.scalar(int64) for _ in range(4)
        )
        own = routine.group * self.order * (self.order + _SPARE_ROWS) * self.width
        scratch = routine.offset(whole, own + routine.thread() if target.is_gpu else own)
        self.column, self.rows, self.pivots, self.info, self.matrix = (
            Cells(self, scratch, self.order * row) for row in range(_SPARE_ROWS + 1)
        )

    def number(self, value: Term | int) -> Term:
        """Return a whole number as a float in every lane."""
        term = value.cast(self.dtype) if isinstance(value, Term) else literal(value, self.dtype)
        return term.spread(self.lanes)

    @contextmanager
    def each_of_share(self) -> Iterator[None]:
        """Repeat a block for each bundle of this work group."""
        routine = self.routine
        start = routine.group * self._share + (routine.thread() if self._is_gpu else 0)
        stop = minimum(routine.group * self._share + self._share, self._count)
        with routine.loop(start, stop, self.width, unroll=1) as self._first:
            yield

    @contextmanager
    def each_matrix(self) -> Iterator[tuple[Term, Term]]:
        """Yield each lane, and its matrix's place in the batch. Spare lanes repeat the last."""
        with self.routine.loop(0, self.lanes, unroll=1) as lane:
            yield lane, self.routine.let(minimum(self._first + lane, self._count - 1))

    def fetch(self, cells: Cells, source: Array, length: Term) -> None:
        """Copy `length` numbers for each matrix from a buffer."""
        with self.each_matrix() as (lane, item), self.routine.loop(0, length, unroll=4) as at:
            cells.put(at, lane, source.load(item * length + at))

    def deliver(self, cells: Cells, destination: Array, length: Term | int) -> None:
        """Copy `length` numbers for each matrix to a buffer."""
        with self.each_matrix() as (lane, item), self.routine.loop(0, length, unroll=4) as at:
            value = cells.get(at, lane).cast(destination.dtype)
            self.routine.store(destination, item * length + at, value)


@functools.cache
def _assembly(
    write: Callable[..., None],
    target: Target,
    inputs: tuple[DType, ...],
    outputs: tuple[DType, ...],
    settings: tuple[bool, ...],
) -> Assembly:
    routine = Routine(int64, whole_vectors=target.clang_builtins)
    arrays = [routine.pointer(dtype) for dtype in inputs]
    arrays += [routine.pointer(dtype, writable=True) for dtype in outputs]
    bundle = Bundle(routine, target, inputs[0])
    with bundle.each_of_share():
        write(bundle, *arrays, *settings)
    part = Part(routine.finish(), (), 1, range(len(routine.parameters)))
    # A GPU's attributes fix the size of a group, which is smaller here.
    attributes = "" if target.is_gpu else target.attributes
    return assemble(write.__name__, [part], attributes, specialise=True)


def launch(
    write: Callable[..., None],
    operands: Sequence[Tensor],
    results: Sequence[tuple[Shape, DType]],
    *settings: bool,
) -> list[Tensor]:
    """Run `write(bundle, *operands, *results, *settings)` as a kernel, and return the results.

    The first operand is a batch of square matrices, and a second is their right sides. The shapes
    of `results` leave out the batch. One build serves all sizes.
    """
    with lock:
        values = [unwrap(x) for x in operands]
        placed = common_device(write.__name__, *operands)
        device = placed or submission.device_of(values[0])
        for value in values:
            if value.op not in (Op.BUFFER, Op.HOST):
                pending.compute(value)
            submission.bring_to(device, value)
        queue, target, dtype = device.queue, target_for(device), values[0].dtype
        *batch, order, columns = values[-1].shape
        count, width = math.prod(batch), _width(target)
        bundles = -(-count // width)
        share = 1 if target.is_gpu else -(-bundles // (target.compute_units * _GROUPS_PER_CORE))
        groups = -(-bundles // share)

        outputs = [Value(Op.BUFFER, (), (*batch, *x), kind, None, placed) for x, kind in results]
        for output in outputs:
            output.data = queue.pool.allocate(output.size * output.dtype.itemsize)
        scratch = queue.pool.allocate(
            groups * width * order * (order + _SPARE_ROWS) * dtype.itemsize
        )
        kinds = (tuple([x.dtype for x in side]) for side in (values, outputs))
        source = _assembly(write, target, *kinds, settings).source
        kernel = queue.programs.kernels([source])[source.name]
        buffers = [*(x.data for x in (*values, *outputs)), scratch]
        for index, buffer in enumerate(buffers):
            kernel.set_buffer(index, buffer.handle)
        for index, size in enumerate((count, share * width, order, columns), len(buffers)):
            kernel.set_bytes(index, int64.pack(size))
        traffic = sum(x.size * x.dtype.itemsize for x in (*values, *outputs))
        items = width if target.is_gpu else 1
        queue.launch([Command(kernel, groups * items, items, Work((write.__name__,), 0, traffic))])
    return [wrap(output) for output in outputs]
