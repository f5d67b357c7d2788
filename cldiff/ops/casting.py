"""Autocast: which operation runs in which type, and the casts of its operands.

The casts are ordinary nodes ahead of the operation, which then runs with autocast off. So a trace
or a plan depends on autocast only through the dtypes in its key, and gradients keep those dtypes.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from cldiff.dtypes import DType, float32, float64, promote_types
from cldiff.tape.value import autocasting, mode
from cldiff.tensors.core import TensorCore

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Policy(enum.Enum):
    """What autocast does to an operation's floating operands."""

    LOW = enum.auto()
    FLOAT32 = enum.auto()
    WIDEST = enum.auto()
    # Nothing, but its parts follow their own policies.
    BY_PARTS = enum.auto()
    REFUSED = enum.auto()


# `sweep` is a recurrent layer, and `advanced` a recurrent cell.
_LOW = """
    addbmm addmm baddbmm bmm convolution linear matmul mm prelu scaled_dot_product_attention sweep
    vecdot
"""
_LOSSES = """
    binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy ctc_loss
    hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss
    multilabel_margin_loss nll_loss poisson_nll_loss smooth_l1_loss soft_margin_loss
    triplet_margin_loss
"""
_ON_A_CPU = {
    Policy.LOW: _LOW,
    Policy.FLOAT32: f"""
        {_LOSSES} adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy cdist
        cholesky cholesky_ex cholesky_inverse cholesky_solve cond eigh eigvalsh grid_sample
        householder_product inv inv_ex lstsq lu_solve matrix_rank max_pool3d max_unpool2d
        max_unpool3d nanquantile pinv prod qr quantile reflect_pad replicate_pad solve svd svdvals
        tensorinv tensorsolve trace
    """,
    Policy.WIDEST: "advanced index_copy",
    Policy.BY_PARTS: "einsum multi_dot tensordot",
}
_ON_A_GPU = {
    Policy.LOW: f"{_LOW} addmv addr advanced einsum multi_dot mv",
    Policy.FLOAT32: f"""
        {_LOSSES} acos asin cdist cosh cosine_similarity cumprod cumsum dist erfinv exp expm1
        group_norm interpolate layer_norm log log10 log1p log2 log_softmax logsumexp matrix_norm
        norm pdist pow prod reciprocal renorm rms_norm rsqrt sinh softmax softplus sum tan
        vector_norm
    """,
    Policy.WIDEST: "bilinear cross dot grid_sample index_put scatter_add tensordot vdot",
    Policy.REFUSED: "binary_cross_entropy",
}
# Like `mode.autocast`, a pair: for a CPU, and for a GPU.
POLICIES = [
    {name: policy for policy, names in lists.items() for name in names.split()}
    for lists in (_ON_A_CPU, _ON_A_GPU)
]


def follows_autocast(operation: _Function) -> _Function:
    """Give an operation the policy of its name. With none, it and its parts keep their dtypes.

    The commonest operations spare this frame: they test `mode.autocast`, and call `with_casts`.
    """
    return _under_the_name(operation.__name__, operation)


def ignores_autocast(operation: _Function) -> _Function:
    """Return a form of an operation that, with its parts, keeps its dtypes."""
    return _under_the_name("", operation)


def _under_the_name(name: str, operation: _Function) -> _Function:
    @functools.wraps(operation)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if mode.autocast:
            return with_casts(name, operation, *arguments, **keywords)
        return operation(*arguments, **keywords)

    return cast("_Function", call)


def with_casts(name: str, operation: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call an operation on operands of the dtype that autocast gives to `name`."""
    operands = list(castable((*arguments, *named.values())))
    place = any(map(is_on_gpu, operands))
    low = mode.autocast[place] if mode.autocast and operands else None
    policy = POLICIES[place].get(name) if low else None
    if policy is Policy.BY_PARTS:
        return operation(*arguments, **named)
    if policy is Policy.REFUSED:
        raise RuntimeError(
            f"{name} is unsafe under autocast, since its gradient can overflow; pass the logits to "
            "binary_cross_entropy_with_logits or BCEWithLogitsLoss"
        )
    with autocasting(None):
        if low and policy:
            dtype = low if policy is Policy.LOW else float32
            if policy is Policy.WIDEST:
                dtype = functools.reduce(promote_types, [x.dtype for x in operands])
            arguments, named = converted((arguments, named), dtype)
        return operation(*arguments, **named)


def is_on_gpu(tensor: Any) -> bool:
    """Whether the autocast for "cuda" is the one that applies to a tensor."""
    return bool(tensor.device.device_type != "cpu")


def castable(arguments: Iterable[Any]) -> Iterator[Any]:
    """Yield the tensors that autocast may convert, looking inside lists and tuples."""
    for argument in arguments:
        if _is_castable(argument):
            yield argument
        elif isinstance(argument, (list, tuple)):
            yield from castable(argument)


def converted(argument: Any, dtype: DType, wanted: Callable[[Any], bool] | None = None) -> Any:
    """Convert the castable tensors in nested containers: all, or those that are `wanted`."""
    if _is_castable(argument):
        return argument.to(dtype) if wanted is None or wanted(argument) else argument
    if type(argument) in (list, tuple):
        return type(argument)([converted(x, dtype, wanted) for x in argument])
    if isinstance(argument, tuple) and hasattr(argument, "_make"):
        return argument._make([converted(x, dtype, wanted) for x in argument])
    if type(argument) is dict:
        return {key: converted(x, dtype, wanted) for key, x in argument.items()}
    return argument


def _is_castable(x: object) -> bool:
    return isinstance(x, TensorCore) and x.dtype.is_floating_point and x.dtype is not float64
