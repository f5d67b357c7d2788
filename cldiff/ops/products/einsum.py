"""Einstein summation: read the subscripts, line the operands up, and contract them in turn."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.graph.views import AffineRow
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import follows_autocast, with_casts
from cldiff.tape.primitives import affine, contract, permute, reduce, reshape
from cldiff.tape.value import Value, mode
from cldiff.tensors.core import unwrap, wrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

# A letter, or for an axis under an ellipsis its distance from the ellipsis's end.
Label = str | int

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@follows_autocast
def einsum(equation: str, *operands: Any) -> Tensor:
    """Sum products of the operands' elements as `equation` says, such as "ij,jk->ik"."""
    if not isinstance(equation, str):
        raise TypeError("einsum: the equation must be a string; sublists are not supported")
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    require_tensor("einsum", *operands)
    left_side, arrow, right_side = equation.replace(" ", "").partition("->")
    terms = left_side.split(",")
    if len(terms) != len(operands):
        raise RuntimeError(
            f"einsum: {equation!r} is for {len(terms)} operands, but got {len(operands)}"
        )
    inputs = [_input_labels(term, x.ndim) for term, x in zip(terms, operands, strict=True)]
    output = _output_labels(right_side if arrow else None, inputs)
    return wrap(sum_products("einsum", [unwrap(x) for x in operands], inputs, output))


def _split(term: str) -> tuple[str, str | None, str]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise RuntimeError(f"einsum: {term!r} must be letters, with at most one ellipsis")
    return match[1], match[2], match[3]


def _input_labels(term: str, rank: int) -> list[Label]:
    before, ellipsis, after = _split(term)
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not ellipsis):
        raise RuntimeError(f"einsum: {term!r} does not fit an operand of {rank} dimensions")
    return [*before, *range(-hidden, 0), *after]


def _output_labels(term: str | None, inputs: Sequence[Sequence[Label]]) -> list[Label]:
    uses = Counter(label for labels in inputs for label in labels)
    hidden = sorted(label for label in uses if isinstance(label, int))
    if term is None:
        return [
            *hidden,
            *sorted(x for x, count in uses.items() if isinstance(x, str) and count == 1),
        ]
    before, ellipsis, after = _split(term)
    for letter, count in Counter(before + after).items():
        if count > 1 or letter not in uses:
            raise RuntimeError(
                f"einsum: the output subscript {letter} must appear once, and in some operand"
            )
    return [*before, *(hidden if ellipsis else ()), *after]


def sum_products(
    operation: str,
    operands: Sequence[Value],
    inputs: Sequence[Sequence[Label]],
    output: Sequence[Label],
) -> Value:
    """Multiply operands whose axes have labels, and sum over the labels that `output` lacks."""
    order = list(dict.fromkeys([*output, *(label for labels in inputs for label in labels)]))
    aligned = [
        _align(operation, x, labels, order) for x, labels in zip(operands, inputs, strict=True)
    ]
    for axis, label in enumerate(order):
        if len(sizes := {x.shape[axis] for x in aligned} - {1}) > 1:
            raise RuntimeError(
                f"{operation}: subscript {label} has the sizes {sorted(sizes)}, which do not match"
            )
    summed = range(len(output), len(order))
    # As in PyTorch, summing integers along an axis that no other operand has gives int64.
    owners = [sum(x.shape[axis] != 1 for x in aligned) for axis in summed]
    sums_alone = 1 in owners or (len(aligned) == 1 and bool(summed))
    if sums_alone and not any(x.dtype.is_floating_point for x in aligned):
        aligned = [x.cast(dtypes.int64) for x in aligned]
    result, *waiting = aligned
    while waiting:
        other = waiting.pop(0)
        finished = [axis for axis in summed if all(x.shape[axis] == 1 for x in waiting)]
        result = _contract_pair(operation, result, other, finished)
    return reshape(reduce(Op.ADD, result, summed), result.shape[: len(output)])


def _align(operation: str, x: Value, labels: Sequence[Label], order: Sequence[Label]) -> Value:
    """Give `x` one axis for each label of `order`. A repeated label takes the diagonal."""
    sizes = dict(zip(labels, x.shape, strict=True))
    shape = tuple(sizes.get(label, 1) for label in order)
    if len(sizes) == len(labels):
        return reshape(permute(x, tuple(labels.index(y) for y in order if y in sizes)), shape)
    if x.shape != tuple(sizes[label] for label in labels):
        raise RuntimeError(f"{operation}: a repeated subscript has different sizes in {x.shape}")
    return affine(x, [AffineRow(tuple(int(y == label) for y in order)) for label in labels], shape)


def _contract_pair(operation: str, left: Value, right: Value, axes: Sequence[int]) -> Value:
    shared = [axis for axis in axes if left.shape[axis] != 1 and right.shape[axis] != 1]
    if shared and mode.autocast:  # On a CPU, only the steps that are matrix products are cast.
        left, right = with_casts("bmm", lambda *pair: [*map(unwrap, pair)], wrap(left), wrap(right))
    if shared and left.dtype is not right.dtype:
        raise RuntimeError(
            f"{operation}: expected operands of one dtype, "
            f"but got {left.dtype.name} and {right.dtype.name}"
        )
    dtype = dtypes.promote_types(left.dtype, right.dtype)
    if shared and dtype is dtypes.bool_:
        raise NotImplementedError(f"{operation}: not implemented for bool tensors")
    # An axis that only one operand has is summed first, which is less work.
    alone = [axis for axis in axes if axis not in shared]
    left, right = (reduce(Op.ADD, x.cast(dtype), alone) for x in (left, right))
    return contract(left, right, shared) if shared else left * right
