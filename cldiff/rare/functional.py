"""Less common functions of `nn.functional`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import cldiff
from cldiff import Tensor
from cldiff.dtypes import Shape
from cldiff.nn import functional as F
from cldiff.nn.functional.adaptive import _largest, _output_sizes, averaged
from cldiff.nn.functional.dropouts import _dropped, check_probability
from cldiff.nn.functional.formulas import spread
from cldiff.ops.arguments import integers
from cldiff.ops.casting import follows_autocast
from cldiff.ops.widening import rounds_once
from cldiff.tensors.fusing import tensors_as_one_node

# What SELU tends to far below zero.
_SELU_FLOOR = -1.7580993408473766

relu_, upsample = Tensor.relu_, F.interpolate
leaky_relu_, elu_ = (functools.partial(x, inplace=True) for x in (F.leaky_relu, F.elu))
upsample_nearest = functools.partial(F.interpolate, mode="nearest")
upsample_bilinear = functools.partial(F.interpolate, mode="bilinear", align_corners=True)


@follows_autocast
def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Keep the largest of each window, so that a volume gets the size asked for."""
    sizes = _output_sizes("adaptive_max_pool3d", input, output_size, 3)
    return _largest(input, sizes, return_indices)


@follows_autocast
@rounds_once
def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """Average windows of the last three dimensions, so that they get the sizes asked for."""
    return averaged(input, sizes=_output_sizes("adaptive_avg_pool3d", input, output_size, 3))


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Apply dropout to whole channels of volumes."""
    return _dropped("dropout3d", input, (*input.shape[:-3], 1, 1, 1), p, training, inplace)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Apply the dropout that keeps the mean and the variance of SELU's outputs."""
    check_probability("alpha_dropout", p)
    if not training or p == 0:
        return input
    scale = ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5 if p < 1 else 0
    result = (input.masked_fill(cldiff.rand_like(input) < p, _SELU_FLOOR) - p * _SELU_FLOOR) * scale
    return input.copy_(result) if inplace else result


