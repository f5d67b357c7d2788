"""Looking up rows of a table."""

from __future__ import annotations

import operator

from cldiff import dtypes
from cldiff.autograd.modes import no_grad
from cldiff.ops.arguments import require_tensor
from cldiff.ops.indexing import positions
from cldiff.ops.making.conversion import beside
from cldiff.ops.tensor import Tensor
from cldiff.tape.primitives import reshape
from cldiff.tape.value import Value, scalar, select, with_rule
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    With `max_norm`, rows that are used and longer than that are first shortened, in place.
    `sparse` is only a hint: the gradient is dense.
    """
    require_tensor("embedding", input, weight)
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: weight must have 2 dimensions, not shape {weight._shape}")
    if input.dtype is not dtypes.int64 and input.dtype is not dtypes.int32:
        raise RuntimeError(f"embedding: indices must be int64 or int32, not {input.dtype.name}")
    count, indices = weight._shape[0], beside(unwrap(input), weight)
    positions.check_on_host("embedding", indices, count)
    if max_norm is not None:
        with no_grad():
            norms = weight.norm(norm_type, 1)
            too_long = (norms > max_norm) & (_uses(input.reshape(-1), weight) > 0)
            weight.mul_((max_norm / (norms + 1e-7)).where(too_long, 1).unsqueeze(1))
    padding = None if padding_idx is None else padding_row(padding_idx, count)
    return wrap(_rows(unwrap(weight), indices, padding=padding, divided=bool(scale_grad_by_freq)))


@one_node
def _rows(table: Value, indices: Value, *, padding: int | None, divided: bool) -> Value:
    weight, listed = wrap(table), wrap(positions.flat(indices))
    rows = unwrap(weight.index_select(0, listed))
    if divided:
        uses = _uses(listed, weight).index_select(0, listed).unsqueeze(1)
        rows = with_rule(rows.alias(), _divided_rule, rows, unwrap(uses))
    if padding is not None:
        is_padding = unwrap(listed.unsqueeze(1)).equals(scalar(padding, indices.dtype))
        rows = with_rule(rows.alias(), _masked_rule, rows, is_padding)
    return reshape(rows, (*indices.shape, table.shape[1]))


def padding_row(padding_idx: int, count: int) -> int:
    """Return a table's padding row, counted from the front."""
    padding_idx = operator.index(padding_idx)
    if not -count <= padding_idx < count:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is not among {count} rows")
    return padding_idx % count


def _uses(indices: Tensor, weight: Tensor) -> Tensor:
    return weight.new_zeros(len(weight)).index_add(0, indices, weight.new_ones(len(indices)))


def _divided_rule(grad: Value, result: Value, rows: Value, uses: Value) -> tuple[Value, None]:
    return grad / uses, None


def _masked_rule(grad: Value, result: Value, rows: Value, padding: Value) -> tuple[Value, None]:
    return select(padding, 0, grad), None
