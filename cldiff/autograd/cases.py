"""Evaluating one function at many points from the host: as one batch, or else one by one."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from cldiff.builder.ops import Op
from cldiff.execution import submission
from cldiff.graph.host import Array
from cldiff.ops.options import hosted
from cldiff.ops.tensor import Tensor
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, recording, select
from cldiff.tensors.core import unwrap, write
from cldiff.transforms.mapping import Batch

Evaluation = Callable[..., Sequence[Value]]


class Batching(enum.Enum):
    """When the points make one batch."""

    NEVER = enum.auto()
    IF_POSSIBLE = enum.auto()
    ALWAYS = enum.auto()


def evaluated(
    function: Evaluation, arguments: Iterable[tuple[Tensor, Array]], batching: Batching
) -> list[Array]:
    """Return a float64 matrix for each result, with a row for each point.

    An argument is a tensor, whose shape and dtype it takes, and a matrix with a row for each point.
    """
    arrays = [x.astype(like.dtype.numpy).reshape(len(x), *like._shape) for like, x in arguments]
    if batching is not Batching.NEVER:
        try:
            return _in_one_batch(function, arrays)
        except Exception:
            # If batching is not to blame, the loop meets the same error.
            if batching is Batching.ALWAYS:
                raise
    # Every evaluation has the same graph, so only the first builds kernels.
    points = zip(*arrays, strict=True)
    found = [_started(function(*(hosted(np.array(x)) for x in point))) for point in points]
    results, width = submission.read_all([x for row in found for x in row]), len(found[0])
    return [_matrix(np.array(results[at::width])) for at in range(width)]


@contextmanager
def holding(tensors: Sequence[Tensor], values: Sequence[Value]) -> Iterator[None]:
    """Change tensors for a block: in place, so that a function that closes over them sees that."""
    originals = {x._storage: x._storage.value for x in tensors}
    try:
        with recording(False):
            before = [*map(unwrap, tensors)]
            for tensor, old, new in zip(tensors, before, values, strict=True):
                if regime.batch is not None:
                    regime.batch.adopt(tensor._storage)
                if len(originals) < len(tensors):  # One alias must not undo another's change.
                    new = select(new.equals(old), unwrap(tensor), new)
                write(tensor, new)
        yield
    finally:
        for storage, value in originals.items():
            storage.replace(value)


def _in_one_batch(function: Evaluation, arrays: Sequence[Array]) -> list[Array]:
    batch = Batch(len(arrays[0]))
    with batch.entered():
        values = function(*[batch.example_of(hosted(x)) for x in arrays])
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
