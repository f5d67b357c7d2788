"""Evaluating one function at many points from the host: as one batch, or else one by one."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence

import numpy as np

from cldiff.builder.ops import Op
from cldiff.execution import submission
from cldiff.graph.host import Array
from cldiff.ops.options import hosted
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value, recording
from cldiff.transforms.mapping import Batch

Evaluation = Callable[[Value], Sequence[Value]]


class Batching(enum.Enum):
    """When the points make one batch."""

    NEVER = enum.auto()
    IF_POSSIBLE = enum.auto()
    ALWAYS = enum.auto()


def evaluated(function: Evaluation, like: Tensor, points: Array, batching: Batching) -> list[Array]:
    """Return a float64 matrix for each result, with a row for each of `points`.

    A point is a row, which the function gets with the shape and dtype of `like`.
    """
    arrays = points.astype(like.dtype.numpy).reshape(len(points), *like._shape)
    if batching is not Batching.NEVER:
        try:
            return _in_one_batch(function, arrays)
        except Exception:
            # If batching is not to blame, the loop meets the same error.
            if batching is Batching.ALWAYS:
                raise
    # Every evaluation has the same graph, so only the first builds kernels.
    found = [_started(function(hosted(np.array(x)))) for x in arrays]
    results, width = submission.read_all([x for row in found for x in row]), len(found[0])
    return [_matrix(np.array(results[at::width])) for at in range(width)]


def _in_one_batch(function: Evaluation, arrays: Array) -> list[Array]:
    batch = Batch(len(arrays))
    with batch.entered():
        values = function(batch.example_of(hosted(arrays)))
    with recording(False):
        wholes = batch.results(values)
    del batch, values  # Whatever they refer to would be computed too.
    return [*map(_matrix, submission.read_all(_started(wholes)))]


def _started(values: Sequence[Value]) -> list[Value]:
    """Start computing values, and return them without waiting."""
    submission.compute([x for x in values if x.op is not Op.HOST])
    return [x.detached() for x in values]


def _matrix(array: Array) -> Array:
    return array.astype(np.float64).reshape(len(array), array[0].size)
