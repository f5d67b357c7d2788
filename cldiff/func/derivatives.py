"""Gradients of functions, and the products of their Jacobians with vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.func import trees
from cldiff.func.mapping import Function, named_after
from cldiff.graph.node import next_serial
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value, constant, mode, recording
from cldiff.tensors.core import unwrap, wrap
from cldiff.transforms import stretches
from cldiff.transforms.stretches import Stretch, fresh_end, recent_records

Argnums = int | tuple[int, ...]


class Linearized:
    """One call of a function, on places of its own on the tape, and its derivatives there.

    Results stay on the tape only if they follow from something that was on it outside the call.
    """

    def __init__(self, name: str, function: Function, primals: Any, has_aux: bool) -> None:
        self.name, self.primals = name, primals
        given = [unwrap(x) for x in trees.tensors(name, "the inputs", primals)]
        _require_floating(name, "inputs", given)
        self.inputs = [fresh_end(x if mode.recording else x.detached()) for x in given]
        self._outside = mode.recording
        self._private = {end for end, x in zip(self.inputs, given, strict=True) if not x.record}
        self._start = next_serial()
        with recording(True), stretches.forward(name in ("jvp", "jacfwd")):
            arguments = [wrap(x.apply(Op.IDENTITY)) for x in self.inputs]
            returned = function(trees.refilled(primals, arguments))
            self.output, self._aux = _split(name, returned, has_aux)
            self.outputs = [unwrap(x) for x in trees.tensors(name, "the output", self.output)]
        self._stretch = self._behind(self.outputs)
        self._is_tracked = self._leads_outside(self._stretch)

    def _behind(self, values: Sequence[Value]) -> Stretch:
        return Stretch(values, recent_records(values, self._start))

    def _leads_outside(self, stretch: Stretch) -> bool:
        return self._outside and not self._private.issuperset(stretch.ends)

    def depends_on_inputs(self, output: Value) -> bool:
        """Whether a gradient could flow from an output to any input."""
        return self._behind([output]).carries_tangents(self.inputs)

    def pull_back(self, cotangents: Sequence[Value]) -> list[Value]:
        """Return the gradient of each input."""
        with recording(self._stays_on_tape(cotangents)):
            return _or_zeros(self._stretch.pull_back(cotangents, self.inputs), self.inputs)

    def push_forward(self, tangents: Sequence[Value]) -> list[Value]:
        """Return the tangent of each output."""
        with recording(self._stays_on_tape(tangents)):
            return _or_zeros(self._stretch.push_forward(tangents, self.inputs), self.outputs)

    def _stays_on_tape(self, vectors: Sequence[Value]) -> bool:
        return mode.recording and (self._is_tracked or any(x.record for x in vectors))

    def value(self) -> Any:
        """Return the function's output, for use outside it."""
        return filled(self.output, [x if self._is_tracked else x.detached() for x in self.outputs])

    def aux(self) -> Any:
        """Return its auxiliary output, likewise."""

        def outside(item: Any) -> Any:
            if not isinstance(item, Tensor) or not item.requires_grad:
                return item
            return item if self._leads_outside(self._behind([unwrap(item)])) else item.detach()

        return trees.refilled(self._aux, map(outside, trees.leaves(self._aux)))

    def vectors(self, role: str, given: Any, tree: Any, partners: Sequence[Value]) -> list[Value]:
        """Return the values of a tree that must match another, tensor for tensor."""
        if (found := trees.matched(given, tree)) is None:
            raise RuntimeError(
                f"{self.name}: {role} must have the form {trees.outline(tree)}, "
                f"not {trees.outline(given)}"
            )
        values = [unwrap(x) for x in trees.tensors(self.name, role, found)]
        for value, partner in zip(values, partners, strict=True):
            if value.shape != partner.shape:
                raise RuntimeError(
                    f"{self.name}: one of {role} has the shape {value.shape}, not {partner.shape}"
                )
        return [x.cast(partner.dtype) for x, partner in zip(values, partners, strict=True)]


def filled(tree: Any, values: Sequence[Value]) -> Any:
    """Return a tree of the same form, with a new tensor for each value."""
    return trees.refilled(tree, [wrap(x.apply(Op.IDENTITY) if x.record else x) for x in values])


