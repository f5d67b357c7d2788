"""Calling a `Function`'s own batching rule, in place of its forward on one example."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from cldiff.ops.arguments import normalize_dim
from cldiff.ops.tensor import Tensor
from cldiff.tape.primitives import move_axis
from cldiff.tape.regime import regime
from cldiff.tensors.core import unwrap, wrap
from cldiff.transforms.batching_rules import is_batched


class VmapInfo(NamedTuple):
    """What a `Function`'s `vmap` is told of the call."""

    batch_size: int
    randomness: str


def by_own_rule(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Return one example's output, from `function.vmap` for the innermost batch that needs it."""
    if (batch := regime.batch) is None:
        return function.forward(*arguments, **keywords)
    wholes = list(arguments)
    in_dims: list[int | None] = [None] * len(arguments)
    for at, item in enumerate(arguments):
        if isinstance(item, Tensor) and batch.reaches(example := unwrap(item)):
            (whole,) = batch.replacements([example])
            with batch.left():
                wholes[at] = wrap(whole)
            in_dims[at] = 0 if is_batched(whole, example) else None
    with batch.left():
        if 0 not in in_dims:
            return by_own_rule(function, wholes, keywords)
        info = VmapInfo(batch.size, batch.randomness)
        returned = function.vmap(info, tuple(in_dims), *wholes, **keywords)
    name = f"{function.__name__}.vmap"
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(f"{name} must return (output, out_dims)")
    output, out_dims = returned
    outputs = output if isinstance(output, tuple) else (output,)
    axes = out_dims if isinstance(out_dims, (tuple, list)) else [out_dims] * len(outputs)
    if len(axes) != len(outputs):
        raise RuntimeError(f"{name} returned {len(axes)} out_dims for {len(outputs)} outputs")

    def example_of(item: Any, axis: int | None) -> Any:
        if axis is None or not isinstance(item, Tensor):
            return item
        whole = move_axis(unwrap(item), normalize_dim(name, axis, item.ndim), 0)
        if whole.shape[:1] != (batch.size,):
            raise RuntimeError(
                f"{name} returned the shape {item._shape}, whose dimension {axis} is not the "
                f"batch's {batch.size}"
            )
        return wrap(batch.example_of(whole))

    examples = tuple(map(example_of, outputs, axes))
    return examples if isinstance(output, tuple) else examples[0]
