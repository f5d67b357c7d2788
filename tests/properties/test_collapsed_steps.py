"""However a view is reached, its steps stay few and name the right elements. No kernel runs."""

import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import cldiff
from cldiff.tensors.aliasing import Expand, Linear, Permute, Reshape, Slice


def follow(steps, array):
    for step in steps:
        match step:
            case Reshape(shape):
                array = array.reshape(shape)
            case Permute(order):
                array = array.transpose(order)
            case Expand(shape):
                array = np.broadcast_to(array, shape)
            case Slice(axis, start, length, pace):
                array = array.take(start + pace * np.arange(length), axis)
            case Linear(rows, shape):
                grid = np.indices(shape)
                places = tuple(np.tensordot(row.factors, grid, 1) + row.constant for row in rows)
                count = np.unique(np.ravel_multi_index(places, array.shape)).size
                assert step.may_overlap or count == grid[0].size
                array = array[places]
    return array


def some_view(choices, x, array):
    """Take the same view of a tensor and of an array."""
    axis = choices.randrange(x.ndim)
    size, before = x.shape[axis], (slice(None),) * axis
    order = choices.sample(range(x.ndim), x.ndim)
    factor = choices.choice([d for d in range(1, size + 1) if size % d == 0])
    match choices.choice("pppmmmssscdeu"):
        case "p":
            return x.permute(order), array.transpose(order)
        case "m" if axis and x.stride(axis - 1) == size * x.stride(axis):
            return (merged := x.flatten(axis - 1, axis)), array.reshape(merged.shape)
        case "s" if x.ndim < 6:
            return (split := x.unflatten(axis, (factor, -1))), array.reshape(split.shape)
        case "c" if size > 3:
            key = (*before, slice(choices.randrange(2), None, choices.choice([1, 1, 1, 2])))
            return x[key], array[key]
        case "d" if axis and size == x.shape[0] > 1:
            return x.diagonal(1, 0, axis), array.diagonal(1, 0, axis)
        case "e":
            return x.expand(2, *x.shape)[1], array
        case "u" if size > 2 and x.ndim < 6 and array.size < 2000:
            return x.unfold(axis, 2, 1), sliding_window_view(array, 2, axis)
    return (x.squeeze(), array.squeeze()) if array.size > 1 else (x, array)


@pytest.mark.parametrize("way", ["recorded", "no_grad", "detached"])
@pytest.mark.parametrize("seed", range(8))
def test_a_long_chain_of_views_keeps_few_steps(seed, way):
    choices = random.Random(seed)
    order = choices.sample(range(4), 4)
    whole = np.arange(2 * 3 * 6 * 12, dtype=np.float32).reshape(2, 3, 6, 12).transpose(order)
    # The result of an operation takes its input's strides, so reshapes do not follow its shape.
    x, array = cldiff.tensor(whole.transpose(np.argsort(order))).permute(order).exp(), whole
    storage = x._storage
    with cldiff.set_grad_enabled(way != "no_grad"):
        for _ in range(200):
            x, array = some_view(choices, x.detach() if way == "detached" else x, array)
            assert x._storage is storage and len(x._steps) <= 24
            np.testing.assert_array_equal(follow(x._steps, whole), array, strict=True)
