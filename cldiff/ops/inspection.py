"""Asking a tensor about its shape and its values, and Python's protocols for the same."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from cldiff.execution.pending import read
from cldiff.graph.host import Array
from cldiff.ops import copying
from cldiff.ops.arguments import get_default_dtype, normalize_dim, require_tensor
from cldiff.ops.shaping import views
from cldiff.runtime.devices import Device, get_default_device
from cldiff.tape.backward import RELEASED
from cldiff.tape.regime import regime
from cldiff.tape.value import mode
from cldiff.tensors import hosting
from cldiff.tensors.core import TensorCore, unwrap
from cldiff.tensors.live import stop_capture
from cldiff.tensors.size import Size
from cldiff.tensors.viewing import strides_of
from cldiff.transforms.mapping import is_mapped

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_PRINT_PROFILES = {"default": (4, 1000, 3), "short": (2, 1000, 2), "full": (4, math.inf, 3)}
_print_options: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3}


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    """Whether an object is a tensor."""
    return isinstance(obj, TensorCore)


def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are floats."""
    return input.dtype.is_floating_point


def is_complex(input: Tensor) -> bool:
    """Whether the elements are complex, which no dtype is."""
    return input.dtype.is_complex


def is_cuda(input: Tensor) -> bool:
    """Whether the tensor is on a GPU."""
    return input.device.device_type == "gpu"


def is_cpu(input: Tensor) -> bool:
    """Whether the tensor is on the CPU."""
    return input.device.device_type == "cpu"


def get_device(input: Tensor) -> int:
    """Return the number of the tensor's GPU, or -1 on the CPU."""
    return input.device.index if is_cuda(input) else -1


def size(input: Tensor, dim: int | None = None) -> Any:
    """Return the shape, or the size of one dimension."""
    return Size(input._shape) if dim is None else input._shape[_axis("size", input, dim)]


def stride(input: Tensor, dim: int | None = None) -> Any:
    """Return the strides that PyTorch would have, or that of one dimension."""
    return strides_of(input) if dim is None else strides_of(input)[_axis("stride", input, dim)]


def _axis(operation: str, input: Tensor, dim: int) -> int:
    if not input._shape:
        raise IndexError(f"{operation}: dimension {dim} was named, but the tensor has none")
    return normalize_dim(operation, dim, len(input._shape))


def dim(input: Tensor) -> int:
    """Return the number of dimensions."""
    return len(input._shape)


def numel(input: Tensor) -> int:
    """Return the number of elements."""
    require_tensor("numel", input)
    return math.prod(input._shape)


def element_size(input: Tensor) -> int:
    """The number of bytes in one element."""
    return input.dtype.itemsize


def nbytes(input: Tensor) -> int:
    """The number of bytes in all elements."""
    return numel(input) * input.dtype.itemsize


def numpy(input: Tensor, *, force: bool = False) -> Array:
    """Return a copy as a NumPy array, from any device."""
    # Once the graph is freed, there is no gradient left to lose.
    if mode.recording and not force and input.requires_grad and not _is_spent(input):
        raise RuntimeError(
            "numpy: can't be called on a tensor that requires grad; use tensor.detach().numpy()"
        )
    array = hosting.elements(input)
    return read(unwrap(input)) if array is None else array.copy()


def without_halves(array: Array) -> Array:
    """Return float32 for an array of a half type, which little host code takes. Others pass."""
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array


def _is_spent(input: Tensor) -> bool:
    return unwrap(input).record is RELEASED


def as_array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    """Serve `np.asarray`."""
    if copy is False:
        raise ValueError("a tensor cannot become a NumPy array without a copy")
    return np.asarray(numpy(input), dtype)


def tolist(input: Tensor) -> Any:
    """Return the elements as nested lists of Python numbers."""
    return _elements(input).tolist()


def item(input: Tensor) -> Any:
    """Return the only element as a Python number."""
    if input._shape and (count := math.prod(input._shape)) != 1:
        raise RuntimeError(f"item: a tensor with {count} elements is not a scalar")
    return _elements(input).item()


def _elements(input: Tensor) -> Array:
    array = hosting.peek(input)
    return read(unwrap(input)) if array is None else array


def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero."""
    if numel(input) != 1:
        raise RuntimeError(
            f"the boolean value of a tensor of shape {input._shape} is ambiguous; "
            "use any() or all()"
        )
    return bool(item(input))


def _only_element(input: Tensor) -> Any:
    if numel(input) != 1:
        raise ValueError(
            f"only one element tensors can be converted to Python scalars, not shape {input._shape}"
        )
    return item(input)


def as_float(input: Tensor) -> float:
    """Serve `float(tensor)`."""
    return float(_only_element(input))


def as_int(input: Tensor) -> int:
    """Serve `int(tensor)`."""
    return int(_only_element(input))


def as_index(input: Tensor) -> int:
    """Serve `items[tensor]` and `range(tensor)`."""
    if input.dtype.is_floating_point or numel(input) != 1:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(item(input))


def length(input: Tensor) -> int:
    """Serve `len(tensor)`."""
    if not input._shape:
        raise TypeError("len() of a 0-d tensor")
    return input._shape[0]


def iterate(input: Tensor) -> Iterator[Tensor]:
    """Serve `iter(tensor)`, with views along the first dimension."""
    if not input._shape:
        raise TypeError("iteration over a 0-d tensor")
    return (views.select(input, 0, row) for row in range(input._shape[0]))


def contains(input: Tensor, element: Any) -> bool:
    """Serve `element in tensor`."""
    return bool((input == element).any())


def formatted(input: Tensor, specification: str) -> str:
    """Serve `format`: a tensor with no dimensions is formatted as its number."""
    if not input._shape:
        return format(item(input), specification)
    return object.__format__(input, specification)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    sci_mode: bool | None = None,
    *,
    profile: str | None = None,
) -> None:
    """Choose how tensors print. Whatever is left out stays as it was."""
    stop_capture("it sets how tensors print")
    if profile is not None:
        if profile not in _PRINT_PROFILES:
            raise ValueError(f"set_printoptions: {profile!r} is not among {[*_PRINT_PROFILES]}")
        set_printoptions(*_PRINT_PROFILES[profile], linewidth=80)
    chosen = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "max_line_width": linewidth,
        "suppress_small": None if sci_mode is None else not sci_mode,
    }
    _print_options.update({name: value for name, value in chosen.items() if value is not None})


def describe(input: Tensor) -> str:
    """Serve `repr`: the elements, and whatever else is not the default."""
    if regime.tracing or (regime.batch is not None and is_mapped(unwrap(input))):
        return f"tensor(..., size={input._shape}, dtype={input.dtype})"
    array = without_halves(read(unwrap(input)))
    parts = [
        np.array2string(
            array, separator=", ", prefix="tensor(", floatmode="maxprec_equal", **_print_options
        )
    ]
    if not array.size and array.ndim != 1:
        parts.append(f"size={input._shape}")
    if input.device is not get_default_device():
        parts.append(f"device='{input.device}'")
    implied = ("bool", "int64") if array.size else ()
    if input.dtype is not get_default_dtype() and input.dtype.name not in implied:
        parts.append(f"dtype={input.dtype}")
    if input.requires_grad:
        parts.append("requires_grad=True" if input.is_leaf else f"grad_fn={input.grad_fn}")
    return f"tensor({', '.join(parts)})"


def _unpickled(
    kind: type[Tensor], array: Array, device: Device | None, requires_grad: bool
) -> Tensor:
    """Serve the pickles of earlier releases, which name this function."""
    return copying.restored(kind, copying.stored(array, device), (), None, requires_grad)
