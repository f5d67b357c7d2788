"""One recurrent layer in one direction, as a loop with the input's projection taken out of it."""

from __future__ import annotations

import functools
from operator import add
from typing import Any, NamedTuple

import numpy as np

from cldiff import dtypes
from cldiff.graph.host import Array
from cldiff.nn import functional as F
from cldiff.nn.layers.cells import GATES, UPDATES, State, advanced
from cldiff.nn.utils.rnn import PackedSequence
from cldiff.ops.casting import follows_autocast
from cldiff.ops.indexing.positions import take_along_axis
from cldiff.ops.making.construction import tensor
from cldiff.ops.products.matrix import require_same_dtype
from cldiff.ops.tensor import Tensor
from cldiff.tape import primitives as p
from cldiff.tape.value import select
from cldiff.tensors.core import unwrap, wrap
from cldiff.transforms.looping import loop
from cldiff.transforms.steps import Body, Bundle, Bundles


class Weights(NamedTuple):
    """The parameters of one layer in one direction. The last three may be None."""

    weight_ih: Any
    weight_hh: Any
    bias_ih: Any
    bias_hh: Any
    weight_hr: Any


@follows_autocast
def sweep(
    mode: str, weights: Weights, data: Tensor, present: Tensor | None, state: State, reverse: bool
) -> tuple[Tensor, State]:
    """Return the output at each step and the final state. Rows not `present` keep their states."""
    input_weight, weight, input_bias, bias, projection = weights
    if bias is not None and mode != "GRU":
        # Added once for all steps, a bias also needs only one sum for its gradient.
        input_bias, bias = input_bias + bias, None
    projected = F.linear(data, input_weight, input_bias)
    if data._shape[0] == 1:
        # Laying the weights out for a loop would take longer than the step.
        state = advanced(mode, projected[0], F.linear(state[0], weight, bias), state)
        state = state if projection is None else (F.linear(state[0], projection), state[1])
        return state[0].unsqueeze(0), state
    if projection is not None:
        # The loop runs on the hidden state before its projection, which the initial one lacks.
        from_initial = F.linear(state[0], weight).where(_starts(data, present, reverse), 0)
        projected, weight = projected + from_initial, weight @ projection
        state = state[1].new_zeros(state[1]._shape), state[1]

    name, width = mode.split("_")[0], state[0]._shape[1]
    rows, sequences = GATES[mode] * width, [unwrap(projected)]
    shapes = (projected._shape[2:], weight._shape, (rows,) if bias is None else bias._shape)
    if shapes != ((rows,), (rows, width), (rows,)):
        found = [x._shape for x in weights if x is not None]
        raise RuntimeError(f"{name}: parameters of shapes {found} do not fit hidden_size {width}")
    if bias is not None:
        sequences.append(p.expand(unwrap(bias), projected._shape))
    if present is not None:
        sequences.append(p.expand(unwrap(present).cast(data.dtype), (*data._shape[:2], width)))
    matrix, initial = unwrap(weight), [*map(unwrap, state)]
    require_same_dtype(name, matrix, *sequences, *initial)
    body = _body(mode, bias is not None, present is not None)
    dtype = matrix.dtype
    sequences, initial = ([x.cast(dtype.wide) for x in part] for part in (sequences, initial))
    results = loop(body, matrix.cast(dtype.wide), sequences, initial, width, reverse=reverse)
    output = wrap(results[0][0].cast(dtype))
    state = tuple(wrap(last.cast(dtype)) for _, last in results)
    if projection is not None:
        return F.linear(output, projection), (F.linear(state[0], projection), state[1])
    return output, state


@functools.cache
def _body(mode: str, has_bias: bool, has_padding: bool) -> Body:
    def body(product: Bundle, sequences: Bundles, states: Bundles) -> Bundles:
        recurrent = tuple(map(add, product, sequences[1])) if has_bias else product
        old = tuple(piece for (piece,) in states)
        new = UPDATES[mode](recurrent, sequences[0], old)
        if has_padding:
            new = tuple(select(sequences[-1][0] > 0, *pair) for pair in zip(new, old, strict=True))
        return [(piece,) for piece in new]

    return body


def _starts(data: Tensor, present: Tensor | None, reverse: bool) -> Tensor:
    """Mark the step at which each row starts."""
    steps = data._shape[0]
    if present is None or not reverse:
        place = p.iota((steps, 1, 1), 0)
        return wrap(p.take_slice(place, 0, steps - 1, steps, -1) if reverse else place) == 0
    return present & ~wrap(p.pad(unwrap(present), 0, -1, steps))


def presence(name: str, sequence: PackedSequence) -> Array:
    """Return which rows each step of some packed sequences has."""
    sizes, shape = sequence.batch_sizes.numpy(), sequence.data._shape
    if (
        not len(sizes)
        or sizes[-1] < 1
        or (np.diff(sizes) > 0).any()
        or shape[:-1] != (sizes.sum(),)
    ):
        raise RuntimeError(
            f"{name}: packed data of shape {shape} needs positive batch_sizes that never rise and "
            f"add up to its rows, but got {sizes}"
        )
    present: Array = np.arange(sizes[0]) < sizes[:, None]
    return present


def unpacked(data: Tensor, present: Array) -> tuple[Tensor, Tensor]:
    """Spread packed rows over (steps, rows), with zeros between. Also return where they lie."""
    places = np.where(present, present.cumsum().reshape(present.shape) - 1, -1)
    index = unwrap(tensor(places, dtype=dtypes.int64, device=data.device))
    rows = p.reshape(take_along_axis(unwrap(data), 0, index), (*present.shape, data._shape[1]))
    return wrap(rows), wrap(p.reshape(index, (*present.shape, 1)) >= 0)


def packed(data: Tensor, present: Array) -> Tensor:
    """Undo `unpacked`."""
    index = tensor(np.flatnonzero(present), dtype=dtypes.int64, device=data.device)
    return wrap(take_along_axis(unwrap(data.flatten(0, 1)), 0, unwrap(index)))
