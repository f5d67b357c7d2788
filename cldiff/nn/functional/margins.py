"""Losses that want the right classes to lead by a margin."""

from __future__ import annotations

from cldiff.nn.functional.distances import reduced_losses
from cldiff.nn.functional.formulas import require_floating
from cldiff.ops.casting import follows_autocast
from cldiff.ops.making.creation import arange
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once


@follows_autocast
@rounds_once
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return how far the target's score falls short of leading each other class by the margin."""
    scores = _rows("multi_margin_loss", input)
    if p not in (1, 2):
        raise ValueError(f"multi_margin_loss: p must be 1 or 2, not {p}")
    if target.ndim > 1 or target.numel() != len(scores):
        raise RuntimeError(
            f"multi_margin_loss: a target of {target._shape} does not suit {input._shape}"
        )
    labels, classes = target.reshape(-1, 1), scores.shape[1]
    if weight is not None and (weight.ndim > 1 or weight.numel() != classes):
        raise RuntimeError(f"multi_margin_loss: expected {classes} weights, not {weight._shape}")
    shortfalls = (margin - scores.gather(1, labels) + scores).relu()
    shortfalls = shortfalls.masked_fill(arange(classes) == labels, 0)
    losses = (shortfalls if p == 1 else shortfalls.square()).mean(1)
    if weight is not None:
        losses = losses * weight.reshape(-1)[labels[:, 0]]
    losses = losses.reshape(target.shape)
    return reduced_losses("multi_margin_loss", losses, size_average, reduce, reduction)


@follows_autocast
@rounds_once
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Like `multi_margin_loss`, for the classes that each row of `target` lists before a -1."""
    scores = _rows("multilabel_margin_loss", input)
    if target.ndim > 2 or (1, 1, *target._shape)[-2:] != scores._shape:
        raise RuntimeError(
            f"multilabel_margin_loss: a target of {target._shape} does not suit {input._shape}"
        )
    labels = target.reshape(scores.shape)
    is_listed = (labels < 0).cumsum(1) == 0
    labels = labels.where(is_listed, 0)
    is_other = labels.new_zeros(labels.shape).scatter_add(1, labels, is_listed.long()) == 0
    shortfalls = (1 - scores.gather(1, labels)[:, :, None] + scores[:, None]).relu()
    total = shortfalls.where(is_listed[:, :, None] & is_other[:, None], 0).sum((1, 2))
    losses = (total / scores.shape[1]).reshape(input.shape[:-1])
    return reduced_losses("multilabel_margin_loss", losses, size_average, reduce, reduction)


def _rows(operation: str, input: Tensor) -> Tensor:
    require_floating(operation, input)
    if input.ndim > 2 or input._shape[-1:] == (0,):
        raise RuntimeError(f"{operation}: expected rows of scores, not the shape {input._shape}")
    return input.reshape((1, 1, *input._shape)[-2:])
