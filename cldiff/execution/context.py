"""What each thread is in the middle of: its pending tensors and loops. And what a capture hears."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Collection, Hashable, MutableMapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from cldiff.execution.rounds import Loop
    from cldiff.tensors.core import TensorCore
    from cldiff.tensors.live import Count, Live
    from cldiff.tensors.storage import Storage

FIRST_SWEEP = 2048


class Listener(Protocol):
    """What `compile` needs to hear of while it captures a function."""

    lives: list[Live]

    def use(self, tensor: TensorCore) -> None:
        """Note that a tensor is about to be read or written."""

    def use_grad(self, tensor: TensorCore, *, writing: bool) -> None:
        """Note that a tensor's `grad` is about to be read or replaced."""

    def adopt(self, tensor: TensorCore) -> None:
        """Note that a tensor made just now, from host data, is state that later calls continue."""

    def give_up(self, reason: str) -> None:
        """Note that the function cannot be replayed, so that it runs as plain Python."""

    def guard(self, read: Callable[[], Any], key: Hashable) -> None:
        """Replay only while `read` returns what it does now."""

    def guard_elements(self, view: Collection[Any], name: str) -> None:
        """Replay only while a container holds the objects that it does now."""

    def guard_item(self, mapping: dict[Any, Any], key: Hashable) -> None:
        """Replay only while a dict holds under a key the object that it does now."""

    def count(self, counts: MutableMapping[str, Any], key: str) -> Count:
        """Return the tally of what each call adds to a count."""

    def differentiate(self) -> None:
        """Note that gradients are about to be asked for."""


class _Context(threading.local):
    def __init__(self) -> None:
        self.pending: list[weakref.ref[Storage]] = []
        self.hosted: list[weakref.ref[Storage]] = []
        self.next_sweep = self.next_hosted_sweep = FIRST_SWEEP
        # The serial at the last read, and the nodes that reads have left since all were counted.
        self.last_read = self.passed_over = 0
        self.arrived_bytes = self.turnover = 0
        self.in_model = self.in_update = False
        # By the identity of their models.
        self.loops: dict[int, Loop] = {}
        # The serial of the value with a history that a tensor last handed to an operation.
        self.operand = -1


context = _Context()
