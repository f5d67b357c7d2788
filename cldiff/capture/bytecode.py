"""What each line of a function can read, as paths such as `self.config["rate"]`."""

from __future__ import annotations

import dis
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from types import CodeType
from typing import Any, Literal, NamedTuple

Scope = Literal["global", "free", "local", "import"]

_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_VARIABLES = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_CALLS = ("CALL_FUNCTION", "PRECALL", "CALL")
_FILLERS = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")
_VERB = re.compile("LOAD|STORE")
_TEXT = ("ascii", "format", "repr", "str")
_PROBES = ("getattr", "hasattr")
_OPENERS = (*_PROBES, "setattr", "vars")


class Step(NamedTuple):
    """An attribute, or a subscript by a constant."""

    key: Any
    is_item: bool = False


class Path(NamedTuple):
    """A variable, and the steps that are taken from it at once. An import's name has its dots."""

    scope: Scope
    name: str
    steps: tuple[Step, ...] = ()
    # Whether it is given to `getattr` or the like, which may read any of its attributes.
    is_opened: bool = False


@dataclass
class Line:
    """The paths of one line, and the attributes that it names on objects that no path gives."""

    paths: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    # Attributes that matter even if they do not exist yet.
    probed: set[str] = field(default_factory=set)
    # Attributes and outer variables that it assigns or deletes.
    assigned: set[str] = field(default_factory=set)
    reads_any_name: bool = False
    formats: bool = False


class Reading(NamedTuple):
    """A function's lines by number, and the variables of its own that it assigns."""

    lines: dict[int, Line]
    rebound: set[str]


def read(code: CodeType) -> Reading:
    """Return what the lines of some code can read."""
    # Code objects can be equal though their line numbers differ.
    return _read(code, tuple(code.co_lines()))


@functools.lru_cache(maxsize=1024)
def _read(code: CodeType, spans: Sequence[tuple[int, int, int | None]]) -> Reading:
    numbers = {at: line for start, end, line in spans for at in range(start, end, 2)}
    operations = _operations(code)
    lines: dict[int, Line] = defaultdict(Line)
    rebound: set[str] = set()
    at, opened = 0, -1
    while at < len(operations):
        name, argument, offset, *_ = operations[at]
        line = lines[numbers.get(offset) or code.co_firstlineno]
        at += 1
        line.formats |= name.startswith("FORMAT") or (name == "LOAD_GLOBAL" and argument in _TEXT)
        if name.endswith(("_ATTR", "_METHOD")) or name == "IMPORT_FROM":
            line.names.add(argument)
            if name.startswith(("STORE", "DELETE")):
                line.assigned.add(argument)
        elif name == "IMPORT_NAME":
            level = operations[at - 3].argument
            line.paths.append(Path("import", "." * level + argument))
        elif name in ("MATCH_CLASS", "IMPORT_STAR"):
            line.reads_any_name = True
        elif name in _CONSTANTS and isinstance(argument, CodeType):
            # An inner function may read any cell that it is handed.
            shared = set(argument.co_freevars).intersection(code.co_freevars)
            line.paths += [Path("free", variable) for variable in sorted(shared)]
        elif scope := _scope(code, name, argument):
            if name.startswith(("STORE", "DELETE")):
                rebound.add(argument)
                if scope != "local":
                    line.assigned.add(argument)
                    line.paths.append(Path(scope, argument))
            elif scope == "global" and argument in _OPENERS and _is_first_argument(operations, at):
                probed = _constant_name(operations, at) if argument in _PROBES else None
                line.probed.update([probed] if probed else ())
                opened = -1 if probed else at + 1
            else:
                steps, end = _steps(operations, at)
                line.paths.append(Path(scope, argument, steps, at == opened))
                at = end
    return Reading(dict(lines), rebound)


class _Operation(NamedTuple):
    name: str
    argument: Any
    offset: int
    is_jumped_to: bool
    # How it changes the depth of the stack; None for a jump.
    effect: int | None


def _operations(code: CodeType) -> list[_Operation]:
    found, jumped_to = [], False
    for instruction in dis.get_instructions(code):
        jumped_to |= instruction.is_jump_target
        name, argument, offset = instruction.opname, instruction.argval, instruction.offset
        if name in _FILLERS:
            continue
        if "_FAST" in name and isinstance(argument, tuple):  # two instructions in one
            for at, (verb, variable) in enumerate(zip(_VERB.findall(name), argument, strict=True)):
                effect = 1 if verb == "LOAD" else -1
                found.append(_Operation(f"{verb}_FAST", variable, offset, jumped_to > at, effect))
        else:
            name = "BINARY_SUBSCR" if (name, instruction.argrepr) == ("BINARY_OP", "[]") else name
            jumps = instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs
            change = None if jumps else dis.stack_effect(instruction.opcode, instruction.arg)
            found.append(_Operation(name, argument, offset, jumped_to, change))
        jumped_to = False
    return found


def _scope(code: CodeType, name: str, argument: Any) -> Scope | None:
    """Return where the variable of an instruction lives, if it has one."""
    if name.endswith(("_GLOBAL", "_GLOBALS", "_NAME")):
        return "global"
    if name.endswith("DEREF"):
        return "free" if argument in code.co_freevars else "local"
    return "local" if "_FAST" in name else None


def _steps(operations: Sequence[_Operation], at: int) -> tuple[tuple[Step, ...], int]:
    """Return the steps that start at an instruction, and where they end."""
    steps = []
    while not (operation := operations[at]).is_jumped_to:
        if operation.name in _ATTRIBUTES:
            steps.append(Step(operation.argument))
            at += 1
        elif (
            operation.name in _CONSTANTS
            and type(operation.argument) in (int, str)
            and operations[at + 1].name == "BINARY_SUBSCR"
            and not operations[at + 1].is_jumped_to
        ):
            steps.append(Step(operation.argument, is_item=True))
            at += 2
        else:
            break
    return tuple(steps), at


def _is_first_argument(operations: Sequence[_Operation], at: int) -> bool:
    """Whether a path starts here that is, by itself, the first argument of what was just loaded."""
    if operations[at].name not in _VARIABLES or operations[at].is_jumped_to:
        return False
    depth, end = 0, _steps(operations, at + 1)[1]
    for before, (name, count, _, is_jumped_to, effect) in pairwise(operations[end - 1 :]):
        if is_jumped_to or effect is None:
            break
        if name in _CALLS and before.name != "PRECALL" and count == depth + 1:
            return True
        if (depth := depth + effect) <= 0:
            break
    return False


def _constant_name(operations: Sequence[_Operation], at: int) -> str | None:
    """Return the name in `getattr(path, "name")`, which may also have a simple default."""
    end = _steps(operations, at + 1)[1]
    name, following, last = [*operations[end : end + 3], operations[end]][:3]
    has_default = following.name in (*_VARIABLES, *_CONSTANTS) and last.name in _CALLS
    is_alone = following.name in _CALLS or has_default
    is_text = name.name in _CONSTANTS and isinstance(name.argument, str)
    return name.argument if is_alone and is_text else None
