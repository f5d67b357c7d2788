"""Making tensors that share another's storage: views, `detach` and `.data`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.graph.index import row_major_strides
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, mode
from cldiff.tensors.aliasing import Reshape, Step, Strides, is_contiguous, read_through
from cldiff.tensors.collapsing import collapsed
from cldiff.tensors.core import MOST_DIMENSIONS, TensorCore, refresh, refuse_dimensions, unwrap
from cldiff.tensors.hosting import UNREAD, is_plain
from cldiff.tensors.live import stop_capture
from cldiff.tensors.storage import Storage

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

# Longer chains of views are read, and so shortened.
_MOST_UNREAD_STEPS = 6


def strides_of(tensor: TensorCore) -> Strides:
    """Return the strides that PyTorch would give a tensor."""
    return tensor._strides or row_major_strides(tensor._shape)


def can_reshape_in_place(tensor: TensorCore, shape: Shape) -> bool:
    """Whether PyTorch could view a tensor in another shape."""
    return not tensor._strides or Reshape(shape).strides(tensor._shape, tensor._strides) is not None


def view(tensor: Tensor, *steps: Step) -> Tensor:
    """Return an alias of a tensor, through steps that fit it."""
    if tensor._cached is UNREAD and len(steps) == 1 and type(step := steps[0]) is Reshape:
        is_simple = not tensor._strides and len(step.shape) <= MOST_DIMENSIONS
        if is_simple and needs_no_node(tensor):
            return unread_alias(tensor, tensor._steps + steps, step.shape, None)
    value, strides = unwrap(tensor), tensor._strides
    if not mode.recording:
        _forget_history(tensor._storage)
        value = value.detached()
    source = value
    for step in steps:
        if strides is not None or not isinstance(step, Reshape):
            strides = step.strides(value.shape, strides or row_major_strides(value.shape))
        value = step.read(value)
        if strides is not None and is_contiguous(value.shape, strides):
            strides = None
    if value is source and value.record is not None:
        value = value.apply(Op.IDENTITY)  # Its gradient is only a part of its base's.
    if len(value.shape) > MOST_DIMENSIONS:
        refuse_dimensions(value.shape)
    if tensor._steps and regime.capture is not None:
        steps = tensor._steps + steps  # A replay may be given another view of the same shape.
    elif tensor._steps:
        value, steps = _shortened(tensor, value, steps)
    alias = _alias_of(tensor, value, steps, strides)
    if mode.recording:
        alias._base = tensor if tensor._base is None else tensor._base
        alias._base._has_views = True
    return alias


def needs_no_node(tensor: TensorCore) -> bool:
    """Whether a view of a tensor can wait for its first use before it is read."""
    is_short = len(tensor._steps) <= _MOST_UNREAD_STEPS
    return is_short and not tensor._storage.value.record and is_plain(tensor)


def unread_alias(
    tensor: Tensor, steps: tuple[Step, ...], shape: Shape, strides: Strides | None
) -> Tensor:
    """Return a view by all its steps from the storage, with no node yet."""
    alias = object.__new__(TensorCore._public_class)
    alias._storage, alias._steps, alias._shape = tensor._storage, steps, shape
    alias._strides, alias._cached, alias._seen = strides, UNREAD, -1
    alias._base = alias._grad = alias._leaf = None
    if mode.recording:
        alias._base = base = tensor if tensor._base is None else tensor._base
        base._has_views = True
    return alias


def _shortened(
    tensor: TensorCore, value: Value, steps: tuple[Step, ...]
) -> tuple[Value, tuple[Step, ...]]:
    """Return the value and all the steps of a view of a view, by a shorter way if there is one."""
    storage, base = tensor._storage, tensor if tensor._base is None else tensor._base
    taken = len(tensor._steps) + len(steps)
    if base is tensor and not tensor._has_views:
        tensor._steps = collapsed(storage, tensor._steps)
    # A view that follows its base's history must begin with its base's steps.
    steps = collapsed(storage, tensor._steps + steps, len(base._steps) if mode.recording else 0)
    if len(steps) == taken:
        return value, steps
    shorter = read_through(storage.value.detached(), steps)
    if value.record is not None:
        # The gradient still passes through each view, any of which may have a hook.
        shorter = shorter.alias()
        shorter.record = value.record
    return shorter, steps


def detach(tensor: Tensor) -> Tensor:
    """Return an alias of a tensor that shares its data but not its history."""
    if regime.capture is not None:
        regime.capture.use(tensor)
    storage, steps, value = tensor._storage, tensor._steps, tensor._cached
    _forget_history(storage)
    if not steps:
        alias = _alias_of(tensor, storage.value, steps, tensor._strides)
        alias._cached = None
        return alias
    if value is None or value.record or tensor._seen != storage.version:
        value = read_through(storage.value, steps)
    return _alias_of(tensor, value, steps, tensor._strides)


def replace_data(tensor: TensorCore, source: Tensor) -> None:
    """Make a tensor an alias of another, of any shape, dtype or device. Its own aliases stay.

    This is `tensor.data = source`. The tensor's identity, `requires_grad` and `grad` stay.
    """
    # `tensor.data -= step` ends by assigning the data that the tensor already has.
    if source._storage is tensor._storage and source._steps is tensor._steps:
        return
    if tensor.requires_grad and not source.dtype.is_floating_point:
        raise RuntimeError(
            f"data: a tensor that requires gradients cannot hold {source.dtype.name} data"
        )
    stop_capture("it assigns to a tensor's .data")
    alias, history = detach(source), unwrap(tensor) if tensor._leaf is None else None
    for name in ("_storage", "_steps", "_strides", "_shape", "_cached", "_seen", "_base"):
        setattr(tensor, name, getattr(alias, name))
    if history is not None and history.record is not None and history.shape == alias._shape:
        refresh(tensor, history)


def _forget_history(storage: Storage) -> None:
    """Keep an alias with no history from holding the tape alive through the storage."""
    if storage.value.record is not None:
        storage.value = storage.value.detached()


def _alias_of(
    tensor: TensorCore, value: Value, steps: tuple[Step, ...], strides: Strides | None
) -> Tensor:
    alias = object.__new__(TensorCore._public_class)
    alias._storage, alias._steps, alias._strides = tensor._storage, steps, strides
    alias._cached = value if steps or mode.recording else None
    alias._seen, alias._shape = tensor._storage.version, value.shape
    if steps and tensor._storage.eager_reads and value.record is None:
        alias._cached, alias._seen = UNREAD, -1
    alias._base = alias._grad = alias._leaf = None
    return alias
