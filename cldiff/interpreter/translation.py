"""From a routine's statements to instructions."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

from cldiff.builder.ops import Op
from cldiff.builder.routine import Code
from cldiff.builder.statements import OPENING, Action, Statement, unpack
from cldiff.builder.terms import Type
from cldiff.dtypes import DType, Number, bool_, int32, int64, uint8, uint32, uint64
from cldiff.interpreter import instructions
from cldiff.interpreter.instructions import (
    LANES,
    PRODUCT_COLUMNS,
    PRODUCT_ROWS,
    REGISTER_BYTES,
    SIGNLESS,
)

# A part's record has its number of groups, its own length and where its instructions start.
RECORD_HEADER = 3
_LINE = 64
_ADDRESS, _INDEX = Type(int32), Type(int32)
_SIGNED = {uint32: int32, uint64: int64}
_CAN_LEAVE_A_BYTE = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.NOT, Op.SHIFT_LEFT})


class Translation(NamedTuple):
    """A routine's instructions, and whether they need the complete interpreter."""

    words: bytes
    needs_complete: bool


class _Register(NamedTuple):
    offset: int
    type: Type
    is_variable: bool = False


class _UntranslatableError(Exception):
    """A routine has text of its own, or is beyond the interpreter's limits."""


def translate(code: Code) -> Translation | None:
    """Return a routine's instructions, or None if it has to be built."""
    if code.index_dtype is not int32:
        return None
    try:
        return _Translator().translate(code)
    except _UntranslatableError:
        return None


class _Function:
    """The statements of a routine or of a function that it calls, and the names in them."""

    def __init__(self, packed: bytes, names: dict[str, _Register]) -> None:
        statements = unpack(packed)
        self.statements: Iterator[Statement] = iter(statements)
        self.uses = Counter(name for statement in statements for name in statement[3])
        self.names = names

    def skip_block(self) -> None:
        """Pass over the statements up to the end of the next block, which nothing after it uses."""
        depth = 0
        for what, *_ in self.statements:
            depth += (what in OPENING) - (what is Action.END)
            if what is Action.END and not depth:
                return


