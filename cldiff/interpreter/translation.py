"""From a routine's statements to instructions."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

from cldiff.builder.ops import Op
from cldiff.builder.routine import Code
from cldiff.builder.statements import IDIOMS, Action, Statement, unpack
from cldiff.builder.terms import Type
from cldiff.dtypes import DType, Number, bool_, int32, int64, uint8, uint32, uint64
from cldiff.interpreter.instructions import (
    LANES,
    PRODUCT_COLUMNS,
    PRODUCT_ROWS,
    SIGNLESS,
    WORDS,
    is_lane_by_lane,
)
from cldiff.interpreter.pruning import pruned
from cldiff.interpreter.sums import Sum, Sums, addends
from cldiff.interpreter.writing import Register, UntranslatableError, Writer, width

# A part's record has its number of groups, its own length and where its instructions start.
RECORD_HEADER = 3
_ADDRESS = _INDEX = Type(int32)
_SIGNED = {uint32: int32, uint64: int64}
_CAN_LEAVE_A_BYTE = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.NOT, Op.SHIFT_LEFT})


class Translation(NamedTuple):
    """A routine's instructions, and whether they need the complete interpreter."""

    words: bytes
    needs_complete: bool


def translate(code: Code) -> Translation | None:
    """Return a routine's instructions, or None if it has to be built."""
    if code.index_dtype is not int32:
        return None
    try:
        return _Translator(code).translate()
    except UntranslatableError:
        return None


class _Function:
    """The statements of a routine or of a function that it calls, and the names in them."""

    def __init__(self, packed: bytes, names: dict[str, Any], writer: Writer) -> None:
        statements, self.uses = pruned(unpack(packed), writer.knows)
        self.statements: Iterator[Statement] = iter(statements)
        self.names = names
        self.unwritten = {name for name in addends(statements) if self.uses[name] == 1}


