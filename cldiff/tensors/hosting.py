"""Reading and writing a storage's elements while the host has them."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.execution.ownership import holds_array_alone
from cldiff.execution.pending import read
from cldiff.execution.submission import read_all
from cldiff.graph.equivalents import converted
from cldiff.graph.host import Array, evaluate, limits, needs_device, quietly
from cldiff.graph.node import next_serial
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, constant
from cldiff.tensors.aliasing import Expand, Linear, Permute, Reshape, Slice, Step
from cldiff.tensors.storage import Storage

if TYPE_CHECKING:
    from cldiff.tensors.core import TensorCore

# What a view holds until it is first unwrapped, so that it keeps nothing of its storage alive.
UNREAD = constant(0, dtypes.bool_)

# For this many reads after a write on the host, more writes are expected. Such reads take copies,
# since a lazy one would make the next write copy the whole array, or a kernel upload it.
_READS_BETWEEN_WRITES = 64
# After this many small writes in a row, data on the device is fetched.
_WRITES_BEFORE_FETCHING = 32

_RECENT_NODES = 16
# So many tiny pieces, as in a replay buffer, are read and kept, since each would take a launch.
_FEWEST_FETCHED = 16

_HOST, _BUFFER, _CONSTANT, _ALL = Op.HOST, Op.BUFFER, Op.CONSTANT, slice(None)
_converted = quietly(converted)


def is_plain(tensor: TensorCore) -> bool:
    """Whether only a tensor's elements matter now: nothing records, traces or watches its uses."""
    root = tensor if tensor._base is None else tensor._base
    return (
        root._leaf is None
        and (root._cached is None or root._cached.record is None)
        and (regime.is_usual or not (regime.capture or regime.tracing or regime.observer))
    )


def contents(storage: Storage) -> Array | None:
    """Return a storage's elements if the host has them ready. They must not be changed."""
    value = storage.value
    if value.op is _HOST:
        return value.data
    if (mirror := storage.mirror) is None or mirror[0] != storage.version:
        return None
    # Other OpenCL code can write to memory that is shared with it, which has no size.
    return None if value.op is _BUFFER and not value.data.size else mirror[1]


def elements(tensor: TensorCore) -> Array | None:
    """Return a plain tensor's elements if the host has them ready. They must not be changed."""
    value = tensor._storage.value
    array = value.data if value.op is _HOST else contents(tensor._storage)
    if array is None or not is_plain(tensor):
        return None
    return through(array, tensor._steps) if tensor._steps else array


def gathered(tensors: Sequence[TensorCore]) -> list[Array] | None:
    """Return the elements of plain tensors, if the host has, or can easily get, those of all."""
    if not is_plain(tensors[0]):
        return None
    arrays: list[Any] = []
    missing: list[int] = []
    for tensor in tensors:
        root = tensor if tensor._base is None else tensor._base
        if root._leaf is not None or (root._cached is not None and root._cached.record):
            return None
        value, steps = tensor._storage.value, tensor._steps
        array = value.data if value.op is _HOST else contents(tensor._storage)
        if array is None:
            if needs_device(value) and not (len(tensors) >= _FEWEST_FETCHED and _is_tiny(value)):
                return None
            missing.append(len(arrays))
        elif len(steps) == 1 and type(steps[0]) is Reshape:
            array = array.reshape(tensor._shape)  # A replay buffer has hundreds of these.
        elif steps:
            array = through(array, steps)
        arrays.append(array)
    if missing:
        if (found := _obtained({tensors[at]._storage: None for at in missing})) is None:
            return None
        for at in missing:
            arrays[at] = through(found[tensors[at]._storage], tensors[at]._steps)
    return arrays


def _is_tiny(value: Value) -> bool:
    """Whether a value is a few elements in a buffer that no other code writes."""
    is_own = value.op is _BUFFER and value.data is not None and value.data.size > 0
    return is_own and value.size <= limits.tiny


def _obtained(storages: Collection[Storage]) -> dict[Storage, Array] | None:
    """Compute what the host can of some storages, and read and keep those that are buffers."""
    held = [x for x in storages if x.value.op is _BUFFER]
    lazy = [x for x in storages if x.value.op is not _BUFFER]
    if (computed := evaluate([x.value for x in lazy], limits.sample)) is None:
        return None
    found = dict(zip(lazy, computed, strict=True))
    for storage, array in zip(held, read_all([x.value for x in held]), strict=True):
        found[storage], storage.mirror = array, (storage.version, array)
    return found


def peek(tensor: TensorCore) -> Array | None:
    """Return the elements of a plain tensor whose storage is small or the host's.

    The whole storage is read, and kept, since a loop over its parts would launch once for each.
    """
    if not is_plain(tensor):
        return None
    storage = tensor._storage
    if (array := contents(storage)) is None:
        if storage.value.size > limits.small or storage.value.record:
            return None
        array = read(storage.value)
        storage.mirror = (storage.version, array)
    return through(array, tensor._steps) if tensor._steps else array


