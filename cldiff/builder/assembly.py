"""Routines, joined into one kernel."""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cldiff import dtypes
from cldiff.builder import arena
from cldiff.builder.expressions import literal_text
from cldiff.builder.routine import LOCAL_ALIGNMENT, Code, Parameter
from cldiff.dtypes import DType

# Stands for a kernel's name until the digest of its text is known.
_NAME = "$name"


@dataclass(frozen=True)
class KernelSource:
    """A kernel's text. The name ends in a digest of it."""

    name: str
    preamble: tuple[str, ...]
    definition: str

    @property
    def outlined(self) -> str:
        """The function `do_<name>`, of a stage or of a kernel that only calls it."""
        return self.definition.partition("\n}\n\n")[0].removesuffix("\n}") + "\n}"

    @classmethod
    def named(cls, label: str, preamble: tuple[str, ...], text: str) -> KernelSource:
        """Give a name to what `kernel_text` returned."""
        name = f"{label}_{hashlib.sha256(''.join([*preamble, text]).encode()).hexdigest()[:12]}"
        return cls(name, preamble, sys.intern(text.replace(_NAME, name)))


class Part(NamedTuple):
    """A routine, its sizes, how many work groups run it, and a key for each of its arguments.

    Equal keys are one argument of the kernel. With `in_place`, two of the routine's pointers may
    be the same buffer.
    """

    code: Code
    sizes: Sequence[int]
    groups: int
    arguments: Sequence[Hashable]
    in_place: bool = False


class Assembly(NamedTuple):
    """A kernel and how to call it: `arguments`, then a buffer with `sizes` if there are any.

    One that runs `over_arena` takes that and its arguments' starts last.
    """

    source: KernelSource
    arguments: list[Hashable]
    sizes: tuple[int, ...]
    size_dtype: DType
    groups: int
    over_arena: bool = False


class _Frame(NamedTuple):
    """What goes around a kernel's body. A stage is only a function, with no kernel."""

    attributes: str
    outline: bool
    is_stage: bool = False


def assemble(
    label: str,
    parts: Sequence[Part],
    attributes: str = "",
    *,
    specialise: bool,
    outline: bool = False,
) -> Assembly:
    """Make one kernel in which each part has its own range of work groups.

    Parts with the same text share it. With `specialise`, sizes are built into the source. With
    `outline`, which suits groups of one work item, the kernel only calls a function that does the
    work.
    """
    return _Assembler(parts, specialise).assemble(label, _Frame(attributes, outline))


def as_stage(parts: Sequence[Part]) -> Assembly:
    """Like `assemble`, with sizes built in, for only a function that a GPU's relay will call."""
    return _Assembler(parts, specialise=True).assemble("stage", _Frame("", True, is_stage=True))


def over_arena(label: str, parts: Sequence[Part], attributes: str) -> Assembly:
    """Like `assemble`, with sizes built in, for several parts whose buffers may be in the arena."""
    assembler = _Assembler(parts, specialise=True, over_arena=True)
    return assembler.assemble(label, _Frame(attributes, False))


class _Assembler:
    def __init__(self, parts: Sequence[Part], specialise: bool, over_arena: bool = False) -> None:
        self.specialise, self.over_arena = specialise, over_arena
        self.table: list[int] = []
        wide = any(part.code.index_dtype is dtypes.int64 for part in parts)
        self.size_dtype = dtypes.int64 if wide else dtypes.int32
        self._local_bytes = max(part.code.local_bytes for part in parts)
        self._alignment = max(part.code.local_alignment for part in parts)
        self.families: dict[Code, list[Part]] = {}
        self.parameters: dict[Hashable, Parameter] = {}
        self.aliased = {key for part in parts if part.in_place for key in part.arguments}
        for part in parts:
            self.families.setdefault(part.code, []).append(part)
        self.parts = [part for family in self.families.values() for part in family]
        for part in self.parts:
            for key, parameter in zip(part.arguments, part.code.parameters, strict=True):
                name = parameter.name if len(parts) == 1 else f"argument{len(self.parameters)}"
                known = self.parameters.setdefault(key, parameter._replace(name=name))
                self.parameters[key] = known._replace(writable=known.writable or parameter.writable)
        self.values = {
            key: arena.pointer(x.name, at) if over_arena and x.is_pointer else x.name
            for at, (key, x) in enumerate(self.parameters.items())
        }

    def assemble(self, label: str, frame: _Frame) -> Assembly:
        body = tuple(self._body())
        declared = [
            (p.name, _declare(p, x not in self.aliased)) for x, p in self.parameters.items()
        ]
        if self.table:
            declared.append(("sizes", f"global const {self.size_dtype.symbol} *restrict sizes"))
        # Fusing a multiply with an add would make a value's bits depend on its neighbours.
        pieces = (piece for part in self.parts for piece in part.code.preamble)
        preamble = tuple(dict.fromkeys(["#pragma OPENCL FP_CONTRACT OFF", *pieces]))
        if self.over_arena:
            declared += arena.parameters(len(self.parameters)).items()
        needs = self.size_dtype, self._local_bytes, self._alignment
        source = _source(label, preamble, tuple(declared), body, frame, needs)
        groups = sum(part.groups for part in self.parts)
        arguments, sizes = list(self.parameters), tuple(self.table)
        return Assembly(source, arguments, sizes, self.size_dtype, groups, self.over_arena)

    def _body(self) -> Iterator[str]:
        first = 0
        for number, family in enumerate(self.families.values()):
            end = first + sum(part.groups for part in family)
            lines = self._family(family, first)
            if len(self.families) == 1:
                yield from lines
                return
            yield self._branch(number, len(self.families), end)
            yield from _indent(lines)
            first = end
        yield "}"

    def _family(self, family: Sequence[Part], first: int) -> Iterator[str]:
        """Bind the routine's arguments and sizes for whichever part this group belongs to."""
        code, count = family[0].code, len(family[0].sizes)
        symbol = code.index_dtype.symbol
        choices: list[dict[str, str]] = [{} for _ in family]
        for position, parameter in enumerate(code.parameters):
            names = [self.values[part.arguments[position]] for part in family]
            if names[0] != parameter.name:
                yield from _bind(_declare(parameter, False), parameter.name, names, choices)
        if self.specialise:
            for number, column in enumerate(zip(*(p.sizes for p in family), strict=True)):
                texts = [literal_text(size, code.index_dtype) for size in column]
                yield from _bind(f"{symbol} size{number}", f"size{number}", texts, choices)
        elif count:
            starts = [str(self._tabulate(part.sizes)) for part in family]
            yield from _bind("int table", "table", starts, choices)
        yield from self._choose(family, first, choices)
        if not self.specialise:
            for number in range(count):
                yield f"const {symbol} size{number} = sizes[table + {number}];"
        yield code.text

    def _choose(
        self, family: Sequence[Part], first: int, choices: Sequence[Mapping[str, str]]
    ) -> Iterator[str]:
        """Find a group's part by halves, since an update has one for each parameter."""
        if len(family) == 1:
            yield from (f"{name} = {value};" for name, value in choices[0].items())
            yield from [f"group -= {self._number(first)};"] if first else ()
            return
        half = len(family) // 2
        middle = first + sum(part.groups for part in family[:half])
        yield f"if (group < {self._number(middle)}) {{"
        yield from _indent(self._choose(family[:half], first, choices[:half]))
        yield "} else {"
        yield from _indent(self._choose(family[half:], middle, choices[half:]))
        yield "}"

    def _branch(self, number: int, count: int, end: int) -> str:
        if number == count - 1:
            return "} else {"
        return f"{'} else ' if number else ''}if (group < {self._number(end)}) {{"

    def _number(self, number: int) -> str:
        return str(number) if self.specialise else f"sizes[{self._tabulate([number])}]"

    def _tabulate(self, sizes: Sequence[int]) -> int:
        self.table += sizes
        return len(self.table) - len(sizes)


