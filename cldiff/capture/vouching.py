"""What a capture may take on trust. Whatever is not listed here is watched, or refused."""

from __future__ import annotations

import collections
import decimal
import functools
import re
import sys
import types
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np


class Unvouched(Exception):
    """The function does something that a replay could not repeat. The message says what."""


# These tell a capture what they depend on. The rest of the package is watched like a user's code.
_TRUSTED = re.compile(
    r"cldiff\.(amp\.autocast_mode"
    r"|autograd|builder|capture|distributed|distributions|dtypes|execution|graph|kernel"
    r"|func(?!\.modules)|linalg|nn|ops|optim(?!\.lr_scheduler)|paths|rare|runner|runtime\.devices|tape|tensors"
    r"|transforms)\b"
    r"|numpy\b(?!\.random)|abc$|typing$|namedtuple_|importlib\._bootstrap|_frozen_importlib"
)
# Trusted code reads all of these objects' attributes, or those in `_read_under_compile`.
_MUTABLE = re.compile(r"cldiff\.(autograd|distributions|nn|ops\.methods\.gradients|rare)\b")
_DEPENDENCIES = ("mpi4py", "numpy", "platformdirs", "pyopencl", "pytools", "scipy")
_LIBRARIES = {"cldiff", *_DEPENDENCIES, *sys.stdlib_module_names}

CACHED_FUNCTION = type(functools.cache(len))
CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_CONSTANTS = {
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)),
    *(object, re.Pattern, decimal.Decimal, np.ufunc, types.CodeType, types.GenericAlias),
    *(types.UnionType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
    type(collections.namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
}
# Types written in C whose instances have no state but their elements and attributes.
_OPEN_TYPES = {
    *CONTAINERS,
    *(collections.OrderedDict, collections.defaultdict, types.SimpleNamespace, types.ModuleType),
    *(object, type, int, float, str, types.FunctionType, property, staticmethod, classmethod),
}
_PURE_MODULES = {"math", "cmath", "_operator", "operator", "itertools", "_bisect", "_heapq"}
_PURE_MODULES |= {"functools", "_functools", "_collections", "_abc", "typing", "_typing"}
_PURE_BUILTINS = {
    *("abs", "all", "any", "ascii", "bin", "bool", "bytes", "callable", "chr", "complex", "divmod"),
    *("enumerate", "eval", "exec", "filter", "format", "hex", "isinstance", "issubclass", "iter"),
    *("len", "map", "max", "min", "next", "oct", "ord", "pow", "range", "repr", "reversed"),
    *("round", "slice", "sorted", "sum", "super", "zip", "locals", "__build_class__"),
}
_NUMPY_WITH_EFFECTS = re.compile(
    r"load|save|(gen)?from(file|txt|regex)|memmap|set(err|buf|_)|get(err|buf|_)|datetime|info|show"
)
# With one of these functions or attributes, code can reach an attribute without naming it.
REFLECTION = {"getattr", "hasattr", "setattr", "delattr", "vars", "dir"}
REFLECTION |= {"attrgetter", "methodcaller"}
REFLECTIVE_NAMES = {"__dict__", "__getattribute__", "__setattr__", "__delattr__", "__getstate__"}
REFLECTIVE_NAMES |= {"__reduce__", "__reduce_ex__", "format", "format_map"}
# These lead out of what can be watched, from objects that are otherwise harmless.
FORBIDDEN_NAMES = {"__globals__", "__closure__", "__subclasses__", "f_locals", "f_globals"}
FORBIDDEN_NAMES |= {"tofile", "ctypes"}

_heap_types_in_c: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def is_trusted(module: object) -> bool:
    """Whether the code of a module needs no watching."""
    return isinstance(module, str) and _TRUSTED.match(module) is not None


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether a module is neither this package, nor one that it builds on."""
    return str(namespace.get("__name__")).partition(".")[0] not in _LIBRARIES


def is_constant(value: object) -> bool:
    """Whether nothing about an object can change that a capture would need to know."""
    kind = type(value)
    if kind in _CONSTANTS or isinstance(value, (np.number, np.bool_, np.dtype)):
        return True
    module = kind.__module__
    if is_our_class(kind):
        return not _MUTABLE.match(module) and not hasattr(kind, "_read_under_compile")
    return module == "typing" or kind.__name__ == "_lru_list_elem"


def is_our_class(kind: type) -> bool:
    """Whether a class is this package's, and trusted."""
    return str(kind.__module__).startswith("cldiff.") and is_trusted(kind.__module__)


def is_read_whole(kind: type) -> bool:
    """Whether the code of one of this package's classes may read any attribute of an instance."""
    return _MUTABLE.match(kind.__module__) is not None and "_read_under_compile" not in vars(kind)


def is_from_numpy(value: object) -> bool:
    """Whether something is a function, a class or an instance of NumPy's."""
    kinds = (type, types.FunctionType, types.BuiltinFunctionType)
    owner = value if isinstance(value, kinds) else type(value)
    return str(owner.__module__).partition(".")[0] == "numpy"


def is_pure(function: Any) -> bool:
    """Whether a class or function of C or NumPy depends on, and changes, only its arguments."""
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    if is_from_numpy(function):
        return is_trusted(module) and not _NUMPY_WITH_EFFECTS.match(name)
    if isinstance(function, type):
        if function in _OPEN_TYPES or function in _CONSTANTS:
            return True
        if issubclass(function, BaseException):
            return True
    if module == "builtins":
        return name in _PURE_BUILTINS or name in REFLECTION
    return module in _PURE_MODULES


def is_open(kind: type) -> bool:
    """Whether all the state of a class's instances can be seen from Python."""
    return all(
        base in _OPEN_TYPES or not is_written_in_c(base) or base.__module__ == "typing"
        for base in kind.__mro__
    )


def is_written_in_c(kind: type) -> bool:
    """Whether a class itself is no product of a `class` statement."""
    heap_type, immutable = 1 << 9, 1 << 8
    if kind.__flags__ & immutable or not kind.__flags__ & heap_type:
        return True
    if kind not in _heap_types_in_c:
        methods = (types.MethodDescriptorType, types.WrapperDescriptorType)
        owners = [x.__objclass__ for x in vars(kind).values() if isinstance(x, methods)]
        owners.append(getattr(vars(kind).get("__new__"), "__self__", object))
        _heap_types_in_c[kind] = kind in owners
    return _heap_types_in_c[kind]
