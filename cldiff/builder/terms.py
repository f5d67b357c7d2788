"""Typed terms: the values that a kernel computes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import BITWISE, COMPARISONS, FLOAT_ONLY, Op
from cldiff.dtypes import DType, Number

_NARROW = [dtype for dtype in dtypes.TENSOR_DTYPES if dtype.is_narrow]


class Type(NamedTuple):
    """A scalar or vector type of OpenCL C."""

    dtype: DType
    lanes: int = 1

    @property
    def symbol(self) -> str:
        """The type's name in OpenCL C. A vector of booleans is a mask: true has every bit set."""
        if self.dtype is dtypes.bool_:
            return "bool" if self.lanes == 1 else f"int{self.lanes}"
        return self.dtype.symbol if self.lanes == 1 else f"{self.dtype.symbol}{self.lanes}"


def _operator(op: Op, *, reflected: bool = False) -> Callable[[Term, Term | Number], Term]:
    def method(term: Term, other: Term | Number) -> Term:
        return apply(op, other, term) if reflected else apply(op, term, other)

    return method


class Term:
    """An immutable expression. Operators build larger ones, so terms hash by identity."""

    __slots__ = ("detail", "dtype", "lanes", "op", "operands", "type")

    def __init__(
        self, op: Op, type: Type, operands: Sequence[Term] = (), detail: Any = None
    ) -> None:
        self.op = op
        self.type = type
        self.dtype, self.lanes = type
        self.operands = tuple(operands)
        self.detail = detail

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, reflected=True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, reflected=True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, reflected=True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, reflected=True)
    __mod__, __rmod__ = _operator(Op.FMOD), _operator(Op.FMOD, reflected=True)
    __and__, __or__, __xor__ = _operator(Op.AND), _operator(Op.OR), _operator(Op.XOR)
    __lshift__, __rshift__ = _operator(Op.SHIFT_LEFT), _operator(Op.SHIFT_RIGHT)
    __lt__, __gt__ = _operator(Op.LESS), _operator(Op.LESS, reflected=True)
    __le__, __ge__ = _operator(Op.LESS_EQUAL), _operator(Op.LESS_EQUAL, reflected=True)
    equals, differs = _operator(Op.EQUAL), _operator(Op.NOT_EQUAL)

    def __neg__(self) -> Term:
        return apply(Op.NEG, self)

    def __abs__(self) -> Term:
        return apply(Op.ABS, self)

    def __invert__(self) -> Term:
        return apply(Op.NOT, self)

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until its kernel runs; use select() to choose")

    def cast(self, dtype: DType) -> Term:
        """Convert the value to another dtype."""
        if dtype is self.dtype:
            return self
        if self.dtype.is_narrow or dtype in _NARROW:
            from cldiff.builder import narrow  # It is written in terms.

            return narrow.cast(self, dtype)
        if dtype is dtypes.bool_:
            return self.differs(0)
        if self.dtype is dtypes.bool_:
            return select(self, literal(1, dtype), 0)
        return Term(Op.CAST, Type(dtype, self.lanes), (self,))

    def bitcast(self, dtype: DType) -> Term:
        """Read the same bits as another dtype of the same size."""
        return Term(Op.BITCAST, Type(dtype, self.lanes), (self,))

    def spread(self, lanes: int) -> Term:
        """Repeat a scalar across `lanes`; a vector of that width is returned as it is."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot use a {self.type.symbol} where {lanes} lanes are needed")
        return Term(Op.VECTOR, Type(self.dtype, lanes), (_as_lane(self),))

    def pick(self, *lanes: int) -> Term:
        """Return the given lanes, as a scalar or a vector."""
        if self.lanes == 1:
            return self.spread(len(lanes))
        return Term(Op.SWIZZLE, Type(self.dtype, len(lanes)), (self,), lanes)

    def each_lane(self) -> list[Term]:
        """Return the lanes as scalars."""
        return [self.pick(lane) for lane in range(self.lanes)]

    def is_literal(self, number: Number) -> bool:
        """Whether this is the literal `number`."""
        return self.op is Op.CONSTANT and self.detail == number


def literal(number: Number, dtype: DType) -> Term:
    """Return a number that is written into the source."""
    if dtype.is_narrow:
        bits = dtypes.uint8 if dtype.itemsize == 1 else dtypes.uint16
        stored = np.array(dtype.rounded(number), dtype.numpy).view(bits.numpy)
        return literal(int(stored), bits).bitcast(dtype)
    return Term(Op.CONSTANT, Type(dtype), (), dtype.convert(number))


def vector(parts: Sequence[Term]) -> Term:
    """Join scalars and shorter vectors into one vector."""
    if len(parts) == 1:
        return parts[0]
    lanes = sum(part.lanes for part in parts)
    return Term(Op.VECTOR, Type(parts[0].dtype, lanes), [_as_lane(part) for part in parts])


def shuffle(first: Term, second: Term, lanes: Sequence[int]) -> Term:
    """Pick among the lanes of two vectors, in the one way that clang leaves in one piece."""
    return Term(Op.SWIZZLE, first.type, (first, second), tuple(lanes))


def _as_lane(part: Term) -> Term:
    """Return a part of a vector. In a mask, true has every bit set."""
    return -part.cast(dtypes.int32) if part.type == Type(dtypes.bool_) else part


def ramp(lanes: int, dtype: DType) -> Term:
    """Return the vector 0, 1, 2, ..."""
    return vector([literal(lane, dtype) for lane in range(lanes)])


_ON_BOOLEANS = {Op.ADD: Op.OR, Op.MAX: Op.OR, Op.MUL: Op.AND, Op.MIN: Op.AND}


def apply(op: Op, *arguments: Term | Number) -> Term:
    """Apply an elementwise operation to terms of one dtype. Scalars spread to meet vectors."""
    operands = _unify(op, arguments)
    dtype = operands[0].dtype
    if dtype.is_narrow:
        raise TypeError(f"{op.name.lower()} needs {dtype.name} terms cast to {dtype.wide.name}")
    if op in FLOAT_ONLY and not dtype.is_floating_point:
        raise TypeError(f"{op.name.lower()} needs floating-point terms, not {dtype.name}")
    if op in BITWISE and dtype.is_floating_point:
        raise TypeError(f"{op.name.lower()} needs integer or boolean terms, not {dtype.name}")
    if dtype is dtypes.bool_:
        op = _ON_BOOLEANS.get(op, op)
        if op in COMPARISONS:
            return apply(op, *(operand.cast(dtypes.int32) for operand in operands))
        if op not in (Op.AND, Op.OR, Op.XOR, Op.NOT):
            raise TypeError(f"{op.name.lower()} is not defined for boolean terms")
    if not dtype.is_floating_point and (folded := _fold_integers(op, operands)) is not None:
        return folded
    lanes = max(operand.lanes for operand in operands)
    result = Type(dtypes.bool_ if op in COMPARISONS else dtype, lanes)
    return Term(op, result, [operand.spread(lanes) for operand in operands])


def select(condition: Term, if_true: Term | Number, if_false: Term | Number) -> Term:
    """Choose between two terms, lane by lane. Both are computed."""
    if condition.dtype is not dtypes.bool_:
        raise TypeError(f"select needs a boolean condition, not {condition.dtype.name}")
    choices = _unify(Op.SELECT, (if_true, if_false))
    if condition.op is Op.CONSTANT:
        return choices[0] if condition.detail else choices[1]
    lanes = max(term.lanes for term in (condition, *choices))
    operands = (condition, *(choice.spread(lanes) for choice in choices))
    return Term(Op.SELECT, operands[1].type, operands)


def minimum(left: Term | Number, right: Term | Number) -> Term:
    """Return the smaller operand, or NaN if either is."""
    return apply(Op.MIN, left, right)


def maximum(left: Term | Number, right: Term | Number) -> Term:
    """Return the larger operand, or NaN if either is."""
    return apply(Op.MAX, left, right)


def fma(left: Term | Number, right: Term | Number, addend: Term | Number) -> Term:
    """Return `left * right + addend`, rounded once."""
    product_and_addend = _unify(Op.FMA, (left, right, addend))
    if product_and_addend[0].dtype.is_floating_point:
        return apply(Op.FMA, *product_and_addend)
    return product_and_addend[0] * product_and_addend[1] + product_and_addend[2]


def raw(code: str, type: Type, *operands: Term) -> Term:
    """Return a term from OpenCL text, in which {0}, {1}, ... stand for the operands."""
    return Term(Op.RAW, type, operands, code)


def post_order(root: Term, known: Container[Any]) -> Iterator[Term]:
    """Yield the terms under `root` that are not `known`, operands first.

    The caller adds each term to `known` as it receives it. No recursion, so depth is no limit.
    """
    stack = [root]
    while stack:
        term = stack[-1]
        if term in known:
            stack.pop()
        elif missing := [operand for operand in term.operands if operand not in known]:
            stack.extend(reversed(missing))
        else:
            yield stack.pop()


def _unify(op: Op, arguments: Sequence[Term | Number]) -> list[Term]:
    """Turn numbers into literals, and require one dtype of all."""
    found = {argument.dtype for argument in arguments if isinstance(argument, Term)}
    if len(found) != 1:
        names = " and ".join(sorted(dtype.name for dtype in found)) or "bare numbers"
        raise TypeError(f"{op.name.lower()} needs terms of one dtype, not {names}")
    (dtype,) = found
    allowed = (int, float) if dtype.is_floating_point else int
    for argument in arguments:
        if not isinstance(argument, Term) and not isinstance(argument, allowed):
            raise TypeError(f"{op.name.lower()} cannot mix a {dtype.name} term with {argument!r}")
    return [item if isinstance(item, Term) else literal(item, dtype) for item in arguments]


def _fold_integers(op: Op, operands: Sequence[Term]) -> Term | None:
    """Drop the neutral operands that templates produce. Floats keep theirs, for NaN and -0."""
    if len(operands) != 2:
        return None
    left, right = operands
    on_booleans = op is Op.AND and left.dtype is dtypes.bool_
    neutral = 1 if op in (Op.MUL, Op.DIV) or on_booleans else 0 if op in (Op.ADD, Op.SUB) else None
    if neutral is None:
        return None
    if right.is_literal(neutral):
        return left
    if op not in (Op.SUB, Op.DIV) and left.is_literal(neutral):
        return right
    if op is Op.MUL and left.is_literal(0) and right.lanes == 1:
        return left
    return None
