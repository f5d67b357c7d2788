"""Values: graph nodes with arithmetic, and with a record on the tape."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from cldiff import dtypes
from cldiff.builder.ops import COMPARISONS, Op
from cldiff.dtypes import DType, Number, Shape
from cldiff.graph.node import Node, next_serial
from cldiff.runtime.devices import Device
from cldiff.tape.regime import regime

# Called as rule(grad, result, *inputs), with the arg last if there is one. It returns a gradient
# or None for each input; a gradient may keep the shape that its input was broadcast to.
Rule = Callable[..., Sequence[Any]]

RULES: dict[Op, Rule] = {}
_RECORD = attrgetter("record")

# These only move or convert elements, so they take narrow types as they are.
_ON_STORED_BITS = frozenset(
    {Op.IDENTITY, Op.CAST, Op.BITCAST, Op.SELECT, Op.GATHER, Op.BARRIER, Op.HOST_STEP}
    | {Op.RESHAPE, Op.PERMUTE, Op.EXPAND, Op.SLICE, Op.PAD, Op.AFFINE, Op.SUBGRAPH, Op.RESULT}
    | {Op.BY_DEVICE}
)


class _Mode(threading.local):
    recording = True
    # The value whose rule is running.
    differentiating: Value | None = None
    # Autocast's low type for a CPU and for a GPU, each None where it is off; None if both are.
    autocast: tuple[DType | None, ...] | None = None
    # The low types that autocast has when it is given none.
    low_types: tuple[DType, ...] = (dtypes.bfloat16, dtypes.float16)


mode = _Mode()


@contextmanager
def recording(enabled: bool) -> Iterator[None]:
    """Turn this thread's tape on or off within a block."""
    # Unlike an `__exit__`, a generator's `finally` also runs if Ctrl-C comes just before it.
    before = mode.recording
    try:
        mode.recording = enabled
        yield
    finally:
        mode.recording = before


@contextmanager
def autocasting(setting: tuple[DType | None, ...] | None) -> Iterator[None]:
    """Give `mode.autocast` a setting within a block."""
    before = mode.autocast
    try:
        mode.autocast = setting
        yield
    finally:
        mode.autocast = before


def _operator(op: Op, *, reflected: bool = False) -> Callable[[Value, Value | Number], Value]:
    def method(value: Value, other: Value | Number) -> Value:
        if not isinstance(other, Value):
            other = constant(other, value.dtype)
        return binary(op, other, value) if reflected else binary(op, value, other)

    return method


class Value(Node):
    """A node whose `record`, if gradients flow through it, is (rule, arg, *inputs).

    Operands share one dtype, and bare numbers are built into the kernel.
    """

    __slots__ = ("record",)
    inputs: tuple[Value, ...]

    def __init__(
        self,
        op: Op,
        inputs: tuple[Value, ...],
        shape: Shape,
        dtype: DType,
        arg: Any = None,
        device: Device | None = None,
        data: Any = None,
    ) -> None:
        # Every operation comes through here, so this spares a call of the base's initialiser.
        self.op, self.inputs, self.shape = op, inputs, shape
        self.dtype, self.arg, self.device = dtype, arg, device
        self.data = data
        self.serial = next_serial()
        self.record: tuple[Any, ...] | None = None

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, reflected=True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, reflected=True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, reflected=True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, reflected=True)
    __and__, __or__, __xor__ = _operator(Op.AND), _operator(Op.OR), _operator(Op.XOR)
    __lshift__, __rshift__ = _operator(Op.SHIFT_LEFT), _operator(Op.SHIFT_RIGHT)
    __lt__, __gt__ = _operator(Op.LESS), _operator(Op.LESS, reflected=True)
    __le__, __ge__ = _operator(Op.LESS_EQUAL), _operator(Op.LESS_EQUAL, reflected=True)
    equals, differs = _operator(Op.EQUAL), _operator(Op.NOT_EQUAL)
    maximum, minimum, power = _operator(Op.MAX), _operator(Op.MIN), _operator(Op.POW)

    def __neg__(self) -> Value:
        return self.apply(Op.NEG)

    def __invert__(self) -> Value:
        return self.apply(Op.NOT)

    def __abs__(self) -> Value:
        return self.apply(Op.ABS)

    def apply(self, op: Op) -> Value:
        """Apply an elementwise primitive of one operand."""
        return make(op, (self,), self.shape, self.dtype)

    def cast(self, dtype: DType) -> Value:
        """Convert to another dtype."""
        return self if dtype is self.dtype else make(Op.CAST, (self,), self.shape, dtype)

    def detached(self) -> Value:
        """Return the same data with no record."""
        return self if self.record is None else self.alias()

    def alias(self) -> Value:
        """Return a new node with the same data and no record."""
        if self.op in (Op.BUFFER, Op.HOST) and self.data is not None:
            return Value(self.op, (), self.shape, self.dtype, None, self.device, self.data)
        return Value(Op.IDENTITY, (self,), self.shape, self.dtype, None, self.device)


