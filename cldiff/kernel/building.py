"""Built kernels. A call turns their terms into tensor operations, which fuse and differentiate."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from cldiff.builder.ops import Op
from cldiff.builder.terms import Term
from cldiff.dtypes import TENSOR_DTYPES, Number, Shape
from cldiff.kernel.rendering import render
from cldiff.kernel.terms import (
    ArrayTerm,
    Parameter,
    TupleTerm,
    Window,
    checked_number,
    in_order,
    require_terms,
)
from cldiff.kernel.windows import stages
from cldiff.ops.shaping.affine import checked_shape, read_affine
from cldiff.ops.tensor import Tensor
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives
from cldiff.tape.primitives import ELEMENTWISE
from cldiff.tape.value import Value, binary, broadcast_shapes, constant, make, select, with_rule
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.live import Live, current, number_value

_SUPPORTED = ELEMENTWISE | {Op.CONSTANT, Op.SCALAR, Op.AFFINE}


class Kernel:
    """What `build` returns. Call it with an argument for each parameter, in order."""

    def __init__(
        self, parameters: Sequence[Parameter], outputs: Sequence[Term], shape: Shape
    ) -> None:
        self.shape = shape
        self._parameters, self._outputs, self._terms = parameters, outputs, in_order(outputs)
        for term in self._terms:
            _check(term, parameters)
        self._reads = {x: stages(x.detail, shape) for x in self._terms if x.op is Op.AFFINE}

    @functools.cached_property
    def source(self) -> str:
        """The kernel by itself in OpenCL C. A call fuses the same arithmetic into larger ones."""
        return render(self._parameters, self._outputs, self.shape, self._reads)

    def __call__(self, *arguments: Tensor | Number) -> tuple[Tensor, ...]:
        """Return a tensor of the kernel's shape for each output."""
        if len(arguments) != len(self._parameters):
            ids = [parameter.id for parameter in self._parameters]
            raise TypeError(f"kernel: expected arguments for {ids}, but got {len(arguments)}")
        given = {x: _argument(x, y) for x, y in zip(self._parameters, arguments, strict=True)}
        values: dict[Term, Value] = {}
        for term in self._terms:
            if term.op is Op.SCALAR:
                value = given[term.detail]
            elif term.op is Op.AFFINE:
                value = given[term.detail.parameter]
                for rows, shape in reversed(self._reads[term]):
                    value = read_affine(value, rows, shape, term.detail.padding)
            else:
                value = _evaluate(term, tuple([values[operand] for operand in term.operands]))
            values[term] = value
        results = (primitives.expand(values[output], self.shape) for output in self._outputs)
        return tuple([wrap(result.apply(Op.IDENTITY)) for result in results])


def build(
    parameters: Sequence[Term | ArrayTerm],
    outputs: Sequence[Term | TupleTerm],
    shape: Sequence[int],
) -> Kernel:
    """Return the kernel that computes `outputs` at every coordinate of `shape`. Needs no device."""
    declared = [_declared(parameter) for parameter in parameters]
    ids = [parameter.id for parameter in declared]
    if repeated := [id for id in ids if ids.count(id) > 1]:
        raise ValueError(f"build: two parameters have the id {repeated[0]!r}")
    results = list(_flattened(outputs))
    require_terms("build", results)
    if not results:
        raise ValueError("build: a kernel needs at least one output")
    return Kernel(declared, results, checked_shape("build", shape))


def _declared(parameter: object) -> Parameter:
    if isinstance(parameter, Window) and not parameter.maps:
        return parameter.parameter
    if isinstance(parameter, Term) and isinstance(parameter.detail, Parameter):
        return parameter.detail
    raise TypeError("build: each parameter must be a term just as parameter() returned it")


def _flattened(outputs: Sequence[Term | TupleTerm]) -> Iterator[Term]:
    for output in outputs:
        if isinstance(output, TupleTerm):
            yield from _flattened(output.elements)
        else:
            yield output


def _check(term: Term, parameters: Sequence[Parameter]) -> None:
    if term.dtype not in TENSOR_DTYPES or term.dtype.is_narrow:
        raise TypeError(f"build: {term.dtype!r} is no dtype; convert with kernel.float32.cast(x)")
    if term.op not in _SUPPORTED:
        raise TypeError(f"build: a kernel on tensors cannot use {term.op.name.lower()} terms")
    used = term.detail.parameter if term.op is Op.AFFINE else term.detail
    if isinstance(used, Parameter) and used not in parameters:
        raise ValueError(f"build: the outputs use {used}, which is not among the parameters")


def _argument(parameter: Parameter, argument: Any) -> Value:
    name, dtype, shape = f"kernel argument {parameter.id!r}", parameter.dtype, parameter.shape
    if isinstance(argument, Tensor):
        if argument.dtype is not dtype:
            raise TypeError(f"{name}: expected {dtype.name}, not {argument.dtype.name}")
        if argument._shape != (shape or ()):
            raise ValueError(f"{name}: expected the shape {shape or ()}, not {argument._shape}")
        return unwrap(argument)
    if shape is not None:
        raise TypeError(f"{name}: expected a Tensor, not {type(argument).__name__}")
    number = checked_number(name, current(argument), dtype)
    return number_value(argument if isinstance(argument, Live) else number, dtype)


def _evaluate(term: Term, operands: tuple[Value, ...]) -> Value:
    op, dtype = term.op, term.dtype
    if op is Op.CONSTANT:
        return constant(term.detail, dtype)
    if op in (Op.DIV, Op.FMOD) and not dtype.is_floating_point:
        return _divide(op, *operands)
    # To the graph, a node without inputs is data. OpenCL text ignores an operand too many.
    operands = operands or (constant(0, dtype),)
    shape = broadcast_shapes("kernel", *(operand.shape for operand in operands))
    value = make(op, operands, shape, dtype, term.detail)
    if op is Op.RAW and dtype.is_floating_point:
        return with_rule(value, _refuse_gradient, *operands, arg=term.detail)
    return value


def _divide(op: Op, dividend: Value, divisor: Value) -> Value:
    """Divide integers as C does, except by the two numbers that can trap."""
    usable = primitives.require(divisor.differs(0), Fault.ZERO_DIVISION)
    negates = divisor.equals(-1) & (divisor < 0)
    result = binary(op, dividend, select(usable & ~negates, divisor, 1))
    return select(negates, -result, result)


def _refuse_gradient(*arguments: Any) -> NoReturn:
    raise RuntimeError(
        f"the OpenCL code {arguments[-1]!r} has no gradient; detach the kernel's arguments, or "
        "give it a backward with autograd.Function"
    )
