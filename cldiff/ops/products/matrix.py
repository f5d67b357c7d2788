"""The matrix product in all its ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import with_casts
from cldiff.tape.primitives import contract, reshape
from cldiff.tape.value import Value, broadcast_shapes, mode
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node_on_device

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Return the matrix product. Vectors act as rows or columns, and batches broadcast."""
    if mode.autocast:
        return with_casts("matmul", matmul, input, other)
    require_tensor("matmul", input, other)
    return wrap(_product(unwrap(input), unwrap(other)))


def multiply_matrices(left: Value, right: Value) -> Value:
    """`matmul`, on values."""
    require_same_dtype("matmul", left, right)
    if not left.shape or not right.shape:
        raise RuntimeError(
            f"matmul: both arguments need to be at least 1D, but they are "
            f"{len(left.shape)}D and {len(right.shape)}D"
        )
    rows, depth = left.shape[-2:-1], left.shape[-1]
    columns = right.shape[-1:] if len(right.shape) > 1 else ()
    if right.shape[-1 - len(columns)] != depth:
        raise RuntimeError(f"matmul: shapes {left.shape} and {right.shape} cannot be multiplied")
    batch = broadcast_shapes("matmul", left.shape[:-2], right.shape[:-2])

    def aligned(x: Value, *last: int) -> Value:
        return reshape(x, (1,) * (len(batch) - len(x.shape[:-2])) + x.shape[:-2] + last)

    product = contract(
        aligned(left, *(rows or (1,)), depth, 1),
        aligned(right, 1, depth, *(columns or (1,))),
        [len(batch) + 1],
    )
    return reshape(product, batch + rows + columns)


_product = one_node_on_device(multiply_matrices)


def require_same_dtype(operation: str, *values: Value) -> None:
    """Refuse to multiply values of different dtypes, or booleans, as PyTorch does."""
    found = dict.fromkeys(value.dtype for value in values)
    if len(found) > 1:
        names = " and ".join(dtype.name for dtype in found)
        raise RuntimeError(f"{operation}: the operands must have the same dtype, but got {names}")
    if dtypes.bool_ in found:
        raise RuntimeError(f"{operation} is not implemented for bool")
