"""From a routine's statements to instructions."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar

from cldiff.builder.ops import Op
from cldiff.builder.routine import Code
from cldiff.builder.statements import IDIOMS, Action, Statement, unpack
from cldiff.builder.terms import Type
from cldiff.dtypes import DType, Number, bool_, int32, int64, uint8, uint32, uint64
from cldiff.interpreter.instructions import SIGNLESS, WORDS, is_lane_by_lane
from cldiff.interpreter.machine import UntranslatableError
from cldiff.interpreter.pruning import pruned
from cldiff.interpreter.sums import Sum, Sums, addends
from cldiff.interpreter.writing import Register, Writer, width

# A part's record has its number of groups, its own length and where its instructions start.
RECORD_HEADER = 3
_INDEX = Type(int32)
_SIGNED = {uint32: int32, uint64: int64}
_CAN_LEAVE_A_BYTE = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.NOT, Op.SHIFT_LEFT})


class _Function:
    """The statements of a routine or of a function that it calls, and the names in them."""

    def __init__(
        self, packed: bytes, names: dict[str, Any], knows: Callable[[Hashable], bool]
    ) -> None:
        statements, self.uses = pruned(unpack(packed), knows)
        self.statements: Iterator[Statement] = iter(statements)
        self.names = names
        self.unwritten = {name for name in addends(statements) if self.uses[name] == 1}


class Translator(ABC):
    """Writes a routine's instructions. A jump's first field counts words from the jump itself."""

    ADDRESS: ClassVar[Type]

    def __init__(self, code: Code, writer: Writer) -> None:
        self._code, self._writer, self._sums = code, writer, Sums(writer)
        self._known: dict[Hashable, Register] = {}

    def write(self) -> None:
        """Translate the whole routine."""
        if self._code.index_dtype is not int32:
            raise UntranslatableError
        names = {"group": self._once("group", _INDEX)}
        for at, (name, dtype, is_pointer, _) in enumerate(self._code.parameters, RECORD_HEADER):
            if is_pointer:
                names[name] = self._once(Op.BUFFER, self.ADDRESS, at)
            else:
                stored = Type(uint8 if dtype is bool_ else dtype)
                names[name] = self._once((Op.SCALAR, dtype.itemsize), stored, at)
        self._statements(_Function(self._code.statements, names, self._knows))
        self._writer.emit(Action.RETURN)

    @abstractmethod
    def _act(self, what: Action, type: Any, operands: list[Register], detail: Any) -> None:
        """Translate an idiom or a statement that only one kind of device has."""

    @abstractmethod
    def _access(self, what: Op | Action, array: Register, type: Type) -> Hashable:
        """Return the key of a load, a gather, a store or a scatter."""

    @abstractmethod
    def _part(self, value: Register, type: Type, first: int) -> Register:
        """Return some neighbouring lanes of a longer vector."""

    @abstractmethod
    def _picked(self, type: Type, operands: list[Register], chosen: Sequence[int]) -> Register:
        """Return a vector of some lanes, which are counted through all the operands."""

    @abstractmethod
    def _whole_call(self, primitive: Any, type: Type, operands: list[Register]) -> Register | None:
        """Return a function's value, if that takes no look at its statements."""

    def _knows(self, key: Hashable) -> bool:
        return self._writer.knows(key)

    def _declare(self, type: Type, *, is_set: bool) -> Register:
        return self._writer.register(type)._replace(depth=None)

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
                        names[name] = self._declare(type, is_set=bool(operands))
                    for given in operand_names:
                        self._assign(names[name], names[given], function.uses[given] == 1)
                case Action.STORE:
                    self._store(detail, *operands)
                case Action.LOCAL | Action.PRIVATE:
                    start = detail if what is Action.LOCAL else writer.reserve(detail)
                    array = self._once(what, self.ADDRESS, start)
                    names[name] = array._replace(space=what.name.lower())
                case Action.OFFSET:
                    array = self._derive(what, self.ADDRESS, operands, detail)
                    names[name] = array._replace(space=operands[0].space)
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
                case _ if what in IDIOMS and not self._knows((what, type)):
                    self._statements(function)
                case Action():
                    self._act(what, type, operands, detail)
        return None

    def _loop(self, function: _Function, name: str, *bounds: Register) -> None:
        writer, (start, stop, step) = self._writer, offsets(bounds)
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

    def _store(self, dtype: DType, array: Register, index: Register | Sum, value: Register) -> None:
        if _held(dtype) is not _held(value.type.dtype):
            value = self._cast(value, Type(dtype, value.type.lanes))
        type, fields = Type(dtype, value.type.lanes), [value.offset, array.offset]
        if isinstance(index, Register) and index.type.lanes > 1:
            key, fields = self._access(Op.SCATTER, array, type), [*fields, index.offset, type.lanes]
        else:
            key, fields = self._access(Action.STORE, array, type), fields + self._address(index)
        self._writer.emit(key, *fields, lanes=type.lanes)

    def _load(self, type: Type, array: Register, index: Any, *stride: Register) -> Register:
        if stride:
            indices = Type(int32, type.lanes)
            lanes = [self._constant(lane, int32) for lane in range(type.lanes)]
            ramp = self._picked(indices, lanes, range(type.lanes))
            steps = self._derive((Op.MUL, int32), indices, [ramp, *stride])
            index = self._derive((Op.ADD, int32), indices, [steps, index])
        if isinstance(index, Register) and index.type.lanes > 1:
            key, fields = self._access(Op.GATHER, array, type), [index.offset]
        else:
            key, fields = self._access(Op.LOAD, array, type), self._address(index)
        return self._writer.compute(key, type, array.offset, *fields)

    def _address(self, index: Register | Sum) -> list[int]:
        """Return the two fields whose sum is an index."""
        return offsets([*self._sums.in_two(index), self._constant(0, int32)][:2])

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
                return self._part(operands[0], type, detail[0])
            case Op.SWIZZLE:
                return self._picked(type, operands, detail)
            case Op.VECTOR | Op.BITCAST:
                return self._same(operands[0], type)
            case Op.CAST:
                return self._cast(operands[0], type)
            case Op.SELECT:
                return self._derive((op, width(type)), type, operands)
            case Op.CLAIM:
                return self._writer.compute(op, type, *offsets(operands))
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
            fields = operands[0].offset, operands[-1].offset, type.lanes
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
        if text == "get_global_offset(0)":
            return self._once("turn", type)
        if text == "clz({0})" and type == Type(uint32):
            return self._derive("leading zeros", type, operands)
        raise UntranslatableError

    def _call(
        self, type: Type, operands: list[Register], primitive: Any, statements: bytes
    ) -> Register:
        if whole := self._whole_call(primitive, type, operands):
            return whole
        if not statements:
            raise UntranslatableError
        result = self._writer.register(type)
        names = {f"x{number}": operand for number, operand in enumerate(operands)}
        with self._writer.temporaries():
            returned = self._statements(_Function(statements, names, self._knows))
            assert returned is not None
            self._assign(result, returned, all(returned is not x for x in operands))
        return result

    def _assign(self, variable: Register, value: Register, is_last_use: bool) -> None:
        if not (is_last_use and self._writer.redirect(value, variable)):
            key, lanes = (Action.ASSIGN, width(variable.type)), variable.type.lanes
            self._writer.emit(key, variable.offset, value.offset, lanes=lanes)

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

    def _derive(
        self, key: Hashable, type: Type, operands: Sequence[Register], *fields: int
    ) -> Register:
        return self._writer.derive(key, type, operands, *offsets(operands), *fields)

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


def offsets(registers: Sequence[Register]) -> list[int]:
    """Return where some registers lie."""
    return [register.offset for register in registers]
