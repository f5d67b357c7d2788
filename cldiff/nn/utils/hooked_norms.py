"""`weight_norm` and `spectral_norm` in their older form: a hook sets the weight on each call."""

from __future__ import annotations

from typing import Any, TypeVar

from cldiff.nn.module import Module
from cldiff.nn.parameter import Parameter
from cldiff.nn.utils.norms import SpectralNorm, WeightNorm
from cldiff.ops.tensor import Tensor

_Module = TypeVar("_Module", bound=Module)


class _Setter:
    """The hook. The weight is computed from the members that are named with its `suffixes`."""

    suffixes: tuple[str, ...]

    def __init__(self, module: Module, name: str, norm: Any) -> None:
        if not isinstance(getattr(module, name), Parameter):
            raise RuntimeError(f"{name!r} is not a parameter, or is already normalised")
        self.name, self.norm = name, norm

    def attach(self, module: Module, members: list[Tensor]) -> None:
        delattr(module, self.name)
        for suffix, member in zip(self.suffixes, members, strict=True):
            add = module.register_parameter if type(member) is Parameter else module.register_buffer
            add(self.name + suffix, member)  # type: ignore[arg-type]
        vars(module)[self.name] = self.weight(module, training=False).detach()
        module.register_forward_pre_hook(self)

    def members(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def weight(self, module: Module, training: bool) -> Tensor:
        return self.norm(*self.members(module))

    def __call__(self, module: Module, arguments: Any) -> None:
        vars(module)[self.name] = self.weight(module, module.training)

    @classmethod
    def detach(cls, module: _Module, name: str) -> _Module:
        for hook in module._hooks:
            if isinstance(setter := hook.function, cls) and setter.name == name:
                weight = setter.weight(module, training=False)
                hook.remove()
                for suffix in ("", *setter.suffixes):
                    delattr(module, name + suffix)
                module.register_parameter(name, Parameter(weight))
                return module
        raise ValueError(f"{name!r} of {type(module).__name__} has no such norm")


class _WeightNormSetter(_Setter):
    suffixes = ("_g", "_v")


class _SpectralNormSetter(_Setter):
    suffixes = ("_orig", "_u", "_v")

    def weight(self, module: Module, training: bool) -> Tensor:
        weight, left, right = self.members(module)
        if training:  # This form starts from the left vector.
            matrix = self.norm.matrix(weight).t()
            self.norm.improve(matrix, right, left, self.norm.n_power_iterations)
        return self.norm.divided(weight, left, right)


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Learn a weight as lengths `weight_g` and directions `weight_v`."""
    setter = _WeightNormSetter(module, name, WeightNorm(dim))
    setter.attach(module, list(map(Parameter, setter.norm.right_inverse(getattr(module, name)))))
    return module


def remove_weight_norm(module: _Module, name: str = "weight") -> _Module:
    """Make the weight an ordinary parameter again, with its present value."""
    return _WeightNormSetter.detach(module, name)


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Learn a weight as `weight_orig`, divided by an estimate of its largest singular value."""
    setter = _SpectralNormSetter(module, name, SpectralNorm(module, n_power_iterations, eps, dim))
    weight = getattr(module, name)
    setter.attach(module, [weight, *setter.norm.first_guesses(weight)])
    vars(module)[name] = weight.detach()  # So that initialising `weight` still has an effect.
    return module


def remove_spectral_norm(module: _Module, name: str = "weight") -> _Module:
    """Make the weight an ordinary parameter again, with its present value."""
    return _SpectralNormSetter.detach(module, name)
