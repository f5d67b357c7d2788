"""Arrays with automatic differentiation, spelled like PyTorch, on any OpenCL device."""

# The lists are packed, since a name a line would run to seven hundred lines.
# ruff: noqa: I001, RUF022
# fmt: off

import typing as _typing
from math import e, inf, nan, pi

from cldiff import (
    accelerator, autograd, backends, cuda, distributed, errors, kernel, nn,
    optim, special, testing, utils,
)
from cldiff.autograd.debugging import debug_mode, is_anomaly_enabled
from cldiff.autograd.modes import (
    enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled,
)
from cldiff.backends import (
    are_deterministic_algorithms_enabled, get_num_threads, set_num_threads,
    use_deterministic_algorithms,
)
from cldiff.capture import CompileWarning as CompileWarning
from cldiff.capture import compile as compile
from cldiff.checkpoints import load, save
from cldiff.compiler.target import get_float32_matmul_precision, set_float32_matmul_precision
from cldiff.dtypes import (
    DType as dtype, bfloat16, bool_ as _bool, float16, float32, float64, int8, int16, int32, int64,
    promote_types, uint8,
)
from cldiff.execution.pending import synchronize
from cldiff.ops.arguments import get_default_dtype, result_type, set_default_dtype
from cldiff.ops.destinations import accept_out as _accept_out
from cldiff.ops.elementwise.arithmetic import (
    add, addcdiv, addcmul, atan2, copysign, div, float_power, floor_divide, fmod, hypot, lerp,
    logaddexp, logaddexp2, mul, pow as pow, remainder, rsub, sub, true_divide, xlogy,
)
from cldiff.ops.elementwise.choosing import (
    clamp, clamp_max, clamp_min, fmax, fmin, heaviside, masked_fill, maximum, minimum, nan_to_num,
    where,
)
from cldiff.ops.elementwise.comparison import (
    allclose, bitwise_and, bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift,
    bitwise_xor, eq, equal, ge, gt, isclose, le, logical_and, logical_not, logical_or, logical_xor,
    lt, ne,
)
from cldiff.ops.elementwise.digits import frexp, gcd, lcm, ldexp, nextafter
from cldiff.ops.elementwise.real import angle, conj, isreal, real
from cldiff.ops.elementwise.unary import (
    absolute, acos, acosh, asin, asinh, atan, atanh, ceil, cos, cosh, deg2rad, erf, erfc, exp, exp2,
    expm1, floor, frac, isfinite, isinf, isnan, isneginf, isposinf, log, log10, log1p, log2, logit,
    neg, positive, rad2deg, reciprocal, round as round, rsqrt, sigmoid, sign, signbit, sin, sinc,
    sinh, sqrt, square, tan, tanh, trunc,
)
from cldiff.ops.indexing.brackets import index_put, index_put_
from cldiff.ops.indexing.gathering import (
    argwhere, gather, index_select, masked_select, nonzero, take, take_along_dim, unravel_index,
)
from cldiff.ops.indexing.scattering import (
    diagonal_scatter, index_add, index_copy, index_fill, index_reduce, masked_scatter, put, scatter,
    scatter_add, scatter_reduce, select_scatter, slice_scatter,
)
from cldiff.ops.inspection import (
    is_complex, is_floating_point, is_nonzero, is_tensor, numel, set_printoptions,
)
from cldiff.ops.interop import from_pyopencl, fusion_barrier
from cldiff.ops.limits import finfo, iinfo
from cldiff.ops.making.construction import (
    BFloat16Tensor, BoolTensor, ByteTensor, CharTensor, DoubleTensor, FloatTensor, HalfTensor,
    IntTensor, LongTensor, ShortTensor, as_tensor, from_numpy, tensor,
)
from cldiff.ops.making.conversion import clone, fill
from cldiff.ops.making.creation import (
    arange, empty, empty_like, eye, full, full_like, linspace, logspace, ones, ones_like,
    scalar_tensor, zeros, zeros_like,
)
from cldiff.ops.making.dlpack import from_dlpack
from cldiff.ops.making.generators import (
    Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state,
)
from cldiff.ops.making.multinomial import multinomial
from cldiff.ops.making.random import (
    bernoulli, normal, rand, rand_like, randint, randint_like, randn, randn_like, randperm,
)
from cldiff.ops.neural.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from cldiff.ops.neural.network import log_softmax, relu, softmax
from cldiff.ops.options import MemoryFormat as _MemoryFormat
from cldiff.ops.products.einsum import einsum
from cldiff.ops.products.matrix import matmul
from cldiff.ops.products.ranked import (
    addbmm, addmm, addmv, addr, baddbmm, bmm, cdist, cross, dot, inner, kron, mm, mv, outer, pdist,
    tensordot, trace, vdot,
)
from cldiff.ops.reducing.calculus import cumulative_trapezoid, gradient, trapezoid
from cldiff.ops.reducing.counting import (
    bincount, isin, nanquantile, quantile, unique, unique_consecutive,
)
from cldiff.ops.reducing.extremes import amax, amin, aminmax, argmax, argmin, max as max, min as min
from cldiff.ops.reducing.reductions import (
    all as all, any as any, count_nonzero, logsumexp, mean, nanmean, nansum, prod, sum as sum,
)
from cldiff.ops.reducing.samples import corrcoef, cov, histc, histogram
from cldiff.ops.reducing.scans import cummax, cummin, cumprod, cumsum, diff, logcumsumexp
from cldiff.ops.reducing.sorting import (
    argsort, bucketize, kthvalue, median, mode, msort, nanmedian, searchsorted, sort, topk,
)
from cldiff.ops.reducing.statistics import dist, norm, renorm, std, std_mean, var, var_mean
from cldiff.ops.shaping.affine import affine_view, scale, translate
from cldiff.ops.shaping.diagonals import (
    diag, diag_embed, diagflat, diagonal, tril, tril_indices, triu, triu_indices,
)
from cldiff.ops.shaping.joining import (
    block_diag, cartesian_prod, cat, column_stack, combinations, dstack, hstack, meshgrid, stack,
    vstack,
)
from cldiff.ops.shaping.rearranging import (
    flip, fliplr, flipud, repeat_interleave, roll, rot90, tile,
)
from cldiff.ops.shaping.splitting import (
    chunk, dsplit, hsplit, narrow, split, split_with_sizes, tensor_split, unbind, vsplit,
)
from cldiff.ops.shaping.views import (
    adjoint, atleast_1d, atleast_2d, atleast_3d, broadcast_shapes, broadcast_tensors, broadcast_to,
    flatten, movedim, permute, ravel, reshape, select, squeeze, swapaxes, t, transpose, unflatten,
    unsqueeze,
)
from cldiff.ops.special.bessel import i0
from cldiff.ops.special.gamma import digamma, lgamma, mvlgamma, polygamma
from cldiff.ops.special.incomplete import igamma, igammac
from cldiff.ops.special.normal import erfinv
from cldiff.ops.tensor import Tensor
from cldiff.paths import install as _install_paths
from cldiff.renamed import answer_to_old_names as _answer_to_old_names
from cldiff.runtime.devices import Device as device, devices, get_default_device, set_default_device
from cldiff.runtime.exchange import DeviceBuffer, command_queue
from cldiff.runtime.memory import (
    empty_cache, max_memory_allocated, memory_allocated, reset_peak_memory_stats,
)
from cldiff.runtime.profiling import profile
from cldiff.tensors.size import Size

