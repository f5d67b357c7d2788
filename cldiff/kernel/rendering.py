"""A kernel's terms as a standalone OpenCL program, with one work item for each element."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from cldiff import dtypes
from cldiff.builder.assembly import Part, assemble
from cldiff.builder.ops import Op
from cldiff.builder.routine import Array, Routine
from cldiff.builder.terms import Term, Type, literal, raw, select
from cldiff.dtypes import Shape
from cldiff.graph.index import row_major_strides
from cldiff.graph.views import AffineRow
from cldiff.kernel.terms import Parameter, Window, in_order
from cldiff.kernel.windows import Stage
from cldiff.ops.shaping.affine import reach
from cldiff.runtime.kernels import program_text

_NARROW_INDEX_LIMIT = 2**29


def render(
    parameters: Sequence[Parameter],
    outputs: Sequence[Term],
    shape: Shape,
    reads: Mapping[Term, Sequence[Stage]],
) -> str:
    """Return the program. Its arguments are the parameters, then the outputs; no id appears."""
    routine = Routine(dtypes.int32 if _is_narrow(parameters, shape, reads) else dtypes.int64)
    scalars: dict[Parameter, Term] = {}
    arrays: dict[Parameter, Array] = {}
    for parameter in parameters:
        if parameter.shape is None:
            scalars[parameter] = routine.scalar(parameter.dtype)
        else:
            arrays[parameter] = routine.pointer(parameter.dtype)
    destinations = [routine.pointer(output.dtype, writable=True) for output in outputs]
    work_item = "{0} * get_local_size(0) + get_local_id(0)"
    position = routine.let(raw(work_item, Type(routine.index_dtype), routine.group))
    with routine.when(position < math.prod(shape)):
        coordinates = [
            _coordinate(position, stride, size, axis)
            for axis, (stride, size) in enumerate(zip(row_major_strides(shape), shape, strict=True))
        ]
        bound: dict[Term, Term] = {}
        for term in in_order(outputs):
            if term.op is Op.SCALAR:
                bound[term] = scalars[term.detail]
            elif term.op is Op.AFFINE:
                array = arrays[term.detail.parameter]
                bound[term] = _read(routine, array, term.detail, reads[term], coordinates)
            else:
                bound[term] = Term(
                    term.op, term.type, [bound[x] for x in term.operands], term.detail
                )
        for destination, output in zip(destinations, outputs, strict=True):
            routine.store(destination, position, bound[output])
    part = Part(routine.finish(), routine.sizes, 1, range(len(routine.parameters)))
    return program_text([assemble("elementwise", [part], specialise=True).source])


def _is_narrow(
    parameters: Sequence[Parameter], shape: Shape, reads: Mapping[Term, Sequence[Stage]]
) -> bool:
    numbers = [math.prod(shape), *(math.prod(x.shape or ()) for x in parameters)]
    for rows, sizes in (stage for chain in reads.values() for stage in chain):
        for row in rows:
            numbers += [*reach(row, sizes), *row.factors, row.divisor]
    return max(map(abs, numbers)) < _NARROW_INDEX_LIMIT


def _coordinate(position: Term, stride: int, size: int, axis: int) -> Term:
    return position / stride % max(size, 1) if axis else position / stride


def _read(
    routine: Routine, array: Array, window: Window, chain: Sequence[Stage], at: Sequence[Term]
) -> Term:
    source, padding = window.parameter.shape or (), literal(window.padding, array.dtype)
    if 0 in source:
        return padding
    for rows, shape in chain:
        at = [_mapped(routine, row, shape, at) for row in rows]
    inside = literal(True, dtypes.bool_)
    for row, coordinate, size in zip(rows, at, source, strict=True):
        low, high = (end // row.divisor for end in reach(row, shape))
        if low < 0:
            inside = inside & (coordinate >= 0)
        if high >= size:
            inside = inside & (coordinate < size)
    address = routine.index(0)
    for coordinate, stride in zip(at, row_major_strides(source), strict=True):
        address = address + coordinate * stride
    # Both sides of a select are computed, so a read outside goes to the first element.
    return select(inside, array.load(select(inside, address, 0)), padding)


def _mapped(routine: Routine, row: AffineRow, shape: Shape, at: Sequence[Term]) -> Term:
    # C rounds quotients toward zero, so the dividend is lifted until it is never negative.
    lift = max(-(reach(row, shape)[0] // row.divisor), 0) if row.divisor > 1 else 0
    total = routine.index(0)
    for factor, coordinate in zip(row.factors, at, strict=True):
        if factor:
            total = total + coordinate * factor
    shift = row.constant + lift * row.divisor
    return (total + shift if shift >= 0 else total - -shift) / row.divisor - lift
