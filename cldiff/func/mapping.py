"""`vmap`: a function of one example, as a function of a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cldiff.func import trees
from cldiff.ops.tensor import Tensor
from cldiff.tape import primitives as p
from cldiff.tape.value import Value
from cldiff.tensors.core import unwrap, wrap, write
from cldiff.transforms.batching_rules import is_batched
from cldiff.transforms.mapping import RANDOMNESS, Batch

Function = Callable[..., Any]


def named_after(func: Function) -> Callable[[Function], Function]:
    """Return a decorator that gives a transformed function the original's name and text."""
    if not callable(func):
        raise TypeError(f"expected a function to transform, not {type(func).__name__}")
    return functools.wraps(func, updated=())


def check_chunk_size(operation: str, chunk_size: int | None) -> None:
    """Refuse a count of examples to take at once, unless it is positive or None."""
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"{operation}: chunk_size must be None or positive, not {chunk_size}")


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """Return a function that applies `func` to each example along an axis, all in one batch.

    `in_dims` and `out_dims` give that axis, or None, for all tensors or branch by branch. Keywords
    are passed on whole. `randomness` is "error", "same" or "different".
    """
    if randomness not in RANDOMNESS:
        raise RuntimeError(f"vmap: randomness must be one of {RANDOMNESS}, not {randomness!r}")
    check_chunk_size("vmap", chunk_size)
    if chunk_size is not None and randomness == "same":
        raise NotImplementedError("vmap: chunks cannot share their random numbers")

    @named_after(func)
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        items = trees.leaves(arguments)
        axes, size = _input_axes(in_dims, arguments, items)

        def run(given: Sequence[Any], count: int) -> tuple[Any, list[Any]]:
            def on_example(examples: Sequence[Any]) -> Any:
                return func(*trees.refilled(arguments, examples), **keywords)

            return _mapped(Batch(count, randomness), on_example, given, axes, out_dims)

        if chunk_size is None or size <= chunk_size:
            output, results = run(items, size)
        else:
            parts = []
            for start in range(0, size, chunk_size):
                count = min(chunk_size, size - start)
                output, part = run(_narrowed(items, axes, start, count), count)
                parts.append(part)
            results = list(map(_joined, zip(*parts, strict=True), _output_axes(out_dims, output)))
        return trees.refilled(output, [wrap(x) if isinstance(x, Value) else x for x in results])

    return mapped


def _mapped(
    batch: Batch, function: Function, items: Sequence[Any], axes: Sequence[Any], out_dims: Any
) -> tuple[Any, list[Any]]:
    """Return one example's output, and the batch's value for each of its leaves."""
    mapped = {at: axis for at, axis in enumerate(axes) if axis is not None}
    wholes = {at: p.move_axis(unwrap(items[at]), axis, 0) for at, axis in mapped.items()}
    with batch.entered():
        examples = {at: wrap(batch.example_of(whole)) for at, whole in wholes.items()}
        output = function([examples.get(at, x) for at, x in enumerate(items)])
        results = [unwrap(x) if isinstance(x, Tensor) else x for x in trees.leaves(output)]
        written = {at: unwrap(x) for at, x in examples.items() if x._storage.version}
        wanted = list(enumerate(_output_axes(out_dims, output)))
        for at, axis in wanted:
            if axis is None and isinstance(results[at], Value):
                _require_shared(batch, results[at])
    own = [at for at, x in enumerate(results) if isinstance(x, Value)]
    found = batch.results([*written.values(), *(results[at] for at in own)])
    for at, whole in zip(written, found, strict=False):
        if whole.shape != wholes[at].shape:
            raise RuntimeError("vmap: a mapped argument cannot change its shape in place")
        write(items[at], p.move_axis(whole, 0, mapped[at]))
    for at, whole in zip(own, found[len(written) :], strict=True):
        results[at] = _placed(whole, wanted[at][1])
    return output, results


def _placed(whole: Value, axis: int | None) -> Value:
    if axis is None:
        return p.reshape(p.take_slice(whole, 0, 0, 1), whole.shape[1:])
    return p.move_axis(whole, 0, axis)


def _require_shared(batch: Batch, value: Value) -> None:
    if is_batched(batch.replacements([value])[0], value):
        raise ValueError("vmap: out_dims is None for a result that differs between examples")


def _narrowed(items: Sequence[Any], axes: Sequence[Any], start: int, count: int) -> list[Any]:
    pairs = zip(items, axes, strict=True)
    return [x if axis is None else x.narrow(axis, start, count) for x, axis in pairs]


def _joined(pieces: Sequence[Any], axis: int | None) -> Any:
    return pieces[0] if axis is None else p.concatenate(pieces, axis)


def _input_axes(in_dims: Any, arguments: Any, items: Sequence[Any]) -> tuple[list[Any], int]:
    """Return the mapped axis, or None, of each of the arguments' items, and their common size."""
    axes = _axes("in_dims", in_dims, arguments, added=0)
    sizes = [x._shape[axis] for x, axis in zip(items, axes, strict=True) if axis is not None]
    if not sizes:
        raise ValueError("vmap: at least one positional argument must be a Tensor to map over")
    if len(set(sizes)) > 1:
        raise ValueError(f"vmap: the mapped dimensions must have one size, not {sizes}")
    return axes, sizes[0]


def _output_axes(out_dims: Any, output: Any) -> list[Any]:
    is_single = isinstance(output, Tensor) and isinstance(out_dims, tuple)
    return _axes("out_dims", out_dims, (output,) if is_single else output, added=1)


def _axes(name: str, dims: Any, tree: Any, added: int) -> list[Any]:
    """Return an axis or None for each leaf of a tree, whose tensors will gain `added` axes."""
    given = trees.matched(dims, tree, repeats=True)
    if given is None:
        raise ValueError(f"vmap: {name}={dims!r} does not fit the form {trees.outline(tree)}")
    for item, axis in zip(trees.leaves(tree), given, strict=True):
        if axis is None:
            continue
        if not isinstance(axis, int):
            raise ValueError(f"vmap: {name} must hold integers or None, not {axis!r}")
        if not isinstance(item, Tensor):
            raise ValueError(
                f"vmap: {name} is {axis} for a {type(item).__name__}; only a Tensor has a "
                "dimension to map, so give None there"
            )
        if not -item.ndim - added <= axis < item.ndim + added:
            error = IndexError if added else ValueError
            raise error(f"vmap: {name} is {axis}, out of range for the shape {item._shape}")
    pairs = zip(trees.leaves(tree), given, strict=True)
    return [axis if axis is None else axis % (x.ndim + added) for x, axis in pairs]
