"""What libraries ask of a storage: whether tensors share it, its size, and a file's bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from cldiff import Tensor
from cldiff.rare.striding import offset_of


class _FileBytes(np.memmap[Any, Any]):
    def untyped(self) -> _FileBytes:
        return self


class UntypedStorage:
    """The memory behind a tensor and its aliases. Its elements have no address on the host."""

    def __init__(self, tensor: Tensor) -> None:
        self._storage = tensor._storage

    def nbytes(self) -> int:
        """Return its size in bytes."""
        return self._storage.value.size * self._storage.value.dtype.itemsize

    size = __len__ = __sizeof__ = nbytes

    def data_ptr(self) -> int:
        """Return a number that stands for it, and is no address."""
        return id(self._storage) << 64

    @staticmethod
    def from_file(filename: str, shared: bool = False, nbytes: int = 0) -> Any:
        """Return a file's first bytes as an array, which `asarray` takes."""
        if shared:
            raise NotImplementedError("from_file: a storage cannot write through to its file")
        return _FileBytes(filename, np.uint8, "r", shape=(nbytes,))


def untyped_storage(input: Tensor) -> UntypedStorage:
    """Return an object whose `nbytes()` counts all that the tensor and its aliases view."""
    return UntypedStorage(input)


def data_ptr(input: Tensor) -> int:
    """Return a number that tensors share if they start at the same element. It is no address."""
    return UntypedStorage(input).data_ptr() + offset_of(input) * input.itemsize