class _Translator:
    """Registers that never change are set first, and lie at the top; the others form a stack."""

    def __init__(self) -> None:
        self._numbers = instructions.numbers()
        self._setup: list[int] = []
        self._words: list[int] = []
        self._jumps: list[int] = []
        self._fixed: dict[Hashable, _Register] = {}
        self._ceiling, self._top, self._highest = REGISTER_BYTES, 0, 0
        self._largest_number = 0
        # The newest instruction's result, and where its offset is written.
        self._newest: tuple[_Register, int] | None = None

    def translate(self, code: Code) -> Translation:
        names = {"group": self._fix("group", _INDEX, "group")}
        for at, parameter in enumerate(code.parameters, RECORD_HEADER):
            stored = Type(uint8 if parameter.dtype is bool_ else parameter.dtype)
            key = Op.BUFFER if parameter.is_pointer else (Op.SCALAR, stored.dtype.itemsize)
            names[parameter.name] = self._fix(at, stored, key, at)
        self._first_size = RECORD_HEADER + len(code.parameters)
        self._block(_Function(code.statements, names))
        self._emit(Action.RETURN)
        if self._highest > self._ceiling:
            raise _UntranslatableError
        for jump in self._jumps:
            self._words[jump] += len(self._setup)
        words = [*self._setup, *self._words]
        needs_complete = self._largest_number >= instructions.common_count()
        return Translation(struct.pack(f"{len(words)}i", *words), needs_complete)

    def _block(self, function: _Function, breaks: list[int] | None = None) -> _Register | None:
        """Translate up to the end of a block, and return the function's result if that is next."""
        names, top, skip = function.names, self._top, 0
        for what, name, type, operand_names, detail in function.statements:
            operands = [names[x] for x in operand_names]
            if isinstance(what, Op):
                assert type is not None
                names[name] = self._term(what, type, operands, detail, names)
                continue
            match what:
                case Action.END:
                    break
                case Action.RETURN:
                    return operands[0]
                case Action.DECLARE | Action.ASSIGN:
                    if what is Action.DECLARE:
                        names[name] = self._register(operands[0].type)._replace(is_variable=True)
                    is_last_use = function.uses[operand_names[0]] == 1
                    self._assign(names[name], operands[0], is_last_use)
                case Action.STORE:
                    array, index, value = operands
                    if _held(detail) is not _held(value.type.dtype):
                        value = self._cast(value, Type(detail, value.type.lanes))
                    key = (what, detail.itemsize, value.type.lanes)
                    self._emit(key, value.offset, array.offset, index.offset)
                case Action.LOCAL:
                    names[name] = self._compute(what, _ADDRESS, detail)
                case Action.PRIVATE:
                    names[name] = self._compute(what, _ADDRESS, self._reserve(detail))
                case Action.OFFSET:
                    names[name] = self._compute(what, _ADDRESS, *_offsets(operands), detail)
                case Action.LOOP:
                    self._loop(function, name, *operands)
                case Action.PRODUCT:
                    if (what, type) in self._numbers:
                        self._product((what, type), operands, *detail)
                        function.skip_block()
                case Action.FOREVER:
                    self._forever(function)
                case Action.BREAK_UNLESS if breaks is not None:
                    breaks.append(self._jump(Action.IF, 0, operands[0].offset))
                case Action.IF:
                    skip = self._jump(Action.IF, 0, operands[0].offset)
                    self._block(function)
                    self._land(skip)
                case Action.ELSE:
                    end = self._jump(Action.END, 0)
                    self._land(skip)
                    self._block(function)
                    self._land(end)
                case _:
                    raise _UntranslatableError
        self._top = top
        return None

    def _loop(self, function: _Function, name: str, *bounds: _Register) -> None:
        start, stop, step = bounds
        counter = function.names[name] = self._compute((Action.ASSIGN, 4), _INDEX, start.offset)
        skip = self._jump(Action.LOOP, 0, counter.offset, stop.offset)
        body = len(self._words)
        self._block(function)
        self._jump("next", body, counter.offset, stop.offset, step.offset)
        self._land(skip)

    def _product(self, key: Hashable, operands: list[_Register], height: int, width: int) -> None:
        """Cover a tile with the instruction's own, whose edges repeat the last row or column."""
        fields = iter(_offsets(operands))
        bounds, totals, rows, columns = (
            [*islice(fields, count)] for count in (3, height * width, height, width)
        )
        table = next(fields, self._constant(0, int64).offset)
        for top, left in product(range(0, height, PRODUCT_ROWS), range(0, width, PRODUCT_COLUMNS)):
            down = [min(top + x, height - 1) for x in range(PRODUCT_ROWS)]
            across = [min(left + x, width - 1) for x in range(PRODUCT_COLUMNS)]
            self._emit(key, *bounds, table)
            self._words += [rows[x] for x in down] + [columns[x] for x in across]
            self._words += [totals[y * width + x] for y in down for x in across]

    def _forever(self, function: _Function) -> None:
        body, self._newest = len(self._words), None
        breaks: list[int] = []
        self._block(function, breaks)
        self._jump(Action.END, body)
        for jump in breaks:
            self._land(jump)

    def _term(
        self,
        op: Op,
        type: Type,
        operands: list[_Register],
        detail: Any,
        names: dict[str, _Register],
    ) -> _Register:
        match op:
            case Op.CONSTANT:
                return self._constant(detail, type.dtype)
            case Op.SIZE:
                return self._fix(self._first_size + detail, type, op, self._first_size + detail)
            case Op.LOAD:
                key = (op, type.dtype.itemsize, type.lanes)
                return self._compute(key, type, names[detail].offset, operands[0].offset)
            case Op.VECTOR if len(operands) > 1:
                return self._picked(type, _lanes_of(operands))
            case Op.SWIZZLE:
                lanes = _lanes_of(operands)
                return self._picked(type, [lanes[lane] for lane in detail])
            case Op.VECTOR | Op.BITCAST:
                return self._same(operands[0], type)
            case Op.CAST:
                return self._cast(operands[0], type)
            case Op.SELECT:
                return self._compute((op, _width(type)), type, *_offsets(operands))
            case Op.CLAIM:
                return self._compute(op, type, *_offsets(operands))
            case Op.CALL:
                return self._call(detail, type, operands)
            case Op.RAW:
                return self._raw(detail, type, operands)
        return self._elementwise(op, type, operands)

    def _elementwise(self, op: Op, type: Type, operands: Sequence[_Register]) -> _Register:
        given = operands[0].type.dtype
        dtype = _held(given)
        if given is uint8 and op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT):
            operands = [operands[0], self._masked(operands[1], 7)]
        fields = _offsets(operands)
        if instructions.is_lane_by_lane(op, dtype):
            fields = [fields[0], fields[-1], 1 if type.lanes == 1 else LANES]
        key = (op, _SIGNED.get(dtype, dtype) if op in SIGNLESS else dtype)
        result = self._compute(key, type, *fields)
        wraps = given is uint8 and op in _CAN_LEAVE_A_BYTE
        return self._masked(result, 255) if wraps else result

    def _cast(self, value: _Register, type: Type) -> _Register:
        source, result = _held(value.type.dtype), _held(type.dtype)
        if source.is_floating_point and not type.dtype.is_signed:
            return self._cast(self._cast(value, Type(int64, type.lanes)), type)
        if not result.is_floating_point:
            result = _SIGNED.get(result, result)
            source = int64 if source is uint64 else source
        if _SIGNED.get(source, source) is result:
            value = self._same(value, type)
        else:
            value = self._compute((Op.CAST, source, result), type, value.offset)
        return self._masked(value, int(type.dtype.highest)) if type.dtype.itemsize < 4 else value

    def _raw(self, text: str, type: Type, operands: list[_Register]) -> _Register:
        if text == "{0}" and operands[0].type == type:
            return self._same(operands[0], type)
        if text == "get_local_id(0)":
            return self._constant(0, type.dtype)
        if text == "get_global_offset(0)":
            return self._compute("turn", type)
        if text == "clz({0})" and type == Type(uint32):
            return self._compute("leading zeros", type, operands[0].offset)
        raise _UntranslatableError

    def _call(self, statements: bytes, type: Type, operands: list[_Register]) -> _Register:
        result, top = self._register(type), self._top
        names = {f"x{number}": operand for number, operand in enumerate(operands)}
        returned = self._block(_Function(statements, names))
        assert returned is not None
        self._assign(result, returned, returned.offset >= top)
        self._top = top
        return result

    def _assign(self, variable: _Register, value: _Register, is_last_use: bool) -> None:
        newest, self._newest = self._newest, None
        # The very register, and not another name for it, which may have other uses.
        if is_last_use and newest is not None and newest[0] is value:
            self._words[newest[1]] = variable.offset
        else:
            self._emit((Action.ASSIGN, _width(variable.type)), variable.offset, value.offset)

    def _same(self, value: _Register, type: Type) -> _Register:
        """Return a register with the bits that another has now."""
        if value.is_variable:
            return self._compute((Action.ASSIGN, _width(type)), type, value.offset)
        return _Register(value.offset, type)

    def _masked(self, value: _Register, mask: int) -> _Register:
        bits = self._constant(mask, int32)
        return self._compute((Op.AND, int32), value.type, value.offset, bits.offset)

    def _constant(self, number: Number, dtype: DType) -> _Register:
        held = _held(dtype)
        packed = held.pack(-number if dtype is bool_ else held.convert(number)).ljust(8, b"\0")
        fields = struct.unpack("2i", packed)
        return self._fix((packed, dtype), Type(dtype), (Op.CONSTANT, held.itemsize), *fields)

    def _picked(self, type: Type, lanes: list[int]) -> _Register:
        key, repeated = (Op.VECTOR, _width(type)), lanes * (LANES // len(lanes))
        if min(lanes) < self._ceiling:
            result = self._compute(key, type)
            self._words += repeated
            return result
        if (name := (type, *lanes)) not in self._fixed:
            self._fix(name, type, key)
            self._setup += repeated
        return self._fixed[name]

    def _fix(self, name: Hashable, type: Type, key: Hashable, *fields: int) -> _Register:
        if name not in self._fixed:
            self._ceiling -= LANES * _width(type)
            self._fixed[name] = _Register(self._ceiling, type)
            self._setup += self._instruction(key, self._ceiling, *fields)
        return self._fixed[name]

    def _compute(self, key: Hashable, type: Type, *fields: int) -> _Register:
        result = self._register(type)
        self._emit(key, result.offset, *fields)
        self._newest = result, len(self._words) - instructions.WORDS + 1
        return result

    def _register(self, type: Type) -> _Register:
        if LANES % type.lanes:
            raise _UntranslatableError
        return _Register(self._reserve(LANES * _width(type)), type)

    def _reserve(self, size: int) -> int:
        start = self._top
        self._top += -(-size // _LINE) * _LINE
        self._highest = max(self._highest, self._top)
        return start

    def _jump(self, key: Hashable, *fields: int) -> int:
        """Emit a jump, and return where its destination is written."""
        self._jumps.append(len(self._words) + 1)
        self._emit(key, *fields)
        return self._jumps[-1]

    def _land(self, jump: int) -> None:
        self._words[jump], self._newest = len(self._words), None

    def _emit(self, key: Hashable, *fields: int) -> None:
        self._words += self._instruction(key, *fields)
        self._newest = None

    def _instruction(self, key: Hashable, *fields: int) -> list[int]:
        if (number := self._numbers.get(key)) is None:
            raise _UntranslatableError
        self._largest_number = max(self._largest_number, number)
        return [number, *fields, 0, 0, 0, 0][: instructions.WORDS]


def _held(dtype: DType) -> DType:
    return int32 if dtype.itemsize < 4 else dtype


def _width(type: Type) -> int:
    """Return the bytes in each lane of a register."""
    return max(type.dtype.itemsize, 4)


def _offsets(registers: Sequence[_Register]) -> list[int]:
    return [register.offset for register in registers]


def _lanes_of(registers: Sequence[_Register]) -> list[int]:
    return [x.offset + lane * _width(x.type) for x in registers for lane in range(x.type.lanes)]
