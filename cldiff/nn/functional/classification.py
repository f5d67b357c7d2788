"""Losses on class labels. They are arithmetic on rows, so each direction fuses into one kernel."""

from __future__ import annotations

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.graph.host import host_array
from cldiff.nn.functional.formulas import formula, reduced, reduction_of, setting, total
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import follows_autocast, with_casts
from cldiff.ops.tensor import Tensor
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives
from cldiff.tape.value import Value, mode, scalar, select
from cldiff.tensors.core import unwrap, wrap


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross-entropy of logits (classes in dimension 1) and labels or probabilities."""
    if mode.autocast:
        settings = size_average, ignore_index, reduce, reduction, label_smoothing
        return with_casts("cross_entropy", cross_entropy, input, target, weight, *settings)
    require_tensor("cross_entropy", input, target)
    smoothing = None
    if label_smoothing:
        if not 0 <= label_smoothing <= 1:
            raise RuntimeError(
                f"cross_entropy: label_smoothing must be between 0 and 1, not {label_smoothing}"
            )
        smoothing = setting(label_smoothing, input)
    reduction = reduction_of(size_average, reduce, reduction)
    loss = _cross_entropy(
        input, target, weight, smoothing, ignored=int(ignore_index), reduction=reduction
    )
    _check_labels_on_host(target, input._shape, ignore_index)
    return loss


@formula
def _cross_entropy(
    logits: Value,
    target: Value,
    weight: Value | None,
    smoothing: Value | None,
    *,
    ignored: int,
    reduction: str,
) -> Value:
    axis = _class_axis("cross_entropy", logits.shape)
    log_probabilities = unwrap(wrap(logits).log_softmax(axis))
    if target.shape != logits.shape:
        return _on_labels(
            "cross_entropy", log_probabilities, target, weight, smoothing, ignored, reduction
        )
    if not target.dtype.is_floating_point:
        raise RuntimeError(
            "cross_entropy: a target with the input's shape holds probabilities, so it must be "
            f"floating, not {target.dtype.name}"
        )
    if ignored >= 0:
        raise RuntimeError("cross_entropy: ignore_index is not supported for probabilities")
    dtype = dtypes.promote_types(logits.dtype, target.dtype)
    target = target.cast(dtype)
    if smoothing is not None:
        share = smoothing.cast(dtype)
        target = target * (1 - share) + share / scalar(logits.shape[axis], dtype)
    terms = log_probabilities.cast(dtype) * target
    if weight is not None:
        terms = terms * _class_weights("cross_entropy", weight, logits).cast(dtype)
    losses = -primitives.reduce(Op.ADD, terms, [axis])
    samples = primitives.resized(logits.shape, axis)
    return reduced("cross_entropy", primitives.reshape(losses, samples), reduction)


@follows_autocast
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return minus the log-probability of each label, with classes along dimension 1."""
    require_tensor("nll_loss", input, target)
    reduction = reduction_of(size_average, reduce, reduction)
    loss = _nll_loss(input, target, weight, ignored=int(ignore_index), reduction=reduction)
    _check_labels_on_host(target, input._shape, ignore_index)
    return loss


@formula
def _nll_loss(
    x: Value, labels: Value, weight: Value | None, *, ignored: int, reduction: str
) -> Value:
    return _on_labels("nll_loss", x, labels, weight, None, ignored, reduction)


def _on_labels(
    operation: str,
    log_probabilities: Value,
    labels: Value,
    weight: Value | None,
    smoothing: Value | None,
    ignored: int,
    reduction: str,
) -> Value:
    shape, dtype = log_probabilities.shape, log_probabilities.dtype
    axis = _class_axis(operation, shape)
    classes, samples = shape[axis], primitives.resized(shape, axis)
    _check_label_type(operation, labels, shape, samples)
    labels = primitives.reshape(labels.cast(dtypes.int64), primitives.resized(shape, axis, 1))
    wanted = labels.differs(scalar(ignored, labels.dtype))
    known = (labels >= 0) & (labels < scalar(classes, labels.dtype))
    counted = primitives.require(known | ~wanted, Fault.TARGET, labels, classes) & wanted
    place = primitives.iota(shape, axis)
    hit = place.equals(select(counted, labels, -1).cast(place.dtype))

    terms, shares = log_probabilities, counted.cast(dtype)
    if weight is not None:
        weight = _class_weights(operation, weight, terms)
        terms, shares = terms * weight, select(hit, weight, 0)
    losses = 0 - primitives.reduce(Op.ADD, select(hit, terms, 0), [axis])
    if smoothing is not None:
        everything = select(counted, primitives.reduce(Op.ADD, terms, [axis]), 0)
        losses = losses * (1 - smoothing) - everything * (smoothing / scalar(classes, dtype))
    if reduction == "mean":
        return total(losses) / total(shares)
    return reduced(operation, primitives.reshape(losses, samples), reduction)


def _class_axis(operation: str, shape: Shape) -> int:
    if not shape:
        raise ValueError(f"{operation}: the input needs a dimension of classes, but has none")
    return min(len(shape) - 1, 1)


def _class_weights(operation: str, weight: Value, x: Value) -> Value:
    axis = _class_axis(operation, x.shape)
    if weight.shape != (x.shape[axis],):
        raise RuntimeError(
            f"{operation}: weight must have one element for each of {x.shape[axis]} classes, "
            f"but has shape {weight.shape}"
        )
    lined_up = primitives.resized((1,) * len(x.shape), axis, weight.size)
    return primitives.reshape(weight.cast(x.dtype), lined_up)


def _check_label_type(operation: str, labels: Value, shape: Shape, samples: Shape) -> None:
    if labels.shape != samples and (samples or labels.shape != (1,)):
        batches_differ = labels.shape[:1] != samples[:1]
        raise (ValueError if batches_differ else RuntimeError)(
            f"{operation}: an input of shape {shape} needs a target of shape {samples}, "
            f"not {labels.shape}"
        )
    if labels.dtype.category != dtypes.INTEGER:
        raise RuntimeError(f"{operation}: labels must be int64, not {labels.dtype.name}")


def _check_labels_on_host(target: Tensor, shape: Shape, ignored: int) -> None:
    if target._shape == shape or (labels := host_array(unwrap(target))) is None:
        return
    classes = shape[min(len(shape) - 1, 1)]
    if labels.size and (labels.min() < 0 or int(labels.max()) >= classes):
        labels = labels.astype("int64")
        wrong = labels[((labels < 0) | (labels >= classes)) & (labels != int(ignored))]
        if wrong.size:
            raise Fault.TARGET.error(int(wrong[0]), classes)
