"""Running a function once, and noting the state that it uses."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from cldiff.builder.ops import Op
from cldiff.execution import submission
from cldiff.graph.node import next_serial
from cldiff.ops.tensor import Tensor
from cldiff.tape.backward import RELEASED
from cldiff.tape.value import Value, recording
from cldiff.tensors.context import context
from cldiff.tensors.core import TensorCore, unwrap, wrap, write
from cldiff.tensors.live import Live
from cldiff.tensors.storage import Storage


@dataclass
class Used:
    """A storage from before the capture, and the leaf that stands for what it held.

    With an `owner`, it is the storage of that tensor's `grad`, whichever that is at a later call.
    """

    leaf: Value
    owner: TensorCore | None = None


@dataclass
class Count:
    """A number in a mapping that each call adds to."""

    counts: MutableMapping[str, Any]
    key: str
    added: int = 0


class Recorder:
    """Listens to one run of a function. Nothing is computed meanwhile, so it can all be undone."""

    def __init__(self) -> None:
        self.start = next_serial()
        self.used: dict[Storage, Used] = {}
        self.lives: list[Live] = []
        self.guards: dict[Hashable, tuple[Callable[[], Any], Any]] = {}
        self.counts: dict[tuple[int, str], Count] = {}
        self.grads_before: dict[TensorCore, Tensor | None] = {}
        self.grads_read: list[TensorCore] = []
        self.stand_ins: dict[Tensor, int] = {}
        self.obstacle: str | None = None

    def use(self, tensor: TensorCore) -> None:
        """Give a tensor from before the capture a leaf of its own, the first time it is used."""
        storage = tensor._storage
        if storage not in self.used and storage.value.serial < self.start:
            self.adopt(tensor)
        history = (tensor if tensor._base is None else tensor._base)._cached
        is_old = history is not None and history.serial < self.start
        if history is not None and is_old and history.record not in (None, RELEASED):
            self.give_up("it uses a tensor whose gradient flows to earlier operations")

    def adopt(self, tensor: TensorCore) -> None:
        """Treat a tensor's storage as state."""
        storage = tensor._storage
        storage.replace(on_device(storage.value).alias())
        self.used[storage] = Used(storage.value)

    def use_grad(self, tensor: TensorCore, *, writing: bool) -> None:
        """Remember a tensor's gradient; one that is read before it is replaced is an input."""
        self.use(tensor)
        if tensor._storage not in self.used or tensor in self.grads_before:
            return
        grad = self.grads_before[tensor] = tensor._grad
        if not writing:
            self.grads_read.append(tensor)
            if grad is not None:
                self.use(grad)
                if grad._steps or grad._storage not in self.used:
                    return self.give_up("a gradient is a view of another tensor")
                if self.used[grad._storage].owner is not None:
                    return self.give_up("two tensors share one gradient")
                self.used[grad._storage].owner = tensor

    def give_up(self, reason: str) -> None:
        """Note why the function must run as plain Python."""
        self.obstacle = self.obstacle or reason

    def guard(self, read: Callable[[], Any], key: Hashable) -> None:
        """Remember what `read` returns now."""
        if key not in self.guards:
            self.guards[key] = (read, read())

    def count(self, counts: MutableMapping[str, Any], key: str) -> int:
        """Add one to a count when the call ends; return how many times this call already has."""
        count = self.counts.setdefault((id(counts), key), Count(counts, key))
        count.added += 1
        return count.added - 1

    def stand_in(self, argument: Tensor, position: int) -> Tensor:
        """Return a tensor like an argument, to tell its uses from those by another name."""
        with recording(False):
            tensor = wrap(on_device(unwrap(argument)).alias(), argument._strides)
        tensor.requires_grad = argument._leaf is not None
        tensor._grad = argument._grad
        self.stand_ins[tensor] = position
        self.adopt(tensor)
        return tensor

    def run(self, call: Callable[[], Any]) -> tuple[Any, list[Storage]]:
        """Call the function. Return its result, and the storages that it made and left alive."""
        pending, hosted = context.pending, context.hosted
        context.pending, context.hosted, context.capture = [], [], self
        try:
            result = call()
        finally:
            made = context.pending + context.hosted
            context.pending, context.hosted = pending + context.pending, hosted + context.hosted
            context.capture = None
        alive = dict.fromkeys(reference() for reference in made)
        return result, [x for x in alive if x is not None and x not in self.used]

    def is_repeatable(self) -> bool:
        """Whether the guards and live numbers are still as the function found them."""
        unchanged = all(read() == expected for read, expected in self.guards.values())
        # As text, NaN equals itself.
        return unchanged and all(repr(number.read()) == repr(number) for number in self.lives)

    def leaves_tensors_behind(self, made: list[Storage], results: Sequence[Any]) -> bool:
        """Whether Python keeps a new tensor that is neither returned nor a gradient."""
        tensors = (*results, *(owner._grad for owner in self.grads_before))
        expected = {tensor._storage for tensor in tensors if isinstance(tensor, TensorCore)}
        others = [weakref.ref(storage) for storage in made if storage not in expected]
        made.clear()
        if others:
            gc.collect()
        return any(reference() is not None for reference in others)

    def undo(self) -> None:
        """Put back all state as it was before the function ran."""
        for storage, used in self.used.items():
            storage.replace(used.leaf)
        for owner, grad in self.grads_before.items():
            owner._grad = grad

    def keep(self, arguments: Sequence[Any]) -> None:
        """Let this run stand as a plain call: its effects reach the counts and the arguments."""
        for count in self.counts.values():
            count.counts[count.key] += count.added
        for tensor, position in self.stand_ins.items():
            argument = arguments[position]
            if (
                tensor._storage in self.used
                and tensor._storage.value is not self.used[tensor._storage].leaf
            ):
                write(argument, unwrap(tensor))
            if tensor in self.grads_before:
                argument._grad = tensor._grad
            if tensor._leaf is not None and argument._leaf is not None:
                tensor._leaf.owner = argument._leaf.owner


def on_device(value: Value) -> Value:
    """Make a value a buffer, if it is not one yet, and return it."""
    if value.op is Op.HOST:
        submission.bring_to(submission.device_of(value), value)
    elif value.op is not Op.BUFFER:
        submission.compute([value])
    return value