def through(array: Array, steps: Sequence[Step]) -> Array:
    """Return what `steps` make of an array: a view of it, unless NumPy must copy to reshape."""
    for step in steps:
        if type(step) is Slice:
            axis, start, length, stride = step
            cut = slice(start, start + length * stride, stride)
            array = array[(_ALL,) * axis + (cut,)] if axis else array[cut]
        elif type(step) is Reshape:
            array = array.reshape(step.shape)
        elif type(step) is Permute:
            array = array.transpose(step.order)
        elif type(step) is Expand:
            array = np.broadcast_to(array, step.shape)
        else:
            assert type(step) is Linear
            corner: Any = (*(slice(row.constant, None) for row in step.rows), ...)
            strides = step.strides(array.shape, array.strides)
            array = np.lib.stride_tricks.as_strided(array[corner], step.shape, strides)
    return array


def reads_eagerly(storage: Storage) -> bool:
    """Count a read, and return whether the storage is on the host and being written there."""
    if not storage.eager_reads or storage.value.op is not _HOST:
        return False
    storage.eager_reads -= 1
    return True


def eager_read(view: TensorCore) -> Value | None:
    """Return a copy of a small view, if its storage is being written on the host."""
    storage = view._storage
    if not storage.eager_reads or not view._steps or math.prod(view._shape) > limits.small:
        return None
    if not is_plain(view) or not reads_eagerly(storage):
        return None
    return host_value(through(storage.value.data, view._steps).copy(), storage.value)


def host_value(array: Array, like: Value) -> Value:
    """Return a value that takes over a row-major array, with another's dtype and device."""
    return Value(_HOST, (), array.shape, like.dtype, None, like.device, array)


def is_passing(tensor: TensorCore) -> bool:
    """Whether an operation on a tensor of host data had better be computed at once.

    It is so for a few elements, and for a small tensor that was made a moment ago, as a sample is.
    An older one may be met on every step, and so had better be uploaded.
    """
    size = math.prod(tensor._shape)
    if size <= limits.tiny:
        return size > 0
    return size <= limits.small and next_serial() - tensor._storage.value.serial < _RECENT_NODES


def cast(tensor: TensorCore, dtype: dtypes.DType) -> Value | None:
    """Return a passing tensor of host data in another dtype."""
    value = tensor._storage.value
    if value.op is not _HOST or not is_passing(tensor) or (array := elements(tensor)) is None:
        return None
    return Value(_HOST, (), array.shape, dtype, None, value.device, _converted(array, dtype))


def writable(tensor: TensorCore) -> Array | None:
    """Count a write to a plain tensor, and return the elements for the caller to change at once.

    The result is None if they are the device's. Whatever refers to the old elements keeps them.
    """
    storage = tensor._storage
    if tensor._strides and 0 in tensor._strides:
        return None
    if tensor._steps:
        tensor._cached, tensor._seen = UNREAD, -1
    if is_hosted := storage.value.op is _HOST:
        storage.mirror = None
    if is_hosted and holds_array_alone(storage):
        storage.version += 1
    elif (array := _copy_on_host(storage)) is not None:
        storage.replace(host_value(array, storage.value))
    else:
        return None
    array = storage.value.data
    storage.eager_reads, storage.missed_writes = _READS_BETWEEN_WRITES, 0
    if array.size <= limits.small:
        storage.mirror = (storage.version, array)
    if not tensor._steps:
        return array
    part = through(array, tensor._steps)
    if part is array or part.base is array or np.may_share_memory(part, array):
        return part if part.flags.writeable else None
    return None


def _copy_on_host(storage: Storage) -> Array | None:
    value = storage.value
    if value.op is not _CONSTANT and (array := contents(storage)) is not None:
        return array.copy()
    if math.prod(value.shape) > limits.edited:
        return None
    if value.op is _CONSTANT and value.arg == 0 and math.copysign(1, value.arg) > 0:
        return np.zeros(value.shape, value.dtype.numpy)  # Its pages cost nothing until written.
    if arrays := evaluate([value]):
        return arrays[0].copy()
    storage.missed_writes = 0 if value.op is _BUFFER else storage.missed_writes + 1
    is_worthwhile = storage.missed_writes > _WRITES_BEFORE_FETCHING + value.size // limits.small
    return read(value) if is_worthwhile and regime.batch is None else None


def write_on_host(tensor: TensorCore, new: Value) -> bool:
    """Write a small value into a view if both are the host's, and return whether they were."""
    if needs_device(new) or new.size > limits.sample or not is_plain(tensor):
        return False
    if not (arrays := evaluate([new])):
        return False
    source = arrays.pop().copy()
    if (part := writable(tensor)) is not None:
        part[...] = source
    return part is not None
