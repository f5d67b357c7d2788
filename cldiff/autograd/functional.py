"""Derivatives of whole functions: Jacobians, Hessians, and their products with vectors.

Inputs, outputs and vectors are each a tensor or a tuple of tensors. With `create_graph`, the
results can be differentiated. With `strict`, an output that ignores an input raises; otherwise
that derivative is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.graph.node import next_serial
from cldiff.ops.gradients import grad
from cldiff.ops.tensor import Tensor
from cldiff.tape import primitives
from cldiff.tape.value import constant, recording, scalar
from cldiff.tensors.core import unwrap, wrap
from cldiff.transforms.mapping import Batch, Unbatchable
from cldiff.transforms.stretches import Stretch, recent_records

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Function = Callable[..., Any]


def vjp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return `func`'s output, and the product of `v` with its Jacobian."""
    with recording(True):
        call = _Call("vjp", func, inputs, create_graph, strict)
        products = call.pull_back(call.outputs, call.inputs, call.vectors(v, call.outputs))
    return call.like_outputs(call.outputs), call.like_inputs(products)


def jvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return `func`'s output, and the product of its Jacobian with `v`."""
    with recording(True):
        call = _Call("jvp", func, inputs, create_graph, strict)
        products = call.push_forward(call.outputs, call.vectors(v, call.inputs))
    return call.like_outputs(call.outputs), call.like_outputs(products)


def vhp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return a scalar function's output, and the product of `v` with its Hessian."""
    with recording(True):
        call = _Call("vhp", func, inputs, create_graph, strict)
        products = call.pull_back(call.gradient(), call.inputs, call.vectors(v, call.inputs))
    return call.like_outputs(call.outputs), call.like_inputs(products)


def hvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return a scalar function's output, and the product of its Hessian with `v`."""
    with recording(True):
        call = _Call("hvp", func, inputs, create_graph, strict)
        products = call.push_forward(call.gradient(), call.vectors(v, call.inputs))
    return call.like_outputs(call.outputs), call.like_inputs(products)


def jacobian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Return the Jacobians by output, then by input, each of shape `output.shape + input.shape`.

    `vectorize` takes all rows in one batch, if it can. "forward-mode" needs it, and takes columns.
    """
    with recording(True):
        call = _Call("jacobian", func, inputs, create_graph, strict)
        blocks = call.blocks(call.outputs, vectorize, strategy)
    return tuple(blocks) if call.several_outputs else blocks[0]


def hessian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Return a scalar function's second derivatives, for each pair of inputs.

    They are the `jacobian` of its gradient, with the last two arguments.
    """
    with recording(True):
        call = _Call("hessian", func, inputs, create_graph, strict)
        blocks = call.blocks(call.gradient(), vectorize, outer_jacobian_strategy)
    return tuple(blocks) if call.several_inputs else blocks[0]


