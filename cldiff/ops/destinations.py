"""`out=`, for the package's functions. Methods, operators and layers call the plain operations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cldiff.ops.arguments import assign
from cldiff.tape.value import autocasting, mode
from cldiff.tensors.core import TensorCore, unwrap

# These make their result with the dtype and the device of `out`.
_MAKERS = "arange empty eye full linspace logspace ones rand randint randn randperm zeros"
_OTHERS = """
    abs absolute acos acosh add addbmm addcdiv addcmul addmm addmv addr all amax amin aminmax angle
    any argmax argmin asin asinh atan atan2 atanh baddbmm bernoulli bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor bmm bucketize cat ceil clamp clamp_max
    clamp_min column_stack copysign cos cosh cross cummax cummin cumprod cumsum deg2rad diag diff
    digamma div dot dstack eq erf erfc erfinv exp exp2 expm1 float_power floor floor_divide fmax
    fmin fmod frac frexp gather gcd ge gt heaviside histc histogram hstack hypot i0 igamma igammac
    index_add index_reduce index_select inner kron kthvalue lcm ldexp le lerp lgamma log log10 log1p
    log2 logaddexp logaddexp2 logcumsumexp logical_and logical_not logical_or logical_xor logit
    logsumexp lt masked_select matmul max maximum mean median min minimum mm mode msort mul
    multinomial mv mvlgamma nan_to_num nanmean nanmedian nanquantile nansum ne neg nextafter nonzero
    norm normal outer polygamma pow prod quantile rad2deg reciprocal remainder renorm round rsqrt
    searchsorted sigmoid sign signbit sin sinc sinh softmax sort sqrt square stack std sub sum take
    take_along_dim tan tanh tensordot topk tril triu true_divide trunc var vdot vstack where xlogy
"""


def accept_out(namespace: dict[str, Any], names: str = f"{_MAKERS} {_OTHERS}") -> None:
    """Replace a module's functions that take `out=` in PyTorch, under each of their names."""
    replaced = {
        id(namespace[name]): _with_out(namespace[name], namespace["__name__"], name)
        for name in names.split()
    }
    namespace.update({name: replaced[id(x)] for name, x in namespace.items() if id(x) in replaced})


def _with_out(operation: Callable[..., Any], module: str, name: str) -> Callable[..., Any]:
    is_maker = name in _MAKERS.split()

    @functools.wraps(operation)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if not keywords:
            return operation(*arguments)
        if (out := keywords.pop("out", None)) is None:
            return operation(*arguments, **keywords)
        if is_maker and isinstance(out, TensorCore):
            keywords = {"dtype": out.dtype, "device": unwrap(out).device} | keywords
        with autocasting(None):
            return _delivered(name, operation(*arguments, **keywords), out)

    # Where `pickle` will find it.
    function.__module__, function.__qualname__ = module, name
    return function


def _delivered(name: str, result: Any, out: Any) -> Any:
    if isinstance(result, tuple):
        if not isinstance(out, (tuple, list)) or len(out) != len(result):
            raise TypeError(f"{name}: out must be a tuple of {len(result)} tensors")
        parts = [_delivered(name, *pair) for pair in zip(result, out, strict=True)]
        return getattr(result, "_make", tuple)(parts)
    if not isinstance(out, TensorCore):
        raise TypeError(f"{name}: out must be a tensor, not {type(out).__name__}")
    if mode.recording and (result.requires_grad or out.requires_grad):
        raise RuntimeError(
            f"{name}: functions with out= don't support automatic differentiation, but one of "
            "the arguments requires grad"
        )
    target: Any = out
    if out._shape != result._shape and result.dtype.category <= out.dtype.category:
        if 0 not in out._shape:
            raise RuntimeError(
                f"{name}: the result has shape {result._shape}, but out has {out._shape}; "
                "only an empty out is resized"
            )
        target.data = target.new_empty(result._shape)
    return assign(name, target, unwrap(result))
