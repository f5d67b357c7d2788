"""One step of a recurrent network."""

from __future__ import annotations

from operator import add
from typing import Any

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Shape
from cldiff.nn import functional as F
from cldiff.nn.functional.formulas import formula
from cldiff.nn.layers.linear import reset_uniformly
from cldiff.nn.module import Module
from cldiff.nn.parameter import blank
from cldiff.ops.arguments import integers
from cldiff.ops.casting import follows_autocast
from cldiff.ops.elementwise.unary import logistic
from cldiff.ops.neural.network import relu_gradient
from cldiff.ops.tensor import Tensor
from cldiff.tape import value as tape
from cldiff.tape.primitives import take_slice
from cldiff.tape.value import Value, with_rule
from cldiff.transforms.steps import Bundle

State = tuple[Tensor, ...]

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


def plain_mode(nonlinearity: str) -> str:
    """Return the name of the network with no gates and this nonlinearity."""
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"the nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def _tanh(recurrent: Bundle, projected: Bundle, state: Bundle) -> Bundle:
    return ((projected[0] + recurrent[0]).apply(Op.TANH),)


def _relu(recurrent: Bundle, projected: Bundle, state: Bundle) -> Bundle:
    total = projected[0] + recurrent[0]
    return (with_rule(total.maximum(0), relu_gradient, total),)


def _gru(recurrent: Bundle, projected: Bundle, state: Bundle) -> Bundle:
    reset, keep = (logistic(projected[at] + recurrent[at]) for at in (0, 1))
    candidate = (projected[2] + reset * recurrent[2]).apply(Op.TANH)
    return (candidate + keep * (state[0] - candidate),)


def _lstm(recurrent: Bundle, projected: Bundle, state: Bundle) -> Bundle:
    remember, keep, candidate, show = map(add, projected, recurrent)
    cell = logistic(keep) * state[1] + logistic(remember) * candidate.apply(Op.TANH)
    return logistic(show) * cell.apply(Op.TANH), cell


# The next state, from each gate's linear maps of the hidden state and of the input.
UPDATES = {"RNN_TANH": _tanh, "RNN_RELU": _relu, "GRU": _gru, "LSTM": _lstm}


@follows_autocast
def advanced(mode: str, projected: Tensor, recurrent: Tensor, state: State) -> State:
    """Return the next state, from the linear maps of the input and of the hidden state."""
    new = _cell(projected, recurrent, *state, mode=mode)
    return new if mode == "LSTM" else (new,)


@formula
def _cell(projected: Value, recurrent: Value, *state: Value, mode: str) -> Bundle:
    def gates(x: Value) -> Bundle:
        axis, size = len(x.shape) - 1, x.shape[-1] // GATES[mode]
        return tuple(take_slice(x, axis, at * size, size) for at in range(GATES[mode]))

    return UPDATES[mode](gates(recurrent), gates(projected), state)


def first_state(layer: Module, input: Tensor, given: Any, shapes: list[Shape]) -> State:
    """Check a layer's input and the state that came with it. No state means zeros."""
    name = type(layer).__name__
    if input.shape[-1] != layer.input_size:
        raise RuntimeError(
            f"{name}: the input's last size must be {layer.input_size}, "
            f"but its shape is {input._shape}"
        )
    if given is None:
        return tuple(input.new_zeros(shape) for shape in shapes)
    state = (given,) if isinstance(given, Tensor) else tuple(given)
    if (found := [part._shape for part in state]) != shapes:
        raise RuntimeError(f"{name}: expected a state of shapes {shapes}, but got {found}")
    if not tape.mode.autocast and any(part.dtype is not input.dtype for part in state):
        raise RuntimeError(f"{name}: the state must have the input's dtype, {input.dtype.name}")
    return state


class _Cell(Module):
    _shown = ("input_size", "hidden_size", "bias")
    mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        input_size, hidden_size = integers([input_size, hidden_size])
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = GATES[self.mode] * hidden_size
        self.weight_ih = blank((rows, input_size), device, dtype)
        self.weight_hh = blank((rows, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, blank((rows,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new parameters."""
        reset_uniformly(self, self.hidden_size)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """Return the state after one input of shape ([batch,] input_size)."""
        if input.ndim not in (1, 2):
            raise ValueError(
                f"{type(self).__name__}: expected a 1D or 2D input, but got shape {input._shape}"
            )
        shape = (*input._shape[:-1], self.hidden_size)
        state = first_state(self, input, hx, [shape] * (2 if self.mode == "LSTM" else 1))
        projected = F.linear(input, self.weight_ih, self.bias_ih)
        state = advanced(
            self.mode, projected, F.linear(state[0], self.weight_hh, self.bias_hh), state
        )
        return state if self.mode == "LSTM" else state[0]


class RNNCell(_Cell):
    """One step of a network with no gates."""

    mode = "RNN_TANH"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity, self.mode = nonlinearity, plain_mode(nonlinearity)


class LSTMCell(_Cell):
    """One step of a long short-term memory. Its state is the pair (hidden, cell)."""

    mode = "LSTM"


class GRUCell(_Cell):
    """One step of a gated recurrent unit."""

    mode = "GRU"
