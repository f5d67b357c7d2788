"""Exact integer index expressions, kept simplified."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cldiff.graph.symbolic import gcd, largest

_serials = itertools.count()

# Loops run a little past their ends, so 32-bit indices keep some room.
NARROW_LIMIT = 2**31 - 2**24


class Variable:
    """An unknown in `range(size)`: a loop counter, or a position that a kernel reads."""

    __slots__ = ("high", "rank", "size")
    low = 0

    def __init__(self, size: int) -> None:
        self.size = size
        self.high = max(size - 1, 0)
        self.rank: tuple[int, ...] = (next(_serials),)


class Division:
    """The floored quotient, or the remainder, of an index and a positive constant."""

    __slots__ = ("_hash", "dividend", "divisor", "high", "is_remainder", "low", "rank")

    def __init__(self, dividend: Index, divisor: int, is_remainder: bool) -> None:
        self.dividend = dividend
        self.divisor = divisor
        self.is_remainder = is_remainder
        self.low = 0 if is_remainder else dividend.low // divisor
        self.high = divisor - 1 if is_remainder else dividend.high // divisor
        self.rank: tuple[int, ...] = (*dividend.terms[0][0].rank, is_remainder, divisor)
        self._hash = hash((dividend, is_remainder))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Division)
            and (self.divisor, self.is_remainder) == (other.divisor, other.is_remainder)
            and self.dividend == other.dividend
        )


Atom = Variable | Division


class Index:
    """A constant plus multiples of atoms. Its value lies between `low` and `high`, inclusive."""

    __slots__ = ("_hash", "constant", "high", "low", "terms")
    constant: int
    low: int
    high: int
    terms: tuple[tuple[Atom, int], ...]

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        factors: dict[Atom, int] = {}
        for atom, factor in terms:
            if atom.low == atom.high:
                constant += atom.low * factor
            else:
                factors[atom] = factors.get(atom, 0) + factor
        self.constant = self.low = self.high = constant
        self.terms = tuple(sorted(filter(_has_factor, factors.items()), key=_rank))
        for atom, factor in self.terms:
            self.low += factor * (atom.low if factor > 0 else atom.high)
            self.high += factor * (atom.high if factor > 0 else atom.low)
        # The numbers stay out of the hash, since they may be symbolic.
        self._hash = hash(tuple([atom for atom, _ in self.terms]))

    @staticmethod
    def of(atom: Atom) -> Index:
        """Return the index that is just `atom`."""
        return Index(0, ((atom, 1),))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Index):
            return NotImplemented
        return self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms) if other else self
        return Index(self.constant + other.constant, self.terms + other.terms)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, scale: int) -> Index:
        if scale == 1:
            return self
        return Index(self.constant * scale, [(atom, factor * scale) for atom, factor in self.terms])

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return whole + rest.low // divisor
        if factored := rest._factor(divisor):
            common, multiple, _ = factored
            return whole + multiple // (divisor // common)
        atom, factor = rest.terms[0]
        if len(rest.terms) == 1 and factor == 1 and isinstance(atom, Division):
            if not atom.is_remainder:
                shifted = atom.dividend + rest.constant * atom.divisor
                return whole + shifted // (atom.divisor * divisor)
            if rest.constant == 0 and atom.divisor % divisor == 0:
                return whole + atom.dividend // divisor % (atom.divisor // divisor)
        return whole + Index.of(Division(rest, divisor, False))

    def __mod__(self, divisor: int) -> Index:
        _, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return rest - rest.low // divisor * divisor
        if factored := rest._factor(divisor):
            common, multiple, small = factored
            return multiple % (divisor // common) * common + small
        for atom, factor in rest.terms:
            if (
                isinstance(atom, Division)
                and atom.is_remainder
                and atom.divisor * factor % divisor == 0
            ):
                # This saves a division, but each time multiplies the numbers that a kernel meets.
                unreduced = rest + (atom.dividend - Index.of(atom)) * factor
                if unreduced.magnitude < NARROW_LIMIT:
                    return unreduced % divisor
        return Index.of(Division(rest, divisor, True))

    @property
    def magnitude(self) -> int:
        """A bound on every number met in adding up the terms, in any order, after the constant."""
        low = high = self.constant
        widest = 0
        for atom, factor in self.terms:
            ends = (0, atom.low * factor, atom.high * factor)
            low, high = low + min(ends), high + max(ends)
            widest = largest(widest, max(ends), -min(ends))
        return largest(widest, -low, high)

    def factor_of(self, atom: Atom) -> int:
        """Return the multiple of `atom` that this index holds outside any division."""
        return next((factor for other, factor in self.terms if other == atom), 0)

    def parts(self) -> Iterator[Index]:
        """Yield this index and every dividend inside it."""
        yield self
        for atom, _ in self.terms:
            if isinstance(atom, Division):
                yield from atom.dividend.parts()

    def variables(self) -> list[Variable]:
        """Return the variables that the value depends on."""
        atoms = (atom for part in self.parts() for atom, _ in part.terms)
        return list(dict.fromkeys(atom for atom in atoms if isinstance(atom, Variable)))

    def stride_along(self, variable: Variable) -> int | None:
        """Return the change for each step of `variable`, or None if the steps differ."""
        own, *dividends = (part.factor_of(variable) for part in self.parts())
        return None if any(dividends) else own

    def mean_stride(self, variable: Variable) -> float:
        """Return about how far the value moves for each step of `variable`."""
        total = 0.0
        for atom, factor in self.terms:
            if isinstance(atom, Division):
                scale = 1 if atom.is_remainder else atom.divisor
                total += abs(factor) * atom.dividend.mean_stride(variable) / scale
            elif atom is variable:
                total += abs(factor)
        return total

    def is_multiple_of(self, number: int) -> bool:
        """Whether `number` plainly divides every value."""
        return self.constant % number == 0 and all(f % number == 0 for _, f in self.terms)

    def substitute(self, replacements: Mapping[Variable, Index]) -> Index:
        """Replace variables, and simplify."""
        pieces = []
        for atom, factor in self.terms:
            if isinstance(atom, Variable):
                piece = replacements.get(atom) or Index.of(atom)
            else:
                dividend = atom.dividend.substitute(replacements)
                piece = dividend % atom.divisor if atom.is_remainder else dividend // atom.divisor
            pieces.append((piece, factor))
        return combine(pieces, self.constant)

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """Return (whole, rest), where this index is `whole * divisor + rest`."""
        whole = [(atom, factor // divisor) for atom, factor in self.terms if factor % divisor == 0]
        rest = [(atom, factor) for atom, factor in self.terms if factor % divisor]
        return Index(self.constant // divisor, whole), Index(self.constant % divisor, rest)

    def _factor(self, divisor: int) -> tuple[int, Index, Index] | None:
        """Write this index as `common * multiple + small`, where `common` divides `divisor`."""
        commons = sorted([gcd(factor, divisor) for _, factor in self.terms], reverse=True)
        for common in itertools.takewhile(lambda common: common > 1, commons):
            multiple, small = self._split(common)
            if small.low >= 0 and small.high < common:
                return common, multiple, small
        return None


def _has_factor(term: tuple[Atom, int]) -> bool:
    return term[1] != 0


def _rank(term: tuple[Atom, int]) -> tuple[int, ...]:
    return term[0].rank


ZERO = Index()


def combine(pieces: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    """Return a weighted sum of indices, in which each quotient rejoins its remainder."""
    terms: list[tuple[Atom, int]] = []
    for index, scale in pieces:
        constant += index.constant * scale
        terms += [(atom, factor * scale) for atom, factor in index.terms]
    total = Index(constant, terms)
    while (simpler := _rejoin(total)) is not None:
        total = simpler
    return total


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the strides of a contiguous array."""
    return _row_major_strides(tuple(shape))


