"""Whole Jacobians, as one batch of products with the unit vectors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from cldiff.func import trees
from cldiff.func.derivatives import Argnums, Linearized, chosen_arguments, filled
from cldiff.func.mapping import Function, check_chunk_size, named_after
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, constant
from cldiff.transforms.mapping import RANDOMNESS, Batch


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """Return the function that gives Jacobians, by output and then by argument, in reverse mode.

    Each has the shape `output.shape + argument.shape`. `chunk_size` bounds the rows taken at once.
    """
    check_chunk_size("jacrev", chunk_size)

    @named_after(func)
    def jacobian(*arguments: Any, **keywords: Any) -> Any:
        chosen = chosen_arguments("jacrev", func, argnums, arguments, keywords)
        call = Linearized("jacrev", *chosen, has_aux)
        count = sum(x.size for x in call.outputs)
        step = chunk_size or max(count, 1)
        chunks = [
            _rows(call, first, min(step, count - first)) for first in range(0, max(count, 1), step)
        ]
        rows = [p.concatenate(pieces, 0) for pieces in zip(*chunks, strict=True)]
        blocks = zip(*(_split(x, 0, call.outputs) for x in rows), strict=True)
        return _finished(call, list(blocks), has_aux)

    return jacobian


def _rows(call: Linearized, first: int, count: int) -> list[Value]:
    if count == sum(x.size for x in call.outputs) == 1:
        rows = call.pull_back([constant(1, x.dtype, x.shape) for x in call.outputs])
        return [p.reshape(x, (1, *x.shape)) for x in rows]
    batch = Batch(count)
    with batch.entered():
        rows = call.pull_back(batch.unit_vectors(call.outputs, first))
    return batch.results(rows)


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """Like `jacrev`, in forward mode, which is quicker where the outputs outnumber the inputs."""
    if randomness not in RANDOMNESS:
        raise RuntimeError(f"jacfwd: randomness must be one of {RANDOMNESS}, not {randomness!r}")

    @named_after(func)
    def jacobian(*arguments: Any, **keywords: Any) -> Any:
        function, primals = chosen_arguments("jacfwd", func, argnums, arguments, keywords)
        count = sum(x.shape.numel() for x in trees.tensors("jacfwd", "the inputs", primals))
        batch = Batch(count, randomness)
        with batch.entered():
            call = Linearized("jacfwd", function, primals, has_aux)
            columns = call.push_forward(batch.unit_vectors(call.inputs))
        last = [p.move_axis(x, 0, len(x.shape) - 1) for x in batch.results(columns)]
        return _finished(call, [_split(x, len(x.shape) - 1, call.inputs) for x in last], has_aux)

    return jacobian


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """Return the function that gives second derivatives, for each pair of the arguments."""
    return jacrev(jacrev(func, argnums), argnums)


def _split(whole: Value, axis: int, partners: Sequence[Value]) -> list[Value]:
    """Cut an axis that runs over all elements of some values into their shapes."""
    starts = accumulate((x.size for x in partners), initial=0)
    return [
        p.reshape(p.take_slice(whole, axis, start, x.size), p.resized(whole.shape, axis, *x.shape))
        for x, start in zip(partners, starts, strict=False)
    ]


def _finished(call: Linearized, blocks: Sequence[Sequence[Value]], has_aux: bool) -> Any:
    jacobians = trees.refilled(call.output, [filled(call.primals, row) for row in blocks])
    return (jacobians, call.aux()) if has_aux else jacobians
