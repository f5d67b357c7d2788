"""A tensor's state: which storage it views, and which history its gradient follows."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, cast

from cldiff.builder.ops import Op
from cldiff.compiler.planning import check_buffer_size
from cldiff.dtypes import DType, Shape
from cldiff.execution.context import context
from cldiff.graph.host import limits
from cldiff.runtime.devices import Device, get_default_device
from cldiff.tape.backward import Leaf
from cldiff.tape.regime import regime
from cldiff.tape.value import RULES, Value, constant, mode, recording, with_rule
from cldiff.tensors import hosting
from cldiff.tensors.aliasing import Step, Strides, read_through, write_through
from cldiff.tensors.size import Size
from cldiff.tensors.storage import Storage, storage_for

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

MOST_DIMENSIONS = 64
# OpenCL promises buffers of 128 MiB, so smaller tensors need not ask the driver.
_ELEMENTS_THAT_ALWAYS_FIT = 1 << 24
_allocate = object.__new__


class TensorCore:
    """The state of a tensor. `unwrap` reads its value, and `write` replaces it.

    A tensor is `_steps` applied to its storage. `_cached` is that value with its history, as of
    the storage's version `_seen`. A view takes its history from its `_base`, and a tensor that
    gradients end at has a `_leaf`. `_strides` are those that PyTorch would have, or None if
    contiguous; they decide only what aliases.
    """

    __slots__ = (
        *("__dict__", "__weakref__", "_base", "_cached", "_grad", "_leaf"),
        *("_seen", "_shape", "_steps", "_storage", "_strides"),
    )
    _base: Tensor | None
    _cached: Value | None
    _grad: Tensor | None
    _leaf: Leaf | None
    _seen: int
    _shape: Shape
    _steps: tuple[Step, ...]
    _storage: Storage
    _strides: Strides | None
    _has_views = False
    # The serial of the value whose gradient `retain_grad` keeps.
    _retains_grad: int | None = None
    _public_class: ClassVar[type[Tensor]]

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return Size(self._shape)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._storage.value.dtype

    @property
    def device(self) -> Device:
        """Where the tensor computes, unless it names no device and meets one that does."""
        return self._storage.value.device or get_default_device()

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to or through this tensor."""
        root = self if self._base is None else self._base
        if regime.capture is not None:
            regime.capture.use(self)
        return root._leaf is not None or (
            root._cached is not None and root._cached.record is not None
        )

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted == self.requires_grad:
            return
        if not self.is_leaf:
            raise RuntimeError(
                "you can only change requires_grad flags of leaf variables; use detach()"
            )
        if wanted and not self.dtype.is_floating_point:
            raise RuntimeError(
                f"only floating point tensors can require gradients, not {self.dtype}"
            )
        self._base = None
        self._leaf = Leaf(weakref.ref(self)) if wanted else None
        if self._has_views:
            self._storage.version += 1

    @property
    def is_leaf(self) -> bool:
        """Whether no gradient flows from this tensor to others."""
        return self._leaf is not None or not self.requires_grad

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated, if any."""
        if regime.capture is not None:
            regime.capture.use_grad(self, writing=False)
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None and (grad._shape != self._shape or grad.dtype is not self.dtype):
            raise RuntimeError(
                f"grad: a {self.dtype.name} tensor of shape {self._shape} cannot have a "
                f"{grad.dtype.name} gradient of shape {grad._shape}"
            )
        if regime.capture is not None:
            regime.capture.use_grad(self, writing=True)
        self._grad = grad


def wrap(value: Value, strides: Strides | None = None, blank: Any = None) -> Tensor:
    """Return a new tensor that holds `value`: `blank`, if one has been allocated already."""
    tensor = _allocate(TensorCore._public_class) if blank is None else blank
    shape = value.shape
    if len(shape) > MOST_DIMENSIONS:
        refuse_dimensions(shape)
    if math.prod(shape) > _ELEMENTS_THAT_ALWAYS_FIT:
        _check_size(value)
    # An operation with nothing to do returns its operand, whose history must stay apart.
    if (record := value.record) is not None:
        if not mode.recording:
            value = value.alias()
        elif record[0] is None or value.serial == context.operand:
            value = value.apply(Op.IDENTITY)
    tensor._cached = None if value.record is None else value
    tensor._base = tensor._grad = tensor._leaf = None
    tensor._seen = 0
    tensor._shape = shape
    tensor._steps = ()
    tensor._strides = strides
    tensor._storage = storage_for(value, strides)
    return tensor


def wrap_hosted(value: Value) -> Tensor:
    """Like `wrap`, for new host data. A few elements, as in a sample, need none of its checks."""
    if value.data.size > limits.tiny or not regime.is_usual:
        return wrap(value)
    tensor = _allocate(TensorCore._public_class)
    tensor._cached = tensor._base = tensor._grad = tensor._leaf = tensor._strides = None
    tensor._shape, tensor._steps = value.shape, ()
    storage = tensor._storage = Storage()
    tensor._seen = storage.version = storage.eager_reads = storage.missed_writes = 0
    storage.value, storage.strides, storage.mirror = value, None, (0, value.data)
    return tensor


def unwrap(tensor: TensorCore) -> Value:
    """Return a tensor's current value, with its history."""
    if regime.capture is not None:
        regime.capture.use(tensor)
    storage, value = tensor._storage, tensor._cached
    if value is None:
        value = storage.value
    else:
        if tensor._seen != storage.version:
            value = refresh(tensor, value)
        context.operand = value.serial
    if tensor._leaf is not None and mode.recording:
        return tensor._leaf.track(value)
    return value