def _strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= max(size, 1)
    return tuple(reversed(strides))


_row_major_strides = functools.lru_cache(maxsize=4096)(_strides)


def flatten(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    """Return the row-major position of an element."""
    return combine(zip(coordinates, _strides(shape), strict=True))


def unflatten(position: Index, shape: Sequence[int]) -> list[Index]:
    """Return the coordinates of the element at a row-major position."""
    coordinates = []
    outermost = True
    for size, stride in zip(shape, _strides(shape), strict=True):
        if size <= 1:
            coordinates.append(ZERO)
        else:
            coordinates.append(position // stride if outermost else position // stride % size)
            outermost = False
    return coordinates


def _rejoin(total: Index) -> Index | None:
    """Apply `x // d * d + x % d == x` once, also where the quotient is itself reduced."""
    remainders = [(a, f) for a, f in total.terms if isinstance(a, Division) and a.is_remainder]
    for atom, factor in remainders:
        dividend, divisor = atom.dividend, atom.divisor
        quotient = dividend // divisor
        candidates = [(quotient, dividend)] + [
            (quotient % other.divisor, dividend % (divisor * other.divisor))
            for other, other_factor in remainders
            if other_factor == factor * divisor
        ]
        for upper, joined in candidates:
            divisions = [(a, f) for a, f in upper.terms if isinstance(a, Division)]
            if divisions and all(total.factor_of(a) == f * factor * divisor for a, f in divisions):
                simpler = total + (joined - Index.of(atom) - upper * divisor) * factor
                if _division_count(simpler) < _division_count(total):
                    return simpler
    return None


def _division_count(index: Index) -> int:
    return sum(1 for _ in index.parts()) - 1
