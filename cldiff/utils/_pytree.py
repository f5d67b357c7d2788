"""Nested lists, tuples and dicts, under the private names that PyTorch's users import."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from cldiff import paths


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any) -> Any:
    """Return a tree with `func` of each leaf, and of the leaves at its place in `rests`."""
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        for key, item in tree.items():
            mapped[key] = tree_map(func, item, *(rest[key] for rest in rests))
        return mapped
    if type(tree) in (list, tuple) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        items = [tree_map(func, *group) for group in zip(tree, *rests, strict=True)]
        return getattr(tree, "_make", type(tree))(items)
    return func(tree, *rests)


def tree_map_only(kind: Any, func: Callable[[Any], Any], tree: Any) -> Any:
    """Return a tree with `func` of each leaf of a class."""
    return tree_map(lambda leaf: func(leaf) if isinstance(leaf, kind) else leaf, tree)


def tree_flatten(tree: Any) -> tuple[list[Any], Any]:
    """Return a tree's leaves, and its outline."""
    leaves: list[Any] = []
    return leaves, tree_map(leaves.append, tree)


def tree_leaves(tree: Any) -> list[Any]:
    """Return a tree's leaves."""
    return tree_flatten(tree)[0]


def tree_unflatten(leaves: Iterable[Any], treespec: Any) -> Any:
    """Return the tree with these leaves, and the outline that `tree_flatten` gave."""
    waiting, count = list(leaves)[::-1], len(tree_leaves(treespec))
    if len(waiting) != count:
        raise ValueError(f"tree_unflatten: got {len(waiting)} leaves for a tree of {count}")
    return tree_map(lambda _: waiting.pop(), treespec)


paths.complete(__name__)
