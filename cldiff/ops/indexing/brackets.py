"""Reading and writing with square brackets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.ops.arguments import NUMBERS, require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.indexing import direct, positions
from cldiff.ops.indexing.subscripts import Pick, parse
from cldiff.ops.making.construction import value_of
from cldiff.ops.making.conversion import beside, clone
from cldiff.ops.options import distinct, filled
from cldiff.tape import primitives
from cldiff.tape.value import Value, broadcast_shapes, scalar, select
from cldiff.tensors.aliasing import Reshape, Strides, dense_strides, read_through
from cldiff.tensors.core import TensorCore, unwrap, wrap, write
from cldiff.tensors.fusing import one_node
from cldiff.tensors.viewing import view

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


class _Selection:
    """A value with its picked axes merged into one, and the positions picked along that."""

    def __init__(self, x: Value, picks: Sequence[Pick]) -> None:
        picked = [axis for pick in picks for axis in pick.axes]
        others = [axis for axis in range(len(x.shape)) if axis not in picked]
        # Adjacent indices keep their place among the other axes; separated ones go first.
        places = {
            sum(axis < pick.axes[0] for axis in others) for pick in picks if pick.chooser.shape
        }
        self.axis = places.pop() if len(places) == 1 else 0
        before, after = others[: self.axis], others[self.axis :]
        self._others, self._order = others, (*before, *picked, *after)
        self._arranged = _permuted(x, self._order)
        leading, trailing = ([x.shape[axis] for axis in axes] for axes in (before, after))
        count = math.prod(x.shape[axis] for axis in picked)
        self.merged = primitives.reshape(self._arranged, (*leading, count, *trailing))
        index = _positions(picks, x)
        self.index = positions.along(index, self.axis, self.merged.shape)
        self.shape = (*leading, *index.shape, *trailing)

    def read(self) -> Value:
        return primitives.reshape(primitives.gather(self.merged, self.axis, self.index), self.shape)

    def strides(self, source: Strides) -> Strides | None:
        """Return strides for what is read that keep the other axes in the source's order."""
        kept = [source[axis] for axis in self._others]
        chosen = [0] * (len(self.shape) - len(kept))
        return dense_strides(self.shape, (*kept[: self.axis], *chosen, *kept[self.axis :]))

    def written(self, source: Value, *, add: bool) -> Value:
        source = primitives.reshape(_broadcast(source, self.shape), self.index.shape)
        result = primitives.scatter(self.merged, self.axis, self.index, source, add=add)
        back = tuple(map(self._order.index, range(len(self._order))))
        return _permuted(primitives.reshape(result, self._arranged.shape), back)


def _permuted(x: Value, order: tuple[int, ...]) -> Value:
    return x if list(order) == sorted(order) else primitives.permute(x, order)


def _positions(picks: Sequence[Pick], x: Value) -> Value:
    """Return the row-major position within the picked axes, or -1 where any index is bad."""
    sizes = tuple([math.prod(x.shape[axes.start : axes.stop]) for axes, _ in picks])
    choosers = [pick.chooser for pick in picks]
    # The host cannot follow a trace, and a broadcast within one would be checked in full.
    is_simple = all(map(_is_plain_index, choosers))
    if not (is_simple and (x.record or x.op is Op.BUFFER)):
        return _combined(*choosers, sizes=sizes)
    result: Value = _traced_combined(*choosers, sizes=sizes)
    for chooser, size in zip(choosers, sizes, strict=True):
        positions.check_on_host("index", chooser, size, -size)
    return result


def _is_plain_index(chooser: Value) -> bool:
    return chooser.dtype is not dtypes.bool_ and chooser.op is not Op.EXPAND and chooser.size > 0


