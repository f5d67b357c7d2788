"""Counting distinct values. How many there are has to be read from the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.ops.arguments import require_tensor
from cldiff.ops.creation import full, ones, zeros
from cldiff.ops.joining import cat

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Return how often each integer from 0 up occurs, or the sum of its `weights`."""
    require_tensor("bincount", input)
    is_integer = input.dtype.category == dtypes.INTEGER
    if input.ndim != 1 or not is_integer or minlength < 0:
        raise RuntimeError("bincount: expected a vector of integers, and a minlength of 0 or more")
    if weights is None:
        weights = ones(input._shape, dtype=dtypes.int64)
    elif weights._shape != input._shape:
        raise RuntimeError(f"bincount: weights {weights._shape} do not suit input {input._shape}")
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    least, most = (
        cat([input.amin(0, True), input.amax(0, True)]).tolist() if len(input) else (0, -1)
    )
    if least < 0:
        raise RuntimeError(f"bincount: the values must not be negative, but one is {least}")
    return zeros(max(most + 1, minlength), dtype=weights.dtype).index_add(0, input.long(), weights)


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Keep one of each run of equal elements; on request, also each one's run, and its length."""
    flat = _flattened("unique_consecutive", input, dim)
    return _runs(flat, None, input, return_inverse, return_counts)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the distinct elements, ascending; on request, also where each went, and the counts."""
    ordered, order = _flattened("unique", input, dim).sort()
    return _runs(ordered, order, input, return_inverse, return_counts)


def _flattened(operation: str, input: Tensor, dim: int | None) -> Tensor:
    require_tensor(operation, input)
    if dim is not None and (input.ndim != 1 or dim not in (0, -1)):
        raise NotImplementedError(f"{operation}: dim is supported only for a vector")
    return input.detach().flatten()


def _runs(
    flat: Tensor, order: Tensor | None, input: Tensor, with_inverse: bool, with_counts: bool
) -> Any:
    is_first = cat([ones(min(len(flat), 1), dtype=dtypes.bool_), flat[1:] != flat[:-1]])
    starts = is_first.nonzero().flatten()
    results = [flat[starts]]
    if with_inverse:
        runs = is_first.cumsum(0) - 1
        results.append((runs if order is None else runs.scatter(0, order, runs)).view_as(input))
    if with_counts:
        results.append(cat([starts, full((1,), len(flat))])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Return whether each element is among `test_elements`."""
    elements, tests = (x if hasattr(x, "shape") else full((), x) for x in (elements, test_elements))
    found = (elements.unsqueeze(-1) == tests.flatten()).any(-1)
    return ~found if invert else found


def quantile(input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the value below which a fraction `q` of the elements lie, interpolating linearly."""
    ordered = (input.flatten() if dim is None else input.movedim(dim, -1)).sort()[0]
    ranks = (q if hasattr(q, "shape") else full((), q, dtype=input.dtype)) * (ordered.size(-1) - 1)
    low, high = (ordered[..., x.long().flatten()] for x in (ranks.floor(), ranks.ceil()))
    last = ordered[..., -1:]
    result = low.lerp(high, ranks.frac().flatten()).where(~last.isnan(), last).movedim(-1, 0)
    if keepdim:
        result = result.view(-1, *[1] * input.ndim) if dim is None else result.unsqueeze(dim % input.ndim + 1)
    return result if ranks.ndim else result[0]
