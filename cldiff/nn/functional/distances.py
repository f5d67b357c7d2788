"""Distances between vectors, and the losses that rank by them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cldiff.nn.functional.formulas import reduced, reduction_of
from cldiff.ops.arguments import wrap_like
from cldiff.ops.casting import follows_autocast
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once
from cldiff.tape.value import broadcast_shapes
from cldiff.tensors.core import unwrap


@rounds_once
def normalize(
    input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12
) -> Tensor:
    """Divide by the p-norm along a dimension, or by `eps` if that is larger."""
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)


@follows_autocast
@rounds_once
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors along a dimension."""
    shape = broadcast_shapes("cosine_similarity", x1._shape, x2._shape)

    def direction(x: Tensor) -> Tensor:
        length = x.norm(2, dim, keepdim=True)
        # As in PyTorch, the bound changes the value but not the gradient.
        return x / (length + (length.clamp(min=eps) - length).detach())

    return (direction(x1.expand(shape)) * direction(x2.expand(shape))).sum(dim)


@rounds_once
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Return the p-norm of `x1 - x2 + eps` along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim=keepdim)


@follows_autocast
@rounds_once
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return how far `target * (input1 - input2)` falls short of the margin."""
    _require_same_rank("margin_ranking_loss", input1, input2, target)
    losses = (float(margin) - target * (input1 - input2)).clamp(min=0)
    return reduced_losses("margin_ranking_loss", losses, size_average, reduce, reduction)


@follows_autocast
@rounds_once
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the distance where the target is 1, and its shortfall from the margin where -1."""
    apart = (margin - input).clamp(min=0)
    losses = apart.where(target != 1, 0) + input.where(target != -1, 0)
    return reduced_losses("hinge_embedding_loss", losses, size_average, reduce, reduction)


@follows_autocast
@rounds_once
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `1 - cosine` for a target of 1, and the cosine's excess over the margin for -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"cosine_embedding_loss: inputs of shapes {input1._shape} and {input2._shape} do not "
            f"suit a target of shape {target._shape}"
        )
    first, second = ((x * x).sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    apart = (cosine - margin).clamp(min=0)
    losses = (1 - cosine).where(target == 1, 0) + apart.where(target == -1, 0)
    return reduced_losses("cosine_embedding_loss", losses, size_average, reduce, reduction)


@follows_autocast
@rounds_once
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return how far the negative falls short of being `margin` further away than the positive."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda x, y: pairwise_distance(x, y, p, eps),
        margin=margin,
        swap=swap,
        reduction=reduction_of(size_average, reduce, reduction),
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return `triplet_margin_loss` with any distance, by default `pairwise_distance`."""
    if margin <= 0:
        raise ValueError(f"triplet_margin_loss: margin must be greater than 0, not {margin}")
    _require_same_rank("triplet_margin_loss", anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    losses = (margin + near - far).clamp(min=0)
    return reduced_losses("triplet_margin_loss", losses, None, None, reduction)


def _require_same_rank(operation: str, *tensors: Tensor) -> None:
    if len({tensor.ndim for tensor in tensors}) > 1:
        shapes = ", ".join(str(tensor._shape) for tensor in tensors)
        raise RuntimeError(f"{operation}: expected equally many dimensions, but got {shapes}")


def reduced_losses(
    operation: str, losses: Tensor, size_average: bool | None, reduce: bool | None, reduction: str
) -> Tensor:
    """Reduce losses as a function's three arguments for that say."""
    reduction = reduction_of(size_average, reduce, reduction)
    return wrap_like(reduced(operation, unwrap(losses), reduction), losses)
