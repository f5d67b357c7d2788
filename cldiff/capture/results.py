"""Making a captured function's result again: its containers, and its tensors with their aliases."""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from operator import is_
from types import SimpleNamespace
from typing import Any, NamedTuple

from cldiff.capture import vouching
from cldiff.capture.recorder import Recorder
from cldiff.capture.vouching import Unvouched
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value, recording
from cldiff.tensors.aliasing import Step, Strides
from cldiff.tensors.core import TensorCore, unwrap, wrap
from cldiff.tensors.live import Live
from cldiff.tensors.storage import Storage
from cldiff.tensors.viewing import detach, view


class Call(NamedTuple):
    """What one replay's result is made from. `tensors` holds those that are finished so far."""

    arguments: Sequence[Any]
    values: Sequence[Value]
    tensors: dict[int, Any]


Maker = Callable[[Call], Any]

_REBUILT = (object, tuple, list, dict, OrderedDict, SimpleNamespace)


class Results:
    """`make` gives a result like this one, from new `values` in place of the captured ones."""

    def __init__(self, recorder: Recorder, result: Any) -> None:
        self._recorder = recorder
        self.values: list[Value] = []
        self.storages: dict[Storage, list[Any]] = defaultdict(list)
        self._containers: set[int] = set()
        self._makers: dict[int, Maker] = {}
        self.make = self._outline(result)
        for storage, tensors in self.storages.items():
            self._plan(storage, tensors)

    def _outline(self, item: Any) -> Maker:
        recorder, key = self._recorder, id(item)
        if type(item) is Live:
            return lambda call: item.value
        if isinstance(item, TensorCore):
            return self._known(item) or self._planned_later(item)
        if vouching.is_constant(item) and not isinstance(item, tuple):
            return lambda call: item
        if key in recorder.positions and (type(item) is not tuple or item):
            return functools.partial(_argument, recorder.positions[key])
        if key in recorder.watcher.reach.met:
            return lambda call: item
        return self._outline_container(item)

    def _outline_container(self, item: Any) -> Maker:
        kind = type(item)
        bases = (x for x in kind.__mro__ if x.__module__ != "typing")
        base = next(filter(vouching.is_written_in_c, bases))
        has_slots = any(vars(x).get("__slots__") for x in kind.__mro__)
        if base not in _REBUILT or has_slots or hasattr(kind, "__del__"):
            raise Unvouched(f"it returns a {kind.__name__}, which a replay cannot make")
        if id(item) in self._containers and base is not tuple:
            raise Unvouched(f"it returns one new {kind.__name__} in two places")
        self._containers.add(id(item))
        held = base.items(item) if isinstance(item, dict) else ()  # type: ignore[attr-defined]
        held = base.__iter__(item) if base in (tuple, list) else held  # type: ignore[attr-defined]
        parts = [self._outline(part) for part in list(held)]
        if kind in (tuple, list, dict):
            return lambda call: kind([make(call) for make in parts])
        fields = {name: self._outline(x) for name, x in getattr(item, "__dict__", {}).items()}
        return functools.partial(_instance, kind, base, parts, fields)

    def _known(self, tensor: TensorCore) -> Maker | None:
        """Return the maker of a tensor that exists without the result."""
        recorder = self._recorder
        if id(tensor) in recorder.positions:
            return functools.partial(_argument, recorder.positions[id(tensor)])
        if id(tensor) in recorder.guards.tensors:
            return lambda call: tensor
        for owner in recorder.grads_before:
            if owner._grad is tensor and (find := self._known(owner)):
                return lambda call: find(call)._grad
        return None

    def _planned_later(self, tensor: TensorCore) -> Maker:
        attributes = vars(tensor).keys() - {"_has_views"}
        if type(tensor) is not Tensor or attributes or tensor._leaf or tensor._grad is not None:
            raise Unvouched("it returns a new leaf, or a tensor with attributes or a `grad`")
        group, makers, key = self.storages[tensor._storage], self._makers, id(tensor)
        if not any(x is tensor for x in group):
            group.append(tensor)
        return functools.partial(_once, key, makers)

    def _plan(self, storage: Storage, tensors: list[Any]) -> None:
        """Choose how to make the new tensors that share a storage."""
        recorder, makers = self._recorder, self._makers
        grads = (owner._grad for owner in recorder.grads_before)
        others: Any = (*recorder.arguments, *recorder.guards.tensors.values(), *grads)
        sources = [x for x in others if isinstance(x, TensorCore) and x._storage is storage]
        if sources or storage in recorder.used:
            for tensor in tensors:
                makers[id(tensor)] = self._alias_of_one(sources, tensor)
        elif len(tensors) == 1:
            makers[id(tensors[0])] = self._output(tensors[0])
        else:
            roots = {id(x := _root(tensor)): x for tensor in tensors if tensor.requires_grad}
            if len(roots) > 1 or any(root._steps or root._leaf for root in roots.values()):
                raise Unvouched("it returns tensors that share their memory but not their history")
            whole = next(iter(roots.values()), None)
            if whole is None:
                plain = (x for x in map(_root, tensors) if not x._steps and x._storage is storage)
                whole = next(plain, None)
            key = id(storage) if whole is None else id(whole)
            makers[key] = self._output(wrap(storage.value.detached()) if whole is None else whole)
            find = functools.partial(_once, key, makers)
            for tensor in tensors:
                if tensor is not whole:
                    linked = whole is not None and tensor._base is whole
                    form = (tensor._steps, tensor._strides, linked)
                    makers[id(tensor)] = functools.partial(_alias, find, *form)

    def _output(self, tensor: TensorCore) -> Maker:
        with recording(True):
            self.values.append(unwrap(tensor))
        return functools.partial(_wrapped, len(self.values) - 1, tensor._strides)

    def _alias_of_one(self, sources: list[Any], tensor: TensorCore) -> Maker:
        candidates = [x for x in sources if _starts_with(tensor._steps, x._steps)]
        linked = [x for x in candidates if tensor._base is _root(x)]
        if not linked and (tensor.requires_grad or not candidates):
            raise Unvouched("it returns a view of a tensor that a replay could not find")
        source = (linked or candidates)[0]
        steps = tensor._steps[len(source._steps) :]
        return functools.partial(_alias, self._known(source), steps, tensor._strides, bool(linked))


