"""Layers that take the size of their input from the first call, or from a state dict."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar, NoReturn

from cldiff.nn.layers import convolution, linear, normalization
from cldiff.nn.module import Module
from cldiff.nn.parameter import Parameter
from cldiff.ops.making.creation import empty
from cldiff.ops.tensor import Tensor


class UninitializedParameter(Parameter):
    """A parameter with no shape yet. An optimizer may already hold it."""

    __slots__ = ()

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        """Make the parameter."""
        return super().__new__(cls, empty(0, device=device, dtype=dtype), requires_grad)

    def __init__(self, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> None:
        pass

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary parameter of zeros."""
        self.data = self.new_empty(shape, device=device, dtype=dtype)
        self.__class__ = Parameter  # type: ignore[assignment]

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError("an uninitialized parameter has no shape: call its lazy module first")

    shape = property(_refuse)
    size = numel = fill_ = normal_ = uniform_ = zero_ = _refuse

    def __repr__(self) -> str:
        return "<UninitializedParameter>"


def is_lazy(param: Any) -> bool:
    """Whether a parameter has no shape yet."""
    return isinstance(param, UninitializedParameter)


def _without_size(sized: Any) -> Any:
    """Return a lazy constructor whose signature is a sized one's, less the first argument."""

    def initialize(self: _Lazy, *arguments: Any, **keywords: Any) -> None:
        _Lazy.__init__(self, *arguments, **keywords)

    own, _, *others = inspect.signature(sized).parameters.values()
    initialize.__signature__ = inspect.Signature([own, *others])  # type: ignore[attr-defined]
    return initialize


class _Lazy(Module):
    """Takes the arguments of `cls_to_become` but the first, and turns into that class."""

    cls_to_become: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "cls_to_become"):
            cls.cls_to_become = cls.__bases__[-1]
            if "__init__" not in vars(cls):
                cls.__init__ = _without_size(cls.cls_to_become.__init__)  # type: ignore[method-assign]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        bound = inspect.signature(self.cls_to_become).bind(0, *arguments, **keywords)
        super().__init__(*bound.args, **bound.kwargs)
        self._arguments = bound.arguments
        for name, parameter in self._parameters.items():
            if parameter is not None:
                device = parameter._storage.value.device
                setattr(self, name, UninitializedParameter(True, device, parameter.dtype))
        self._first_call = self.register_forward_pre_hook(_size_from_input, with_kwargs=True)
        self._first_load = self.register_load_state_dict_pre_hook(_size_from_state)

    def has_uninitialized_params(self) -> bool:
        """Whether the size is still unknown."""
        return "_arguments" in vars(self)

    def _size_of_input(self, input: Tensor) -> int:
        return input.shape[1]

    def _size_of_weight(self, weight: Tensor) -> int:
        return weight.shape[0]

    def _become(self, size: int) -> None:
        size_name = next(iter(self._arguments))
        sized = self.cls_to_become(**self._arguments | {size_name: size})
        for name, new in (sized._parameters | sized._buffers).items():
            if new is not None:
                old = getattr(self, name)
                old.data = new.detach().to(old._storage.value.device, old.dtype)
                old.__class__ = type(new)
        setattr(self, size_name, size)
        self._first_call.remove()
        self._first_load.remove()
        del self._arguments, self._first_call, self._first_load
        if type(self).__module__ == __name__:
            self.__class__ = self.cls_to_become


def _size_from_input(module: _Lazy, arguments: Any, keywords: Any) -> None:
    module._become(module._size_of_input(arguments[0] if arguments else keywords["input"]))


def _size_from_state(module: _Lazy, state_dict: Any, prefix: str, *others: Any) -> None:
    weight = state_dict.get(f"{prefix}weight", state_dict.get(f"{prefix}running_mean"))
    if isinstance(weight, Tensor) and weight.numel():
        module._become(module._size_of_weight(weight))


class LazyLinear(_Lazy, linear.Linear):
    """`Linear` without `in_features`."""

    def _size_of_input(self, input: Tensor) -> int:
        return input.shape[-1]

    def _size_of_weight(self, weight: Tensor) -> int:
        return weight.shape[1]


class _Convolving(Module):
    def _size_of_input(self, input: Tensor) -> int:
        return input.shape[-1 - self._rank]

    def _size_of_weight(self, weight: Tensor) -> int:
        return weight.shape[0] if self.transposed else weight.shape[1] * self.groups


class LazyConv1d(_Convolving, _Lazy, convolution.Conv1d):
    """`Conv1d` without `in_channels`."""


class LazyConv2d(_Convolving, _Lazy, convolution.Conv2d):
    """`Conv2d` without `in_channels`."""


class LazyConv3d(_Convolving, _Lazy, convolution.Conv3d):
    """`Conv3d` without `in_channels`."""


class LazyConvTranspose1d(_Convolving, _Lazy, convolution.ConvTranspose1d):
    """`ConvTranspose1d` without `in_channels`."""


class LazyConvTranspose2d(_Convolving, _Lazy, convolution.ConvTranspose2d):
    """`ConvTranspose2d` without `in_channels`."""


class LazyConvTranspose3d(_Convolving, _Lazy, convolution.ConvTranspose3d):
    """`ConvTranspose3d` without `in_channels`."""


class LazyBatchNorm1d(_Lazy, normalization.BatchNorm1d):
    """`BatchNorm1d` without `num_features`."""


class LazyBatchNorm2d(_Lazy, normalization.BatchNorm2d):
    """`BatchNorm2d` without `num_features`."""


class LazyBatchNorm3d(_Lazy, normalization.BatchNorm3d):
    """`BatchNorm3d` without `num_features`."""
