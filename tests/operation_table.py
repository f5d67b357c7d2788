"""One table of operations: cldiff's spelling, NumPy's or SciPy's, and inputs for both."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import signal, spatial, special

import cldiff
from cldiff.nn import functional as F
from cldiff.tape import primitives
from cldiff.tensors.core import unwrap, wrap


class Row(NamedTuple):
    name: str
    ours: Callable
    reference: Callable
    inputs: tuple


def row(name, reference, *inputs):
    """Return a row for cldiff's function of this name."""
    return Row(name, getattr(cldiff, name), reference, inputs)


def call(name, ours, reference, *inputs):
    return Row(name, ours, reference, inputs)


def same(name, function, *inputs):
    """Return a row that is spelled alike for tensors and arrays."""
    return Row(name, function, function, inputs)


def uniform(*shape, low=-2.0, high=2.0):
    return RANDOM.uniform(low, high, shape).astype(np.float32)


def written(x, key, new):
    x = x * 1
    x[key] = new
    return x


def added_at(x, key, new):
    x = x.copy()
    np.add.at(x, key, new)
    return x


def windows(x):
    """Gather the 2x2 windows of images along two last axes."""
    return np.lib.stride_tricks.sliding_window_view(x, (2, 2), (-2, -1))[..., ::2, ::2, :, :]


