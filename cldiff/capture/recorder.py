"""Running a function once, and noting the state that it uses.

The run is a real call, on the real arguments, except that nothing is computed. So it can go on as
a plain call from any point, or be undone at its end and left to the replay.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Hashable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from cldiff.builder.ops import Op
from cldiff.capture import trees
from cldiff.capture.guards import Guards, Place
from cldiff.capture.vouching import Unvouched
from cldiff.capture.watcher import Watcher
from cldiff.execution.context import context
from cldiff.graph.node import next_serial
from cldiff.ops.gradients import after_backward
from cldiff.runtime.exclusion import Uninterrupted, lock
from cldiff.tape.backward import RELEASED
from cldiff.tape.regime import regime
from cldiff.tape.value import RULES, Value
from cldiff.tensors.core import TensorCore, refresh
from cldiff.tensors.live import Count, Live
from cldiff.tensors.storage import Storage


@dataclass
class Used:
    """A storage from before the capture, what it held, and the input that stands for that.

    With an `owner`, it is the storage of that tensor's `grad`, whichever that is at a later call.
    """

    before: Value
    version: int
    input: Value
    owner: TensorCore | None = None


class Recorder:
    """Listens to one run of a function. `keep` must follow, after an `undo` or by itself."""

    def __init__(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.call = positional, keywords
        self.arguments: list[Any] = []
        self.signature = trees.signature(positional, keywords, arguments := self.arguments)
        self.positions = {id(x): at for at, x in reversed(list(enumerate(arguments)))}
        for _, tensor in self.tensor_arguments():
            if tensor._cached is not None and tensor._seen != tensor._storage.version:
                refresh(tensor, tensor._cached)
        self.start = next_serial()
        self.guards = Guards(Place.here())
        self.watcher = Watcher(self.guards, self.give_up)
        self.used: dict[Storage, Used] = {}
        # The inputs for the arguments that are views or have a history, by their positions.
        self.views: dict[int, Value] = {}
        self.leaves_before = {at: x._leaf for at, x in self.tensor_arguments()}
        self.lives: list[Live] = []
        self.checks: dict[Hashable, tuple[Callable[[], Any], Any, Place]] = {}
        self.counts: dict[tuple[int, str], Count] = {}
        self.grads_before: dict[TensorCore, Any] = {}
        self.grads_read: list[TensorCore] = []
        self.obstacle: tuple[str, Place] | None = None
        self._cached_before: dict[TensorCore, tuple[Value, int]] = {}
        self._has_history = self._has_lock = self._paused_collector = False

    def tensor_arguments(self) -> list[tuple[int, Any]]:
        """Return the distinct tensors among the arguments, with their positions."""
        found, first = enumerate(self.arguments), self.positions
        return [(at, x) for at, x in found if isinstance(x, TensorCore) and first[id(x)] == at]

    def run(self, function: Callable[..., Any]) -> Any:
        """Call the function, and return its result."""
        positional, keywords = self.call
        try:
            self._begin(function)
            result = function(*positional, **keywords)
            if not self.watcher.stop() and not self.obstacle:
                self.give_up("something took over Python's hook for watching it")
            return result
        finally:
            regime.capture = None

    def _begin(self, function: Callable[..., Any]) -> None:
        with Uninterrupted():
            self._has_lock, self._paused_collector = lock.acquire(), gc.isenabled()
            gc.disable()  # A finalizer would look like a part of the function.
        reach = self.watcher.reach
        try:
            for position, tensor in self.tensor_arguments():
                self._adopt_argument(position, tensor)
            regime.capture = self
            self.guards.fact(set, vars(after_backward)["data"], "what listens to `backward`")
            reach.follow(function, getattr(function, "__name__", "the function"))
            for argument in self.arguments:
                kind = type(argument)
                if isinstance(argument, TensorCore):
                    is_described = not trees.is_annotated(argument)
                else:
                    is_described = trees.children(argument) is not None
                if kind not in (*trees.FLOATS, Live):
                    reach.follow(kind if is_described else argument, f"a {kind.__name__} argument")
            self.watcher.start()
        except Unvouched as reason:
            self.give_up(str(reason))

    def _adopt_argument(self, position: int, tensor: TensorCore) -> None:
        storage, value = tensor._storage, tensor._cached
        if value is not None:
            self._cached_before[tensor] = value, tensor._seen
            tensor._cached = self.views[position] = _input_for(value)
            if value.record is not None:
                tensor._cached.record = (RULES[Op.IDENTITY], None, value)
                self._has_history = True
        if storage not in self.used:
            self._adopt_storage(storage)

    def _adopt_storage(self, storage: Storage) -> None:
        used = self.used[storage] = Used(storage.value, storage.version, _input_for(storage.value))
        storage.value = used.input

    def use(self, tensor: TensorCore) -> None:
        """Give a tensor from before the capture an input of its own, the first time it is used."""
        if self.obstacle:
            return
        storage, cached = tensor._storage, tensor._cached
        if storage not in self.used and storage.value.serial < self.start:
            self.adopt(tensor)
        if cached is not None and cached.serial < self.start and tensor not in self._cached_before:
            if cached.record not in (None, RELEASED):
                return self.give_up("it uses a tensor whose gradient flows to earlier operations")
            self._cached_before[tensor] = cached, tensor._seen
            tensor._seen = -1  # So it is read again, from its storage's input.

    def adopt(self, tensor: TensorCore) -> None:
        """Treat a tensor as state."""
        self.guards.tensor(tensor, "a tensor")
        self._adopt_storage(tensor._storage)

    def use_grad(self, tensor: TensorCore, *, writing: bool) -> None:
        """Remember a tensor's gradient; one that is read before it is replaced is an input."""
        self.use(tensor)
        is_old = id(tensor) in self.guards.tensors or id(tensor) in self.positions
        if self.obstacle or not is_old or tensor in self.grads_before:
            return
        grad = self.grads_before[tensor] = tensor._grad
        if not writing:
            self.grads_read.append(tensor)
            if grad is not None:
                if grad._cached or grad._leaf or grad._storage in self.used:
                    return self.give_up("a gradient shares its memory, or has a history")
                self._adopt_storage(grad._storage)
                self.used[grad._storage].owner = tensor

    def differentiate(self) -> None:
        """Note that gradients are about to be asked for."""
        if self._has_history:
            self.give_up("it asks for gradients, and an argument has a history; detach that")

    def give_up(self, reason: str, place: Place | None = None) -> None:
        """Note why the function cannot be replayed, and let it go on as plain Python."""
        if not self.obstacle:
            self.obstacle = reason, place or Place.here()
            self.keep()

    def guard(self, read: Callable[[], Any], key: Hashable) -> None:
        """Remember what `read` returns now."""
        if key not in self.checks:
            self.checks[key] = (read, read(), Place.here())

    def guard_elements(self, view: Collection[Any], name: str) -> None:
        """Depend on which objects a container, or a view of a dict, holds."""
        self._depend(lambda: self.guards.elements(view, name), name)

    def guard_item(self, mapping: dict[Any, Any], key: Hashable) -> None:
        """Depend on which object a dict holds under a key."""
        self._depend(lambda: [self.guards.item(mapping, key)], "a tensor")

    def _depend(self, guard: Callable[[], Sequence[Any]], name: str) -> None:
        try:
            for value in guard():
                if isinstance(value, TensorCore):
                    self.watcher.reach.follow(value, name)
        except Unvouched as reason:
            self.give_up(str(reason))

    def count(self, counts: MutableMapping[str, Any], key: str) -> Count:
        """Return the tally of what this call adds to a count."""
        return self.counts.setdefault((id(counts), key), Count(counts, key))

    def new_storages(self) -> list[Storage]:
        """Return the storages that the function made, and that something still refers to."""
        alive = {reference() for reference in (*context.pending, *context.hosted)} - {None}
        found = [x for x in alive if x is not None and x not in self.used]
        return [x for x in found if x.value.serial > self.start]

    def keep(self) -> None:
        """Let whatever the run has done stand, as a plain call, and other threads compute again."""
        with Uninterrupted():
            self.watcher.stop()
            regime.capture = None
            for storage, used in self.used.items():
                if storage.value is used.input:
                    storage.value = used.before
            for position, stand_in in self.views.items():
                if (tensor := self.arguments[position])._cached is stand_in:
                    tensor._cached = self._cached_before[tensor][0]
            for stand_in in (*self.views.values(), *(x.input for x in self.used.values())):
                if stand_in.op is Op.BARRIER:
                    stand_in.op = Op.IDENTITY
            if self._paused_collector:
                self._paused_collector = False
                gc.enable()
            if self._has_lock:
                self._has_lock = False
                lock.release()

    def undo(self) -> None:
        """Put back all state as it was before the function ran."""
        with Uninterrupted():
            for storage, used in self.used.items():
                storage.value, storage.version, storage.mirror = used.before, used.version, None
            for tensor, before in self._cached_before.items():
                tensor._cached, tensor._seen = before
            for owner, grad in self.grads_before.items():
                owner._grad = grad
            for count in self.counts.values():
                count.take_back()
            self.used, self.views = {}, {}


def _input_for(value: Value) -> Value:
    """Return a node for a value that no operation can look through, to read it on the host."""
    return Value(Op.BARRIER, (value,), value.shape, value.dtype, None, value.device)
