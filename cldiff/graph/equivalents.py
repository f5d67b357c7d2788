"""The primitives whose results are exact or correctly rounded, in NumPy, with the kernels' bits.

A function here returns None where it cannot promise those bits, and the device then computes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cldiff import dtypes
from cldiff.builder.functions import THREEFRY_PARITY, THREEFRY_ROTATIONS, THREEFRY_ROUNDS
from cldiff.builder.ops import Op
from cldiff.dtypes import DType
from cldiff.graph.node import Node, identity_of
from cldiff.runtime.devices import Device, chosen_device, get_default_device

Array = np.ndarray[Any, Any]

_FLOAT32 = np.dtype(np.float32)
_SMALLEST_NORMAL = 2.0**-126
_QUOTIENTS = (Op.DIV, Op.SQRT)
_FEW = 16  # Python looks through so few elements sooner than NumPy gets going.
_WORD = 2**32 - 1
_REDUCERS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.MUL: np.multiply,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
}


def _divide(left: Array, right: Array) -> Array:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _shift(function: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda x, count: function(x, count & x.dtype.type(8 * x.itemsize - 1))


def _fused_multiply_add(left: Array, right: Array, addend: Array) -> Array | None:
    if left.dtype != _FLOAT32:
        return None
    product = left.astype(np.float64) * right.astype(np.float64)
    total = np.asarray(product + addend)
    # An inexact sum is given an odd last digit, so that rounding it again lands where once would.
    part = total - product
    lost = (product - (total - part)) + (addend - part)
    moves = (abs(lost) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(total, lost * np.inf), total).astype(_FLOAT32)


ARITHMETIC: dict[Op, Callable[..., Any]] = {
    Op.NEG: np.negative,
    Op.ABS: np.absolute,
    Op.NOT: np.invert,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.TRUNC: np.trunc,
    Op.RINT: np.rint,
    Op.SQRT: np.sqrt,
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.FMOD: np.fmod,
    Op.FMA: _fused_multiply_add,
    Op.COPYSIGN: np.copysign,
    # Of two zeros, a kernel takes the second.
    Op.MAX: lambda left, right: np.where((left > right) | (left != left), left, right),
    Op.MIN: lambda left, right: np.where((left < right) | (left != left), left, right),
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHIFT_LEFT: _shift(np.left_shift),
    Op.SHIFT_RIGHT: _shift(np.right_shift),
    Op.LESS: np.less,
    Op.LESS_EQUAL: np.less_equal,
    Op.EQUAL: np.equal,
    Op.NOT_EQUAL: np.not_equal,
}


def arithmetic(op: Op, device: Device | None, *operands: Array) -> Array | None:
    """Apply one of `ARITHMETIC` to arrays of one dtype. The caller silences NumPy's warnings."""
    result = ARITHMETIC[op](*operands)
    if result is None:
        return None
    result = np.asarray(result, order="C")
    if operands[0].dtype.kind == "f" and not _device_agrees(op, device, result, operands):
        return None
    return result


def _device_agrees(op: Op, device: Device | None, result: Array, operands: Sequence[Array]) -> bool:
    """Whether a device gives IEEE's result. The driver is started only if the answer needs it."""
    # Each processor has its own rule for the sign and the payload of a NaN.
    if result.size <= _FEW:
        has_nan = math.isnan(sum(result.ravel().tolist()))  # Or both infinities, which is rare.
    else:
        has_nan = bool(np.count_nonzero(np.isnan(result)))
    if has_nan:
        return False
    if operands[0].itemsize != 4:
        return True
    device = device or chosen_device()
    if op in _QUOTIENTS:
        device = device or get_default_device()
        if not device.rounds_quotients:
            return False
    if (device and device.keeps_subnormals) or not any(map(_has_subnormals, (result, *operands))):
        return True
    return (device or get_default_device()).keeps_subnormals


