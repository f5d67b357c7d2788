"""Making `torch` and `torchvision` mean cldiff, in this process and in those that it spawns."""

from __future__ import annotations

import importlib
import multiprocessing
import multiprocessing.spawn
import sys
from importlib.machinery import ModuleSpec
from typing import Any

import cldiff
from cldiff.checkpoints import files
from cldiff.runner import appearance, habits, old_forms, registries, sharing

# The release whose behaviour cldiff follows. Scripts compare `torch.__version__` with it.
PYTORCH_VERSION = "2.13.0"
_ROOTS = {
    "torch": "cldiff",
    "torchvision": "cldiff.vision",
    "safetensors.torch": "cldiff.everyday.safetensors_files",
}


def stand_in_for_torch() -> None:
    """Make `torch`, `torchvision` and their submodules mean cldiff's, as `run` does for a script.

    Call it before anything imports PyTorch. It lasts as long as the process.
    """
    if sys.modules.get("torch") is cldiff:
        return
    if sys.modules.get("torch") is not None:
        raise RuntimeError(
            "stand_in_for_torch: PyTorch is already imported; make this call first "
            "(in a notebook, restart the kernel)"
        )
    sys.meta_path.insert(0, _Aliases())
    sys.modules["torch"] = cldiff
    cldiff.__version__ = _Version(f"{PYTORCH_VERSION}+cldiff.{cldiff.__version__}")
    files.default_format, files.widens_by_default = "torch", False
    for part in (appearance, habits, old_forms, registries, sharing):
        part.install()
    _reach_spawned_processes()


class _Aliases:
    """Answers an import of one of PyTorch's modules with ours."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        root, dot, rest = (name, "", "") if name in _ROOTS else name.partition(".")
        if root not in _ROOTS:
            return None
        ours = importlib.import_module(_ROOTS[root] + dot + rest)
        return ModuleSpec(name, self, loader_state=ours)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = module.__spec__.loader_state


class _Version(str):
    """A version that compares by its numbers, as PyTorch's does, so that 2.13 is above 2.4."""

    def _against(self, other: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return _numbers(self), _numbers(other)

    def __lt__(self, other: Any) -> bool:
        return tuple.__lt__(*self._against(other))

    def __le__(self, other: Any) -> bool:
        return tuple.__le__(*self._against(other))

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def _numbers(version: Any) -> tuple[int, ...]:
    parts = version if isinstance(version, tuple) else str(version).partition("+")[0].split(".")
    return (*(int(part) for part in parts if str(part).isdigit()), 0, 0, 0)[:3]


class _StandsInWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return stand_in_for_torch, ()


def _reach_spawned_processes() -> None:
    """A spawned process imports the script afresh, just after it unpickles its preparation."""
    prepare = multiprocessing.spawn.get_preparation_data

    def prepare_to_stand_in(name: str) -> dict[str, Any]:
        return prepare(name) | {"cldiff": _StandsInWhenUnpickled()}

    multiprocessing.spawn.get_preparation_data = prepare_to_stand_in
    multiprocessing.set_forkserver_preload(["cldiff"])  # in place of the script
