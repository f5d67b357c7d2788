"""Nested tuples, lists and dicts, and what they hold."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from cldiff.ops.tensor import Tensor
from cldiff.tensors.size import Size


def _is_branch(tree: Any) -> bool:
    return isinstance(tree, (tuple, list, dict)) and type(tree) is not Size


def leaves(tree: Any) -> list[Any]:
    """Return what a tree holds, in order."""
    if not _is_branch(tree):
        return [tree]
    return [
        x for child in (tree.values() if isinstance(tree, dict) else tree) for x in leaves(child)
    ]


def refilled(tree: Any, items: Iterable[Any]) -> Any:
    """Return a tree of the same form that holds other items."""
    return _refilled(tree, iter(items))


def _refilled(tree: Any, items: Iterator[Any]) -> Any:
    if not _is_branch(tree):
        return next(items)
    if isinstance(tree, dict):
        other = copy.copy(tree)
        other.update([(key, _refilled(child, items)) for key, child in tree.items()])
        return other
    children = [_refilled(child, items) for child in tree]
    return tuple.__new__(type(tree), children) if isinstance(tree, tuple) else children


def matched(given: Any, tree: Any, *, repeats: bool = False) -> list[Any] | None:
    """Return the item of `given` for each leaf of a tree, or None if their forms differ.

    With `repeats`, one item may stand for a whole branch.
    """
    if not _is_branch(given):
        return [given] * len(leaves(tree)) if repeats or not _is_branch(tree) else None
    if not _is_branch(tree) or isinstance(given, dict) != isinstance(tree, dict):
        return None
    if len(given) != len(tree) or (isinstance(tree, dict) and given.keys() != tree.keys()):
        return None
    found: list[Any] = []
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        if (part := matched(given[key], tree[key], repeats=repeats)) is None:
            return None
        found += part
    return found


def outline(tree: Any) -> str:
    """Describe a tree's form, for an error."""
    return repr(refilled(tree, ["*"] * len(leaves(tree)))).replace("'*'", "*")


def tensors(operation: str, role: str, tree: Any) -> list[Tensor]:
    """Return the leaves of a tree that must hold tensors, and only those."""
    found = leaves(tree)
    if not found:
        raise RuntimeError(f"{operation}: {role} must hold at least one Tensor")
    for item in found:
        if not isinstance(item, Tensor):
            raise RuntimeError(
                f"{operation}: {role} must hold only Tensors, not {type(item).__name__}"
            )
    return found
