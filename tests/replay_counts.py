"""Counting what compiled functions do, without their noticing."""

import contextlib
import warnings
from dataclasses import dataclass, field
from unittest import mock

import cldiff
from cldiff.capture.compiled import _Captures


@dataclass
class Counts:
    captures: int = 0
    replays: int = 0
    warnings: list = field(default_factory=list)


@contextlib.contextmanager
def counting():
    """Count the calls that are watched, and those that run none of the function's Python."""
    counts, may_add, note_replay = Counts(), _Captures.may_add, _Captures.note_replay

    def counted_add(*arguments):
        allowed = may_add(*arguments)
        counts.captures += allowed
        return allowed

    def counted_replay(*arguments):
        counts.replays += 1
        return note_replay(*arguments)

    with (
        mock.patch.multiple(_Captures, may_add=counted_add, note_replay=counted_replay),
        warnings.catch_warnings(record=True) as counts.warnings,
    ):
        warnings.simplefilter("always", cldiff.CompileWarning)
        yield counts


def as_data(tree):
    """Return nested results as plain data, with what else can be seen of each tensor."""
    if cldiff.is_tensor(tree):
        return [tree.tolist(), str(tree.dtype), tree.requires_grad, tree.stride()]
    if isinstance(tree, dict):
        return [type(tree).__name__, {key: as_data(value) for key, value in tree.items()}]
    if isinstance(tree, (list, tuple)):
        return [type(tree).__name__, *map(as_data, tree)]
    return [type(tree).__name__, repr(tree)]