def _combined(*choosers: Value, sizes: Shape) -> Value:
    dtype = primitives.index_dtype(math.prod(sizes))
    indices = [positions.true_positions(x) if x.dtype is dtypes.bool_ else x for x in choosers]
    try:
        common = broadcast_shapes("index", *(index.shape for index in indices))
    except RuntimeError as error:
        raise IndexError(f"shape mismatch in {error}") from None
    total = None
    for chooser, index, size in zip(choosers, indices, sizes, strict=True):
        if 0 in common:
            return scalar(0, dtype, common)
        if chooser.dtype is not dtypes.bool_:
            index = positions.checked("index", index, size, from_end=True)
        index = index.cast(dtype)
        if total is not None:
            index = select((total < 0) | (index < 0), -1, total * scalar(size, dtype) + index)
        total = index
    assert total is not None
    return total


_traced_combined = one_node(_combined)


def _broadcast(source: Value, shape: Shape) -> Value:
    """Broadcast what is assigned, which may have extra leading dimensions of size 1."""
    if source.shape == shape:
        return source
    extra = max(len(source.shape) - len(shape), 0)
    kept = source.shape[extra:]
    pairs = zip(reversed(kept), reversed(shape), strict=False)
    if math.prod(source.shape[:extra]) != 1 or any(size not in (1, goal) for size, goal in pairs):
        raise RuntimeError(
            f"index: shape mismatch: a value of shape {source.shape} cannot be broadcast to the "
            f"indexed shape {shape}"
        )
    return primitives.expand(primitives.reshape(source, kept), shape)


def get_item(input: Tensor, key: Any) -> Tensor:
    """Serve `tensor[key]`: a view, unless the key has index tensors or masks."""
    if (result := direct.unread_view(input, key)) is not None:
        return result
    steps, picks = parse(input, key)
    if not picks:
        return view(input, *(steps or [Reshape(input._shape)]))
    if input._strides is not None:
        source = view(input, *steps) if steps else input
        selection = _Selection(unwrap(source), picks)
        result = wrap(selection.read())
        result._strides = source._strides and selection.strides(source._strides)
        return result
    if (result := direct.picked(input, steps, picks)) is not None:
        return result
    return wrap(_Selection(read_through(unwrap(input), steps), picks).read())


def set_item(input: Tensor, key: Any, value: Any) -> None:
    """Serve `tensor[key] = value`. Of repeated indices, the last wins."""
    if not direct.put(input, key, value):
        _put(input, key, value, add=False)


def _put(input: Tensor, key: Any, value: Any, *, add: bool) -> None:
    target = direct.unread_view(input, key)
    steps, picks = parse(input, key) if target is None else ([], [])
    if isinstance(value, TensorCore):
        source = beside(unwrap(value), input).cast(input.dtype)
    elif isinstance(value, NUMBERS):
        source = filled("index", value, input.dtype)
    else:
        source = value_of(value, input.dtype)
    if target is None:
        target = view(input, *steps) if steps else input
    if not picks:
        source = _broadcast(source, target._shape)
        write(target, unwrap(target) + source if add else distinct(source))
        return
    if not add and direct.put_picked(target, picks, source):
        return
    old, (axes, mask) = unwrap(target), picks[0]
    trailing = old.shape[axes.stop :]
    is_uniform = source.size == 1 or len(source.shape) <= len(trailing)
    if len(picks) == 1 and mask.dtype is dtypes.bool_ and is_uniform:
        # Every picked place gets the same, so there is no need to count them.
        mask = primitives.reshape(mask, mask.shape + (1,) * len(trailing))
        source = _broadcast(source, trailing)
        write(target, select(mask, old + source if add else source, old))
    else:
        write(target, distinct(_Selection(old, picks).written(source, add=add)))


def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """Do `input[indices] = values`; with `accumulate`, add, once for each repeat of an index."""
    require_tensor("index_put", values, *indices)
    if values.dtype is not input.dtype:
        raise RuntimeError(f"index_put: the values are {values.dtype}, not {input.dtype}")
    _put(input, tuple(indices), values, add=accumulate)
    return input


@follows_autocast
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """Return a copy with `values` written, or with `accumulate` added, at `indices`."""
    return index_put_(clone(input), indices, values, accumulate)