@functools.lru_cache(maxsize=256)
def _source(
    label: str,
    preamble: tuple[str, ...],
    parameters: tuple[tuple[str, str], ...],
    body: tuple[str, ...],
    frame: _Frame,
    needs: tuple[DType, int, int],
) -> KernelSource:
    """Most of a long plan's launches repeat a few kernels, whose text is slow to join and hash."""
    (attributes, outline, is_stage), (size_dtype, local_bytes, alignment) = frame, needs
    given = {f"{size_dtype.symbol} group": "get_group_id(0)"}
    if is_stage:
        passed = [*dict(parameters).values(), *given, *["local uchar *scratch"] * bool(local_bytes)]
        return KernelSource.named(label, preamble, _function(f"void do_{_NAME}", passed, body))
    text = kernel_text(
        attributes, dict(parameters), given, local_bytes, body, outline=outline, alignment=alignment
    )
    return KernelSource.named(label, preamble, text)


def kernel_text(
    attributes: str,
    parameters: Mapping[str, str],
    given: Mapping[str, str],
    local_bytes: int,
    body: Sequence[str],
    *,
    outline: bool,
    opening: Sequence[str] = (),
    alignment: int = LOCAL_ALIGNMENT,
) -> str:
    """Return a kernel with no name yet, from its parameters' declarations by name.

    The body also sees `scratch`, and each declaration in `given`, whose value may use `opening`.
    """
    aligned = f"__attribute__((aligned({alignment})))"
    opening = [*[f"local uchar scratch[{local_bytes}] {aligned};"] * (local_bytes > 0), *opening]
    head = f"{attributes}\nkernel void {_NAME}".lstrip()
    if not outline:
        opening += (f"{declaration} = {value};" for declaration, value in given.items())
        return _function(head, parameters.values(), [*opening, *body])
    passed = {**{declaration: name for name, declaration in parameters.items()}, **given}
    if local_bytes:
        # A constant address would be folded into the function, and then shared by all groups.
        passed["local uchar *restrict scratch"] = "scratch + get_local_id(0)"
    work = _function(
        f"{attributes} __attribute__((noinline))\nstatic void do_{_NAME}", passed, body
    )
    call = f"do_{_NAME}({', '.join(passed.values())});"
    return f"{work}\n\n{_function(head, parameters.values(), [*opening, call])}"


def _function(head: str, parameters: Iterable[str], body: Sequence[str]) -> str:
    listed = ",\n    ".join(parameters)
    return "\n".join([f"{head}(\n    {listed})", "{", *_indent(body), "}"])


def _bind(
    declaration: str, name: str, values: Sequence[str], choices: Sequence[dict[str, str]]
) -> Iterator[str]:
    """Declare a name with its value if all parts agree; else leave the value to each part."""
    if len(set(values)) == 1:
        yield f"{declaration} = {values[0]};"
        return
    yield f"{declaration};"
    for chosen, value in zip(choices, values, strict=True):
        chosen[name] = value


def _declare(parameter: Parameter, restrict: bool) -> str:
    if not parameter.is_pointer:
        return f"{parameter.dtype.symbol} {parameter.name}"
    const = "" if parameter.writable else "const "
    qualifier = "restrict " if restrict else ""
    return f"global {const}{parameter.dtype.symbol} *{qualifier}{parameter.name}"


def _indent(lines: Iterable[str]) -> list[str]:
    return ["    " + line.replace("\n", "\n    ") for line in lines]
