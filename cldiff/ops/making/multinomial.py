"""Drawing positions in proportion to their weights."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.ops.arguments import require_tensor
from cldiff.ops.indexing.positions import count_not_above
from cldiff.ops.making.generators import Generator, draw_key
from cldiff.ops.making.random import LOW_WORD, uniform_from, waiting_times, wide_bits
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives
from cldiff.tape.value import Value, binary, make, scalar, select
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draw positions from each row of weights, which need not sum to 1."""
    require_tensor("multinomial", input)
    shape, num_samples = input._shape, operator.index(num_samples)
    if len(shape) not in (1, 2) or not shape[-1] or not input.dtype.is_floating_point:
        raise RuntimeError(
            f"multinomial: expected one or more rows of float weights, not {input.dtype} {shape}"
        )
    if num_samples <= 0 or (num_samples > shape[-1] and not replacement):
        raise RuntimeError(f"multinomial: cannot draw {num_samples} from {shape[-1]} categories")
    weights, result = unwrap(input), (*shape[:-1], num_samples)
    if not replacement or num_samples == 1:
        return wrap(draw_by_race(weights, draw_key(generator), count=num_samples, shape=result))
    drawn = _draw_independently(_checked_rows(weights), num_samples, generator)
    return wrap(primitives.reshape(drawn.cast(dtypes.int64), result))


def _checked_rows(weights: Value) -> Value:
    """Return weights as a float32 matrix, in which each row's largest is 1."""
    *batch, categories = weights.shape
    weights = weights.detached().cast(weights.dtype.wide)
    weights = primitives.reshape(weights, (math.prod(batch), categories))
    largest = primitives.reduce(Op.MAX, select(weights >= 0, weights, math.inf), [1])
    valid = primitives.require((largest > 0) & (largest < math.inf), Fault.DISTRIBUTION)
    return select(valid, weights / largest, 1).cast(dtypes.float32)


@one_node
def draw_by_race(weights: Value, key: Value, *, count: int, shape: Shape) -> Value:
    """Give each category an exponential waiting time at its rate; the first to finish win."""
    weights = _checked_rows(weights)
    waits = waiting_times(uniform_from(key, weights.shape)) / weights
    # The bits of floats that are not negative have the floats' order.
    order = select(weights > 0, make(Op.BITCAST, (waits,), waits.shape, dtypes.int32), 2**31 - 1)
    keys = (order.cast(dtypes.int64) << 32) | primitives.iota(waits.shape, 1, dtypes.int64)
    first = primitives.reduce(Op.MIN, keys, [1]) if count == 1 else primitives.smallest(keys, count)
    return primitives.reshape(first & LOW_WORD, shape)


def _draw_independently(weights: Value, count: int, generator: Generator | None) -> Value:
    """Search running totals. They are integers, so rounding never gives a zero weight a share."""
    rows, categories = weights.shape
    # Totals far below 2**63 keep the remainder of random bits even.
    unit = scalar(2.0 ** (48 - categories.bit_length()), weights.dtype)
    totals = primitives.scan(Op.ADD, (weights * unit).cast(dtypes.int64), 1)
    whole = primitives.take_slice(totals, 1, categories - 1, 1).maximum(1)
    return count_not_above(totals, binary(Op.FMOD, wide_bits((rows, count), generator), whole))
