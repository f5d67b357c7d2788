"""Reading the pickle in one of PyTorch's files, running only what the caller trusts."""

from __future__ import annotations

import _compat_pickle
import importlib
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import IO, Any

import cldiff
from cldiff.checkpoints import foreign_modules
from cldiff.checkpoints.strided import Layout
from cldiff.checkpoints.torch_names import DTYPES, STORAGES
from cldiff.nn.module import Module
from cldiff.nn.parameter import Parameter
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import Device
from cldiff.serialization import safe_by_name
from cldiff.sparse import sparse_coo_tensor
from cldiff.tensors.size import Size

_INHERITED: dict[int, Any] = pickle._Unpickler.dispatch


class Refusal(pickle.UnpicklingError, RuntimeError):
    """A file holds something that will not be loaded."""


def _tensor(storage: Any, offset: int, size: Any, stride: Any, *more: Any) -> Tensor:
    """`more` is `requires_grad`, hooks, and the flags of lazy negation and conjugation."""
    if len(more) > 2 and any((more[2] or {}).values()):
        raise Refusal("holds a lazily negated or conjugated tensor; save its resolve_neg()")
    tensor = storage.flat().tensor(Layout(offset, tuple(size), tuple(stride)))
    return tensor.requires_grad_(bool(more and more[0]))


def _typed_tensor(storage: Any, *arguments: Any) -> Tensor:
    storage.dtype = getattr(arguments[5], "name", arguments[5])
    return _tensor(storage, *arguments[:5], *arguments[6:])


def _sparse_tensor(layout: str, parts: Any) -> Tensor:
    if layout != "torch.sparse_coo":
        raise Refusal(f"holds a tensor of the layout {layout}; save its to_sparse_coo()")
    return sparse_coo_tensor(*parts[:3], check_invariants=True)


def _parameter(data: Tensor, requires_grad: bool, hooks: Any, state: Any = None) -> Tensor:
    return _with_attributes(Parameter(data, requires_grad), state)


def _subclassed(rebuild: Callable[..., Tensor], kind: type, arguments: Any, state: Any) -> Tensor:
    tensor = rebuild(*arguments)
    if not (isinstance(tensor, Tensor) and issubclass(kind, Tensor)):
        raise TypeError(f"expected a tensor and its class, not {type(tensor)} and {kind}")
    tensor.__class__ = kind
    return _with_attributes(tensor, state)


def _with_attributes(tensor: Tensor, state: Any) -> Tensor:
    vars(tensor).update((state[0] if isinstance(state, tuple) else state) or {})
    return tensor


# These stand in for built-ins that a file could ask for gigabytes, or for any codec.
_BYTES = {
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda content=b"": bytearray(memoryview(content)),
}
_ALWAYS_SAFE = {
    "builtins.complex": complex,
    "builtins.set": set,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "torch.Size": Size,
    "torch.Tensor": Tensor,
    "torch.device": Device,
    "torch.nn.parameter.Parameter": Parameter,
    "torch._tensor._rebuild_from_type_v2": _subclassed,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_sparse_tensor": _sparse_tensor,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _typed_tensor,
    "torch.serialization._get_layout": lambda name: name,
    "torch.storage.UntypedStorage": "uint8",
    **{f"torch.{name}": dtype for name, dtype in STORAGES.items()},
    **{f"torch.cuda.{name}": dtype for name, dtype in STORAGES.items()},
    **{f"torch.{name}": vars(cldiff).get(name, name) for name in DTYPES},
}


class Unpickler(pickle._Unpickler):
    """Unless `trusting`, builds only tensors, plain values and what is listed as safe.

    It is the unpickler written in Python, because the other cannot vet what a file changes.
    """

    dispatch = _INHERITED.copy()
    stack: list[Any]

    def __init__(
        self, file: IO[bytes], stored: Callable[[Any], Any], trusting: bool, encoding: str = "utf-8"
    ) -> None:
        super().__init__(file, encoding=encoding)
        self.stored, self.trusting = stored, trusting

    def persistent_load(self, pid: Any) -> Any:
        """Return the storage that the file refers to."""
        return self.stored(pid)

    def find_class(self, module: str, name: str) -> Any:
        """Return what a file names, with PyTorch's names meaning ours."""
        module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
        module = _compat_pickle.IMPORT_MAPPING.get(module, module)
        path = f"{module}.{name}"
        if (known := _ALWAYS_SAFE.get(path, safe_by_name.get(path))) is not None:
            return known
        if not self.trusting and path in _BYTES:
            return _BYTES[path]
        root, dot, rest = module.partition(".")
        ours = {"torch": "cldiff", "torchvision": "cldiff.vision"}.get(root)
        if ours is None and self.trusting:
            return super().find_class(module, name)
        if ours is not None:
            try:
                found = getattr(importlib.import_module(ours + dot + rest), name)
            except (AttributeError, ImportError):
                raise Refusal(f"holds a {path}, which is not in cldiff") from None
            if self.trusting or any(found is safe for safe in safe_by_name.values()):
                return found
        raise Refusal(
            f"holds a {path}, and loading that could run code. If you trust the file, pass "
            f"weights_only=False, or list {name} with serialization.add_safe_globals"
        )

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if not (self.trusting or type(target) in (OrderedDict, Counter, *safe_by_name.values())):
            raise Refusal(f"tries to change a {type(target).__name__}, which no checkpoint does")
        if isinstance(target, Module) and foreign_modules.is_foreign(state):
            foreign_modules.adopt(target, self.stack.pop())
        else:
            _INHERITED[pickle.BUILD[0]](self)

    def _bytearray(self) -> None:
        """The inherited way allocates whatever length the file states."""
        _INHERITED[pickle.BINBYTES8[0]](self)
        self.stack[-1] = bytearray(self.stack[-1])

    dispatch[pickle.BUILD[0]] = _build
    dispatch[pickle.BYTEARRAY8[0]] = _bytearray


class _Anything:
    """Takes whatever a pickle does to an object, and does nothing."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    __call__ = __setitem__ = add = append = extend = __init__


class Skimmer(Unpickler):
    """Goes through a pickle for its references to storages, and builds nothing that it names."""

    dispatch = Unpickler.dispatch | {pickle.BUILD[0]: _INHERITED[pickle.POP[0]]}

    def find_class(self, module: str, name: str) -> Any:
        """Return a storage class's dtype, and a dummy for the rest."""
        known = _ALWAYS_SAFE.get(f"{module}.{name}")
        return known if isinstance(known, str) else _Anything