@follows_autocast
@rounds_once
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input1 @ weight[k] @ input2 + bias[k]` for each output `k`."""
    result = cldiff.einsum("...i,kij,...j->...k", input1, weight, input2)
    return result if bias is None else result + bias


@rounds_once
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by a power of the mean square of `size` neighbouring channels."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: needs 3 dimensions, not shape {input._shape}")
    squares = F.pad(input.square(), (0, 0) * (input.ndim - 2) + (size // 2, (size - 1) // 2))
    total: Any = sum(squares.narrow(1, start, input.shape[1]) for start in range(size))
    return input / (k + alpha / size * total) ** beta


def _unpooling(rank: int) -> Callable[..., Tensor]:
    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Put each maximum back where max pooling found it, among zeros."""
        given = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding}
        windows = (spread(unpool.__name__, *x, rank) for x in given.items())
        axes = zip(input.shape[-rank:], *windows, strict=True)
        sizes = output_size or [(n - 1) * step + size - 2 * side for n, size, step, side in axes]
        blank = input.new_zeros(*input.shape[:-rank], math.prod(sizes[-rank:]))
        filled = blank.scatter(-1, indices.flatten(-rank), input.flatten(-rank))
        return filled.unflatten(-1, sizes[-rank:])

    unpool.__name__ = unpool.__qualname__ = f"max_unpool{rank}d"
    return follows_autocast(unpool)


max_unpool1d, max_unpool2d, max_unpool3d = map(_unpooling, (1, 2, 3))


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Return the sum, mean or max of each bag's rows. Bags are rows, or start at `offsets`."""
    if mode not in ("sum", "mean", "max") or (per_sample_weights is not None and mode != "sum"):
        raise ValueError(f"embedding_bag: the mode {mode!r} is unknown, or takes no weights")
    if input.ndim != (2 if offsets is None else 1):
        raise ValueError("embedding_bag: needs an input of 2 dimensions, or of 1 with offsets")
    indices, places = input.flatten(), cldiff.arange(input.numel())
    if offsets is None:
        count, bags = len(input), places // max(input.shape[1], 1)
    else:
        count = len(offsets) - include_last_offset
        bags = cldiff.searchsorted(offsets.long(), places, right=True) - 1
    if padding_idx is not None:  # One more bag takes what belongs in none.
        bags = bags.masked_fill(indices == padding_idx % len(weight), count)
    rows = F.embedding(indices, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    blank = rows.new_zeros(count + 1, weight.shape[1])
    if mode == "sum":
        return blank.index_add(0, bags, rows)[:count]
    if mode == "mean":
        sizes = bags.new_zeros(count + 1).index_add(0, bags, cldiff.ones_like(bags))
        return (blank.index_add(0, bags, rows) / sizes.clamp(min=1)[:, None])[:count]
    index = bags[:, None].expand_as(rows)
    return blank.scatter_reduce(0, index, rows, "amax", include_self=False)[:count]


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction!r} is not a valid value for reduction")
    return losses if reduction == "none" else getattr(losses, reduction)()


@rounds_once
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log likelihood of targets under normal distributions."""
    var = var if isinstance(var, Tensor) else cldiff.full_like(input, float(var))
    var = var[..., None] if var.shape == input.shape[:-1] != input.shape else var
    var = var - var.detach() + var.detach().clamp(min=eps)
    losses = (var.log() + (input - target).square() / var + full * math.log(2 * math.pi)) / 2
    return _reduced(losses, reduction)


@rounds_once
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Return the binary cross-entropy of logits, averaged over the classes."""
    losses = -(target * F.logsigmoid(input) + (1 - target) * F.logsigmoid(-input))
    return _reduced((losses if weight is None else losses * weight).mean(-1), reduction)


@rounds_once
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Return where affine maps take each pixel of images of a size, for `grid_sample`."""
    return _mapped_pixels(theta, image=integers(size[2:]), corners=bool(align_corners))


@tensors_as_one_node
def _mapped_pixels(theta: Tensor, *, image: Shape, corners: bool) -> Tensor:
    axes = [
        cldiff.linspace(-1, 1, n, dtype=theta.dtype) * ((n > 1) if corners else (n - 1) / n)
        for n in image
    ]
    places = cldiff.meshgrid(*axes, indexing="ij")
    points = cldiff.stack([*places[::-1], cldiff.ones_like(places[0])], -1)
    return (points.flatten(0, -2) @ theta.mT).unflatten(1, image)


@follows_autocast
@rounds_once
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read images or volumes at the places of a grid, whose coordinates run from -1 to 1."""
    rank = input.ndim - 2
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise NotImplementedError(f"grid_sample: {mode!r} with {padding_mode!r} is not supported")
    if grid.ndim != input.ndim or (len(grid), grid.shape[-1]) != (len(input), rank):
        raise RuntimeError(f"grid_sample: a grid of {grid._shape} does not fit {input._shape}")
    return _sampled(input, grid, mode=mode, padding=padding_mode, aligned=bool(align_corners))


@tensors_as_one_node
def _sampled(input: Tensor, grid: Tensor, *, mode: str, padding: str, aligned: bool) -> Tensor:
    corners: list[tuple[Any, Any]] = [(0, 1)]
    for length, coordinate in zip(
        input.shape[2:], grid.flatten(1, -2).unbind(-1)[::-1], strict=True
    ):
        place = _pixel_place(coordinate, length, padding, aligned)
        low = place.detach().floor()
        taps = [(low, low + 1 - place), (low + 1, place - low)]
        taps = taps if mode == "bilinear" else [(place.round(), cldiff.ones_like(place))]
        taps = [(x.clamp(0, length - 1).long(), y * ((x >= 0) & (x < length))) for x, y in taps]
        corners = [(at * length + x, share * y) for at, share in corners for x, y in taps]
    flat = input.flatten(2)
    parts = [
        flat.gather(2, at[:, None].expand(-1, flat.shape[1], -1)) * x[:, None] for at, x in corners
    ]
    return functools.reduce(cldiff.add, parts).unflatten(2, grid.shape[1:-1])


def _pixel_place(coordinate: Tensor, length: int, padding_mode: str, corners: bool) -> Tensor:
    unit = (coordinate + 1) / 2
    if padding_mode == "reflection":
        unit = 1 - (unit % 2 - 1).abs()
    place = unit * (length - 1) if corners else unit * length - 0.5
    return place if padding_mode == "zeros" else place.clamp(0, length - 1)


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """Scale the negative elements by slopes from a range in training, and else by its middle."""
    if not training:
        return F.leaky_relu(input, (lower + upper) / 2, inplace)
    result = input.where(input > 0, input * cldiff.empty_like(input).uniform_(lower, upper))
    return input.copy_(result) if inplace else result


def _lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Tensor:
    window = spread("lp_pool", "kernel_size", kernel_size, rank)
    means = getattr(F, f"avg_pool{rank}d")(input**norm_type, window, stride, 0, ceil_mode)
    # ReLU keeps the root's infinite slope at zero from reaching the input.
    return (means.sign() * means.abs().relu() * math.prod(window)) ** (1 / norm_type)


lp_pool1d, lp_pool2d = (functools.partial(_lp_pool, rank) for rank in (1, 2))