def make(op: Op, inputs: tuple[Value, ...], shape: Shape, dtype: DType, arg: Any = None) -> Value:
    """Return a primitive's result, recorded on the tape if a gradient flows through it."""
    device, tracked = None, False
    for source in inputs:
        if source.record is not None:
            tracked = True
        if source.device is not device and source.device is not None:
            device = source.device if device is None else _common_device(op, inputs)
    if inputs and inputs[0].dtype.is_narrow and _does_arithmetic(op, arg):
        value = _through_wide(op, inputs, shape, dtype, arg, device)
    else:
        value = Value(op, inputs, shape, dtype, arg, device)
    if tracked and dtype.is_floating_point and mode.recording and op in RULES:
        value.record = (RULES[op], arg, *inputs)
    if regime.observer is not None:
        regime.observer(value)
    return value


def _does_arithmetic(op: Op, arg: Any) -> bool:
    return bool(arg.add) if op is Op.SCATTER else op not in _ON_STORED_BITS


def _through_wide(
    op: Op, inputs: tuple[Value, ...], shape: Shape, dtype: DType, arg: Any, device: Device | None
) -> Value:
    """Compute in the wide type, and round. Each result is rounded, so fusion changes no bits."""

    def widened(x: Value) -> Value:
        if op in COMPARISONS and x.op in (Op.CONSTANT, Op.SCALAR):
            x = Value(Op.BITCAST, (x,), x.shape, x.dtype)  # A number is compared as it is stored.
        return (
            Value(Op.CAST, (x,), x.shape, x.dtype.wide, None, x.device) if x.dtype.is_narrow else x
        )

    wide = Value(op, tuple(map(widened, inputs)), shape, dtype.wide, arg, device)
    return Value(Op.CAST, (wide,), shape, dtype, None, device) if dtype.is_narrow else wide


def _common_device(op: Op, inputs: Sequence[Value]) -> Device | None:
    """Return the operands' device. As in PyTorch, a tensor with no dimensions may be elsewhere."""
    found = list(dict.fromkeys(x.device for x in inputs if x.device is not None and x.shape))
    if len(found) > 1:
        raise RuntimeError(
            f"{op.name.lower()}: expected all tensors to be on the same device, "
            f"but found {found[0]} and {found[1]}"
        )
    return found[0] if found else next(x.device for x in inputs if x.device is not None)


def binary(op: Op, left: Value, right: Value) -> Value:
    """Apply an elementwise primitive of two operands."""
    shape = left.shape
    if right.shape and shape != right.shape:
        shape = broadcast_shapes(op.name.lower(), shape, right.shape)
    return make(op, (left, right), shape, dtypes.bool_ if op in COMPARISONS else left.dtype)


def select(condition: Value, if_true: Value | Number, if_false: Value | Number) -> Value:
    """Choose between two values, element by element. At least one is a Value."""
    dtype = next(x.dtype for x in (if_true, if_false) if isinstance(x, Value))
    chosen, other = (x if isinstance(x, Value) else constant(x, dtype) for x in (if_true, if_false))
    shape = broadcast_shapes("where", condition.shape, chosen.shape, other.shape)
    return make(Op.SELECT, (condition, chosen, other), shape, dtype)


def constant(number: Number, dtype: DType, shape: Shape = ()) -> Value:
    """Return a number that kernels have built in. Each different one costs a build."""
    return Value(Op.CONSTANT, (), shape, dtype, dtype.convert(number))


def scalar(number: Number, dtype: DType, shape: Shape = ()) -> Value:
    """Return a number that kernels are passed, so that it can change without a build."""
    return Value(Op.SCALAR, (), shape, dtype, None, None, dtype.convert(number))


@functools.lru_cache(maxsize=4096)
def broadcast_shapes(operation: str, *shapes: Shape) -> Shape:
    """Return the shape that all of `shapes` broadcast to."""
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(sizes) > 1:
            listed = " and ".join(map(str, shapes))
            raise RuntimeError(f"{operation}: the shapes {listed} cannot be broadcast together")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)


def with_rule(result: Value, gradient: Rule, *inputs: Value, arg: Any = None) -> Value:
    """Give a value that was just computed from `inputs` a gradient rule of its own."""
    if mode.recording and any(map(_RECORD, inputs)):
        result = result.alias() if result in inputs or not result.inputs else result
        result.record = (gradient, arg, *inputs)
    return result