def refresh(tensor: TensorCore, stale: Value) -> Value:
    """Read a tensor again after a write to its storage."""
    base = _root(tensor)
    with recording(True):
        if (copy := hosting.eager_read(tensor)) is not None:
            value = copy
        elif base is not tensor:
            value = _read_view(unwrap(base), tensor._steps[len(base._steps) :])
        else:
            value = read_through(tensor._storage.value.detached(), tensor._steps)
            if stale.record is not None:
                # The write went round the tape, so the history stays.
                value = value.alias()
                value.record = (RULES[Op.IDENTITY], None, stale)
    tensor._cached, tensor._seen = value, tensor._storage.version
    return value if base is tensor or tensor._retains_grad is None else _retain(tensor, value)


def _retain(tensor: TensorCore, value: Value) -> Value:
    """Move a retained gradient on to the value that a write gave the tensor, and return that."""
    if value.record is not None:
        with recording(True):
            tensor._cached = value = value.apply(Op.IDENTITY)  # It may be another tensor's too.
            cast("Tensor", tensor).retain_grad()
    return value


def _root(tensor: TensorCore) -> TensorCore:
    """Return the tensor whose history this one follows. New `.data` leaves old views behind."""
    base = tensor._base
    if base is None:
        return tensor
    if base._storage is tensor._storage and tensor._steps[: len(base._steps)] == base._steps:
        return base
    tensor._base = None
    return tensor


def _read_view(source: Value, steps: tuple[Step, ...]) -> Value:
    value = read_through(source, steps)
    return value.apply(Op.IDENTITY) if value is source and source.record is not None else value


def write(tensor: TensorCore, new: Value) -> None:
    """Replace a tensor's elements by a value of its shape and dtype, for all its aliases."""
    if regime.capture is not None:
        regime.capture.use(tensor)
    storage, root = tensor._storage, tensor if tensor._base is None else _root(tensor)
    if tensor._strides and any(
        size > 1 and not stride for size, stride in zip(tensor._shape, tensor._strides, strict=True)
    ):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a "
            "single memory location; clone() the tensor first"
        )
    if mode.recording and (new.record is not None or root.requires_grad):
        if root._leaf is not None:
            raise RuntimeError(
                "a leaf Variable that requires grad, or a view of one, is being used in an "
                "in-place operation; do it under no_grad()"
            )
        old = unwrap(root)
        new = write_through(old, tensor._steps[len(root._steps) :], new)
        if new.record is None:
            new = with_rule(new.alias(), _overwritten, old)
        _store(storage, root._steps, new)
        root._cached, root._seen = new, storage.version
        if root._retains_grad is not None:
            _retain(root, new)
    elif not (tensor._steps and hosting.write_on_host(tensor, new)):
        _store(storage, tensor._steps, new)


def _store(storage: Storage, steps: tuple[Step, ...], new: Value) -> None:
    new, device = new.detached(), storage.value.device
    if steps:
        new = write_through(storage.value.detached(), steps, new)
    if device is not None and new.device is not device:
        new = new.alias()
        new.device = device
    storage.replace(new)


def _overwritten(grad: Value, result: Value, old: Value) -> tuple[Value]:
    return (constant(0, old.dtype, old.shape),)


def _check_size(value: Value) -> None:
    # Host data may only ever be used in slices, and a traced function's values may be fused away.
    if not regime.tracing and value.op is not Op.HOST:
        check_buffer_size(value, (value.device or get_default_device()).queue.pool.largest_buffer)


def refuse_dimensions(shape: Shape) -> None:
    """Raise the error for a shape with too many dimensions."""
    raise RuntimeError(
        f"a tensor can have at most {MOST_DIMENSIONS} dimensions, but {shape} has {len(shape)}"
    )
