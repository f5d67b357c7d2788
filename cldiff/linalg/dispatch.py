"""Where a factorisation runs: as a kernel, or in LAPACK. Nothing here has a gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cldiff.dtypes import DType, Shape, int32
from cldiff.linalg import bundles, lapack, routines
from cldiff.linalg.checks import LinAlgError, common_device
from cldiff.ops.inspection import numpy
from cldiff.ops.making.construction import tensor
from cldiff.ops.tensor import Tensor
from cldiff.tensors.live import stop_capture

# With fewer matrices most lanes would idle, and a larger bundle would not stay in the cache.
FEWEST_MATRICES = 16
LARGEST_ORDER = 64
_INFO: tuple[Shape, DType] = ((), int32)


def on_host(function: Callable[..., Any], operands: Sequence[Tensor], *settings: Any) -> Any:
    """Call a function of arrays that returns one, or a tuple of them."""
    name = function.__name__
    device = common_device(name, *operands)
    stop_capture(f"linalg runs `{name}` on the host")
    arrays = [numpy(x, force=True) for x in operands]
    try:
        with np.errstate(all="ignore"):
            results = function(*arrays, *settings)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{name}: {error}") from None
    if isinstance(results, tuple):
        return tuple([tensor(np.asarray(x, order="C"), device=device) for x in results])
    return tensor(np.asarray(results, order="C"), device=device)


def _run(
    name: str, operands: Sequence[Tensor], results: Sequence[tuple[Shape, DType]], *settings: bool
) -> tuple[Tensor, ...]:
    *batch, rows, columns = operands[0]._shape
    is_small = rows == columns <= LARGEST_ORDER and operands[-1].numel()
    if not is_small or math.prod(batch) < FEWEST_MATRICES:
        return on_host(getattr(lapack, name), operands, *settings)
    stop_capture(f"linalg launches `{name}` by itself")
    return tuple(bundles.launch(getattr(routines, name), operands, tuple(results), *settings))


def _like(matrices: Tensor) -> tuple[Shape, DType]:
    return matrices._shape[-2:], matrices.dtype


def cholesky(matrices: Tensor) -> tuple[Tensor, ...]:
    """Return lower factors and `info`."""
    return _run("cholesky", [matrices], [_like(matrices), _INFO])


def lu(matrices: Tensor) -> tuple[Tensor, ...]:
    """Return packed factors, pivots and `info`."""
    return _run("lu", [matrices], [_like(matrices), (matrices._shape[-1:], int32), _INFO])


def solve(matrices: Tensor, right: Tensor) -> tuple[Tensor, ...]:
    """Return solutions and `info`. Here and below, the operands have one batch shape."""
    return _run("solve", [matrices, right], [_like(right), _INFO])


def solve_triangular(matrices: Tensor, right: Tensor, upper: bool, unit: bool) -> Tensor:
    """Return solutions for one triangle, with ones as its diagonal if `unit`."""
    return _run("solve_triangular", [matrices, right], [_like(right)], upper, unit)[0]


def cholesky_solve(factors: Tensor, right: Tensor) -> Tensor:
    """Return solutions, given lower Cholesky factors."""
    return _run("cholesky_solve", [factors, right], [_like(right)])[0]
