"""The reverse walk. It knows no calculus, and only adds nodes to the graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.tape import primitives
from cldiff.tape.primitives import LINEAR_RULES
from cldiff.tape.value import Rule, Value, autocasting, mode, recording

_SERIAL = attrgetter("serial")
_IDENTITY = Op.IDENTITY


class Leaf:
    """Where gradients end. `owner` returns whatever they are for, or None once that is gone."""

    __slots__ = ("hooks", "owner")

    def __init__(self, owner: Callable[[], Any] = lambda: None) -> None:
        self.owner = owner
        self.hooks: list[Callable[[Value], Value]] = []

    def track(self, data: Value) -> Value:
        """Return `data` as a value whose gradient arrives here."""
        value = Value(_IDENTITY, (data,), data.shape, data.dtype, None, data.device)
        value.record = (None, self)
        return value


Target = Leaf | Value
Records = dict[Value, tuple[Any, ...]]


def target_behind(value: Value) -> Target:
    """Return where the gradient for a value adds up: at its leaf, if it stands for one."""
    record = value.record
    return value if record is None or record[0] is not None else record[1]


class Walk:
    """Gradients on their way back. `flowing` has the total so far wherever one is wanted.

    A value's total is dropped once it has been passed on, unless the value is among `targets`.
    """

    def __init__(
        self, records: Records, flowing: dict[Target, Any], targets: Collection[Target]
    ) -> None:
        self.records, self.flowing, self.targets = records, flowing, targets

    def cross(self, values: Sequence[Value]) -> None:
        """Carry the gradients back over some recorded values, which are given oldest first."""
        outer = mode.differentiating
        try:
            for value in reversed(values):
                self._pass_on(value)
        finally:
            mode.differentiating = outer

    def _pass_on(self, value: Value) -> None:
        flowing = self.flowing
        grad = flowing[value] if value in self.targets else flowing.pop(value)
        if grad is None:
            return
        rule, arg, *inputs = self.records[value]
        ends = [*map(target_behind, inputs)]
        if value in self.targets:
            if isinstance(rule, _Intercepted):
                grad, rule = rule.apply_hooks(grad), rule.inner
                flowing[value] = grad
            if not any(end in flowing for end in ends):
                return
        mode.differentiating = value
        grads = rule(grad, value, *inputs) if arg is None else rule(grad, value, *inputs, arg)
        for source, end, part in zip(inputs, ends, grads, strict=True):
            if part is not None and end in flowing:
                flowing[end] = _add(flowing[end], _fit(part, source))


def gradients(
    seeds: Sequence[tuple[Value, Value]],
    targets: Collection[Target] | None = None,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
    walk: type[Walk] = Walk,
) -> dict[Target, Value]:
    """Return the gradient of each target that it reaches; by default, of every leaf.

    `seeds` pairs each output with the gradient that flows into it.
    """
    records, leaves = _reachable([output for output, _ in seeds])
    order = sorted(records, key=_SERIAL)
    if targets is not None:
        leaves = {leaf: None for leaf in leaves if leaf in targets}
        order = _leading_to(order, records, targets)
    flowing: dict[Target, Any] = dict.fromkeys(order) | leaves
    with recording(create_graph), autocasting(None):  # Gradients keep the forward's dtypes.
        for output, seed in seeds:
            if (end := target_behind(output)) in flowing:
                flowing[end] = _add(flowing[end], seed)
        walk(records, flowing, targets or ()).cross(order)
        found = {target: grad for target, grad in flowing.items() if grad is not None}
        for target, grad in found.items():
            for hook in target.hooks if isinstance(target, Leaf) else ():
                found[target] = grad = hook(grad)
    if not retain_graph:
        _release(order, records)
    return found


def _reachable(outputs: Sequence[Value]) -> tuple[Records, dict[Target, None]]:
    """Return the records of the operations behind some values, and the leaves where they end."""
    records: Records = {}
    leaves: dict[Target, None] = {}
    stack = list(outputs)
    while stack:
        value = stack.pop()
        if (record := value.record) is None:
            continue
        if record[0] is None:
            leaves[record[1]] = None
        elif value not in records:
            records[value] = record
            stack += record[2:]
    return records, leaves


def _leading_to(order: list[Value], records: Records, targets: Collection[Target]) -> list[Value]:
    useful, leading = set(targets), []
    # What lay behind a released value is unknown, except that it was older.
    oldest = min((x.serial if isinstance(x, Value) else -1 for x in targets), default=-1)
    for value in order:
        record = records[value]
        ends_here = value in useful or (record is RELEASED and value.serial > oldest)
        if ends_here or not useful.isdisjoint(map(target_behind, record[2:])):
            useful.add(value)
            leading.append(value)
    return leading


def _fit(grad: Any, source: Value) -> Any:
    if isinstance(grad, Value) and grad.shape != source.shape:
        return primitives.sum_to(grad, source.shape)
    return grad


def _add(total: Any, grad: Any) -> Any:
    if total is None:
        return grad
    if isinstance(grad, Value) and grad.op is Op.SCATTER and grad.arg.add:
        # Otherwise the gradients of n slices of one tensor would take n passes over all of it.
        (base, index, source), (axis, _, unique, _) = grad.inputs, grad.arg
        if base.op is Op.CONSTANT and base.arg == 0 and not mode.recording:
            return primitives.scatter(total, axis, index, source, add=True, unique=unique)
    return total + grad


def _release(order: Sequence[Value], records: Records) -> None:
    """Drop the records, and so the memory that only they hold."""
    for value in order:
        record = records[value]
        if record[0] not in LINEAR_RULES or any(x.record is RELEASED for x in record[2:]):
            value.record = RELEASED


def _released(*arguments: object) -> NoReturn:
    raise RuntimeError(
        "trying to backward through the graph a second time, but its saved values have been "
        "freed; pass retain_graph=True the first time"
    )


RELEASED = (_released, None)


class Bundle(dict[int, Value]):
    """The gradients of an operation's several results, by position."""

    def __add__(self, other: Bundle) -> Bundle:
        for position, grad in other.items():
            self[position] = _add(self.get(position), grad)
        return self


