"""Less common methods and properties of Tensor. `cldiff.paths` lists them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cldiff import Tensor, sparse
from cldiff.linalg import determinants, older, triangular
from cldiff.ops.arguments import in_place, integers
from cldiff.rare import storage, striding

inverse, det, logdet, slogdet = older.inverse, older.det, determinants.logdet, older.slogdet
cholesky, matrix_power, matrix_exp = older.cholesky, older.matrix_power, older.matrix_exp
cholesky_inverse, cholesky_solve = triangular.cholesky_inverse, triangular.cholesky_solve
lu, lu_solve, triangular_solve = older.lu, older.lu_solve, older.triangular_solve
pinverse, qr, svd = older.pinverse, older.qr, older.svd
as_strided, storage_offset = striding.as_strided, striding.offset_of
data_ptr, untyped_storage, ger = storage.data_ptr, storage.untyped_storage, Tensor.outer
sgn_, deg2rad_, rad2deg_ = map(in_place, (Tensor.sgn, Tensor.deg2rad, Tensor.rad2deg))
absolute_, negative_, hypot_ = Tensor.abs_, Tensor.neg_, in_place(Tensor.hypot)
subtract_, multiply_, divide_ = Tensor.sub_, Tensor.mul_, Tensor.div_

is_sparse = is_meta = is_quantized = is_nested = is_mps = is_xpu = property(
    lambda input: False, doc="False, for every tensor."
)
layout = property(lambda input: sparse.strided, doc="`strided`, unless the tensor is sparse.")
to_sparse = sparse.to_sparse
retains_grad = property(
    lambda input: input._retains_grad is not None, doc="Whether `retain_grad` has had an effect."
)
_version = property(lambda input: input._storage.version)


def is_pinned(input: Tensor) -> bool:
    """Return False: pinning is only a hint."""
    return False


def is_inference(input: Tensor) -> bool:
    """Return False: `inference_mode` makes ordinary tensors."""
    return False


def record_stream(input: Tensor, stream: Any) -> None:
    """Do nothing: there is one stream."""


def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return input.dtype.is_signed


def resize_(input: Tensor, *sizes: Any) -> Tensor:
    """Take another shape, keeping the first elements. Unless their count stays, views are left."""
    if input.requires_grad:
        raise RuntimeError("resize_: cannot resize a tensor that requires grad")
    shape, flat = integers(sizes), input.flatten()
    if (count := math.prod(shape)) > len(flat):
        grown = input.new_zeros(count)
        grown[: len(flat)] = flat
        flat = grown
    input.data = flat[:count].view(shape)
    return input


def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    """Take another tensor's shape, as `resize_` does."""
    return resize_(input, the_template.shape)


def set_(input: Tensor, source: Tensor) -> Tensor:
    """Become an alias of another tensor."""
    input.data = source
    return input


def apply_(input: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element by what a Python function makes of it."""
    results = [callable(x) for x in input.flatten().tolist()]
    return input.copy_(input.new_tensor(results).view(input.shape))


def log_normal_(input: Tensor, mean: float = 1, std: float = 2, *, generator: Any = None) -> Tensor:
    """Fill with the exponentials of normal draws."""
    return input.normal_(mean, std, generator=generator).exp_()


def to_dense(input: Tensor) -> Tensor:
    """Return the tensor itself, unless it is sparse."""
    return input


def resize(input: Tensor, *sizes: Any) -> Tensor:
    """Return `reshape`, under its old name."""
    return input.reshape(*sizes)


def resize_as(input: Tensor, tensor: Tensor) -> Tensor:
    """Return `reshape_as`, under its old name."""
    return input.reshape(tensor.shape)
