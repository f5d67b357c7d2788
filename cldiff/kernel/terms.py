"""Where terms come from: types, parameters, arrays and tuples. The terms are the builder's own."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cldiff.builder import terms
from cldiff.builder.ops import Op
from cldiff.builder.terms import Term, Type, post_order
from cldiff.dtypes import DType, Number, Shape
from cldiff.graph.views import AffineRow
from cldiff.ops.shaping.affine import Matrix, Rows, checked_shape, exact_rows


class Parameter(NamedTuple):
    """An argument of a kernel. A scalar has no `shape`."""

    id: str
    dtype: DType
    shape: Shape | None = None


@dataclass(frozen=True)
class ScalarType:
    """The type of a term: `float32`, `float64`, `int32`, `int64`, `uint8` or `bool`."""

    dtype: DType

    @property
    def symbol(self) -> str:
        """The type's name in OpenCL C."""
        return Type(self.dtype).symbol

    def literal(self, number: Number) -> Term:
        """Return a number that is written into the source."""
        return terms.literal(checked_number("literal", number, self.dtype), self.dtype)

    def parameter(self, id: str) -> Term:
        """Return an argument, for which a call gives a number or a tensor with no dimensions."""
        return Term(Op.SCALAR, Type(self.dtype), detail=Parameter(_checked_id(id), self.dtype))

    def cast(self, term: Term) -> Term:
        """Convert a term to this type."""
        require_terms("cast", [term])
        return term.cast(self.dtype)

    def code(self, text: str, *operands: Term) -> Term:
        """Return an OpenCL expression, in which {0}, {1}, ... stand for the operands.

        It has no gradient, and its value must depend on its operands alone.
        """
        require_terms("code", operands)
        try:
            text.format(*["x"] * len(operands))
        except (LookupError, ValueError) as error:
            raise ValueError(f"code: {text!r} does not fit {len(operands)} operands") from error
        return terms.raw(text, Type(self.dtype), *operands)


@dataclass(frozen=True)
class ArrayType:
    """The type of an array term."""

    element: ScalarType

    @property
    def symbol(self) -> str:
        """The type's name in OpenCL C."""
        return f"global const {self.element.dtype.symbol} *"

    def parameter(self, id: str, padding: Number, shape: Sequence[int]) -> ArrayTerm:
        """Return an argument for a tensor of this shape. A read outside it gives the padding."""
        dtype, sizes = self.element.dtype, checked_shape("parameter", shape)
        number = dtype.convert(checked_number("parameter", padding, dtype))
        return Window(Parameter(_checked_id(id), dtype, sizes), number)


class ArrayTerm:
    """An array with an element at all integer coordinates."""

    def transform(self, matrix: Matrix) -> ArrayTerm:
        """Return the array whose element `i` is this one's at `floor(matrix @ (*i, 1))`."""
        raise NotImplementedError

    def extract(self) -> Term:
        """Return the element at this work item's coordinates."""
        raise NotImplementedError


@dataclass(frozen=True)
class Window(ArrayTerm):
    """A parameter seen through affine maps, the first of which gives its coordinates."""

    parameter: Parameter
    padding: Number
    maps: tuple[Rows, ...] = ()

    @property
    def rank(self) -> int | None:
        """How many coordinates an element has, or None if it depends on none."""
        if self.maps:
            return len(self.maps[-1][0].factors) or None
        return len(self.parameter.shape or ()) or None

    def transform(self, matrix: Matrix) -> ArrayTerm:
        """Add a map. One that rounds nothing merges with the map before it."""
        rows = exact_rows("transform", matrix, self.rank or 0)
        if not rows:
            return self
        if self.maps and all(row.divisor == 1 for row in rows):
            merged = tuple(_substituted(row, rows) for row in self.maps[-1])
            return replace(self, maps=(*self.maps[:-1], merged))
        return replace(self, maps=(*self.maps, rows))

    def extract(self) -> Term:
        """Return the term that reads this window."""
        return Term(Op.AFFINE, Type(self.parameter.dtype), detail=self)


@dataclass(frozen=True)
class _Filled(ArrayTerm):
    element: Term

    def transform(self, matrix: Matrix) -> ArrayTerm:
        exact_rows("transform", matrix, len(matrix))
        if any(term.op is Op.AFFINE for term in in_order([self.element])):
            raise TypeError(
                "transform: this array is filled with a term that differs between work items; "
                "transform the arrays that the term reads instead"
            )
        return self

    def extract(self) -> Term:
        return self.element


@dataclass(frozen=True)
class TupleTerm:
    """Several terms as one. As an output of a kernel, it gives a tensor for each."""

    elements: tuple[Term | TupleTerm, ...]

    def split(self) -> tuple[Any, ...]:
        """Return the terms that were joined."""
        return self.elements


def array(element: ScalarType) -> ArrayType:
    """Return the type of arrays of `element`."""
    if not isinstance(element, ScalarType):
        raise TypeError(f"array: expected a type such as kernel.float32, not {element!r}")
    return ArrayType(element)


def fill(element: Term) -> ArrayTerm:
    """Return the array that holds `element` everywhere."""
    require_terms("fill", [element])
    return _Filled(element)


def join(*elements: Term | TupleTerm) -> TupleTerm:
    """Return the tuple of some terms, which may differ in type."""
    require_terms("join", [x for x in elements if not isinstance(x, TupleTerm)])
    return TupleTerm(elements)


def split(joined: TupleTerm) -> tuple[Any, ...]:
    """Return the terms of a tuple."""
    if not isinstance(joined, TupleTerm):
        raise TypeError(f"split: expected a tuple term, not {type(joined).__name__}")
    return joined.split()


def in_order(roots: Iterable[Term]) -> list[Term]:
    """Return every term that `roots` need, once, after its operands."""
    seen: dict[Term, None] = {}
    for root in roots:
        for term in post_order(root, seen):
            seen[term] = None
    return list(seen)


def require_terms(operation: str, items: Iterable[object]) -> None:
    """Refuse anything but scalar terms."""
    for item in items:
        if isinstance(item, ArrayTerm):
            raise TypeError(f"{operation}: expected a term, not an array; use its extract()")
        if not isinstance(item, Term):
            raise TypeError(f"{operation}: expected a term, not {type(item).__name__}")


def checked_number(operation: str, number: Any, dtype: DType) -> Number:
    """Return a number that a type holds with no more than a float's rounding."""
    plain: Number = number.item() if isinstance(number, np.generic) else number
    if not isinstance(plain, numbers.Real if dtype.is_floating_point else numbers.Integral):
        raise TypeError(f"{operation}: {dtype.name} cannot hold {number!r}")
    if plain < dtype.lowest or plain > dtype.highest:
        raise ValueError(f"{operation}: {number!r} is out of range for {dtype.name}")
    return plain


def _checked_id(id: str) -> str:
    if not isinstance(id, str):
        raise TypeError(f"parameter: the id must be a string, not {type(id).__name__}")
    return id


def _substituted(row: AffineRow, inner: Rows) -> AffineRow:
    columns = zip(*((*other.factors, other.constant) for other in inner), strict=True)
    *factors, shift = (sum(a * b for a, b in zip(row.factors, x, strict=True)) for x in columns)
    return AffineRow(tuple(factors), shift + row.constant, row.divisor)
