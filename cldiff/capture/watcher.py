"""Following a function as it runs, so that each line's state is guarded before the line reads it.

Python's trace hook reports frames and lines. If a debugger or coverage has that one, the profile
hook reports the frames, and every line of each counts as run.
"""

from __future__ import annotations

import contextlib
import cProfile
import importlib.util
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from cldiff.capture import bytecode
from cldiff.capture.bytecode import Line, Path
from cldiff.capture.guards import ABSENT, Guards, Place
from cldiff.capture.reach import Reach
from cldiff.capture.vouching import Unvouched, is_trusted, is_users
from cldiff.execution.executor import Executor
from cldiff.tape.regime import regime


class _Frame(NamedTuple):
    """A frame's lines that have not run yet, and its variables that hold objects already met."""

    lines: dict[int, Line]
    known: dict[str, Any]
    functions: list[FunctionType]


class Watcher:
    """Watches this thread between `start` and `stop`, and reports what cannot be vouched for."""

    def __init__(self, guards: Guards, refuse: Callable[[str, Place], None]) -> None:
        self._guards, self._refuse = guards, refuse
        self.reach = Reach(guards)
        # Where each attribute or outer variable is assigned.
        self.assignments: dict[str, Place] = {}
        self._frames: dict[FrameType, _Frame] = {}
        self._inner_code: dict[int, CodeType] = {}
        self._namespaces: set[int] = set()
        self._path_names: set[str] = set()
        self._hook: Any = None
        self._profiler: Any = None
        self._sees_lines = self._has_opened = False

    def start(self) -> None:
        """Take a free hook, or share the profile hook."""
        self._sees_lines = sys.gettrace() is None
        if self._sees_lines:
            self._hook = self._trace
            return sys.settrace(self._hook)
        self._profiler = profiler = sys.getprofile()
        if not (profiler is None or callable(profiler) or isinstance(profiler, cProfile.Profile)):
            raise Unvouched("other tools hold both of Python's hooks for watching it")
        self._hook = self._profile
        sys.setprofile(self._hook)

    def stop(self) -> bool:
        """Leave the hooks as they were. Return whether ours stayed in place all along."""
        hook, self._hook = self._hook, None
        self._frames.clear()
        if hook is None or (sys.gettrace() if self._sees_lines else sys.getprofile()) is not hook:
            return False
        if self._sees_lines:
            sys.settrace(None)
        elif isinstance(self._profiler, cProfile.Profile):
            self._profiler.enable()
        else:
            sys.setprofile(self._profiler)
        return True

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._notice(frame, event)
        return self._hook if frame in self._frames else None

    def _profile(self, frame: FrameType, event: str, argument: Any) -> None:
        if callable(self._profiler):
            self._profiler(frame, event, argument)
        self._notice(frame, event)

    def _notice(self, frame: FrameType, event: str) -> None:
        if self._hook is None:
            return
        try:
            if event == "line":
                self._run_line(frame, frame.f_lineno)
            elif event == "return":
                self._frames.pop(frame, None)
            elif event == "call" and self._needs_watching(frame):
                self._enter(frame)
        except Unvouched as reason:
            self._refuse(str(reason), self._guards.place)
        except Exception as error:
            # An odd object has misled the inspection, which is no fault of the function's.
            self._refuse(f"its state could not be inspected ({error!r})", self._guards.place)

    def _needs_watching(self, frame: FrameType) -> bool:
        if is_trusted(module := frame.f_globals.get("__name__")):
            if module == Executor.__module__:
                raise Unvouched("it needs a tensor's value")
            return False
        code = id(frame.f_code)
        if code in self.reach.functions or code in self._inner_code or frame.f_back in self._frames:
            return True
        return is_users(frame.f_globals) and not self._is_importing(frame)

    def _is_importing(self, frame: FrameType | None) -> bool:
        while frame is not None and frame not in self._frames:
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return True
            frame = frame.f_back
        return False

    def _enter(self, frame: FrameType) -> None:
        code, reach = frame.f_code, self.reach
        self._note_place(frame, frame.f_lineno)
        functions = reach.functions.get(id(code), [])
        is_inner = id(code) in self._inner_code
        has_cells = bool({*code.co_freevars} - {"__class__"})
        if regime.tracing or (has_cells and not functions and not is_inner):
            raise Unvouched(f"`{code.co_name}` is called from where it cannot be followed")
        self._inner_code.update((id(x), x) for x in code.co_consts if isinstance(x, CodeType))
        for function in functions:
            self._namespaces.add(id(function.__globals__))
            self._guards.attribute(function, "__code__", code.co_name)
            if code.co_argcount:
                reach.follow(self._guards.attribute(function, "__defaults__"), "a default")
            if code.co_kwonlyargcount:
                reach.follow(self._guards.attribute(function, "__kwdefaults__"), "a default")
        lines, rebound = bytecode.read(code)
        known = {
            name: value
            for name, value in frame.f_locals.items()
            if id(value) in reach.met and name not in rebound
        }
        self._frames[frame] = _Frame(dict(lines), known, functions)
        for number in (code.co_firstlineno, frame.f_lineno) if self._sees_lines else sorted(lines):
            self._run_line(frame, number)

    def _note_place(self, frame: FrameType, number: int) -> None:
        if is_users(frame.f_globals):
            self._guards.place = Place(frame.f_code.co_filename, number)

    def _run_line(self, frame: FrameType, number: int) -> None:
        state, reach = self._frames.get(frame), self.reach
        if state is None or (line := state.lines.pop(number, None)) is None:
            return
        self._note_place(frame, number)
        self.assignments.update(dict.fromkeys(line.assigned, self._guards.place))
        if line.reads_any_name:
            reach.add_every_name()
        if line.formats:
            reach.open_namespaces()
        reach.add_names(line.probed | line.assigned, probed=True)
        reach.add_names(line.names)
        for path in line.paths:
            self._follow(frame, state, path)

    def _follow(self, frame: FrameType, state: _Frame, path: Path) -> None:
        scope, name, steps, is_opened = path
        is_certain = name in state.known
        if scope == "import":
            roots = self._imported(frame, name)
        elif scope == "global":
            root, is_certain = self._global(frame, name)
            roots = [root]
            self.reach.sees_exact_types |= root is type and is_users(frame.f_globals)
        else:
            roots = [state.known[name]] if is_certain else []
        if scope == "free":
            at = frame.f_code.co_freevars.index(name)
            roots += [self._guards.cell((x.__closure__ or ())[at], name) for x in state.functions]
        ends = [self.reach.follow(root, name, steps) for root in roots]
        if is_opened:
            self._has_opened = True
            for end in ends if is_certain else [ABSENT]:
                self.reach.open(end)
        names = {step.key for step in steps if not step.is_item}
        # What a path passes through can be replaced for a while, by any object that has escaped.
        if not is_certain or any(step.is_item for step in steps[:-1]):
            self.reach.add_names(names)
        self._path_names |= names
        if self.assignments:
            self.reach.add_names(self._path_names)
            if self._has_opened:
                self.reach.add_every_name()

    def _global(self, frame: FrameType, name: str) -> tuple[Any, bool]:
        """Return a global or a builtin, and whether the frame is sure to find just that."""
        space = frame.f_globals
        module = sys.modules.get(space.get("__name__", ""))
        is_old = id(space) in self._namespaces or id(space) in self.reach.met
        is_old |= getattr(module, "__dict__", None) is space
        value = self._guards.item(space, name) if is_old else ABSENT
        if value is ABSENT:
            value = self._guards.item(frame.f_builtins, name)
        is_function = bool(frame.f_code.co_flags & 1)  # Otherwise its locals come first.
        return value, is_old and is_function

    def _imported(self, frame: FrameType, name: str) -> list[Any]:
        with contextlib.suppress(ImportError):
            name = importlib.util.resolve_name(name, frame.f_globals.get("__package__"))
        return [self._guards.item(sys.modules, x) for x in {name, name.partition(".")[0]}]
