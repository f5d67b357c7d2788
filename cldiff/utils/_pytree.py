"""Nested containers, under the private names that PyTorch's users import."""

from __future__ import annotations

import copy
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cldiff import paths

PyTree = Any


class _Kind(NamedTuple):
    """From a container to its items and whatever else makes it up, and back."""

    flatten_fn: Callable[[Any], tuple[list[Any], Any]]
    unflatten_fn: Callable[[list[Any], Any], Any]


@dataclass
class TreeSpec:
    """A tree without its leaves."""

    type: Any = None
    context: Any = None
    children_specs: Sequence[TreeSpec] = ()

    @property
    def num_leaves(self) -> int:
        """How many leaves it takes."""
        return 1 if self.type is None else sum(x.num_leaves for x in self.children_specs)

    def _filled(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        items = [child._filled(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(items, self.context)


LeafSpec = TreeSpec
SUPPORTED_NODES: dict[Any, _Kind] = {}


def register_pytree_node(cls: Any, flatten_fn: Any, unflatten_fn: Any, **hints: Any) -> None:
    """Have a class's instances taken apart and put together by these functions."""
    SUPPORTED_NODES[cls] = _Kind(flatten_fn, unflatten_fn)


def _dict_flatten(mapping: dict[Any, Any]) -> tuple[list[Any], Any]:
    return list(mapping.values()), list(mapping)


def _dict_flatten_with_keys(mapping: dict[Any, Any]) -> tuple[list[Any], Any]:
    return list(mapping.items()), list(mapping)


def _with_items(items: Iterable[Any], mapping: dict[Any, Any]) -> dict[Any, Any]:
    filled = copy.copy(mapping)
    filled.update(zip(mapping, items, strict=True))
    return filled


register_pytree_node(dict, lambda x: ([*x.values()], _with_items([None] * len(x), x)), _with_items)
for _sequence in (list, tuple):
    register_pytree_node(_sequence, lambda x: ([*x], type(x)), lambda items, kind: kind(items))
register_pytree_node(namedtuple, lambda x: ([*x], type(x)), lambda items, kind: kind(*items))


def _get_node_type(tree: Any) -> Any:
    if isinstance(tree, dict) and type(tree) not in SUPPORTED_NODES:
        return dict
    return namedtuple if isinstance(tree, tuple) and hasattr(tree, "_fields") else type(tree)


def tree_flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Any]:
    """Return a tree's leaves, and its outline."""
    kind = _get_node_type(tree)
    if kind not in SUPPORTED_NODES or (is_leaf and is_leaf(tree)):
        return [tree], TreeSpec()
    items, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    parts = [tree_flatten(item, is_leaf) for item in items]
    leaves = [leaf for own, _ in parts for leaf in own]
    return leaves, TreeSpec(kind, context, [outline for _, outline in parts])


def tree_leaves(tree: Any) -> list[Any]:
    """Return a tree's leaves."""
    return tree_flatten(tree)[0]


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    """Return the tree with these leaves, and the outline that `tree_flatten` gave."""
    given, count = list(leaves), treespec.num_leaves
    if len(given) != count:
        raise ValueError(f"tree_unflatten: got {len(given)} leaves for a tree of {count}")
    return treespec._filled(iter(given))


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any) -> Any:
    """Return a tree with `func` of each leaf, and of the leaves at its place in `rests`."""
    if (kind := SUPPORTED_NODES.get(_get_node_type(tree))) is None:
        return func(tree, *rests)
    if isinstance(tree, dict):
        others = [[rest[key] for key in tree] for rest in rests]
    else:
        others = [kind.flatten_fn(rest)[0] for rest in rests]
    items, context = kind.flatten_fn(tree)
    return kind.unflatten_fn(
        [tree_map(func, *x) for x in zip(items, *others, strict=True)], context
    )


def tree_map_only(kind: Any, func: Callable[[Any], Any], tree: Any) -> Any:
    """Return a tree with `func` of each leaf of a class."""
    return tree_map(lambda leaf: func(leaf) if isinstance(leaf, kind) else leaf, tree)


paths.complete(__name__)
