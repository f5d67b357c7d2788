"""Routines: the statements of a kernel, written by running Python."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from cldiff import dtypes
from cldiff.builder.expressions import expression_text, literal_text, pointee
from cldiff.builder.ops import Op
from cldiff.builder.statements import Action, Statement, pack
from cldiff.builder.terms import Term, Type, literal, post_order, raw
from cldiff.dtypes import DType, Number

LOCAL_ALIGNMENT = 64


@dataclasses.dataclass(frozen=True)
class Array:
    """Memory that a routine indexes. Booleans are stored as the bytes 0 and 1.

    With `whole_vectors`, unaligned vectors go through a pointer type that only clang allows.
    """

    name: str
    dtype: DType
    space: str
    writable: bool
    whole_vectors: bool = False

    def load(self, index: Term | int, lanes: int = 1, *, aligned: bool = False) -> Term:
        """Return `lanes` neighbouring elements. `aligned` promises that `lanes` divides `index`."""
        return self._loaded(lanes, (_index(index),), aligned)

    def load_spaced(self, first: Term, stride: Term, lanes: int) -> Term:
        """Return `lanes` elements that lie `stride` apart."""
        return self._loaded(lanes, (first, stride))

    def gather(self, indices: Term) -> Term:
        """Return the element at each lane's index."""
        return self._loaded(indices.lanes, (indices,))

    def _loaded(self, lanes: int, operands: tuple[Term, ...], aligned: bool = False) -> Term:
        stored = dtypes.uint8 if self.dtype is dtypes.bool_ else self.dtype
        return Term(Op.LOAD, Type(stored, lanes), operands, (self, aligned)).cast(self.dtype)

    def claim(self, number: int) -> Term:
        """Return whether the first four bytes were zero, and if so make them `number` at once."""
        start = Term(Op.NAME, Type(dtypes.uint64), detail=self.name)
        return Term(Op.CLAIM, Type(dtypes.bool_), (start, literal(number, dtypes.int32)))


class Parameter(NamedTuple):
    """An argument of a routine: a scalar, or a pointer to global memory."""

    name: str
    dtype: DType
    is_pointer: bool
    writable: bool = False


class Function(NamedTuple):
    """A C function. Its definition is the last of `preamble`, after what it needs.

    `primitive` is the operation, or else NVIDIA's instruction, that it stands for.
    """

    name: str
    result: Type
    preamble: tuple[str, ...]
    statements: bytes
    primitive: Op | str | None = None

    def __call__(self, *operands: Term) -> Term:
        """Return the term that calls this function."""
        return Term(Op.CALL, self.result, operands, self)


@dataclasses.dataclass(frozen=True)
class Code:
    """A finished routine, without the values of its sizes."""

    text: str
    parameters: tuple[Parameter, ...]
    preamble: tuple[str, ...]
    local_bytes: int
    index_dtype: DType
    statements: bytes = dataclasses.field(compare=False, repr=False)
    local_alignment: int = LOCAL_ALIGNMENT

    @property
    def has_tiles(self) -> bool:
        """Whether it feeds tensor cores, whose tiles alone need a larger alignment."""
        return self.local_alignment > LOCAL_ALIGNMENT


