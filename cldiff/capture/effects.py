"""What a recorded call read and changed, as values, once it is proved that a replay may do so."""

from __future__ import annotations

import functools
import gc
import re
import weakref
from operator import is_
from types import FunctionType, MethodType
from typing import Any

from cldiff.builder.ops import Op
from cldiff.capture import trees
from cldiff.capture.guards import Place, is_same
from cldiff.capture.recorder import Recorder
from cldiff.capture.results import Results
from cldiff.capture.traced import tape_behind
from cldiff.capture.vouching import Unvouched
from cldiff.graph.structure import walk
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import get_default_device
from cldiff.tape.backward import RELEASED, Joint
from cldiff.tape.value import Value
from cldiff.tensors.live import Live
from cldiff.transforms.mapping import BatchedGradient

# Gradient rules from these modules only build a graph, so they can be traced once.
_FORMULAS = re.compile(r"cldiff\.(?!autograd|nn\.hooks|ops\.methods|utils)")


class Changed(Unvouched):
    """The function wrote to Python's state. A first call may only be setting things up."""

    def __init__(self, reason: str, place: Place) -> None:
        super().__init__(reason)
        self.place = place


class Effects:
    """The outputs of a recorded call: `written` storages, new `grads` and `results`.

    `needed` has the inputs that those depend on. `ends` gives the tensor that each end of the
    results' tape stands for, and is empty unless a gradient could still flow back.
    """

    def __init__(self, recorder: Recorder, result: Any) -> None:
        self._recorder = recorder
        _check_state(recorder)
        self.thawed = _check_arguments(recorder)
        state = recorder.used.items()
        self.written = {x: x.value for x, used in state if x.value is not used.input}
        only_read = set(recorder.grads_read)
        before = recorder.grads_before.items()
        self.grads = {x: x._grad for x, grad in before if x._grad is not grad or x not in only_read}
        self._check_grads()
        self.results = Results(recorder, result)
        self.ends: dict[Value, Any] = {}
        self.is_spent = [self._follow_tape(value) for value in self.results.values]
        self._check_leftovers()
        grads = [grad._storage.value for grad in self.grads.values() if grad is not None]
        self.outputs = [*self.written.values(), *grads, *self.results.values]
        inputs = {*recorder.views.values(), *(used.input for used in recorder.used.values())}
        tape = [x for x in tape_behind(self.results.values, self.ends) if x not in self.ends]
        operands = [x for value in tape for x in (value.record or ())[2:]] if self.ends else []
        nodes, _ = walk([*self.outputs, *operands], inputs)
        self.needed = inputs.intersection(nodes)
        devices = {node.device for node in nodes} - {None}
        if len(devices) > 1:
            raise Unvouched("it computes on several devices")
        if self.ends and any(node.op is Op.HOST_STEP for node in nodes):
            raise Unvouched("its result needs a gradient, and it exchanges data on the way")
        self.device = next(iter(devices), None) or get_default_device()

    def _check_grads(self) -> None:
        grads = [grad for grad in self.grads.values() if grad is not None]
        storages = {grad._storage for grad in grads}
        is_own = len(storages) == len(grads) and storages.isdisjoint(self._recorder.used)
        if not is_own or any(x._steps or x.requires_grad or type(x) is not Tensor for x in grads):
            raise Unvouched("it leaves a gradient that shares its memory, or has a history")

    def _follow_tape(self, value: Value) -> bool:
        """Note where a result's gradient ends. Return whether its graph has been freed."""
        recorder = self._recorder
        ends = {x: recorder.arguments[at] for at, x in recorder.views.items() if x.record}
        tape = tape_behind([value], ends)
        if any(x.record is RELEASED for x in tape):
            return True
        for step in tape:
            assert step.record is not None
            rule, arg, *_ = step.record
            if step in ends:
                self.ends[step] = ends[step]
            elif rule is None:
                owner = arg.owner()
                is_known = id(owner) in recorder.positions or id(owner) in recorder.guards.tensors
                if is_known and owner._leaf is not arg:
                    raise Unvouched("it freezes a tensor that its result's gradient reaches")
                if owner is not None and not is_known:
                    raise Unvouched("its result's gradient reaches a new tensor")
                self.ends[step] = owner
            elif not _can_be_traced(rule, arg):
                raise Unvouched("its result's gradient passes through a hook or a `Function`")
        return False

    def _check_leftovers(self) -> None:
        """Refuse if Python keeps a new tensor that is neither returned nor a gradient."""
        grads = (grad._storage for grad in self.grads.values() if grad is not None)
        expected = {*self.results.storages, *grads}
        others = [weakref.ref(x) for x in self._recorder.new_storages() if x not in expected]
        if others:
            gc.collect()
        if any(reference() is not None for reference in others):
            raise Changed("it stores a new tensor", self._recorder.guards.place)


def _check_state(recorder: Recorder) -> None:
    place = recorder.guards.place
    if change := recorder.guards.first_change():
        place = recorder.watcher.assignments.get(change.name, change.place)
        raise Changed(f"it changes {change.described}", place)
    if "_base" in recorder.watcher.reach.names:
        raise Unvouched("it asks for a tensor's `_base`, which differs between like arguments")
    for read, expected, where in recorder.checks.values():
        if read() != expected:
            raise Changed("it changes a setting after using it", where)
    if not all(is_same(number.read(), number.value) for number in recorder.lives):
        raise Changed("it changes a setting after using it", place)


def _check_arguments(recorder: Recorder) -> list[int]:
    """Refuse changes other than to elements. Return the arguments that now require a gradient."""
    arguments, place = recorder.arguments, recorder.guards.place
    leaves = {at: arguments[at]._leaf for at, leaf in recorder.leaves_before.items() if not leaf}
    thawed = {at: leaf for at, leaf in leaves.items() if leaf}
    found: list[Any] = []
    try:
        for at in thawed:
            arguments[at]._leaf = None
        signature = trees.signature(*recorder.call, found)
    finally:
        for at, leaf in thawed.items():
            arguments[at]._leaf = leaf
    if signature[0] != recorder.signature[0]:
        raise Changed("it changes the grad mode, autocast, or the default device or dtype", place)
    if signature != recorder.signature or not all(map(is_, found, arguments)):
        raise Changed("it changes an argument in a way that only Python sees", place)
    for at, value in recorder.views.items():
        storage = arguments[at]._storage
        if value.record and storage.version != recorder.used[storage].version:
            raise Unvouched("it writes into an argument that has a history")
    return list(thawed)


def _can_be_traced(rule: Any, arg: Any) -> bool:
    rule = arg.gradient if isinstance(arg, Joint) else rule
    if isinstance(rule, BatchedGradient):
        return all(_can_be_traced(*record[:2]) for record in rule.stretch.records.values())
    return _is_formula(rule) and not _holds_live_number(arg)


def _is_formula(rule: Any, depth: int = 4) -> bool:
    if isinstance(rule, functools.partial):
        parts = [rule.func, *rule.args, *rule.keywords.values()]
    elif isinstance(rule, MethodType):
        parts = [rule.__func__]
    elif isinstance(rule, FunctionType) and _FORMULAS.match(rule.__module__):
        parts = [cell.cell_contents for cell in rule.__closure__ or ()] if depth else []
    else:
        return isinstance(rule, type) or hasattr(rule, "cache_info")
    return all(_is_formula(part, depth - 1) for part in parts if callable(part))


def _holds_live_number(arg: Any) -> bool:
    return any(map(_holds_live_number, arg)) if isinstance(arg, tuple) else type(arg) is Live
