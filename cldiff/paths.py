"""Names that are looked up only when asked for: the leaves, and PyTorch's import paths.

A name that is nowhere raises an error that points to the page of departures.
"""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

# Modules that are imported with the package. Those imported later call `complete` themselves.
_COMPLETED = """
    accelerator autograd autograd.functional backends compiler cuda distributed
    nn nn.functional nn.init nn.parallel nn.parameter nn.utils nn.utils.rnn optim
    optim.lr_scheduler optim.optimizer optim.swa_utils special testing utils utils.data
"""
# The methods and properties of Tensor that `rare.methods` defines.
_RARE_METHODS = """
    _version apply_ as_strided cholesky cholesky_inverse cholesky_solve data_ptr det inverse is_meta
    is_mps is_nested is_pinned is_quantized is_signed is_sparse is_xpu layout log_normal_ logdet lu
    lu_solve matrix_exp matrix_power pinverse qr record_stream resize resize_ resize_as resize_as_
    retains_grad set_ slogdet storage_offset svd to_dense to_sparse triangular_solve untyped_storage
    absolute_ deg2rad_ divide_ ger hypot_ is_inference multiply_ negative_ rad2deg_ sgn_ subtract_
"""


class _RareMethod:
    """Gives way to the real one when it is first looked up."""

    def __init__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, tensor: object, kind: type) -> Any:
        setattr(self.owner, self.name, getattr(_ours("rare.methods"), self.name))
        return getattr(kind if tensor is None else tensor, self.name)


def absence(name: str) -> str:
    """Return the message for one of PyTorch's names that is missing."""
    return f"{name} is not in cldiff; its page docs/pytorch.md lists the departures from PyTorch"


def complete(name: str) -> None:
    """Let a module find its late names and submodules, and explain those that it lacks."""
    namespace = vars(sys.modules[name])
    namespace.setdefault("__path__", [])
    namespace.setdefault("__getattr__", functools.partial(_look_up, name))


def install(tensor_class: type) -> None:
    """Put all this in place."""
    sys.meta_path.append(_Finder())
    for name in ("cldiff", *(f"cldiff.{path}" for path in _COMPLETED.split())):
        complete(name)
    for name in _RARE_METHODS.split():
        setattr(tensor_class, name, _RareMethod(tensor_class, name))


def _in_pytorch(name: str) -> str:
    if name.startswith("cldiff.vision."):
        return name.replace("cldiff.vision", "torchvision", 1)
    return name.replace("cldiff", "torch", 1)


def _ours(path: str) -> ModuleType:
    return importlib.import_module(f"cldiff.{path}".rstrip("."))


@functools.cache
def _homes(owner: str) -> dict[str, str]:
    homes = _ours("everyday.places").LATE_NAMES.get(owner.partition(".")[2], {})
    return {name: home for home, names in homes.items() for name in names.split()}


def _look_up(owner: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {owner!r} has no attribute {name!r}")
    if (home := _homes(owner).get(name)) is not None:
        return getattr(_ours(home), name)
    path = f"{owner}.{name}"
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        if error.name not in (path, _in_pytorch(path)):
            raise
    raise AttributeError(absence(_in_pytorch(path)), name=name, obj=sys.modules[owner])


def _look_among(owner: str, name: str) -> Any:
    is_special = name.startswith("__") and name not in ("__all__", "__version__")
    if not (is_special or _sources_of(f"{owner}.{name}")):
        for source in map(_ours, _sources_of(owner)):
            if hasattr(source, name):
                return getattr(source, name)
    return _look_up(owner, name)


def _sources_of(name: str) -> tuple[str, ...]:
    places, path = _ours("everyday.places"), name.removeprefix("cldiff.")
    if path in places.PATHS:
        return places.PATHS[path]
    package, _, last = path.rpartition(".")
    classes: list[str] = []
    if package in places.A_MODULE_FOR_EACH_CLASS:
        classes = [*_ours(package).__all__, *_homes(f"cldiff.{package}")]
    if last.islower() and last.replace("_", "") in (x.lower() for x in classes if x[0].isupper()):
        return (package,)
    return ()


class _Finder:
    """Comes last in `sys.meta_path`, so it is asked only for modules that have no file."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if not name.startswith("cldiff.") or "__getattr__" not in getattr(parent, "__dict__", ()):
            return None
        if _sources_of(name) or isinstance(_attribute_at(name), (ModuleType, SimpleNamespace)):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        # Under its own name, `from ... import` would swallow this error.
        raise ModuleNotFoundError(absence(_in_pytorch(name)), name=_in_pytorch(name))

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if not _sources_of(name):
            sys.modules[name] = _attribute_at(name)  # such as `backends.cudnn`
            return
        vars(module)["__getattr__"] = functools.partial(_look_among, name)
        # Importing `nn.utils.weight_norm` puts the module in the place of the function.
        if name.startswith("cldiff.nn.utils."):
            module.__class__ = _CallableModule


class _CallableModule(ModuleType):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return getattr(self, self.__name__.rpartition(".")[2])(*arguments, **keywords)


def _attribute_at(name: str) -> Any:
    parent, _, last = name.rpartition(".")
    return vars(sys.modules[parent]).get(last)
