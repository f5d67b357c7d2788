"""Treating all of a model's parameters, or their gradients, as one vector."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from cldiff.autograd.modes import no_grad
from cldiff.builder.ops import Op
from cldiff.dtypes import promote_types
from cldiff.nn.functional.formulas import formula, total
from cldiff.ops.arguments import as_list, require_tensor
from cldiff.ops.making.creation import zeros
from cldiff.ops.shaping.joining import cat, stack
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value
from cldiff.tensors.core import unwrap, write

Tensors = Tensor | Iterable[Tensor]


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [grad for x in as_list(parameters) if (grad := x.grad) is not None]


def get_total_norm(
    tensors: Tensors,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Return the norm of tensors, as if they were joined into one vector."""
    listed, order = as_list(tensors), float(norm_type)
    if not listed:
        return zeros(())
    with no_grad():
        if order == 2:
            norm = _euclidean_norm(*listed)
        else:
            norm = stack([tensor.norm(order) for tensor in listed]).norm(order)
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(f"the total norm of order {order} is non-finite: {norm.item()}")
    return norm


@formula
def _euclidean_norm(*parts: Value) -> Value:
    dtype = functools.reduce(promote_types, [x.dtype for x in parts])
    first, *others = (total(x * x).cast(dtype) for x in parts)
    return sum(others, first).apply(Op.SQRT)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients down together to a norm of at most `max_norm`. Return the old norm."""
    gradients = _gradients(parameters)
    norm = get_total_norm(gradients, norm_type, error_if_nonfinite)
    _scale_down(gradients, max_norm, norm)
    return norm


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Like `clip_grad_norm_`, given the gradients' norm."""
    _scale_down(_gradients(parameters), max_norm, total_norm)


def _scale_down(gradients: list[Tensor], max_norm: float, norm: Tensor) -> None:
    with no_grad():
        factor = unwrap((max_norm / (norm + 1e-6)).clamp(max=1.0))
        for gradient in gradients:
            write(gradient, unwrap(gradient) * factor.cast(gradient.dtype))


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to within `clip_value` of zero."""
    with no_grad():
        for gradient in _gradients(parameters):
            gradient.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Return tensors flattened and joined."""
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy consecutive pieces of a vector into tensors: the inverse of `parameters_to_vector`."""
    require_tensor("vector_to_parameters", vec)
    listed = list(parameters)
    sizes = [parameter.numel() for parameter in listed]
    if vec.shape != (sum(sizes),):
        raise RuntimeError(
            f"vector_to_parameters: the parameters have {sum(sizes)} elements, "
            f"but the vector has shape {vec._shape}"
        )
    with no_grad():
        for parameter, piece in zip(listed, vec.split(sizes), strict=True):
            parameter.copy_(piece.view(parameter.shape))
