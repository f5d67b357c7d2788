"""Sparse tensors in coordinate form, for products with a graph's adjacency matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cldiff
from cldiff import Tensor, paths
from cldiff.dtypes import DType
from cldiff.ops.arguments import integers
from cldiff.tape.value import recording
from cldiff.tensors.core import TensorCore, unwrap, wrap
from cldiff.tensors.storage import Storage

__all__ = ["FloatTensor", "mm"]

_DENSE_STATE = {name for name in TensorCore.__slots__ if not name.startswith("__")}
_STORAGE = vars(TensorCore)["_storage"]
_State = tuple[Storage, int]


def _state(storage: Storage) -> _State:
    return storage, storage.version


class SparseTensor(Tensor):
    """Values at listed places. An operation that is not defined here sees a dense tensor.

    That one is made when something first looks for a tensor's usual state.
    """

    is_sparse = True
    layout = "sparse_coo"

    def __init__(self, indices: Tensor, values: Tensor, shape: Sequence[int]) -> None:
        self._entries, self._shape = (indices, values), tuple(shape)
        # The states of the values and of the dense tensor when the two were last equal.
        self._listed: _State | None = None
        self._dense: _State | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in _DENSE_STATE:
            raise AttributeError(paths.absence(f"a sparse tensor's {name}"))
        self._make_dense()
        return object.__getattribute__(self, name)

    def _make_dense(self) -> Storage:
        """Return the dense tensor's storage, made anew if the values were written to."""
        if self._listed != _state(self._entries[1]._storage):
            self._dense = None
            with recording(True):
                wrap(unwrap(self.to_dense()), blank=self)
            self._note_equal()
        return _STORAGE.__get__(self)

    _storage = property(_make_dense, _STORAGE.__set__)

    def _current(self) -> tuple[Tensor, Tensor]:
        """Return the indices and the values, listed anew if the dense tensor was written to."""
        if self._dense is not None and self._dense != _state(_STORAGE.__get__(self)):
            self._entries = _entries_of(self)
            self._note_equal()
        return self._entries

    def _note_equal(self) -> None:
        self._listed, self._dense = map(_state, (self._entries[1]._storage, _STORAGE.__get__(self)))

    def _with(self, indices: Tensor, values: Tensor) -> SparseTensor:
        return SparseTensor(indices, values, self._shape)

    def _indices(self) -> Tensor:
        return self._current()[0]

    def _values(self) -> Tensor:
        return self._current()[1]

    def _nnz(self) -> int:
        return len(self._values())

    indices, values = _indices, _values
    dtype = property(lambda self: self._values().dtype)
    device = property(lambda self: self._values().device)
    is_cpu = property(lambda self: self._values().is_cpu)
    is_cuda = property(lambda self: self._values().is_cuda)
    requires_grad = property(lambda self: self._values().requires_grad)

    def to(self, *arguments: Any, **keywords: Any) -> SparseTensor:
        """Move the tensor, or cast its values."""
        values = self._values().to(*arguments, **keywords)
        return self._with(self._indices().to(values.device), values)

    def cpu(self, memory_format: Any = None) -> SparseTensor:
        """Move the tensor to the CPU."""
        return self.to("cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> SparseTensor:
        """Move the tensor to a GPU."""
        return self.to("cuda" if device is None else device)

    def detach(self) -> SparseTensor:
        """Return the tensor with no history."""
        return self._with(self._indices(), self._values().detach())

    def t(self) -> SparseTensor:
        """Return a matrix's transpose."""
        return SparseTensor(self._indices().flip(0), self._values(), self._shape[::-1])

    def _places(self) -> Tensor:
        """Return each value's position in the flattened tensor."""
        places, *others = self._indices()
        for size, index in zip(self._shape[1:], others, strict=True):
            places = places * size + index
        return places

    def coalesce(self) -> SparseTensor:
        """Return the tensor with its places in order, and the values at each summed."""
        places, slots = self._places().unique(return_inverse=True)
        values = self._values().new_zeros(len(places)).index_add(0, slots, self._values())
        return self._with(cldiff.stack(cldiff.unravel_index(places, self._shape)), values)

    def is_coalesced(self) -> bool:
        """Whether the places are in order, and none is listed twice."""
        return bool((self._places().diff() > 0).all())

    def to_dense(self) -> Tensor:
        """Return a tensor with zeros at the other places."""
        zeros = self._values().new_zeros(math.prod(self._shape))
        return zeros.index_add(0, self._places(), self._values()).view(self._shape)

    def matmul(self, other: Tensor) -> Tensor:
        """Multiply. With a dense matrix or vector, only the listed values cost anything."""
        if self.ndim != 2 or other.ndim not in (1, 2) or len(other) != self._shape[1]:
            return Tensor.matmul(self, other)
        (rows, columns), values = self._current()
        terms = other.index_select(0, columns) * values.view(-1, *[1] * (other.ndim - 1))
        return terms.new_zeros(self._shape[0], *other.shape[1:]).index_add(0, rows, terms)

    mm = mv = __matmul__ = matmul  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return sparse_coo_tensor, (*self._current(), self._shape)

    def __copy__(self) -> SparseTensor:
        return self._with(*self._current())

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseTensor:
        return self._with(*(x.detach().clone() for x in self._current()))

    def __repr__(self) -> str:
        indices, values = self._current()
        return f"tensor(indices={indices},\n       values={values},\n       size={self._shape})"

    def float(self) -> SparseTensor:
        """Cast the values to float32."""
        return self.to(cldiff.float32)

    def double(self) -> SparseTensor:
        """Cast the values to float64."""
        return self.to(cldiff.float64)


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: Any = None,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> SparseTensor:
    """Return the tensor with each value at a column of `indices`. Values at one place add up."""
    indices = cldiff.as_tensor(indices, cldiff.int64, device)
    values = cldiff.as_tensor(values, dtype, device)
    if size is None:
        size = (indices.amax(-1) + 1).view(-1).tolist()
    shape = integers([size])
    if values.ndim != 1 or indices.shape != (len(shape), len(values)):
        raise RuntimeError(
            f"sparse_coo_tensor: indices of shape {indices._shape} and values of shape "
            f"{values._shape} do not list numbers in a tensor of size {shape}"
        )
    if check_invariants and ((indices < 0) | (indices.new_tensor(shape) <= indices.T).T).any():
        raise RuntimeError(f"sparse_coo_tensor: an index lies outside the size {shape}")
    return SparseTensor(indices, values, shape)


def FloatTensor(indices: Tensor, values: Tensor, size: Sequence[int] | None = None) -> SparseTensor:
    """Return `sparse_coo_tensor` in float32."""
    return sparse_coo_tensor(indices, values, size, dtype=cldiff.float32)


def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two matrices, of which the first may be sparse."""
    return mat1.mm(mat2)


def to_sparse(input: Tensor) -> SparseTensor:
    """Return the elements that are not zero, as a sparse tensor."""
    if isinstance(input, SparseTensor):
        return input
    return SparseTensor(*_entries_of(input), input._shape)


def _entries_of(dense: Tensor) -> tuple[Tensor, Tensor]:
    indices = dense.nonzero().T
    return indices, dense[tuple(indices)]


spmm, strided, sparse_coo = mm, "strided", SparseTensor.layout
paths.complete(__name__)
