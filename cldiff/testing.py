"""Assertions for tests."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cldiff.ops.inspection import without_halves
from cldiff.ops.tensor import Tensor

__all__ = ["assert_close"]

# PyTorch's relative and absolute tolerances. Other dtypes must match exactly.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Assert that tensors, arrays or numbers, or like containers of them, are close.

    Shapes and dtypes must match. Devices need not.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    try:
        for path, found, wanted in _pairs("actual", actual, expected):
            if found.shape != wanted.shape or (check_dtype and found.dtype != wanted.dtype):
                raise AssertionError(
                    f"{path} is {found.dtype} of shape {found.shape}, "
                    f"but {wanted.dtype} of shape {wanted.shape} was expected"
                )
            usual = [_TOLERANCES.get(x.dtype.name, (0.0, 0.0)) for x in (found, wanted)]
            relative, absolute = max(usual) if rtol is None or atol is None else (rtol, atol)
            found, wanted = without_halves(found), without_halves(wanted)
            if relative or absolute or found.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, relative, absolute, equal_nan, path)
            else:
                np.testing.assert_array_equal(found, wanted, path)
    except AssertionError as error:
        raise AssertionError(msg(str(error)) if callable(msg) else msg or str(error)) from None


def _pairs(path: str, actual: Any, expected: Any) -> list[tuple[str, Any, Any]]:
    """Return the arrays at each place of two containers."""
    if isinstance(actual, (list, tuple)) and isinstance(expected, (list, tuple)):
        actual, expected = dict(enumerate(actual)), dict(enumerate(expected))
    if not (isinstance(actual, Mapping) and isinstance(expected, Mapping)):
        return [(path, _array(actual), _array(expected))]
    if actual.keys() != expected.keys():
        raise AssertionError(f"{path} has the items {list(actual)}, not {list(expected)}")
    return [y for key in actual for y in _pairs(f"{path}[{key!r}]", actual[key], expected[key])]


def _array(item: Any) -> Any:
    return item.detach().cpu().numpy() if isinstance(item, Tensor) else np.asarray(item)
