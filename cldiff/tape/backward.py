"""The reverse walk. It knows no calculus, and only adds nodes to the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import Any, NoReturn

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.execution.ownership import ONE_HOLDER, references
from cldiff.tape import primitives
from cldiff.tape.rules import LINEAR_RULES
from cldiff.tape.value import Rule, Value, mode, recording

# A gradient that covers less than this share of its value is added in place.
_SMALL_SLICE = 1 / 8
# How far back a running total is searched: in operations for a released term, and in computed
# values for history to drop.
_OPERATIONS_SEARCHED = 6
_GENERATIONS_SEARCHED = 3


class Leaf:
    """Where gradients end. `owner` returns whatever they are for, or None once that is gone."""

    __slots__ = ("hooks", "owner")

    def __init__(self, owner: Callable[[], Any] = lambda: None) -> None:
        self.owner = owner
        self.hooks: list[Callable[[Value], Value]] = []

    def track(self, data: Value) -> Value:
        """Return `data` as a value whose gradient arrives here."""
        value = Value(Op.IDENTITY, (data,), data.shape, data.dtype, None, data.device)
        value.record = (None, self)
        return value


Target = Leaf | Value


def gradients(
    seeds: Sequence[tuple[Value, Value]],
    targets: Collection[Target] | None = None,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> dict[Target, Value]:
    """Return the gradient of each target that it reaches; by default, of every leaf.

    `seeds` pairs each output with the gradient that flows into it.
    """
    records = _reachable([output for output, _ in seeds])
    order = sorted(records, key=attrgetter("serial"))
    if targets is not None:
        order = _leading_to(order, records, targets)
    flowing: dict[Target, Any] = dict.fromkeys(order)
    with recording(create_graph):
        for output, seed in seeds:
            flowing[output] = _add(flowing.get(output), seed)
        outer = mode.differentiating
        try:
            found = _walk(order, records, flowing, targets)
        finally:
            mode.differentiating = outer
        for target, grad in found.items():
            for hook in target.hooks if isinstance(target, Leaf) else ():
                found[target] = grad = hook(grad)
    if not retain_graph:
        _release(order, records)
    return found


Records = dict[Value, tuple[Any, ...]]


def _walk(
    order: list[Value],
    records: Records,
    flowing: dict[Target, Any],
    targets: Collection[Target] | None,
) -> dict[Target, Value]:
    found: dict[Target, Value] = {}
    for value in reversed(order):
        grad = flowing.pop(value)
        if grad is None:
            continue
        rule, arg, *inputs = records[value]
        if targets is not None and value in targets:
            if isinstance(rule, _Intercepted):
                grad, rule = rule.apply_hooks(grad), rule.inner
            found[value] = grad
            if rule is not None and not any(source in flowing for source in inputs):
                continue
        if rule is None:
            if targets is None or arg in targets:
                found[arg] = _add(found.get(arg), grad)
            continue
        mode.differentiating = value
        grads = rule(grad, value, *inputs) if arg is None else rule(grad, value, *inputs, arg)
        for source, part in zip(inputs, grads, strict=True):
            if part is not None and source in flowing:
                flowing[source] = _add(flowing[source], _fit(part, source))
    return found


def _reachable(outputs: Sequence[Value]) -> Records:
    records: Records = {}
    stack = list(outputs)
    while stack:
        value = stack.pop()
        if value.record is not None and value not in records:
            records[value] = value.record
            stack += value.record[2:]
    return records


def _leading_to(order: list[Value], records: Records, targets: Collection[Target]) -> list[Value]:
    useful: dict[Value, None] = {}
    # What lay behind a released value is unknown, except that it was older.
    oldest = min((x.serial if isinstance(x, Value) else -1 for x in targets), default=-1)
    for value in order:
        rule, arg, *inputs = records[value]
        ends_here = value in targets or (rule is None and arg in targets)
        ends_here |= rule is _released and value.serial > oldest
        if ends_here or any(source in useful for source in inputs):
            useful[value] = None
    return list(useful)


def _fit(grad: Any, source: Value) -> Any:
    if isinstance(grad, Value) and grad.shape != source.shape:
        return primitives.sum_to(grad, source.shape)
    return grad


def _add(total: Any, grad: Any) -> Any:
    if total is None:
        return grad
    if isinstance(grad, Value) and grad.op is Op.PAD and grad.arg.padding == 0:
        # Otherwise the gradients of n slices of one tensor would take n passes over all of it.
        (piece,), (axis, start, step, _) = grad.inputs, grad.arg
        inside = step > 0 and start >= 0 and start + piece.shape[axis] * step <= grad.shape[axis]
        if inside and piece.size < grad.size * _SMALL_SLICE and not mode.recording:
            return primitives.put_slice(total, piece, grad.arg, add=True)
    return total + grad


def _release(order: Sequence[Value], records: Records) -> None:
    """Drop the records, and so the memory that only they hold."""
    for value in order:
        record = records[value]
        if record[0] is not None and (
            record[0] not in LINEAR_RULES or any(x.record is RELEASED for x in record[2:])
        ):
            value.record = RELEASED


def _released(*arguments: object) -> NoReturn:
    raise RuntimeError(
        "trying to backward through the graph a second time, but its saved values have been "
        "freed; pass retain_graph=True the first time"
    )


RELEASED = (_released, None)


def follows_released(value: Value) -> bool:
    """Whether a value was computed, in a few operations, from one whose graph has been freed."""
    level = {value}
    for _ in range(_OPERATIONS_SEARCHED):
        level = {source for x in level if x.record for source in x.record[2:]}
        if not level or any(x.record is RELEASED for x in level):
            return bool(level)
    return False


def drop_spent_history(totals: Sequence[Value]) -> None:
    """Release the history behind some values that no gradient can reach any more.

    A walk that meets a released value raises, unless all its targets are at least as new. So an
    older value is of no use if every way to it also leads to that one, and no tensor holds it.
    """
    history = _recent_history(totals)
    private = _referred_to_only_within(history)
    sources = {value: value.record[2:] for value in history if value.record}
    newest_released: dict[Value, int] = {}
    for value in history:
        behind = max((newest_released.get(x, -1) for x in sources[value]), default=-1)
        newest_released[value] = value.serial if value.record is RELEASED else behind
    useless_before: dict[Value, int] = {}
    for value in reversed(history):
        limit = useless_before.get(value, -1) if value in private else -1
        # A value that is not computed would keep its operands, with their history, anyway.
        if value.serial < limit and value.op is Op.BUFFER:
            value.record = RELEASED
        limit = max(limit, newest_released[value])
        for source in sources[value]:
            useless_before[source] = min(useless_before.get(source, limit), limit)


def _recent_history(totals: Sequence[Value]) -> list[Value]:
    """Return some values and the recorded ones shortly behind them, oldest first."""
    found, computed = set(totals), list(totals)
    for _ in range(_GENERATIONS_SEARCHED):
        stack, computed = computed, []
        while stack:
            for source in (stack.pop().record or ())[2:]:
                if source.record is not None and source not in found:
                    found.add(source)
                    (computed if source.op is Op.BUFFER else stack).append(source)
    return sorted(found, key=attrgetter("serial"))


def _referred_to_only_within(values: list[Value]) -> set[Value]:
    holders = {id(held): held for x in values for held in (x.inputs, x.record or ())}
    uses = Counter(id(item) for held in holders.values() for item in held)
    counts = references(values)
    return {x for x, count in zip(values, counts, strict=True) if count == ONE_HOLDER + uses[id(x)]}


class _Bundle(dict[int, Value]):
    """The gradients of an operation's several results, by position."""

    def __add__(self, other: _Bundle) -> _Bundle:
        for position, grad in other.items():
            self[position] = _add(self.get(position), grad)
        return self


def record_jointly(
    results: Sequence[Value], gradient: Callable[..., Sequence[Value | None]], *inputs: Value
) -> list[Value]:
    """Return results that share one rule, `gradient(grads, *inputs)`; a missing grad is None."""
    count = len(results)

    def joint(grads: _Bundle, hub: Value, *sources: Value) -> Sequence[Value | None]:
        return gradient([grads.get(position) for position in range(count)], *sources)

    hub = Value(Op.CONSTANT, (), (), dtypes.bool_, False)
    hub.record = (joint, None, *inputs)
    recorded = [result.alias() for result in results]
    for position, result in enumerate(recorded):
        if result.dtype.is_floating_point:
            result.record = (_into_bundle, position, hub)
    return recorded


def _into_bundle(grad: Value, result: Value, hub: Value, position: int) -> tuple[_Bundle]:
    return (_Bundle({position: grad}),)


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
