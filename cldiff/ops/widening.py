"""Composite operations on half tensors, which compute in float32 and round only their results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cldiff.dtypes import DType, float32
from cldiff.ops.arguments import result_type
from cldiff.tensors.core import TensorCore

_Function = TypeVar("_Function", bound=Callable[..., Any])


def rounds_once(function: _Function) -> _Function:
    """Run an operation in float32 if it is given a half tensor, or a half dtype by keyword.

    Its floating results take that dtype, or else the common one of its floating arguments.
    It must write into no argument, and return none.
    """

    @functools.wraps(function)
    def operation(*arguments: Any, **keywords: Any) -> Any:
        for x in arguments:
            if isinstance(x, TensorCore) and x._storage.value.dtype.is_half:
                return _in_float32(function, arguments, keywords)
        if keywords and any(map(_is_half, keywords.values())):
            return _in_float32(function, arguments, keywords)
        return function(*arguments, **keywords)

    return cast("_Function", operation)


def _is_half(item: Any) -> bool:
    dtype = item.dtype if isinstance(item, TensorCore) else item
    return isinstance(dtype, DType) and dtype.is_half


def _in_float32(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    given: list[Any] = [x for x in (*arguments, *keywords.values()) if isinstance(x, TensorCore)]
    dtype = keywords.get("dtype") or result_type(*[x for x in given if x.dtype.is_floating_point])
    results = function(*map(_widened, arguments), **{k: _widened(x) for k, x in keywords.items()})
    return _rounded(results, dtype) if _is_half(dtype) else results


def _widened(item: Any) -> Any:
    if not _is_half(item):
        return item
    return float32 if isinstance(item, DType) else item.to(float32)


def _rounded(result: Any, dtype: DType) -> Any:
    if isinstance(result, (tuple, list)):
        return getattr(result, "_make", type(result))([_rounded(x, dtype) for x in result])
    return result.to(dtype) if result.dtype.is_floating_point else result
