"""Writes reference.md from the docstrings: `python -m docs.make_reference`."""

from __future__ import annotations

import builtins
import enum
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import cldiff

PAGE = Path(__file__).with_name("reference.md")
MODULES = """
    cldiff cldiff.accelerator cldiff.autograd cldiff.autograd.function cldiff.autograd.functional
    cldiff.backends cldiff.cuda cldiff.distributed cldiff.distributions cldiff.errors cldiff.kernel
    cldiff.linalg cldiff.nn cldiff.nn.functional cldiff.nn.init cldiff.nn.parallel cldiff.nn.utils
    cldiff.nn.utils.rnn cldiff.optim cldiff.optim.lr_scheduler cldiff.testing cldiff.utils.data
    cldiff.amp cldiff.jit cldiff.nn.utils.parametrizations cldiff.nn.utils.parametrize
    cldiff.optim.swa_utils cldiff.special cldiff.func cldiff.autograd.forward_ad
    cldiff.profiler cldiff.serialization cldiff.utils.checkpoint cldiff.utils.dlpack
    cldiff.nn.utils.prune
    cldiff.hub cldiff.vision.datasets cldiff.vision.io cldiff.vision.models cldiff.vision.transforms
    cldiff.vision.transforms.functional cldiff.vision.utils
"""
CLASSES = ("cldiff.Tensor", "cldiff.nn.Module", "cldiff.optim.Optimizer")
INTRODUCTION = """\
# API reference

The names on this page are public. So are PyTorch's import paths for them, and the other [names that
its code touches](pytorch.md#everyday-names). Everything else is internal, and may change between
releases. `help()` gives a name's full text and types.
A star import leaves out the names that would hide Python's own, such as `sum` and `float`.

`python -m docs.make_reference` writes this page from the docstrings.
"""


def public_members(owner: ModuleType | type) -> dict[str, Any]:
    """Return what a module exports, other than modules, or the public attributes of a class."""
    if isinstance(owner, type):
        names = dir(owner)
    elif hasattr(owner, "__all__"):
        names = [*owner.__all__, *(name for name in vars(owner) if name in vars(builtins))]
    else:
        names = list(vars(owner))
    members = {name: getattr(owner, name) for name in sorted(names, key=_alphabetical)}
    return {
        name: member
        for name, member in members.items()
        if not (name.startswith("_") or inspect.ismodule(member))
        if not inspect.ismemberdescriptor(member)
    }


def sections() -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the members of each public module, and of the main classes."""
    for path in sorted([*MODULES.split(), *CLASSES], key=str.lower):
        if path in CLASSES:
            module, _, name = path.rpartition(".")
            yield path, public_members(getattr(importlib.import_module(module), name))
        else:
            yield path, public_members(importlib.import_module(path))


def is_constant(member: Any) -> bool:
    """Whether a member is a plain value, which can have no docstring of its own."""
    return not (inspect.isroutine(member) or isinstance(member, type | property))


def summary(member: Any) -> str:
    """Return the first paragraph of a member's own docstring, on one line."""
    return " ".join(inspect.cleandoc(member.__doc__ or "").split("\n\n")[0].split())


def _alphabetical(name: str) -> tuple[str, str]:
    return name.lower(), name


def _parameters(member: Any, is_method: bool) -> str:
    """Return the bracketed parameters without their types, or nothing if Python defines them."""
    if isinstance(member, type):
        makers = (member.__init__, member.__new__)
        member = next((maker for maker in makers if _is_ours(maker)), None)
        is_method = True
    if not inspect.isfunction(member):
        return ""
    parameters = list(inspect.signature(member).parameters.values())
    if is_method and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    bare = [each.replace(annotation=each.empty, default=_default(each)) for each in parameters]
    return str(inspect.Signature(bare))


def _is_ours(function: Any) -> bool:
    return inspect.isfunction(function) and function.__module__.startswith("cldiff")


class _Text(str):
    __repr__ = str.__str__


def _default(parameter: inspect.Parameter) -> Any:
    """Return a default in a form that prints alike in every process."""
    default = parameter.default
    if isinstance(default, enum.Enum):
        return _Text(default.name)
    if inspect.isroutine(default):
        return _Text(default.__name__)
    return _Text("...") if " at 0x" in repr(default) else default


def _section(path: str, members: dict[str, Any], functions: dict[str, Any]) -> Iterator[str]:
    lists: dict[str, list[str]] = {}
    spellings: dict[Any, list[str]] = {}
    for name, member in members.items():
        if is_constant(member):
            lists.setdefault("Values", []).append(name)
        elif member in (functions.get(name), getattr(functions.get(name), "__wrapped__", None)):
            lists.setdefault("As the functions of `cldiff`", []).append(name)
        elif summary(member).startswith("The in-place form of"):
            lists.setdefault("In-place forms", []).append(name)
        else:
            spellings.setdefault(member, []).append(name)

    yield f"\n## {path}\n"
    for title, names in sorted(lists.items()):
        yield f"{title}: {', '.join(f'`{name}`' for name in names)}.\n"
    if spellings:
        yield "| Name | Meaning |\n|---|---|"
    for member, names in spellings.items():
        *aliases, name = sorted(names, key=lambda name: name == getattr(member, "__name__", ""))
        call = f"`{name}{_parameters(member, path in CLASSES)}`"
        cells = ", ".join([call, *(f"`{alias}`" for alias in aliases)]), summary(member)
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def render() -> str:
    """Return the page."""
    found = dict(sections())
    links = ", ".join(f"[{path}](#{path.replace('.', '').lower()})" for path in found)
    lines = [INTRODUCTION, links]
    for path, members in found.items():
        lines += _section(path, members, public_members(cldiff) if path in CLASSES else {})
    return "\n".join(lines).replace("\n\n\n", "\n\n") + "\n"


if __name__ == "__main__":
    from docs import make_operations

    PAGE.write_text(render(), encoding="utf-8")
    make_operations.PAGE.write_text(make_operations.render(), encoding="utf-8")