def _has_subnormals(x: Array) -> bool:
    if x.size == 1:
        return bool(0 < abs(x.item()) < _SMALLEST_NORMAL)
    return bool(np.count_nonzero(abs(x) < _SMALLEST_NORMAL) > np.count_nonzero(x == 0))


def converted(x: Array, dtype: DType) -> Array:
    """Cast an array. NaN and floats out of range become the lowest integer."""
    is_half = x.itemsize == 2 and x.dtype.kind in "fV"
    if (is_half or dtype.is_half) and x.dtype != dtype.numpy:
        x = x.astype(np.float32)
    if x.dtype.kind == "f" and dtype.category == dtypes.INTEGER:
        signed = dtype if dtype.is_signed and not dtype.is_narrow else dtypes.int64
        lowest = float(signed.lowest)
        x = np.where(abs(x) < -lowest, x, lowest).astype(signed.numpy)
    return x.astype(dtype.numpy, order="C")


def _fill(node: Node) -> Array:
    number = np.array(node.arg if node.data is None else node.data, node.dtype.numpy)
    shape = node.shape
    return np.ndarray(shape, number.dtype, number, 0, (0,) * len(shape)) if shape else number


def _stretched(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else np.broadcast_to(x, shape)


def _iota(node: Node) -> Array:
    steps = np.arange(node.shape[node.arg]).astype(node.dtype.numpy)
    trailing = len(node.shape) - node.arg - 1
    return _stretched(steps.reshape(steps.shape + (1,) * trailing), node.shape)


def _along(axis: int, start: int, length: int, step: int) -> tuple[slice, ...]:
    stop = start + length * step
    return (*(slice(None),) * axis, slice(start, stop if stop >= 0 else None, step))


def _slice(node: Node, x: Array, shift: Any = 0) -> Array:
    axis, start, step, _ = node.arg
    length = node.shape[axis]
    return x[_along(axis, start + int(shift) if length else 0, length, step)]


def _pad(node: Node, x: Array) -> Array:
    axis, start, step, padding = node.arg
    result = np.full(node.shape, padding, x.dtype)
    if step < 0:
        x, start, step = np.flip(x, axis), start + step * (x.shape[axis] - 1), -step
    skipped = max(-(start // step), 0)
    start += skipped * step
    length = min(x.shape[axis] - skipped, len(range(start, node.shape[axis], step)))
    if length > 0:
        result[_along(axis, start, length, step)] = x[_along(axis, skipped, length, 1)]
    return result


def _affine(node: Node, x: Array) -> Array:
    grids = np.indices(node.shape, sparse=True)
    places, inside = [], np.full(node.shape, True)
    for (factors, constant, divisor), size in zip(node.arg.rows, x.shape, strict=True):
        place = sum(map(np.multiply, factors, grids), np.int64(constant)) // divisor
        inside &= (place >= 0) & (place < size)
        places.append(np.clip(place, 0, size - 1))
    padding = np.array(node.arg.padding, x.dtype)
    return np.where(inside, x[tuple(places)] if x.size else padding, padding)


def _gather(node: Node, x: Array, index: Array) -> Array:
    if not x.size:
        return np.zeros(node.shape, x.dtype)
    found = np.take_along_axis(x, np.maximum(index, 0), node.arg)
    return np.where(index >= 0, found, x.dtype.type(0))


def _scatter(node: Node, base: Array, index: Array, source: Array) -> Array | None:
    axis, add, _, op = node.arg
    if op is not Op.ADD:
        return None
    result, wanted = base.copy(), index >= 0
    places = list(np.nonzero(wanted))
    places[axis] = index[wanted]
    if not add:
        result[tuple(places)] = source[wanted]
        return result
    np.add.at(result, tuple(places), source[wanted])
    agrees = base.dtype.kind != "f" or _adds_exactly(np.append(base, source))
    return result if agrees else None


def _adds_exactly(x: Array) -> bool:
    """Whether floats are counts, so small that their sum is the same in any order."""
    exact = abs(x).sum(dtype=np.float64) <= 2 ** np.finfo(x.dtype).nmant
    return bool(exact and (x == np.rint(x)).all())


def _in_any_order(node: Node, x: Array) -> bool:
    """Whether the order in which a kernel combines the elements cannot matter."""
    if x.dtype.kind != "f":
        return True
    if np.count_nonzero(np.signbit(x[x == 0])):
        return False
    if node.arg.op in (Op.MAX, Op.MIN):
        return _device_agrees(node.arg.op, node.device, x, (x,))
    return node.arg.op is Op.ADD and _adds_exactly(x)


def _reduce(node: Node, x: Array) -> Array | None:
    op, axes, _ = node.arg
    if not _in_any_order(node, x):
        return None
    return _REDUCERS[op].reduce(
        x, axes, x.dtype, keepdims=True, initial=identity_of(op, node.dtype)
    )


def _scan(node: Node, x: Array) -> Array | None:
    op, (axis,), _ = node.arg
    return _REDUCERS[op].accumulate(x, axis, x.dtype) if _in_any_order(node, x) else None


def _merge(node: Node, runs: Array) -> Array:
    rows, pair, length = runs.shape
    return np.sort(runs.reshape(rows, pair * length))[:, : node.shape[1]]


def _random(node: Node, key: Array, counter: Array) -> Array:
    """Each draw has 64 bits of one Python integer, which for a few is far quicker than arrays."""
    words = np.broadcast_to(counter, node.shape).astype(np.uint32).astype("<u8").tobytes()
    ones = int.from_bytes(b"\1\0\0\0\0\0\0\0" * node.size, "little")
    low, high = key.item() & _WORD, key.item() >> 32 & _WORD
    keys, mask = [x * ones for x in (low, high, low ^ high ^ THREEFRY_PARITY)], _WORD * ones
    left, right = int.from_bytes(words, "little") + keys[0] & mask, keys[1]
    for number in range(THREEFRY_ROUNDS):
        left = left + right & mask
        shifted = right << THREEFRY_ROTATIONS[number % 8]
        right = (shifted | shifted >> 32) & mask ^ left
        if number % 4 == 3:
            injection = number // 4 + 1
            left = left + keys[injection % 3] & mask
            right = right + keys[(injection + 1) % 3] + injection * ones & mask
    drawn = np.frombuffer(left.to_bytes(len(words), "little"), "<u8")
    return drawn.astype(np.int32).reshape(node.shape)


def _of_node(op: Op) -> Callable[..., Array | None]:
    return lambda node, *operands: arithmetic(op, node.device, *operands)


# These share or repeat their input's memory, so they cost nothing at any size.
VIEWS: dict[Op, Callable[..., Array]] = {
    Op.HOST: lambda node: node.data,
    Op.CONSTANT: _fill,
    Op.SCALAR: _fill,
    Op.IDENTITY: lambda node, x: x,
    Op.RESHAPE: lambda node, x: x.reshape(node.shape),
    Op.PERMUTE: lambda node, x: x.transpose(node.arg),
    Op.EXPAND: lambda node, x: _stretched(x, node.shape),
    Op.SLICE: _slice,
}

# Each is called with the node, and an array for each of its inputs.
EQUIVALENTS: dict[Op, Callable[..., Array | None]] = {
    **VIEWS,
    **{op: _of_node(op) for op in ARITHMETIC},
    Op.CAST: lambda node, x: converted(x, node.dtype),
    Op.BITCAST: lambda node, x: x.view(node.dtype.numpy),
    Op.SELECT: lambda node, *operands: np.where(*operands),
    Op.RANDOM: _random,
    # A fault is the device's to report, at the read that would have met it.
    Op.REQUIRE: lambda node, holds, *_: holds if holds.all() else None,
    Op.IOTA: _iota,
    Op.PAD: _pad,
    Op.AFFINE: _affine,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.REDUCE: _reduce,
    Op.SCAN: _scan,
    Op.MERGE: _merge,
}