class _Translator:
    """A jump's first field counts words from the jump itself."""

    def __init__(self, code: Code) -> None:
        self._code, self._writer = code, Writer()
        self._sums = Sums(self._writer)
        self._known: dict[Hashable, Register] = {}

    def translate(self) -> Translation:
        names = {"group": self._once("group", _INDEX)}
        for at, parameter in enumerate(self._code.parameters, RECORD_HEADER):
            stored = Type(uint8 if parameter.dtype is bool_ else parameter.dtype)
            key = Op.BUFFER if parameter.is_pointer else (Op.SCALAR, stored.dtype.itemsize)
            names[parameter.name] = self._once(key, stored, at)
        self._statements(_Function(self._code.statements, names, self._writer))
        self._writer.emit(Action.RETURN)
        return Translation(*self._writer.finish())

    def _statements(self, function: _Function) -> Register | None:
        """Translate up to a block's end, or to a statement that returns or tests a value."""
        names, writer, condition = function.names, self._writer, 0
        for what, name, type, operand_names, detail in function.statements:
            operands = [names[x] for x in operand_names]
            match what:
                case Op.ADD | Op.MUL if type == _INDEX:
                    total = self._sums.combine(what, operands)
                    waits = name in function.unwritten and self._sums.can_wait(total)
                    names[name] = total if waits else self._sums.written(total)
                case Op() if type is not None:
                    names[name] = self._term(what, type, operands, detail, names)
                case Action.END:
                    break
                case Action.RETURN | Action.BREAK_UNLESS:
                    return operands[0]
                case Action.DECLARE | Action.ASSIGN if type is not None:
                    if what is Action.DECLARE:
                        names[name] = writer.register(type)._replace(depth=None)
                    for given in operand_names:
                        self._assign(names[name], names[given], function.uses[given] == 1)
                case Action.PREFETCH:
                    writer.emit(what, detail, operands[0].offset, *self._address(operands[1]))
                case Action.STORE:
                    self._store(detail, *operands)
                case Action.LOCAL:
                    names[name] = self._once(what, _ADDRESS, detail)
                case Action.PRIVATE:
                    names[name] = self._once(what, _ADDRESS, writer.reserve(detail))
                case Action.OFFSET:
                    names[name] = self._derive(what, _ADDRESS, operands, detail)
                case Action.LOOP:
                    self._loop(function, name, *operands)
                case Action.FOREVER:
                    self._forever(function)
                case Action.IF | Action.ELSE:
                    # Taken once, since the first block may change a variable that it tested.
                    condition = self._same(operands[0], _INDEX).offset if operands else condition
                    with writer.block(repeats=False) as body:
                        self._statements(function)
                    writer.emit(what, WORDS + len(body), condition)
                    writer.extend(body)
                case _ if what in IDIOMS and not writer.knows((what, type)):
                    self._statements(function)
                case Action.PRODUCT:
                    self._product((what, type), operands, *detail)
                case Action.TRANSPOSE | Action.STORE_FIRST:
                    writer.emit((what, type), *_offsets(operands))
                case _:
                    raise UntranslatableError
        return None

    def _loop(self, function: _Function, name: str, *bounds: Register) -> None:
        writer, (start, stop, step) = self._writer, _offsets(bounds)
        with writer.block(repeats=True) as body:
            counter = function.names[name] = writer.register(_INDEX)
            self._statements(function)
            writer.emit("next", -len(body), counter.offset, stop, step)
        writer.emit(Action.LOOP, WORDS + len(body), counter.offset, stop, start)
        writer.extend(body)

    def _forever(self, function: _Function) -> None:
        writer = self._writer
        with writer.block(repeats=True) as body:
            holds = self._statements(function)
            assert holds is not None
            test = len(body)
            writer.emit(Action.IF, 0, holds.offset)
            self._statements(function)
            writer.emit(Action.END, -len(body))
        body[test + 1] = len(body) - test
        writer.extend(body)

    def _product(self, key: Hashable, operands: list[Register], height: int, breadth: int) -> None:
        """Cover a tile with the instruction's own, whose edges repeat the last row or column."""
        fields = iter(_offsets(operands))
        bounds, totals, rows, columns = (
            [*islice(fields, count)] for count in (3, height * breadth, height, breadth)
        )
        table = next(fields, self._constant(0, int64).offset)
        corners = product(range(0, height, PRODUCT_ROWS), range(0, breadth, PRODUCT_COLUMNS))
        for top, left in corners:
            down = [min(top + x, height - 1) for x in range(PRODUCT_ROWS)]
            across = [min(left + x, breadth - 1) for x in range(PRODUCT_COLUMNS)]
            self._writer.emit(key, *bounds, table)
            self._writer.extend([rows[y] for y in down] + [columns[x] for x in across])
            self._writer.extend([totals[y * breadth + x] for y in down for x in across])

    def _store(self, dtype: DType, array: Register, index: Register | Sum, value: Register) -> None:
        if _held(dtype) is not _held(value.type.dtype):
            value = self._cast(value, Type(dtype, value.type.lanes))
        lanes, fields = value.type.lanes, (value.offset, array.offset)
        if isinstance(index, Register) and index.type.lanes > 1:
            self._writer.emit((Op.SCATTER, dtype.itemsize), *fields, index.offset, lanes)
        else:
            self._writer.emit((Action.STORE, dtype.itemsize, lanes), *fields, *self._address(index))

    def _load(self, type: Type, array: Register, index: Any, *stride: Register) -> Register:
        size, indices = type.dtype.itemsize, Type(int32, type.lanes)
        if stride:
            lanes = [self._constant(lane, int32) for lane in range(type.lanes)]
            ramp = self._picked(indices, lanes, range(type.lanes))
            steps = self._derive((Op.MUL, int32), indices, [ramp, *stride])
            index = self._derive((Op.ADD, int32), indices, [steps, index])
        if isinstance(index, Register) and index.type.lanes > 1:
            return self._writer.compute((Op.GATHER, size), type, array.offset, index.offset)
        fields = array.offset, *self._address(index)
        return self._writer.compute((Op.LOAD, size, type.lanes), type, *fields)

    def _address(self, index: Register | Sum) -> list[int]:
        """Return the two fields whose sum is an index."""
        return _offsets([*self._sums.in_two(index), self._constant(0, int32)][:2])

    def _term(
        self, op: Op, type: Type, operands: list[Register], detail: Any, names: dict[str, Register]
    ) -> Register:
        match op:
            case Op.CONSTANT:
                return self._constant(detail, type.dtype)
            case Op.SIZE:
                return self._once(op, type, RECORD_HEADER + len(self._code.parameters) + detail)
            case Op.LOAD:
                return self._load(type, names[detail], *operands)
            case Op.VECTOR if len(operands) > 1:
                return self._picked(type, operands, range(type.lanes))
            case Op.SWIZZLE if _is_run(detail, operands[0].type.lanes):
                start = operands[0].offset + detail[0] * width(type)
                return self._writer.derive((op, width(type), type.lanes), type, operands, start)
            case Op.SWIZZLE:
                return self._picked(type, operands, detail)
            case Op.VECTOR | Op.BITCAST:
                return self._same(operands[0], type)
            case Op.CAST:
                return self._cast(operands[0], type)
            case Op.SELECT:
                return self._derive((op, width(type)), type, operands)
            case Op.CLAIM:
                return self._writer.compute(op, type, *_offsets(operands))
            case Op.CALL:
                return self._call(type, operands, *detail)
            case Op.RAW:
                return self._raw(detail, type, operands)
        return self._elementwise(op, type, operands)

    def _elementwise(self, op: Op, type: Type, operands: Sequence[Register]) -> Register:
        given = operands[0].type.dtype
        dtype = _held(given)
        if op in (Op.DIV, Op.FMOD) and type == _INDEX:
            return self._derive(("scalar", op), type, operands)
        if is_lane_by_lane(op, dtype):
            # It stays where it is, since a loop that never runs may hide a division by zero.
            fields = operands[0].offset, operands[-1].offset, 1 if type.lanes == 1 else LANES
            return self._writer.compute((op, dtype), type, *fields)
        if given is uint8 and op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT):
            operands = [operands[0], self._masked(operands[1], 7)]
        key = (op, _SIGNED.get(dtype, dtype) if op in SIGNLESS else dtype)
        result = self._derive(key, type, operands)
        return self._masked(result, 255) if given is uint8 and op in _CAN_LEAVE_A_BYTE else result

    def _cast(self, value: Register, type: Type) -> Register:
        source, result = _held(value.type.dtype), _held(type.dtype)
        if source.is_floating_point and not type.dtype.is_signed:
            return self._cast(self._cast(value, Type(int64, type.lanes)), type)
        if not result.is_floating_point:
            result = _SIGNED.get(result, result)
            source = int64 if source is uint64 else source
        if _SIGNED.get(source, source) is result:
            value = self._same(value, type)
        else:
            value = self._derive((Op.CAST, source, result), type, [value])
        return self._masked(value, int(type.dtype.highest)) if type.dtype.itemsize < 4 else value

    def _raw(self, text: str, type: Type, operands: list[Register]) -> Register:
        if text == "{0}" and operands[0].type == type:
            return self._same(operands[0], type)
        if text == "get_local_id(0)":
            return self._constant(0, type.dtype)
        if text == "get_global_offset(0)":
            return self._once("turn", type)
        if text == "clz({0})" and type == Type(uint32):
            return self._derive("leading zeros", type, operands)
        raise UntranslatableError

    def _call(
        self, type: Type, operands: list[Register], primitive: Op | None, statements: bytes
    ) -> Register:
        *first, last = (operand.type for operand in operands)
        if self._writer.knows(key := (Op.CALL, primitive, *first, Type(last.dtype, LANES))):
            return self._derive(key, type, operands)
        result = self._writer.register(type)
        names = {f"x{number}": operand for number, operand in enumerate(operands)}
        with self._writer.temporaries():
            returned = self._statements(_Function(statements, names, self._writer))
            assert returned is not None
            self._assign(result, returned, all(returned is not x for x in operands))
        return result

    def _assign(self, variable: Register, value: Register, is_last_use: bool) -> None:
        if not (is_last_use and self._writer.redirect(value, variable)):
            self._writer.emit((Action.ASSIGN, width(variable.type)), variable.offset, value.offset)

    def _same(self, value: Register, type: Type) -> Register:
        """Return a register with the bits that another has now."""
        if value.depth is None:
            return self._writer.compute((Action.ASSIGN, width(type)), type, value.offset)
        return value._replace(type=type)

    def _masked(self, value: Register, mask: int) -> Register:
        return self._derive((Op.AND, int32), value.type, [value, self._constant(mask, int32)])

    def _constant(self, number: Number, dtype: DType) -> Register:
        held = _held(dtype)
        packed = held.pack(-number if dtype is bool_ else held.convert(number)).ljust(8, b"\0")
        return self._once((Op.CONSTANT, held.itemsize), Type(dtype), *struct.unpack("2i", packed))

    def _picked(self, type: Type, operands: list[Register], chosen: Sequence[int]) -> Register:
        lanes = [x.offset + lane * width(x.type) for x in operands for lane in range(x.type.lanes)]
        repeated = [lanes[lane] for lane in chosen] * (LANES // len(chosen))
        return self._writer.derive((Op.VECTOR, width(type)), type, operands, more=repeated)

    def _derive(
        self, key: Hashable, type: Type, operands: Sequence[Register], *fields: int
    ) -> Register:
        return self._writer.derive(key, type, operands, *_offsets(operands), *fields)

    def _once(self, key: Hashable, type: Type, *fields: int) -> Register:
        """Return a register that is set outside all blocks, by an instruction with no operands."""
        if (name := (key, type, fields)) not in self._known:
            self._known[name] = self._writer.derive(key, type, (), *fields)
        return self._known[name]


def _is_run(chosen: Sequence[int], lanes: int) -> bool:
    """Whether some lanes are neighbours, in order, within a longer vector."""
    is_part = len(chosen) < lanes and chosen[-1] < lanes
    return is_part and [*chosen] == [*range(chosen[0], chosen[0] + len(chosen))]


def _held(dtype: DType) -> DType:
    return int32 if dtype.itemsize < 4 else dtype


def _offsets(registers: Sequence[Register]) -> list[int]:
    return [register.offset for register in registers]