if _typing.TYPE_CHECKING:  # `paths` imports these at their first use.
    from cldiff import distributions, func, linalg
    from cldiff.amp import GradScaler, autocast
    from cldiff.func import vmap
    from cldiff.runner import stand_in_for_torch

_answer_to_old_names()
_install_paths(Tensor)

contiguous_format = _MemoryFormat.contiguous_format
preserve_format = _MemoryFormat.preserve_format
channels_last = _MemoryFormat.channels_last
channels_last_3d = _MemoryFormat.channels_last_3d

# PyTorch's other spellings.
bool = _bool
int = int32
long = int64
float = float32
double = float64
half = float16
short = int16
abs = absolute
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
clip = clamp
concat = concatenate = cat
divide = div
fix = trunc
greater = gt
greater_equal = ge
less = lt
less_equal = le
moveaxis = movedim
multiply = mul
negative = neg
not_equal = ne
row_stack = vstack
sgn = sign
subtract = sub
swapdims = transpose
trapz = trapezoid

_accept_out(globals())

__version__ = "0.1.0"

# A star import must not hide Python's own names, so `sum`, `float` and the like are left out.
# Type checkers take those as exported from `sum as sum` above.
__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "CompileWarning", "DeviceBuffer",
    "DoubleTensor", "FloatTensor", "Generator", "GradScaler", "HalfTensor", "IntTensor",
    "LongTensor", "ShortTensor", "Size", "Tensor", "absolute",
    "accelerator", "acos", "acosh", "add", "addbmm", "addcdiv", "addcmul", "addmm", "addmv", "addr",
    "adjoint", "affine_view", "allclose", "amax", "amin", "aminmax", "angle", "arange", "arccos",
    "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "are_deterministic_algorithms_enabled", "argmax", "argmin", "argsort", "argwhere", "as_tensor",
    "asin", "asinh", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d", "autocast",
    "autograd", "backends", "baddbmm", "bernoulli", "bfloat16", "bincount", "bitwise_and",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "block_diag", "bmm", "broadcast_shapes", "broadcast_tensors", "broadcast_to", "bucketize",
    "cartesian_prod", "cat", "cdist", "ceil", "channels_last", "channels_last_3d", "chunk", "clamp",
    "clamp_max", "clamp_min", "clip", "clone", "column_stack", "combinations", "command_queue",
    "concat", "concatenate", "conj", "contiguous_format", "conv1d", "conv2d", "conv_transpose1d",
    "conv_transpose2d", "copysign", "corrcoef", "cos", "cosh", "count_nonzero", "cov", "cross",
    "cuda", "cummax", "cummin", "cumprod", "cumsum", "cumulative_trapezoid", "debug_mode",
    "default_generator", "deg2rad", "device", "devices", "diag", "diag_embed", "diagflat",
    "diagonal", "diagonal_scatter", "diff", "digamma", "dist", "distributed", "distributions",
    "div", "divide", "dot", "double", "dsplit", "dstack", "dtype", "e", "einsum", "empty",
    "empty_cache", "empty_like", "enable_grad", "eq", "equal", "erf", "erfc", "erfinv", "errors",
    "exp", "exp2", "expm1", "eye", "fill", "finfo", "fix", "flatten", "flip", "fliplr", "flipud",
    "float16", "float32", "float64", "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod",
    "frac", "frexp", "from_dlpack", "from_numpy", "from_pyopencl", "full", "full_like", "func",
    "fusion_barrier", "gather", "gcd", "ge", "get_default_device", "get_default_dtype",
    "get_float32_matmul_precision", "get_num_threads", "get_rng_state", "gradient", "greater",
    "greater_equal", "gt", "half", "heaviside", "histc", "histogram", "hsplit", "hstack", "hypot",
    "i0", "igamma", "igammac", "iinfo", "index_add", "index_copy", "index_fill", "index_put",
    "index_put_", "index_reduce", "index_select", "inf", "inference_mode", "initial_seed", "inner",
    "int16", "int32", "int64", "int8", "is_anomaly_enabled", "is_complex", "is_floating_point",
    "is_grad_enabled", "is_nonzero", "is_tensor", "isclose", "isfinite", "isin", "isinf", "isnan",
    "isneginf", "isposinf", "isreal", "kernel", "kron", "kthvalue", "lcm", "ldexp", "le", "lerp",
    "less", "less_equal", "lgamma", "linalg", "linspace", "load", "log", "log10", "log1p", "log2",
    "log_softmax", "logaddexp", "logaddexp2", "logcumsumexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logit", "logspace", "logsumexp", "long", "lt", "manual_seed",
    "masked_fill", "masked_scatter", "masked_select", "matmul", "max_memory_allocated", "maximum",
    "mean", "median", "memory_allocated", "meshgrid", "minimum", "mm", "mode", "moveaxis",
    "movedim", "msort", "mul", "multinomial", "multiply", "mv", "mvlgamma", "nan", "nan_to_num",
    "nanmean", "nanmedian", "nanquantile", "nansum", "narrow", "ne", "neg", "negative", "nextafter",
    "nn", "no_grad", "nonzero", "norm", "normal", "not_equal", "numel", "ones", "ones_like",
    "optim", "outer", "pdist", "permute", "pi", "polygamma", "positive", "preserve_format", "prod",
    "profile", "promote_types", "put", "quantile", "rad2deg", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm", "ravel", "real", "reciprocal", "relu",
    "remainder", "renorm", "repeat_interleave", "reset_peak_memory_stats", "reshape", "result_type",
    "roll", "rot90", "row_stack", "rsqrt", "rsub", "save", "scalar_tensor", "scale", "scatter",
    "scatter_add", "scatter_reduce", "searchsorted", "seed", "select", "select_scatter",
    "set_default_device", "set_default_dtype", "set_float32_matmul_precision", "set_grad_enabled",
    "set_num_threads", "set_printoptions", "set_rng_state", "sgn", "short", "sigmoid", "sign",
    "signbit", "sin", "sinc", "sinh", "slice_scatter", "softmax", "sort", "special", "split",
    "split_with_sizes", "sqrt", "square", "squeeze", "stack", "stand_in_for_torch", "std",
    "std_mean", "sub", "subtract", "swapaxes", "swapdims", "synchronize", "t", "take",
    "take_along_dim", "tan", "tanh", "tensor", "tensor_split", "tensordot", "testing", "tile",
    "topk", "trace", "translate", "transpose", "trapezoid", "trapz", "tril", "tril_indices", "triu",
    "triu_indices", "true_divide", "trunc", "uint8", "unbind", "unflatten", "unique",
    "unique_consecutive", "unravel_index", "unsqueeze", "use_deterministic_algorithms", "utils",
    "var", "var_mean", "vmap", "vdot", "vsplit", "vstack", "where", "xlogy", "zeros", "zeros_like",
]
