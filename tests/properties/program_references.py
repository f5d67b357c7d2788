"""What the random programs' NumPy side needs beyond NumPy.

Its arrays are complex. A tiny imaginary part carries a directional derivative through a program,
views and in-place writes included, which gives a reference for gradients too.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

STEP = 1e-20


def amax(x, axes):
    attains = np.isclose(x.real, x.real.max(axes, keepdims=True), rtol=0, atol=1e-12)
    return (x * attains).sum(axes, keepdims=True) / attains.sum(axes, keepdims=True)


def softmax(x, axis):
    grown = np.exp(x - x.real.max(axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


def convolve(x, weight, stride, padding):
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    patches = sliding_window_view(padded, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwij,ocij->nohw", patches, weight)


def spread(x, weight, stride):
    """A transposed convolution of each row."""
    reach = (x.shape[-1] - 1) * stride + 1
    result = np.zeros((*x.shape[:-1], reach + weight.size - 1), x.dtype)
    for start, factor in enumerate(weight.ravel()):
        result[..., start : start + reach : stride] += x * factor
    return result


def windows(x, size, step, margin=0, padding=0):
    """Windows along the last axis, which gains a margin first."""
    margins = [(0, 0)] * (x.ndim - 1) + [(margin, margin)]
    padded = np.pad(x, margins, constant_values=padding) if margin else x
    return sliding_window_view(padded, size, -1)[..., ::step, :]


def adaptive_mean(x, count):
    length = x.shape[-1]
    pieces = (x[..., at * length // count : -(-(at + 1) * length // count)] for at in range(count))
    return np.stack([piece.mean(-1) for piece in pieces], -1)


def diagonal(x):
    view = x.diagonal(0, 0, -1)
    view.flags.writeable = x.flags.writeable
    return view


def add_into(x, amount):
    """Write as no_grad does, which may also write to a leaf."""
    x += amount.real


_HELPERS = (amax, softmax, convolve, spread, windows, adaptive_mean, diagonal, add_into)
REFERENCE_NAMES = {"np": np, "inf": np.inf, "nan": np.nan} | {f.__name__: f for f in _HELPERS}
# Sizes that cldiff is given in other types.
REFERENCE_NAMES |= dict.fromkeys(("int32", "int64", "tensor"), int)