def _root(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def _starts_with(steps: tuple[Step, ...], first: tuple[Step, ...]) -> bool:
    return len(first) <= len(steps) and all(map(is_, steps, first))


def _argument(position: int, call: Call) -> Any:
    return call.arguments[position]


def _once(key: int, makers: dict[int, Maker], call: Call) -> Any:
    if key not in call.tensors:
        call.tensors[key] = makers[key](call)
    return call.tensors[key]


def _wrapped(number: int, strides: Strides | None, call: Call) -> Any:
    value = call.values[number]
    tensor = wrap(value, strides)
    if value.record is not None:
        tensor._cached = value  # Also under `no_grad`, which the function may have lifted.
    return tensor


def _alias(
    find: Any, steps: tuple[Step, ...], strides: Strides | None, linked: bool, call: Call
) -> Any:
    with recording(linked):
        alias = view(find(call) if linked else detach(find(call)), *steps)
    alias._strides = strides
    return alias


def _instance(
    kind: Any, base: Any, parts: list[Maker], fields: dict[str, Maker], call: Call
) -> Any:
    """Make an object of a class without running any of its code."""
    held = [make(call) for make in parts]
    item = base.__new__(kind, held) if base is tuple else base.__new__(kind)
    if base is list:
        list.extend(item, held)
    elif issubclass(base, dict):
        for key, value in held:
            base.__setitem__(item, key, value)
    if fields:
        vars(item).update({name: make(call) for name, make in fields.items()})
    return item
