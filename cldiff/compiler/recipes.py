"""Planning a graph once for a range of sizes, and keeping that on disk for later runs.

Graphs that differ only in their sizes are a family. The first of a family is planned as it is, and
the next with its differing sizes symbolic, which leaves a recipe for all that would be planned the
same way. A recipe gives exactly the plan that the passes would, so no result depends on history.
"""

from __future__ import annotations

import copy
import enum
import hashlib
import itertools
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from cldiff.builder.assembly import KernelSource
from cldiff.builder.ops import Op
from cldiff.builder.routine import Code
from cldiff.caching import Cache
from cldiff.compiler.target import Target
from cldiff.graph.recipe import Recipe, record
from cldiff.graph.structure import Structure, Subgraph
from cldiff.graph.symbolic import Size
from cldiff.runtime import disk_cache

_Result = TypeVar("_Result")

_BYTES_KEPT = 16 << 20
_RECIPES_IN_A_FAMILY = 48
_NUMBERS = (int, Size)
_LITERALS = (str, bool, float, type(None))

_families: Cache[list[Recipe]] = Cache(_BYTES_KEPT)


def reusing(function: Callable[..., _Result], structure: Structure, *settings: Any) -> _Result:
    """Return `function(structure, *settings)`. It is pure, and `repr` identifies the settings."""
    try:
        outline = _Outline(structure)
    except _HoldsObjectError:
        return function(structure, *settings)
    sizes = outline.sizes
    # An axis of one element changes nearly every decision.
    name = (_SOURCE_DIGEST, repr(settings), outline.parts, bytes([size == 1 for size in sizes]))
    # Later versions of the format also record which objects are the same one.
    key = hashlib.sha256(marshal.dumps(name, 2)).hexdigest()
    family = _families.get(key)
    if family is None:
        stored = disk_cache.load(key) or b""
        family = _families.add(key, pickle.loads(stored) if stored else [], len(stored))
    for recipe in reversed(family):
        if (result := recipe.follow(sizes)) is not None:
            return result

    def run(given: list[int]) -> _Result:
        return function(_resized(structure, iter(given), {}), *settings)

    last = family[-1] if family else None
    recipe = record(run, sizes, last, shared=(Code, KernelSource, Target))
    family[:] = [*family, recipe][-_RECIPES_IN_A_FAMILY:]
    disk_cache.store(key, stored := pickle.dumps(family))
    _families.weigh(key, len(stored))
    return recipe.follow(sizes)


class _HoldsObjectError(Exception):
    """A graph holds something, such as a host step's function, that no text identifies."""


class _Outline:
    """A structure, with those of its subgraphs, split into `sizes` and all the other `parts`."""

    def __init__(self, structure: Structure) -> None:
        self.parts: list[Any] = []
        self.sizes: list[int] = []
        self._subgraphs: dict[Subgraph, int] = {}
        self._add_structure(structure)

    def _add_structure(self, structure: Structure) -> None:
        ops, shapes, dtypes, args = _columns(structure)
        names = " ".join([dtype.name for dtype in dtypes])
        self.parts += bytes(ops), bytes(map(len, shapes)), names, structure.links
        self.sizes += itertools.chain.from_iterable(shapes)
        for op, arg in zip(ops, args, strict=True):
            if arg is None or op is Op.CONSTANT:
                self.parts.append(arg)
            elif op is Op.SCALAR and callable(arg):
                self.parts.append(None)  # Where its number comes from is no concern of a plan.
            else:
                self._add(arg)

    def _add(self, item: Any) -> None:
        if type(item) in _NUMBERS:
            self.parts.append(())
            self.sizes.append(item)
        elif isinstance(item, tuple):
            self.parts.append([type(item).__name__, len(item)])
            for member in item:
                self._add(member)
        elif isinstance(item, enum.Enum):
            self.parts.append([repr(item)])
        elif isinstance(item, Subgraph):
            is_new = item not in self._subgraphs
            self.parts.append([self._subgraphs.setdefault(item, len(self._subgraphs))])
            if is_new:
                self.parts += item.order, item.arguments, item.results, list(item.numbers)
                self._add(tuple(item.numbers.values()))
                self._add_structure(item.structure)
        elif type(item) in _LITERALS:
            self.parts.append(item)
        else:
            raise _HoldsObjectError


def _resized(structure: Structure, sizes: Iterator[int], done: dict[Subgraph, Subgraph]) -> Any:
    """Return a structure with other sizes, taken in the order that an outline lists them."""

    def resized(item: Any) -> Any:
        if type(item) in _NUMBERS:
            return next(sizes)
        if isinstance(item, tuple):
            return tuple.__new__(type(item), map(resized, item))
        if isinstance(item, Subgraph) and item not in done:
            done[item] = copy.copy(item)
            done[item].numbers = {at: resized(number) for at, number in item.numbers.items()}
            done[item].structure = _resized(item.structure, sizes, done)
        return done[item] if isinstance(item, Subgraph) else item

    ops, shapes, dtypes, args = _columns(structure)
    new_shapes = [tuple(itertools.islice(sizes, len(shape))) for shape in shapes]
    new_args = [x if op is Op.CONSTANT else resized(x) for op, x in zip(ops, args, strict=True)]
    return structure._replace(entries=tuple(zip(ops, new_shapes, dtypes, new_args, strict=True)))


def _columns(structure: Structure) -> list[tuple[Any, ...]]:
    return [*zip(*structure.entries, strict=True)] or [()] * 4


def _source_digest() -> str:
    """Identify the compiler and the layers below it. With no sources, trust no other process."""
    package = Path(__file__).parent.parent
    patterns = [
        "dtypes.py",
        *(f"{x}/**/*.py" for x in ("runtime", "builder", "graph", "tape", "compiler")),
    ]
    sources = [path.read_bytes() for x in patterns for path in sorted(package.glob(x))]
    return hashlib.sha256(sys.version.encode().join(sources) or os.urandom(16)).hexdigest()


# At import, since the files may be replaced while this process runs.
_SOURCE_DIGEST = _source_digest()
