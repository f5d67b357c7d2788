"""Whether a capture fits a later call, and where that call's inputs are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter, itemgetter
from typing import Any

from cldiff.capture import trees
from cldiff.capture.effects import Effects
from cldiff.capture.guards import is_same
from cldiff.capture.recorder import Recorder
from cldiff.tensors.core import TensorCore
from cldiff.tensors.live import Live
from cldiff.tensors.storage import Storage

Arguments = Sequence[Any]
Finder = Callable[[Arguments], Any]

_STORAGE = attrgetter("_storage")


class Matcher:
    """The conditions of a capture. Its `inputs` are the state's storages, and then arguments.

    The state is what the function names, the gradients that it reads, and the storages that it
    reaches through views among its arguments. `storages` has them all as they were captured.
    """

    def __init__(self, recorder: Recorder, effects: Effects) -> None:
        arguments, used = recorder.arguments, recorder.used
        self.guards, self._lives = recorder.guards, recorder.lives
        self._checks = [*recorder.checks.values()]
        self._counts = [(x.counts, x.key, x.added) for x in recorder.counts.values()]
        self._objects = [x for x in arguments if id(x) in recorder.watcher.reach.met]
        self.floats = {at: x for at, x in enumerate(arguments) if type(x) in trees.FLOATS}
        self._live_floats = [(at, x) for at, x in enumerate(arguments) if type(x) is Live]
        self._tensors = [at for at, x in enumerate(arguments) if isinstance(x, TensorCore)]
        self._reached = set(map(_STORAGE, self.guards.tensors.values()))
        self._sharing = self._describe_sharing(arguments)

        sharers: dict[Storage, list[int]] = {}
        for at, tensor in recorder.tensor_arguments():
            sharers.setdefault(tensor._storage, []).append(at)
        grads = {x: each.owner for x, each in used.items() if each.owner is not None}
        touched = [x for x, each in used.items() if each.input in effects.needed]
        touched = list(dict.fromkeys([*touched, *effects.written]))
        whole = {
            x: places[0]
            for x, places in sharers.items()
            if x in touched and x not in self._reached
            if len(places) == 1 and not arguments[places[0]]._steps
        }
        # Which of several arguments a returned view comes from is known only by their steps.
        shared = [x for x in effects.results.storages if len(sharers.get(x, ())) > 1]
        viewed = [x for x in sharers if (x in touched or x in shared) and x not in whole]
        self._named = [x for x in touched if x not in sharers and x not in grads]
        self._grad_owners = [finder(recorder, owner) for owner in grads.values()]
        self._viewed = [(sharers[x][0], x.value.shape) for x in viewed]
        self._steps = [(at, arguments[at]._steps) for x in viewed for at in sharers[x]]
        gradless = (x for x in recorder.grads_read if recorder.grads_before[x] is None)
        self._gradless = [finder(recorder, owner) for owner in gradless]
        views = {at: value for at, value in recorder.views.items() if value in effects.needed}
        self.storages = [*self._named, *grads, *viewed, *whole]
        self.state_count = len(self.storages) - len(whole)
        self.first_state = self.storages[: self.state_count]
        self.positions = [*whole.values(), *views]
        self.inputs = [*(used[x].input for x in self.storages), *views.values()]

    def match(self, arguments: Arguments) -> list[Storage] | None:
        """Return the state's storages if the capture fits this call, after reading its numbers."""
        try:
            for at, number in self.floats.items():
                if arguments[at] is not number and not is_same(arguments[at], number):
                    return None
            if self._describe_sharing(arguments) != self._sharing or not self.guards.hold():
                return None
            storages = self._find_state(arguments)
            for at, number in self._live_floats:
                number.value = arguments[at]
            for number in self._lives:
                number.value = number.read()
            for read, expected, _ in self._checks:
                if read() != expected:
                    return None
        except Exception:
            # Something is gone, or a number is out of range. A plain call says which, if it must.
            return None
        return storages

    def _find_state(self, arguments: Arguments) -> list[Storage] | None:
        """Return the state's storages, unless they are no longer arranged as they were."""
        storages = self._named.copy()
        if self._grad_owners:
            grads = [find(arguments)._grad for find in self._grad_owners]
            if any(x is None or x._cached or x._leaf for x in grads):
                return None
            # The capture took each gradient to share memory with nothing else that it uses.
            own = set(map(_STORAGE, grads)) - self._reached
            if len(own - {arguments[at]._storage for at in self._tensors}) < len(grads):
                return None
            storages += map(_STORAGE, grads)
        for find in self._gradless:
            if find(arguments)._grad is not None:
                return None
        if self._viewed:
            if any(arguments[at]._steps != steps for at, steps in self._steps):
                return None
            if any(arguments[at]._storage.value.shape != shape for at, shape in self._viewed):
                return None
            storages += [arguments[at]._storage for at, _ in self._viewed]
        return storages

    def advance_counts(self) -> None:
        """Add to the counts of steps and draws what the function added."""
        for counts, key, added in self._counts:
            counts[key] += added

    def _describe_sharing(self, arguments: Arguments) -> list[Any] | None:
        """Say which arguments are, or share memory with, each other or the tensors reached."""
        storages = [arguments[at]._storage for at in self._tensors]
        if len({*storages}) == len(storages) and self._reached.isdisjoint(storages):
            return None
        ids = [id(arguments[at]) for at in self._tensors]
        return [
            *(x if x in self._reached else storages.index(x) for x in storages),
            *(x if x in self.guards.tensors else ids.index(x) for x in ids),
        ]


def finder(recorder: Recorder, tensor: Any) -> Finder:
    """Return a function that finds a tensor, or the argument in its place, at a later call."""
    if id(tensor) in recorder.positions:
        return itemgetter(recorder.positions[id(tensor)])
    return lambda arguments: tensor
