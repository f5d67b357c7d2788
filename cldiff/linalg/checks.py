"""What linear algebra requires of its operands."""

from __future__ import annotations

import numpy as np

from cldiff.ops.arguments import require_tensor
from cldiff.ops.inspection import numpy
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import Device
from cldiff.tape.value import broadcast_shapes

INDEFINITE = "is not positive-definite: its leading minor of order {} is not"
SINGULAR = "is singular: its pivot number {} is zero"


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive-definite, or its factorisation did not converge."""


def require_matrices(operation: str, *tensors: Tensor) -> None:
    """Refuse anything but matrices that are all float32, or all float64."""
    require_tensor(operation, *tensors)
    for x in tensors:
        dtype = x.dtype
        if len(x._shape) < 2:
            raise RuntimeError(f"{operation}: expected at least 2 dimensions, not shape {x._shape}")
        if not dtype.is_floating_point:
            raise RuntimeError(f"{operation}: expected floating-point matrices, not {dtype.name}")
        if dtype.is_half:
            raise NotImplementedError(
                f"{operation}: not implemented for {dtype.name}; convert with .float()"
            )
        if dtype is not tensors[0].dtype:
            raise RuntimeError(
                f"{operation}: expected one dtype, not {tensors[0].dtype.name} and {dtype.name}"
            )


def require_square(operation: str, matrix: Tensor) -> None:
    """Refuse anything but square matrices of floats."""
    require_matrices(operation, matrix)
    if matrix._shape[-1] != matrix._shape[-2]:
        raise RuntimeError(f"{operation}: expected square matrices, not shape {matrix._shape}")


def require_system(operation: str, matrix: Tensor, right: Tensor, left: bool = True) -> None:
    """Refuse operands that do not make `matrix @ X = right`, or unless `left` `X @ matrix`."""
    require_matrices(operation, matrix, right)
    axis = -2 if left else -1
    if matrix._shape[axis] != right._shape[axis]:
        raise RuntimeError(
            f"{operation}: the shapes {matrix._shape} and {right._shape} do not fit "
            f"the equation {'AX' if left else 'XA'} = B"
        )
    broadcast_shapes(operation, matrix._shape[:-2], right._shape[:-2])
    common_device(operation, matrix, right)


def common_device(operation: str, *tensors: Tensor) -> Device | None:
    """Return the operands' device, or None if they all follow whatever they meet."""
    found = None
    for tensor in tensors:
        device = tensor._storage.value.device
        if found and device and device is not found:
            raise RuntimeError(
                f"{operation}: expected all tensors to be on the same device, "
                f"but found {found} and {device}"
            )
        found = found or device
    return found


def raise_on_failure(operation: str | None, info: Tensor, problem: str) -> None:
    """Raise for the first matrix whose `info` is not zero, unless there is no `operation`."""
    if operation is None:
        return
    codes = numpy(info).ravel()
    if np.count_nonzero(codes):
        failed = np.flatnonzero(codes)[0]
        which = f"matrix {failed} of the batch" if codes.size > 1 else "the matrix"
        raise LinAlgError(f"{operation}: {which} {problem.format(codes[failed])}")
