"""Operations with a backward of the user's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from cldiff.autograd.debugging import announce
from cldiff.autograd.mapped import by_own_rule
from cldiff.builder.ops import Op
from cldiff.ops.tensor import Tensor
from cldiff.tape.backward import Leaf, record_jointly, target_behind
from cldiff.tape.value import Value, constant, mode, recording
from cldiff.tensors.core import unwrap, wrap, write
from cldiff.transforms import stretches
from cldiff.transforms.mapping import is_mapped

__all__ = ["Function", "FunctionCtx", "once_differentiable"]

_signature = functools.lru_cache(maxsize=256)(inspect.signature)


class FunctionCtx:
    """What a `Function`'s forward passes to its backward. It takes any other attribute too."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Tensor | None, ...] = ()
        self._saved_for_forward: tuple[Tensor | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize_grads = True

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The tensors given to `save_for_backward`, as they were when the forward ended."""
        return self._saved

    saved_variables = saved_tensors

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for the backward, with the history that higher derivatives need."""
        self._saved = _checked("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`, likewise."""
        self._saved_for_forward = _checked("save_for_forward", tensors)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the inputs that the forward changed in place. It must return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Name the outputs that have no gradient."""
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether the gradient of an unused output is zeros (the default) or None."""
        self._materialize_grads = value


def _checked(operation: str, tensors: tuple[Any, ...]) -> tuple[Tensor | None, ...]:
    for position, tensor in enumerate(tensors):
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(
                f"{operation}: argument {position} is a {type(tensor).__name__}, not a "
                "Tensor; keep it as an attribute of ctx"
            )
    return tensors


class Function:
    """Subclass this with static `forward` and `backward` methods, and call `apply`.

    Either `forward(ctx, *arguments)` fills in the context, or `forward(*arguments)` leaves that to
    `setup_context(ctx, inputs, output)`. A backward that is written in tensor operations can be
    differentiated again. A Function that is all tensor operations needs no `jvp` and no `vmap`.
    """

    generate_vmap_rule = False

    @staticmethod
    def forward(*arguments: Any, **keywords: Any) -> Any:
        """Return the output, or a tuple of several."""
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Fill in the context, for a forward that does not take it."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Return a gradient or None for each argument of the forward."""
        raise NotImplementedError("a Function must define backward to be differentiated")

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """Return the tangent of each output. Without this method, they follow from `backward`."""
        raise NotImplementedError("this Function defines no jvp")

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *arguments: Any) -> tuple[Any, Any]:
        """Return the output for a whole batch, and its mapped axes. It needs `setup_context`."""
        raise NotImplementedError("this Function defines no vmap")

    @classmethod
    def apply(cls, *arguments: Any, **keywords: Any) -> Any:
        """Run the forward, and record the backward."""
        separate = cls.setup_context is not Function.setup_context
        if separate and (keywords or len(arguments) != len(_signature(cls.forward).parameters)):
            bound = _signature(cls.forward).bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments, keywords = bound.args, bound.kwargs
        ctx = FunctionCtx(tuple([isinstance(x, Tensor) and x.requires_grad for x in arguments]))
        inputs = {at: unwrap(x) for at, x in enumerate(arguments) if isinstance(x, Tensor)}
        with recording(False):
            if separate:
                if cls.vmap is not Function.vmap and any(map(is_mapped, inputs.values())):
                    output = by_own_rule(cls, arguments, keywords)
                else:
                    output = cls.forward(*arguments, **keywords)
                cls.setup_context(ctx, arguments, output)
            else:
                output = cls.forward(ctx, *arguments, **keywords)
        outputs = list(output) if isinstance(output, tuple) else [output]
        if mode.recording and any(ctx.needs_input_grad):
            announce(cls.__name__)
            outputs = _Call(cls, ctx, inputs, outputs).record(outputs)
        else:
            outputs = [
                x.detach() if isinstance(x, Tensor) and x.requires_grad else x for x in outputs
            ]
        return tuple(outputs) if isinstance(output, tuple) else outputs[0]


class _Call:
    """One recorded call of a Function.

    It holds its outputs without their history, which leads back here: a cycle would keep device
    memory until the garbage collector ran.
    """

    def __init__(
        self, function: type[Function], ctx: FunctionCtx, inputs: dict[int, Value], outputs: Any
    ) -> None:
        self.function, self.ctx, self.inputs = function, ctx, inputs
        self.outputs = [unwrap(x).detached() if isinstance(x, Tensor) else None for x in outputs]
        self.differentiable = {
            at: value
            for at, value in enumerate(self.outputs)
            if value is not None and _position(outputs[at], ctx._non_differentiable) is None
        }
        self.saved, self.saved_for_forward = (
            [(None if x is None else unwrap(x), _position(x, outputs)) for x in tensors]
            for tensors in (ctx._saved, ctx._saved_for_forward)
        )
        ctx._saved = ctx._saved_for_forward = ctx._non_differentiable = ()

    def record(self, outputs: Sequence[Any]) -> list[Any]:
        """Return the forward's outputs with their history."""
        dirty, self.ctx._dirty = self.ctx._dirty, ()
        if any(_position(tensor, outputs) is None for tensor in dirty):
            raise RuntimeError(f"{self.function.__name__}: a tensor marked dirty must be an output")
        recorded, results = self._with_history(), []
        for at, (output, plain) in enumerate(zip(outputs, self.outputs, strict=True)):
            if plain is not None and _position(output, dirty) is not None:
                write(output, recorded.get(at, plain))
            elif plain is not None:
                output = wrap(recorded.get(at, plain))
            results.append(output)
        return results

    def _with_history(self) -> dict[int, Value]:
        results = list(self.differentiable.values())
        recorded = record_jointly(results, self._backward, *self.inputs.values())
        return dict(zip(self.differentiable, recorded, strict=True))

    def _backward(self, grads: Sequence[Value | None], *inputs: Value) -> list[Value | None]:
        given = {at: x for at, x in zip(self.differentiable, grads, strict=True) if x is not None}
        if stretches.state.transposing and self.function.jvp is not Function.jvp:
            # Only the gradient of these by the seeds is wanted, and that is `jvp`.
            blanks = [constant(0, x.dtype, x.shape) for x in inputs]
            return [*record_jointly(blanks, self._jvp, *given.values(), settings=(tuple(given),))]
        incoming = [self._incoming(given.get(at), x) for at, x in enumerate(self.outputs)]
        parts = self._run(self.function.backward, self.saved, incoming)
        count = len(self.ctx.needs_input_grad)
        if len(parts) < count or any(part is not None for part in parts[count:]):
            self._refuse(f"an incorrect number of gradients (expected {count}, got {len(parts)})")
        for at, part in enumerate(parts):
            if part is not None and at not in self.inputs:
                self._refuse(f"a gradient at position {at}, whose argument was not a Tensor")
        found = [self._outgoing(at, parts[at]) for at in self.inputs]
        if stretches.state.transposing and not all(map(_can_be_transposed, found)):
            raise NotImplementedError(
                f"{self.function.__name__} needs a jvp for forward mode, since its backward "
                "cannot be differentiated"
            )
        return found

    def _jvp(
        self, wanted: tuple[int, ...], tangents: Sequence[Value | None], *seeds: Value
    ) -> list[Value | None]:
        given = dict(zip(self.inputs, tangents, strict=True))
        places = range(len(self.ctx.needs_input_grad))
        incoming = [self._incoming(given.get(at), self.inputs.get(at)) for at in places]
        parts = self._run(self.function.jvp, self.saved_for_forward, incoming)
        name, count = self.function.__name__, len(self.outputs)
        if len(parts) != count:
            raise RuntimeError(f"{name}.jvp returned {len(parts)} tangents for {count} outputs")
        found: list[Value | None] = []
        for at, seed in zip(wanted, seeds, strict=True):
            if (part := parts[at]) is not None and getattr(part, "_shape", None) != seed.shape:
                raise RuntimeError(
                    f"{name}.jvp must return a Tensor of shape {seed.shape} at position {at}"
                )
            found.append(None if part is None else unwrap(part).cast(seed.dtype))
        return found

    def _run(self, rule: Callable[..., Any], saved: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        """Call `backward` or `jvp`, with the tensors that were saved for it."""
        recorded: dict[Any, Value] = self._with_history() if mode.recording else {}
        self.ctx._saved = tuple(x and _restored(recorded.get(at, x)) for x, at in saved)
        try:
            with stretches.transposing(False):
                returned = rule(self.ctx, *incoming)
        finally:
            self.ctx._saved = ()
        return returned if isinstance(returned, (tuple, list)) else (returned,)

    def _incoming(self, grad: Value | None, output: Value | None) -> Tensor | None:
        if grad is None and output is not None and self.ctx._materialize_grads:
            grad = constant(0, output.dtype, output.shape)
        return None if grad is None else wrap(grad)

    def _outgoing(self, position: int, part: Any) -> Value | None:
        source = self.inputs[position]
        if part is None or source.record is None:
            return None
        if not isinstance(part, Tensor):
            self._refuse(f"a {type(part).__name__} at position {position}, not a Tensor or None")
        sizes = zip(reversed(source.shape), reversed(part._shape), strict=False)
        if part.ndim < len(source.shape) or any(size not in (1, got) for size, got in sizes):
            self._refuse(
                f"an invalid gradient at position {position}: its shape is {part._shape}, "
                f"but the argument's is {source.shape}"
            )
        return unwrap(part).cast(source.dtype)

    def _refuse(self, what: str) -> NoReturn:
        raise RuntimeError(f"{self.function.__name__}.backward returned {what}")


def _restored(saved: Value) -> Tensor:
    """Return a saved value as a tensor that a backward may itself differentiate by."""
    if isinstance(leaf := target_behind(saved), Leaf):
        tensor = wrap(saved.detached())
        tensor._leaf = leaf
        return tensor
    with recording(True):
        return wrap(saved)


def _can_be_transposed(grad: Value | None) -> bool:
    """Whether a gradient is on the tape, or is plainly zero."""
    return grad is None or grad.record is not None or (grad.op is Op.CONSTANT and grad.arg == 0)


def _position(wanted: object, items: Sequence[object]) -> int | None:
    return next((at for at, item in enumerate(items) if item is wanted), None)


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `Function`'s backward as one whose own gradient must raise."""

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grads: Any) -> Any:
        with recording(False):
            returned = backward(ctx, *grads)
        if not mode.recording:
            return returned
        sources = [unwrap(x) for x in (*grads, *ctx.saved_tensors) if x is not None]

        def poisoned(part: Tensor) -> Tensor:
            return wrap(record_jointly([unwrap(part)], _refuse_twice, *sources)[0])

        parts = returned if isinstance(returned, (tuple, list)) else (returned,)
        return tuple(poisoned(x) if isinstance(x, Tensor) else x for x in parts)

    return guarded


def _refuse_twice(*arguments: object) -> NoReturn:
    raise RuntimeError("trying to differentiate twice a function marked with @once_differentiable")