class Joint(NamedTuple):
    """The rule that some results share, their number, and what else the rule takes."""

    gradient: Callable[..., Sequence[Value | None]]
    results: int
    settings: tuple[Hashable, ...]


def record_jointly(
    results: Sequence[Value],
    gradient: Callable[..., Sequence[Value | None]],
    *inputs: Value,
    settings: tuple[Hashable, ...] = (),
) -> list[Value]:
    """Return results that share one rule, `gradient(*settings, grads, *inputs)`.

    A missing grad is None.
    """
    hub = Value(Op.CONSTANT, (), (), dtypes.bool_, False)
    hub.record = (_jointly, Joint(gradient, len(results), settings), *inputs)
    recorded = [result.alias() for result in results]
    for position, result in enumerate(recorded):
        if result.dtype.is_floating_point:
            result.record = (into_bundle, position, hub)
    return recorded


def _jointly(grads: Bundle, hub: Value, *rest: Any) -> Sequence[Value | None]:
    gradient, count, settings = rest[-1]
    return gradient(*settings, [*map(grads.get, range(count))], *rest[:-1])


def into_bundle(grad: Value, result: Value, hub: Value, position: int) -> tuple[Bundle]:
    """The rule of one of an operation's several results."""
    return (Bundle({position: grad}),)


class _Intercepted:
    """A rule whose gradient first passes through hooks, in the order that they were added."""

    def __init__(self, inner: Rule) -> None:
        self.inner = inner
        self.hooks: list[Callable[[Value], Value]] = []
        self.observer: Callable[[Value], Value] | None = None

    def apply_hooks(self, grad: Value) -> Value:
        for hook in self.hooks:
            grad = hook(grad)
        return self.observer(grad) if self.observer else grad

    def __call__(self, grad: Value, *rest: Any) -> Sequence[Any]:
        return self.inner(self.apply_hooks(grad), *rest)


def intercept(value: Value, hook: Callable[[Value], Value], *, last: bool = False) -> None:
    """Pass a recorded value's gradient through `hook`. The `last` one follows all others."""
    assert value.record is not None
    rule, *rest = value.record
    if not isinstance(rule, _Intercepted):
        rule = _Intercepted(rule)
    value.record = (rule, *rest)
    if last:
        rule.observer = hook
    else:
        rule.hooks.append(hook)