class _Call:
    """A function, run on inputs of its own so that its derivatives stop there."""

    def __init__(
        self, name: str, function: _Function, inputs: Any, create_graph: bool, strict: bool
    ) -> None:
        self.name, self.create_graph, self.strict = name, create_graph, strict
        self.inputs = [self._read_under_compile(x) for x in self._tensors("inputs", inputs)]
        self.start = next_serial()
        result = function(*self.inputs)
        self.outputs = self._tensors("outputs", result)
        self.several_inputs = isinstance(inputs, tuple)
        self.several_outputs = isinstance(result, tuple)

    def like_inputs(self, tensors: Sequence[Tensor]) -> Any:
        """Return results, one for each input, grouped as the inputs were."""
        return self._finished(tensors, self.several_inputs)

    def like_outputs(self, tensors: Sequence[Tensor]) -> Any:
        """Return results, one for each output, grouped as the outputs were."""
        return self._finished(tensors, self.several_outputs)

    def vectors(self, v: Any, partners: Sequence[Tensor]) -> list[Tensor]:
        """Return the tensors of `v`, which must have the shapes of `partners`."""
        if v is None:
            if len(partners) != 1 or partners[0].shape.numel() != 1:
                raise RuntimeError(f"{self.name}: v can be left out only if it has one element")
            return [_filled(partners[0], 1)]
        vectors = self._tensors("v", v)
        shapes, wanted = [x._shape for x in vectors], [x._shape for x in partners]
        if shapes != wanted:
            raise RuntimeError(f"{self.name}: v must have the shapes {wanted}, not {shapes}")
        return vectors

    def gradient(self) -> list[Tensor]:
        """Return the differentiable gradient of the one scalar output."""
        if self.several_outputs or self.outputs[0].shape.numel() != 1:
            raise RuntimeError(f"{self.name}: the function must return one tensor of one element")
        return self.pull_back(self.outputs, self.inputs, [_filled(self.outputs[0], 1)], again=True)

    def pull_back(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        *,
        again: bool = False,
    ) -> list[Tensor]:
        """Return a vector-Jacobian product. With `again`, it is to be differentiated here."""
        used = [at for at, output in enumerate(outputs) if output.requires_grad]
        if self.strict and len(used) < len(outputs):
            self._refuse_independence()
        found = grad(
            [outputs[at] for at in used],
            inputs,
            [seeds[at] for at in used],
            retain_graph=True,
            create_graph=again or self.create_graph,
            allow_unused=True,
        )
        if self.strict and any(part is None for part in found):
            self._refuse_independence()
        pairs = zip(inputs, found, strict=True)
        return [_filled(x, 0) if part is None else part for x, part in pairs]

    def push_forward(self, outputs: Sequence[Tensor], vectors: Sequence[Tensor]) -> list[Tensor]:
        """Return a Jacobian-vector product: the gradient of a pull-back, by its seeds."""
        seeds = [_filled(output, 0).requires_grad_() for output in outputs]
        return self.pull_back(
            self.pull_back(outputs, self.inputs, seeds, again=True), seeds, vectors
        )

    def blocks(self, outputs: Sequence[Tensor], vectorize: bool, strategy: str) -> list[Any]:
        """Return each output's Jacobians, grouped as the inputs were."""
        if strategy not in ("reverse-mode", "forward-mode"):
            raise ValueError(
                f"{self.name}: the strategy must be 'reverse-mode' or 'forward-mode', "
                f"not {strategy!r}"
            )
        if strategy == "reverse-mode":
            rows = [(vectorize and self._rows_at_once(x)) or self._row_by_row(x) for x in outputs]
        elif not vectorize:
            raise NotImplementedError(f"{self.name}: 'forward-mode' needs vectorize=True")
        else:
            columns = [self._columns_at_once(outputs, x) for x in self.inputs]
            rows = [[column[at] for column in columns] for at in range(len(outputs))]
        return [self.like_inputs(row) for row in rows]

    def _rows_at_once(self, output: Tensor) -> list[Tensor] | None:
        """Return one output's Jacobian for each input, unless its gradient cannot be batched."""
        batch = Batch(output.numel())
        try:
            with batch.entered():
                seeds = map(wrap, batch.unit_vectors([unwrap(output)]))
                rows = [*map(unwrap, self.pull_back([output], self.inputs, [*seeds]))]
            with recording(self.create_graph):
                wholes = batch.results(rows)
        except Unbatchable:
            return None
        return [wrap(primitives.reshape(x, output._shape + x.shape[1:])) for x in wholes]

    def _columns_at_once(self, outputs: Sequence[Tensor], input: Tensor) -> list[Tensor]:
        """Return each output's Jacobian for one input."""
        values, end = [*map(unwrap, outputs)], unwrap(input)
        stretch, batch = Stretch(values, recent_records(values, self.start)), Batch(end.size)
        with recording(self.create_graph):
            with batch.entered():
                found = stretch.push_forward(batch.unit_vectors([end]), [end])
            if self.strict and any(x is None for x in found):
                self._refuse_independence()
            pairs = zip(found, values, strict=True)
            wholes = batch.results([x or constant(0, y.dtype, y.shape) for x, y in pairs])
        last = (primitives.move_axis(x, 0, len(x.shape) - 1) for x in wholes)
        return [wrap(primitives.reshape(x, x.shape[:-1] + end.shape)) for x in last]

    def _row_by_row(self, output: Tensor) -> list[Tensor]:
        positions, rows = primitives.positions(output._shape), []
        for element in range(positions.size):
            unit = positions.equals(scalar(element, positions.dtype)).cast(output.dtype)
            rows.append(self.pull_back([output], self.inputs, [wrap(unit)]))
        blocks = []
        for at, x in enumerate(self.inputs):
            shape = output._shape + x._shape
            pieces = [primitives.reshape(unwrap(row[at]), (x.shape.numel(),)) for row in rows]
            joined = primitives.concatenate(pieces, 0) if rows else constant(0, x.dtype, shape)
            blocks.append(wrap(primitives.reshape(joined, shape)))
        return blocks

    def _read_under_compile(self, tensor: Tensor) -> Tensor:
        if self.create_graph and tensor.requires_grad:
            return wrap(unwrap(tensor).apply(Op.IDENTITY))
        return tensor.detach().requires_grad_()

    def _tensors(self, role: str, given: Any) -> list[Tensor]:
        tensors = list(given) if isinstance(given, tuple) else [given]
        for item in tensors:
            if not isinstance(item, Tensor):
                raise TypeError(
                    f"{self.name}: {role} must be a Tensor or a tuple of Tensors, "
                    f"not {type(item).__name__}"
                )
        return tensors

    def _finished(self, tensors: Sequence[Tensor], several: bool) -> Any:
        results = tuple(x if self.create_graph else x.detach() for x in tensors)
        return results if several else results[0]

    def _refuse_independence(self) -> None:
        raise RuntimeError(
            f"{self.name}: a result is independent of an input, which strict=True does not allow"
        )


def _filled(tensor: Tensor, number: int) -> Tensor:
    return wrap(constant(number, tensor.dtype, tensor._shape))