class Routine:
    """A kernel body under construction.

    A term is computed where a statement first uses it, and keeps that value in the rest of that
    block. Sizes stay out of the text, so one build can serve many shapes.
    """

    def __init__(self, index_dtype: DType = dtypes.int32, *, whole_vectors: bool = False) -> None:
        self.whole_vectors = whole_vectors
        self.index_dtype = index_dtype
        self.parameters: list[Parameter] = []
        self.sizes: list[int] = []
        self.preamble: dict[str, None] = {}
        self.local_bytes, self.local_alignment = 0, LOCAL_ALIGNMENT
        self.lines: list[str] = []
        self.statements: list[Statement] = []
        self.group = Term(Op.NAME, Type(index_dtype), detail="group")
        self._names: dict[object, str] = {}
        self._shared_sizes: Iterator[Term] = iter(())
        self._first_sizes: list[Term] | None = None
        self._depth = 0
        self._count = 0
        self._note_dtype(index_dtype)

    def pointer(self, dtype: DType, *, writable: bool = False) -> Array:
        """Add a buffer argument."""
        name = f"{'out' if writable else 'in'}{len(self.parameters)}"
        self.parameters.append(Parameter(name, dtype, True, writable))
        self._note_dtype(dtype)
        return Array(name, dtype, "global", writable, self.whole_vectors)

    def scalar(self, dtype: DType) -> Term:
        """Add a scalar argument."""
        name = f"scalar{len(self.parameters)}"
        self.parameters.append(Parameter(name, dtype, False))
        self._note_dtype(dtype)
        stored = dtypes.uint8 if dtype is dtypes.bool_ else dtype
        return Term(Op.NAME, Type(stored), detail=name).cast(dtype)

    def size(self, number: int) -> Term:
        """Return an integer that the kernel either is passed or has built in."""
        shared = next(self._shared_sizes, None)
        if shared is not None and shared.detail == number:
            return shared
        term = Term(Op.SIZE, Type(self.index_dtype), detail=number)
        if self._first_sizes is not None:
            self._first_sizes.append(term)
        return term

    @contextmanager
    def sharing_sizes(self, sizes: list[Term]) -> Iterator[None]:
        """Let unrolled copies of a block use the sizes that the first one puts in a list.

        A compiler cannot tell that two passed sizes are equal, and would share none of their work.
        """
        self._shared_sizes, self._first_sizes = iter(tuple(sizes)), None if sizes else sizes
        yield
        self._shared_sizes, self._first_sizes = iter(()), None

    def index(self, number: Term | int) -> Term:
        """Return an integer that is always built in, as an index."""
        return number if isinstance(number, Term) else literal(number, self.index_dtype)

    def thread(self) -> Term:
        """Return this work item's position in its group."""
        return self.let(raw("get_local_id(0)", Type(self.index_dtype)))

    def divide(self, dividend: Term, divisor: Term) -> tuple[Term, Term]:
        """Return the quotient and the remainder of indices that are not negative."""
        # Unsigned, a power of two takes one instruction and not four.
        unsigned = dtypes.uint32 if self.index_dtype is dtypes.int32 else dtypes.uint64
        x, y = dividend.bitcast(unsigned), divisor.bitcast(unsigned)
        return (x / y).bitcast(self.index_dtype), (x % y).bitcast(self.index_dtype)

    def local(self, dtype: DType, length: int, alignment: int = LOCAL_ALIGNMENT) -> Array:
        """Declare memory that the work group shares. Only the first can ask for an alignment."""
        self.local_alignment = max(self.local_alignment, alignment)
        name, pointer = self._fresh("shared"), f"local {dtype.symbol} *"
        self._write(f"{pointer}{name} = ({pointer})(scratch + {self.local_bytes});")
        self._record(Action.LOCAL, name, detail=int(self.local_bytes))
        self.local_bytes += -(-length * dtype.itemsize // LOCAL_ALIGNMENT) * LOCAL_ALIGNMENT
        self._note_dtype(dtype)
        return Array(name, dtype, "local", True, self.whole_vectors)

    def private(self, dtype: DType, length: int) -> Array:
        """Declare an array of this work item's own."""
        name = self._fresh("array")
        self._write(f"{dtype.symbol} {name}[{length}];")
        self._record(Action.PRIVATE, name, detail=int(length) * dtype.itemsize)
        self._note_dtype(dtype)
        return Array(name, dtype, "private", True, self.whole_vectors)

    def offset(self, array: Array, start: Term, dtype: DType | None = None) -> Array:
        """Return the part of an array that begins at `start`, perhaps as other elements."""
        first, name = self.text(start), self._fresh("at")
        const = "" if array.writable else "const "
        pointer = f"{array.space} {const}{(dtype or array.dtype).symbol} *"
        place = f"{array.name} + {first}"
        self._write(f"{pointer}{name} = {f'({pointer})({place})' if dtype else place};")
        self._record(Action.OFFSET, name, None, (array.name, first), array.dtype.itemsize)
        return dataclasses.replace(array, name=name, dtype=dtype or array.dtype)

    def variable(self, initial: Term | int) -> Term:
        """Declare a value that `assign` can change."""
        initial = self.index(initial)
        value, name = self.text(initial), self._fresh("v")
        self._note_dtype(initial.dtype)
        self._write(f"{initial.type.symbol} {name} = {value};")
        self._record(Action.DECLARE, name, initial.type, (value,))
        return Term(Op.VARIABLE, initial.type, detail=name)

    def unset(self, type: Type) -> Term:
        """Declare a variable that has no value yet."""
        name = self._fresh("v")
        self._note_dtype(type.dtype)
        self._write(f"{type.symbol} {name};")
        self._record(Action.DECLARE, name, type)
        return Term(Op.VARIABLE, type, detail=name)

    def assign(self, variable: Term, value: Term | Number) -> None:
        """Change a variable."""
        term = value if isinstance(value, Term) else literal(value, variable.dtype)
        text = self.text(term.spread(variable.lanes))
        self._write(f"{variable.detail} = {text};")
        self._record(Action.ASSIGN, variable.detail, variable.type, (text,))

    def let(self, term: Term) -> Term:
        """Compute a term here, and not inside a loop that uses it later."""
        self.text(term)
        return term

    def read(self, variable: Term) -> Term:
        """Return the value that a variable has here."""
        return self.let(raw("{0}", variable.type, variable))

    def store(self, array: Array, index: Term | int, value: Term, *, aligned: bool = False) -> None:
        """Write a scalar, or a vector to neighbouring elements or to each lane's own index."""
        value = value.cast(dtypes.uint8) if array.dtype is dtypes.bool_ else value
        position, text = self.text(_index(index)), self.text(value)
        self._record(Action.STORE, "", value.type, (array.name, position, text), array.dtype)
        if value.lanes == 1:
            self._write(f"{array.name}[{position}] = {text};")
        elif _index(index).lanes > 1:
            for lane in range(value.lanes):
                self._write(f"{array.name}[{position}.s{lane:x}] = {text}.s{lane:x};")
        elif aligned or array.whole_vectors:
            self._note_access(array, value.type)
            pointer = f"{array.space} {pointee(value.type, aligned)} *"
            self._write(f"*({pointer})({array.name} + {position}) = {text};")
        else:
            self._write(f"vstore{value.lanes}({text}, 0, {array.name} + {position});")

    def stream(self, array: Array, index: Term, value: Term) -> None:
        """Write an aligned vector past the caches, by a function that only clang has."""
        position, text = self.text(index), self.text(value)
        self._record(Action.STORE, "", value.type, (array.name, position, text), array.dtype)
        pointer = f"({array.space} {value.type.symbol} *)({array.name} + {position})"
        self._write(f"__builtin_nontemporal_store({text}, {pointer});")

    @contextmanager
    def loop(
        self, start: Term | int, stop: Term | int, step: Term | int = 1, *, unroll: int = 0
    ) -> Iterator[Term]:
        """Repeat a block for each value of a counter, like `range`."""
        first, limit, stride = (self.text(self.index(bound)) for bound in (start, stop, step))
        name, symbol = self._fresh("i"), self.index_dtype.symbol
        if unroll:
            self._write(f"#pragma unroll {unroll}")
        self._record(Action.LOOP, name, Type(self.index_dtype), (first, limit, stride))
        with self._block(f"for ({symbol} {name} = {first}; {name} < {limit}; {name} += {stride})"):
            yield Term(Op.NAME, Type(self.index_dtype), detail=name)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Term]) -> Iterator[None]:
        """Repeat a block while a condition, made anew for each round, holds."""
        self._record(Action.FOREVER)
        with self._block("while (true)"):
            holds = self.text(condition())
            self._write(f"if (!{holds}) break;")
            self._record(Action.BREAK_UNLESS, operands=(holds,))
            yield

    def when(self, condition: Term) -> AbstractContextManager[None]:
        """Run a block only if a scalar condition holds."""
        holds = self.text(condition)
        self._record(Action.IF, operands=(holds,))
        return self._block("" if condition.is_literal(True) else f"if ({holds})")

    def otherwise(self) -> AbstractContextManager[None]:
        """Run a block only if the `when` just before it did not."""
        self._record(Action.ELSE)
        return self._block("else")

    def idiom(
        self, action: Action, type: Type, operands: Sequence[Term | Array], detail: object = None
    ) -> AbstractContextManager[None]:
        """Say what a block does, so that the interpreter can do the same in its own way."""
        names = [x.name if isinstance(x, Array) else self.text(x) for x in operands]
        self._record(action, "", type, names, detail)
        return self._block("")

    def prefetch(self, array: Array, index: Term) -> None:
        """Ask the cache for an element, by a function that only clang has."""
        position = self.text(index)
        self._write(f"__builtin_prefetch({array.name} + {position}, 0, 2);")
        self._record(Action.PREFETCH, "", None, (array.name, position), array.dtype.itemsize)

    def barrier(self, *, also_global: bool = False) -> None:
        """Wait until the whole group is here and sees the same local memory."""
        self._write(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * also_global});")
        self._record(Action.BARRIER)

    def hint(self, code: str, *operands: Term) -> None:
        """Emit a statement that changes only the speed; {0}, {1}, ... stand for the operands."""
        self._write(code.format(*map(self.text, operands)))

    def emit(self, line: str) -> None:
        """Append a line to the current block."""
        self._write(line)
        self._record(Action.TEXT)

    def text(self, root: Term) -> str:
        """Emit whatever `root` still needs, and return its name."""
        for term in post_order(root, self._names):
            self._names[term] = self._name(term)
        return self._names[root]

    def finish(self) -> Code:
        """Return what has been written."""
        text, preamble = sys.intern("\n".join(self.lines)), tuple(self.preamble)
        parameters, statements = tuple(self.parameters), pack(self.statements)
        local_bytes, alignment = int(self.local_bytes), self.local_alignment
        return Code(
            text, parameters, preamble, local_bytes, self.index_dtype, statements, alignment
        )

    def _name(self, term: Term) -> str:
        if term.op is Op.CONSTANT:
            self._note_dtype(term.dtype)
            name = literal_text(term.detail, term.dtype)
            number = float(term.detail) if term.dtype.is_floating_point else int(term.detail)
            self._record(Op.CONSTANT, name, term.type, (), number)
            return name
        if term.op in (Op.NAME, Op.VARIABLE):
            return str(term.detail)
        if term.op is Op.SIZE:
            name = f"size{len(self.sizes)}"
            self._record(Op.SIZE, name, term.type, (), len(self.sizes))
            self.sizes.append(term.detail)
            return name
        if term.op is Op.CALL:
            self.preamble.update(dict.fromkeys(term.detail.preamble))
        if term.op is Op.LOAD:
            self._note_access(term.detail[0], term.type)
        operands = [self._names[operand] for operand in term.operands]
        expression = expression_text(term, operands)
        shared = term.type.symbol + expression
        if shared in self._names:
            return self._names[shared]
        name = self._fresh("t")
        self._note_dtype(term.dtype)
        self._write(f"const {term.type.symbol} {name} = {expression};")
        self._record(term.op, name, term.type, operands, _recorded_detail(term))
        if not _may_change(term):
            self._names[shared] = name
        return name

    @contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self._write(f"{header} {{".lstrip())
        self._depth += 1
        known = len(self._names)
        yield
        while len(self._names) > known:
            self._names.popitem()
        self._depth -= 1
        self._write("}")
        self._record(Action.END)

    def _write(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def _record(
        self,
        what: Op | Action,
        name: str = "",
        type: Type | None = None,
        operands: Sequence[str] = (),
        detail: object = None,
    ) -> None:
        self.statements.append((what, name, type, operands, detail))

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _note_access(self, array: Array, type: Type) -> None:
        if array.whole_vectors and type.lanes > 1:
            alignment = f"__attribute__((aligned({type.dtype.itemsize})))"
            self.preamble[f"typedef {type.symbol} {alignment} {pointee(type, False)};"] = None

    def _note_dtype(self, dtype: DType) -> None:
        if dtype is dtypes.float64:
            self.preamble["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] = None


def define(name: str, types: Sequence[Type], body: Callable[..., Term]) -> Function:
    """Make a C function from `body(routine, *arguments)`."""
    routine = Routine()
    arguments = [Term(Op.NAME, type, detail=f"x{number}") for number, type in enumerate(types)]
    result = body(routine, *arguments)
    returned = routine.text(result)
    routine._write(f"return {returned};")
    routine._record(Action.RETURN, operands=(returned,))
    listed = ", ".join(f"{argument.type.symbol} {argument.detail}" for argument in arguments)
    header = (
        f"static __attribute__((always_inline, flatten)) {result.type.symbol} {name}({listed}) {{"
    )
    definition = "\n".join([header, *(f"    {line}" for line in routine.lines), "}"])
    return Function(name, result.type, (*routine.preamble, definition), pack(routine.statements))


def _index(index: Term | int) -> Term:
    return index if isinstance(index, Term) else literal(index, dtypes.int32)


def _recorded_detail(term: Term) -> object:
    if term.op is Op.LOAD:
        return term.detail[0].name
    return (term.detail.primitive, term.detail.statements) if term.op is Op.CALL else term.detail


def _may_change(term: Term) -> bool:
    """Whether the same text could have another value later."""
    if term.op is Op.LOAD and term.detail[0].writable:
        return True
    return any(operand.op is Op.VARIABLE for operand in term.operands)