def _or_zeros(found: Sequence[Value | None], partners: Sequence[Value]) -> list[Value]:
    def value(x: Value | None, partner: Value) -> Value:
        if x is None:
            x = constant(0, partner.dtype, partner.shape)
            x.device = partner.device
        return x if mode.recording else x.detached()

    return list(map(value, found, partners))


def _split(name: str, output: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(output, tuple) and len(output) == 2):
        raise RuntimeError(f"{name}: with has_aux=True, the function must return (output, aux)")
    return output if has_aux else (output, None)


def _require_floating(name: str, role: str, values: Sequence[Value]) -> None:
    for value in values:
        if not value.dtype.is_floating_point:
            raise RuntimeError(f"{name}: the {role} must be floating point, not {value.dtype}")


def chosen_arguments(
    name: str, func: Function, argnums: Argnums, arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Function, Any]:
    """Return `func` as a function of the one tree that `argnums` picks, and that tree."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    count = len(arguments)
    if not numbers or not all(isinstance(x, int) and -count <= x < count for x in numbers):
        raise RuntimeError(
            f"{name}: argnums={argnums!r} must pick among the {count} positional arguments"
        )
    places = [x % count for x in numbers]
    if len(set(places)) < len(places):
        raise RuntimeError(f"{name}: argnums={argnums!r} picks an argument twice")

    def of_chosen(chosen: Any) -> Any:
        given = dict(zip(places, chosen if numbers is argnums else [chosen], strict=True))
        return func(*[given.get(at, x) for at, x in enumerate(arguments)], **keywords)

    picked = tuple([arguments[at] for at in places])
    return of_chosen, picked if numbers is argnums else picked[0]


def _gradient(name: str, function: Function, primals: Any, has_aux: bool) -> tuple[Any, Linearized]:
    call = Linearized(name, function, primals, has_aux)
    if not isinstance(call.output, Tensor) or call.output._shape:
        got = f"shape {call.output._shape}" if isinstance(call.output, Tensor) else "several"
        raise RuntimeError(
            f"{name}: the function must return one Tensor with no dimensions, not {got}; "
            "use has_aux, vjp or jacrev for more"
        )
    return filled(primals, call.pull_back([constant(1, call.output.dtype)])), call


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the function that gives a scalar function's gradient, for the arguments `argnums`.

    With `has_aux`, `func` returns `(output, aux)`, and the new function `(gradient, aux)`.
    """

    @named_after(func)
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        chosen = chosen_arguments("grad", func, argnums, arguments, keywords)
        found, call = _gradient("grad", *chosen, has_aux)
        return (found, call.aux()) if has_aux else found

    return gradient


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns the gradient and all that `func` returns."""

    @named_after(func)
    def both(*arguments: Any, **keywords: Any) -> Any:
        chosen = chosen_arguments("grad_and_value", func, argnums, arguments, keywords)
        found, call = _gradient("grad_and_value", *chosen, has_aux)
        return found, (call.value(), call.aux()) if has_aux else call.value()

    return both


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `func(*primals)`, a function from cotangents to gradients, and any aux."""
    call = Linearized("vjp", lambda given: func(*given), primals, has_aux)
    _require_floating("vjp", "outputs", call.outputs)

    def pull_back(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        seeds = call.vectors("the cotangents", cotangents, call.output, call.outputs)
        with recording(mode.recording if create_graph is None else create_graph):
            return filled(primals, call.pull_back(seeds))

    return (call.value(), pull_back, call.aux()) if has_aux else (call.value(), pull_back)


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """Return `func(*primals)`, its derivative in the direction of `tangents`, and any aux.

    With `strict`, an output that ignores the inputs raises; otherwise its derivative is zero.
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: primals must be a tuple, not {type(primals).__name__}")
    call = Linearized("jvp", lambda given: func(*given), primals, has_aux)
    if strict and not all(map(call.depends_on_inputs, call.outputs)):
        raise RuntimeError("jvp: an output is independent of the inputs, and strict=True")
    pushed = call.push_forward(call.vectors("the tangents", tangents, primals, call.inputs))
    results = call.value(), filled(call.output, pushed)
    return (*results, call.aux()) if has_aux else results
