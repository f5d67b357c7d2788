"""Names that are looked up only when asked for: the leaves, and PyTorch's import paths.

A name that is nowhere raises an error that points to the page of departures.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

# Public modules that are imported with the package. Those imported later call `complete`.
_PUBLIC = """
    accelerator autograd autograd.functional backends cuda distributed distributions linalg nn
    nn.functional nn.init nn.parallel nn.utils optim optim.lr_scheduler testing utils utils.data
"""

# A name, and the module that defines it.
_LATE = {
    "stand_in_for_torch": "runner",
}

# PyTorch's modules that cldiff has no file for, and the modules whose names each offers.
_LAYER_FILES = """
    activation adaptive batchnorm container conv distance dropout flatten fold instancenorm lazy
    linear loss module normalization padding pixelshuffle pooling rnn sparse transformer upsampling
"""
_PATHS: dict[str, tuple[str, ...]] = {
    "nn.modules": ("nn",),
    **{f"nn.modules.{name}": ("nn",) for name in _LAYER_FILES.split()},
}
# PyTorch gives each class of these packages a module, such as `distributions.one_hot_categorical`.
_A_MODULE_FOR_EACH_CLASS = ("distributions", "optim")


def absence(name: str) -> str:
    """Return the message for one of PyTorch's names that is missing."""
    return f"{name} is not in cldiff; its page docs/pytorch.md lists the departures from PyTorch"


def in_pytorch(name: str) -> str:
    """Return PyTorch's spelling of a dotted name that starts with `cldiff`."""
    parts = name.split(".")
    return ".".join(
        ["torchvision", *parts[2:]] if parts[1:2] == ["vision"] else ["torch", *parts[1:]]
    )


def complete(name: str) -> None:
    """Let a module find its late names and submodules, and explain those that it lacks."""
    namespace = vars(sys.modules[name])
    namespace.setdefault("__path__", [])
    namespace.setdefault("__getattr__", functools.partial(_look_up, name))


def _look_up(owner: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {owner!r} has no attribute {name!r}")
    path = f"{owner}.{name}"
    if home := _LATE.get(path.removeprefix("cldiff.")):
        found = getattr(importlib.import_module(f"cldiff.{home}"), name)
        setattr(sys.modules[owner], name, found)
        return found
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        if error.name not in (path, in_pytorch(path)):
            raise
    raise AttributeError(absence(in_pytorch(path)), name=name, obj=sys.modules[owner])


def _look_among(owner: str, sources: Sequence[ModuleType], name: str) -> Any:
    for source in sources:
        if name in vars(source) and (name == "__all__" or not name.startswith("__")):
            found = vars(source)[name]
            if not isinstance(found, ModuleType) or not _sources_of(f"{owner}.{name}"):
                return found
    return _look_up(owner, name)


def _sources_of(name: str) -> tuple[str, ...]:
    path = name.removeprefix("cldiff.")
    package, _, last = path.rpartition(".")
    if package in _A_MODULE_FOR_EACH_CLASS:
        classes = map(str.lower, sys.modules[f"cldiff.{package}"].__all__)
        if last.islower() and last.replace("_", "") in classes:
            return (package,)
    return _PATHS.get(path, ())


class _Finder:
    """Comes last in `sys.meta_path`, so it is asked only for modules that have no file."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("cldiff."):
            return None
        if _sources_of(name) or _attribute_at(name):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        # Under its own name, `from ... import` would swallow this error.
        raise ModuleNotFoundError(absence(in_pytorch(name)), name=in_pytorch(name))

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if paths := _sources_of(name):
            sources = [importlib.import_module(f"cldiff.{x}".rstrip(".")) for x in paths]
            vars(module)["__getattr__"] = functools.partial(_look_among, name, sources)
        else:
            sys.modules[name] = _attribute_at(name)


def _attribute_at(name: str) -> Any:
    """Return what a module holds in place of a submodule, such as `backends.cudnn`."""
    parent, _, last = name.rpartition(".")
    found = vars(sys.modules[parent]).get(last)
    return found if isinstance(found, (ModuleType, SimpleNamespace)) else None


def install() -> None:
    """Put all this in place."""
    sys.meta_path.append(_Finder())
    for name in ("cldiff", *(f"cldiff.{path}" for path in _PUBLIC.split())):
        complete(name)