RANDOM = np.random.default_rng(0)
X, Y, Z = uniform(3, 4), uniform(3, 4), uniform(3, 4)
ROW, COLUMN, MATRIX, SQUARE = uniform(4), uniform(3, 1), uniform(4, 2), uniform(3, 3)
CUBE, BATCH, IMAGES = uniform(2, 3, 4), uniform(2, 4, 2), uniform(1, 2, 4, 4)
POSITIVE, ABOVE_ONE = uniform(3, 4, low=0.5), uniform(3, 4, low=1.3)
INSIDE_ONE, CHANCE = uniform(3, 4, low=-0.8, high=0.8), uniform(3, 4, low=0.2, high=0.8)
WITH_ZEROS = X * np.float32([[1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])
INTEGERS, DIVISORS = RANDOM.integers(-9, 10, (3, 4)), np.array([4, -4, 3, -1])
COUNTS, MASK = RANDOM.integers(0, 5, (3, 4)), X > 0
PICKS, PLACES = np.array([2, 2, 0, 1, 2]), np.array([[3, 3], [0, 2], [1, 0]])
DISTINCT, ROWS = np.array([[3, 1], [0, 2], [1, 0]]), np.arange(3)[:, None]

EXPONENTIAL = [
    *(row(name, getattr(np, name), X) for name in ("exp", "exp2", "expm1", "square")),
    *(row(name, getattr(np, name), POSITIVE) for name in ("log", "log2", "log10", "log1p")),
    *(row(name, getattr(np, name), POSITIVE) for name in ("sqrt", "reciprocal")),
    *(row(name, getattr(special, name), X) for name in ("erf", "erfc")),
    row("rsqrt", lambda x: x**-0.5, POSITIVE),
    row("sigmoid", special.expit, X),
    row("logit", special.logit, CHANCE),
    row("logaddexp", np.logaddexp, X, Y),
    row("xlogy", special.xlogy, X, POSITIVE),
    *(same(f"power {y}", lambda x, y=y: x**y, POSITIVE) for y in (0, 2, 3, 0.5, -1, -2, 1.7)),
    same("power of tensors", operator.pow, POSITIVE, X),
    same("power of a number", lambda x: 1.5**x, X),
]

TRIGONOMETRIC = [
    *(row(name, getattr(np, name), X) for name in ("sin", "cos", "arctan", "sinc", "deg2rad")),
    *(row(name, getattr(np, name), X) for name in ("sinh", "cosh", "tanh", "arcsinh", "rad2deg")),
    *(row(name, getattr(np, name), INSIDE_ONE) for name in ("tan", "arcsin", "arccos", "arctanh")),
    row("arccosh", np.arccosh, ABOVE_ONE),
    *(row(name, getattr(np, name), X, Y) for name in ("arctan2", "hypot")),
]

ARITHMETIC = [
    same("add", operator.add, X, ROW),
    same("subtract", operator.sub, COLUMN, X),
    same("multiply", operator.mul, COLUMN, ROW),
    same("divide", operator.truediv, X, POSITIVE),
    same("floor divide", operator.floordiv, X, Y),
    same("modulo", operator.mod, X, Y),
    *(row(name, getattr(np, name), X) for name in ("negative", "abs", "sign", "signbit")),
    *(row(name, getattr(np, name), X) for name in ("floor", "ceil", "trunc", "round")),
    *(row(name, getattr(np, name), X, Y) for name in ("fmod", "copysign", "maximum", "minimum")),
    *(row(name, getattr(np, name), X, Y) for name in ("fmax", "fmin")),
    row("frac", lambda x: np.modf(x)[0], X),
    row("addcmul", lambda x, y, z: x + y * z, X, Y, Z),
    row("addcdiv", lambda x, y, z: x + y / z, X, Y, POSITIVE),
    row("lerp", lambda x, y, weight: x + weight * (y - x), X, Y, CHANCE),
    row("clip", np.clip, X, -CHANCE, POSITIVE),
    row("clamp_min", np.maximum, X, Y),
    row("clamp_max", np.minimum, X, Y),
    row("where", np.where, MASK, X, Y),
    call("masked_fill", lambda x, y: x.masked_fill(y, 3), lambda x, y: np.where(y, 3, x), Y, MASK),
]

LOGIC = [
    *(same(name, getattr(operator, name), INTEGERS, COUNTS) for name in ("eq", "ne", "lt")),
    *(same(name, getattr(operator, name), INTEGERS, COUNTS) for name in ("le", "gt", "ge")),
    *(same(name, getattr(operator, name), INTEGERS, COUNTS) for name in ("and_", "or_", "xor")),
    *(
        same(name, getattr(operator, name), INTEGERS, COUNTS)
        for name in ("lshift", "rshift", "pow")
    ),
    *(same(name, getattr(operator, name), INTEGERS, DIVISORS) for name in ("floordiv", "mod")),
    *(row(f"logical_{y}", getattr(np, f"logical_{y}"), COUNTS, MASK) for y in ("and", "or", "xor")),
    row("logical_not", np.logical_not, COUNTS),
    same("invert", operator.invert, INTEGERS),
    same("any", lambda x: x.any(1), MASK),
    same("all", lambda x: x.all(0), COUNTS),
    row("count_nonzero", np.count_nonzero, COUNTS),
]

REDUCTIONS = [
    same("sum", lambda x: x.sum(axis=(0, 2), keepdims=True), CUBE),
    same("mean", lambda x: x.mean(1), X),
    same("prod", lambda x: x.prod(1), WITH_ZEROS),
    same("max", lambda x: x.max(), X),
    same("argmax", lambda x: x.argmax(1), X),
    same("argmin", lambda x: x.argmin(), X),
    call("min along", lambda x: x.min(1).values, lambda x: x.min(1), X),
    call("amin", lambda x: x.amin(1), lambda x: x.min(1), X),
    call("var", lambda x: x.var(1), lambda x: x.var(1, ddof=1), X),
    call("std", lambda x: x.std(1, correction=0), lambda x: x.std(1), X),
    row("norm", np.linalg.norm, X),
    call("norm 3", lambda x: x.norm(3, 1), lambda x: np.linalg.norm(x, 3, 1), X),
    call("logsumexp", lambda x: x.logsumexp(1), lambda x: special.logsumexp(x, 1), X),
]

ORDERED = [
    same("cumsum", lambda x: x.cumsum(1), X),
    same("cumprod", lambda x: x.cumprod(1), WITH_ZEROS),
    call("cummax", lambda x: x.cummax(1).values, lambda x: np.maximum.accumulate(x, 1), X),
    row("diff", np.diff, X),
    call("sort", lambda x: x.sort().values, np.sort, X),
    row("argsort", np.argsort, X),
    call("topk", lambda x: x.topk(2).values, lambda x: np.sort(x)[:, :1:-1], X),
    row("unique", np.unique, INTEGERS),
    row("bincount", np.bincount, PICKS),
    row("isin", np.isin, INTEGERS, DIVISORS),
    call("quantile", lambda x: x.quantile(0.4, 1), lambda x: np.quantile(x, 0.4, 1), X),
    row("searchsorted", np.searchsorted, np.array([-4, 0, 0, 3, 7]), INTEGERS),
]

PRODUCTS = [
    same("matmul", operator.matmul, CUBE, MATRIX),
    row("bmm", np.matmul, CUBE, BATCH),
    row("mv", np.matmul, X, ROW),
    row("outer", np.outer, ROW, COLUMN[:, 0]),
    row("addmm", lambda x, y, z: x + y @ z, COLUMN, X, MATRIX),
    row("trace", np.trace, X),
    row("cdist", spatial.distance.cdist, X, Y),
    call(
        "einsum",
        lambda *operands: cldiff.einsum("ii,...ij,j->i...", *operands),
        lambda *operands: np.einsum("ii,...ij,j->i...", *operands),
        *(SQUARE, CUBE, ROW),
    ),
]

REARRANGING = [
    same("reshape", lambda x: x.T.reshape(2, 6), X),
    same("slices", lambda x: x[None, 1:, ..., ::2], CUBE),
    same("diagonal", lambda x: x.diagonal(1), X),
    call("permute", lambda x: x.permute(2, 0, 1), lambda x: x.transpose(2, 0, 1), CUBE),
    call("expand", lambda x: x.expand(3, 4), lambda x: np.broadcast_to(x, (3, 4)), COLUMN),
    call("flip", lambda x: x.flip(1), lambda x: np.flip(x, 1), X),
    call("roll", lambda x: x.roll(1, 1), lambda x: np.roll(x, 1, 1), X),
    call("repeat", lambda x: x.repeat(2, 1), lambda x: np.tile(x, (2, 1)), X),
    call("repeat_interleave", lambda x: x.repeat_interleave(2, 0), lambda x: x.repeat(2, 0), X),
    call("cat", lambda *parts: cldiff.cat(parts, 1), lambda *parts: np.hstack(parts), X, COLUMN),
    call("stack", lambda *parts: cldiff.stack(parts), lambda *parts: np.stack(parts), X, Y),
    call("chunk", lambda x: x.chunk(2, 1)[1], lambda x: np.split(x, 2, 1)[1], X),
    call("pad", lambda x: F.pad(x, (2, -1)), lambda x: np.pad(x, [(0, 0), (2, 0)])[:, :-1], X),
    *(row(name, getattr(np, name), X) for name in ("tril", "triu")),
    row("diag", np.diag, ROW),
    call("barrier", lambda x: wrap(primitives.barrier(unwrap(x))), np.copy, X),
]

INDEXING = [
    same("rows", operator.getitem, X, PICKS),
    same("mask", operator.getitem, Y, MASK),
    same("write a slice", lambda x, y: written(x, np.s_[:, 1:2], y), X, COLUMN),
    call("gather", lambda x, y: x.gather(1, y), lambda x, y: x[ROWS, y], X, PLACES),
    call(
        "scatter",
        lambda x, index, y: x.scatter(1, index, y),
        lambda x, index, y: written(x, (ROWS, index), y),
        *(X, DISTINCT, Y[:, :2]),
    ),
    call(
        "scatter_add",
        lambda x, index, y: x.scatter_add(1, index, y),
        lambda x, index, y: added_at(x, (ROWS, index), y),
        *(uniform(3, 6), PLACES, Y[:, :2]),
    ),
    call("index_add", lambda x, *rest: x.index_add(0, *rest), added_at, X, PICKS, uniform(5, 4)),
    row("nonzero", np.argwhere, MASK),
]

NETWORKS = [
    row("relu", lambda x: np.maximum(x, 0), X),
    call("softmax", lambda x: x.softmax(1), lambda x: special.softmax(x, 1), X),
    call("log_softmax", lambda x: x.log_softmax(1), lambda x: special.log_softmax(x, 1), X),
    call("gelu", F.gelu, lambda x: x * special.ndtr(x), X),
    call("max_pool2d", lambda x: F.max_pool2d(x, 2), lambda x: windows(x).max((-2, -1)), IMAGES),
    row("conv2d", lambda x, y: signal.correlate(x, y, "valid"), IMAGES, uniform(1, 2, 3, 3)),
    call(
        "layer_norm",
        lambda x: F.layer_norm(x, [4]),
        lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
        X,
    ),
]

CASTS = [call("double", lambda x: x.double().float(), np.copy, X)]

FAMILIES = {
    "exponential": EXPONENTIAL,
    "trigonometric": TRIGONOMETRIC,
    "arithmetic": ARITHMETIC,
    "logic": LOGIC,
    "reductions": REDUCTIONS,
    "ordered": ORDERED,
    "products": PRODUCTS,
    "rearranging": REARRANGING,
    "indexing": INDEXING,
    "networks": NETWORKS,
    "casts": CASTS,
}
