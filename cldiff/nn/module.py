"""Module, the base of every layer and model."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from cldiff import dtypes
from cldiff.autograd.modes import no_grad
from cldiff.capture import compile
from cldiff.execution.context import context
from cldiff.execution.rounds import begin_round
from cldiff.nn.state import State
from cldiff.ops.gradients import clear_gradients
from cldiff.ops.tensor import Tensor
from cldiff.tensors.core import unwrap

_Self = TypeVar("_Self", bound="Module")


class Module(State):
    """A layer or a model. Assign its parts in `__init__`, and define `forward`."""

    # The attributes that `repr` shows.
    _shown: tuple[str, ...] = ()
    # What this class's own code reads, and so every compiled function that meets a module.
    _read_under_compile: Any = (
        *("forward", "training", "_hooks"),
        *("_parameters", "_buffers", "_modules"),
    )

    def _undefined_forward(self, *arguments: Any, **keywords: Any) -> Any:
        """Compute the output. Every subclass defines this."""
        raise NotImplementedError(
            f'Module [{type(self).__name__}] is missing the required "forward" function'
        )

    forward: Callable[..., Any] = _undefined_forward

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Run `forward`, and the hooks around it."""
        is_outermost = not context.in_model
        try:
            if is_outermost:
                begin_round(self)
                context.in_model = True
            if self._hooks:
                return self._call_with_hooks(arguments, keywords)
            return self.forward(*arguments, **keywords)
        finally:
            if is_outermost:
                context.in_model = False

    def compile(self, **hints: Any) -> None:
        """Compile `forward` in place. It takes the arguments of `cldiff.compile`."""
        vars(self)["forward"] = compile(self.forward, **hints)

    def _under_compile(self) -> Module:
        """Serve `cldiff.compile`."""
        from cldiff.nn.compiled import CompiledModule

        return CompiledModule(self)

    def apply(self: _Self, fn: Callable[[Module], Any]) -> _Self:
        """Call `fn` on every submodule, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self: _Self, mode: bool = True) -> _Self:
        """Put this module and all below it in training mode, or take them out of it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: _Self) -> _Self:
        """Leave training mode: dropout stops, and batch norm uses its running statistics."""
        return self.train(False)

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every parameter's gradient."""
        clear_gradients(self.parameters(), set_to_none)

    def to(self: _Self, *arguments: Any, **keywords: Any) -> _Self:
        """Move the module, or cast its floating tensors, in place. It takes `Tensor.to`'s forms."""
        for given in (*arguments, *keywords.values()):
            dtype = given.dtype if isinstance(given, Tensor) else given
            if isinstance(dtype, dtypes.DType) and not dtype.is_floating_point:
                raise TypeError(f"Module.to only accepts floating point dtypes, not {dtype}")

        memory_format = keywords.pop("memory_format", None)

        def convert(tensor: Tensor) -> Tensor:
            order = memory_format if tensor.ndim in (4, 5) else None
            moved = tensor.to(*arguments, **keywords, memory_format=order)
            if tensor.dtype.is_floating_point or moved.dtype is tensor.dtype:
                return moved
            device = unwrap(moved).device
            return tensor.to(device, memory_format=order)

        return self._apply(convert)

    def to_empty(self: _Self, *, device: Any) -> _Self:
        """Move a module that was made on `"meta"`. Its tensors keep their values."""
        return self.to(device)

    def cpu(self: _Self) -> _Self:
        """Move the module to the CPU."""
        return self.to("cpu")

    def cuda(self: _Self, device: Any = None) -> _Self:
        """Move the module to a GPU."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def type(self: _Self, dst_type: Any) -> _Self:
        """Cast every tensor to a dtype, or to a type such as `DoubleTensor`."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def _get_name(self) -> str:
        return type(self).__name__

    def _apply(self: _Self, convert: Callable[[Tensor], Tensor]) -> _Self:
        """Convert every tensor, keeping its identity. An error changes nothing."""
        tensors = [*self.parameters(), *self.buffers()]
        tensors += [tensor.grad for tensor in tensors if tensor.grad is not None]
        with no_grad():
            converted = [convert(tensor) for tensor in tensors]
            for tensor, new in zip(tensors, converted, strict=True):
                moves = unwrap(new).device is not unwrap(tensor).device
                if moves or new.dtype is not tensor.dtype or new._strides != tensor._strides:
                    tensor.data = new
        return self

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows."""
        values = {name: getattr(self, name) for name in self._shown}
        if "bias" in values and "bias" in self._parameters:
            values["bias"] = values["bias"] is not None
        return ", ".join(f"{name}={value!r}" for name, value in values.items())

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        lines += [f"({name}): {child!r}" for name, child in self._modules.items()]
        if len(lines) <= 1 and not self._modules:
            return f"{type(self).__name__}({''.join(lines)})"
        body = textwrap.indent("\n".join(lines), "  ")
        return f"{type(self).__name__}(\n{body}\n)"

    def float(self: _Self) -> _Self:
        """Cast the floating tensors to float32."""
        return self.to(dtypes.float32)

    def double(self: _Self) -> _Self:
        """Cast the floating tensors to float64."""
        return self.to(dtypes.float64)

    def half(self: _Self) -> _Self:
        """Cast the floating tensors to float16."""
        return self.to(dtypes.float16)

    def bfloat16(self: _Self) -> _Self:
        """Cast the floating tensors to bfloat16."""
        return self.to(dtypes.bfloat16)
