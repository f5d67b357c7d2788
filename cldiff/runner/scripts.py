"""`python -m cldiff run`: running a script or a module as Python itself would."""

from __future__ import annotations

import builtins
import gc
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from cldiff.ops.tensor import Tensor
from cldiff.paths import absence
from cldiff.runner.standing_in import stand_in_for_torch

_OBJECTS_BETWEEN_COLLECTIONS = 5000

USAGE = """\
usage: python -m cldiff run (SCRIPT | -m MODULE) [ARGUMENT ...]

Run a program that was written for PyTorch, with `torch` and `torchvision` meaning cldiff."""


def main(arguments: Sequence[str]) -> int:
    """Run what follows `run` on the command line. An uncaught exception ends the process."""
    match arguments:
        case ["-h" | "--help", *_]:
            print(USAGE)
            return 0
        case ["-m", target, *rest]:
            start = _run_module
        case [target, *rest] if not target.startswith("-"):
            start = _run_path
            if not os.path.exists(target):
                print(f"cldiff run: can't open file {target!r}: no such file", file=sys.stderr)
                return 2
        case _:
            print(USAGE, file=sys.stderr)
            return 2
    stand_in_for_torch()
    # A step makes thousands of nodes and no cycles, so collections would only rescan them.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    sys.argv[:] = [target, *rest]
    try:
        start(target)
    except SystemExit:
        raise
    except BaseException as error:
        _report(error)
        # Python chooses the exit status, which for Ctrl-C is a signal.
        sys.excepthook = lambda *reported: None
        raise
    return 0


def _run_module(name: str) -> None:
    sys.modules["__main__"] = _new_main()
    # What `python -m` calls. The public `run_module` takes `__main__` away when it returns.
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]


def _run_path(name: str) -> None:
    path = os.path.abspath(name)
    module = sys.modules["__main__"] = _new_main()
    is_safe = getattr(sys.flags, "safe_path", sys.flags.isolated)
    if pkgutil.get_importer(path) is not None:  # a folder or a zip archive
        sys.path[: 0 if is_safe else 1] = [path]
        runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
        return
    if not is_safe:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))


def _new_main() -> ModuleType:
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    return module


def _report(error: BaseException) -> None:
    """Show an uncaught exception from the script's own first frame."""
    if isinstance(error, AttributeError) and isinstance(error.obj, Tensor):
        error.args = (f"{error}: {absence(f'Tensor.{error.name}')}",)
    frames: TracebackType | None = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)
