"""Operations with a backward of the user's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from cldiff.autograd.debugging import announce
from cldiff.ops.tensor import Tensor
from cldiff.tape.backward import record_jointly
from cldiff.tape.value import Value, constant, mode, recording
from cldiff.tensors.core import unwrap, wrap, write

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """What a `Function`'s forward passes to its backward. It takes any other attribute too."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Tensor | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize_grads = True

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The tensors given to `save_for_backward`, as they were when the forward ended."""
        return self._saved

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for the backward, with the history that higher derivatives need."""
        for position, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward: argument {position} is a {type(tensor).__name__}, not a "
                    "Tensor; keep it as an attribute of ctx"
                )
        self._saved = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the inputs that the forward changed in place. It must return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Name the outputs that have no gradient."""
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether the gradient of an unused output is zeros (the default) or None."""
        self._materialize_grads = value


class Function:
    """Subclass this with static `forward` and `backward` methods, and call `apply`.

    Either `forward(ctx, *arguments)` fills in the context, or `forward(*arguments)` leaves that to
    `setup_context(ctx, inputs, output)`. A backward that is written in tensor operations can be
    differentiated again.
    """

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

    @classmethod
    def apply(cls, *arguments: Any, **keywords: Any) -> Any:
        """Run the forward, and record the backward."""
        separate = cls.setup_context is not Function.setup_context
        if separate:
            bound = inspect.signature(cls.forward).bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments, keywords = bound.args, bound.kwargs
        ctx = FunctionCtx(tuple([isinstance(x, Tensor) and x.requires_grad for x in arguments]))
        inputs = {at: unwrap(x) for at, x in enumerate(arguments) if isinstance(x, Tensor)}
        with recording(False):
            if separate:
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
        self.saved = [
            (None if x is None else unwrap(x), _position(x, outputs)) for x in ctx.saved_tensors
        ]
        ctx._saved = ctx._non_differentiable = ()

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
        given = dict(zip(self.differentiable, grads, strict=True))
        incoming = [self._incoming(given.get(at), x) for at, x in enumerate(self.outputs)]
        recorded: dict[Any, Value] = self._with_history() if mode.recording else {}
        self.ctx._saved = tuple(
            None if x is None else wrap(recorded.get(at, x)) for x, at in self.saved
        )
        try:
            returned = self.function.backward(self.ctx, *incoming)
        finally:
            self.ctx._saved = ()
        parts = returned if isinstance(returned, (tuple, list)) else (returned,)
        count = len(self.ctx.needs_input_grad)
        if len(parts) < count or any(part is not None for part in parts[count:]):
            self._refuse(f"an incorrect number of gradients (expected {count}, got {len(parts)})")
        for at, part in enumerate(parts):
            if part is not None and at not in self.inputs:
                self._refuse(f"a gradient at position {at}, whose argument was not a Tensor")
        return [self._outgoing(at, parts[at]) for at in self.inputs]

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
