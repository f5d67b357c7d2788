"""Recurrent networks over whole sequences."""

from __future__ import annotations

from typing import Any

from cldiff.dtypes import DType, Shape
from cldiff.nn import functional as F
from cldiff.nn.functional.dropouts import check_probability
from cldiff.nn.layers.cells import GATES, State, first_state, plain_mode
from cldiff.nn.layers.linear import reset_uniformly
from cldiff.nn.layers.sweeps import Weights, packed, presence, sweep, unpacked
from cldiff.nn.module import Module
from cldiff.nn.parameter import blank
from cldiff.nn.utils.rnn import PackedSequence
from cldiff.ops.arguments import integers
from cldiff.ops.shaping.joining import cat, stack
from cldiff.ops.tensor import Tensor


class RNNBase(Module):
    """Layers of recurrent cells, run forward and perhaps backward over a sequence."""

    _shown = ("input_size", "hidden_size", "num_layers", "batch_first", "dropout", "bidirectional")

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        check_probability(name, dropout)
        hidden_size, num_layers, proj_size = integers([hidden_size, num_layers, proj_size])
        if hidden_size < 1 or num_layers < 1:
            raise ValueError(f"{name}: hidden_size and num_layers must be greater than zero")
        if not 0 <= proj_size < (hidden_size if mode == "LSTM" else 1):
            raise ValueError(f"{name}: proj_size is for an LSTM, and must be below hidden_size")
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        rows, width = GATES[mode] * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            inputs = width * len(self._suffixes(layer)) if layer else input_size
            shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, width)}
            if bias:
                shapes.update(bias_ih=(rows,), bias_hh=(rows,))
            if proj_size:
                shapes.update(weight_hr=(proj_size, hidden_size))
            for suffix in self._suffixes(layer):
                for stem, shape in shapes.items():
                    self.register_parameter(stem + suffix, blank(shape, device, dtype))
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        """Return how the names of a layer's parameters end, in each direction."""
        return [f"_l{layer}", f"_l{layer}_reverse"][: 2 if self.bidirectional else 1]

    @property
    def _all_weights(self) -> list[list[str]]:
        endings = [x for layer in range(self.num_layers) for x in self._suffixes(layer)]
        return [[name for name in self._parameters if name.endswith(x)] for x in endings]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer, in each direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def reset_parameters(self) -> None:
        """Draw new parameters."""
        reset_uniformly(self, self.hidden_size)

    def flatten_parameters(self) -> None:
        """Do nothing: this is a hint about memory that no kernel here needs."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """Return the last layer's output at each step, and every layer's final state."""
        if isinstance(input, PackedSequence):
            present = presence(type(self).__name__, input)
            state = self._first_state(input.data, hx, [present.shape[1]])
            state = _reordered(state, input.sorted_indices)
            data, state = self._run(*unpacked(input.data, present), state)
            output = input._replace(data=packed(data, present))
            state = _reordered(state, input.unsorted_indices)
            return output, state if self.mode == "LSTM" else state[0]
        if input.ndim not in (2, 3):
            raise ValueError(
                f"{type(self).__name__}: expected a 2D or 3D input, but got shape {input._shape}"
            )
        swapped = self.batch_first and input.ndim == 3
        steps = input.transpose(0, 1) if swapped else input
        length, *batch, _ = steps.shape
        if not length:
            raise RuntimeError(f"{type(self).__name__}: the sequence has no steps")
        state = self._first_state(input, hx, batch)
        if batch:
            data, state = self._run(steps, None, state)
        else:
            data, state = self._run(steps.unsqueeze(1), None, tuple(x.unsqueeze(1) for x in state))
            data, state = data.squeeze(1), tuple(x.squeeze(1) for x in state)
        return data.transpose(0, 1) if swapped else data, state if self.mode == "LSTM" else state[0]

    def _first_state(self, input: Tensor, given: Any, batch: list[int]) -> State:
        count = self.num_layers * len(self._suffixes(0))
        widths = [self.proj_size or self.hidden_size] + [self.hidden_size] * (self.mode == "LSTM")
        return first_state(self, input, given, [(count, *batch, width) for width in widths])

    def _run(self, data: Tensor, present: Tensor | None, state: State) -> tuple[Tensor, State]:
        """Run every layer on (steps, rows, features). `present` marks what is not padding."""
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                data = F.dropout(data, self.dropout, self.training)
            outputs = []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                weights = Weights(*(getattr(self, stem + suffix, None) for stem in Weights._fields))
                initial = tuple(x[len(finals)] for x in state)
                output, final = sweep(self.mode, weights, data, present, initial, bool(reverse))
                outputs.append(output)
                finals.append(final)
            data = cat(outputs, 2) if self.bidirectional else outputs[0]
        return data, tuple(stack(parts) for parts in zip(*finals, strict=True))


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else tuple(part.index_select(1, order) for part in state)


class RNN(RNNBase):
    """A recurrent network with no gates. After `nonlinearity` come the settings of RNNBase."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *settings: Any,
        **named: Any,
    ) -> None:
        super().__init__(
            plain_mode(nonlinearity), input_size, hidden_size, num_layers, *settings, **named
        )
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """A long short-term memory, whose state is (hidden, cell). It takes the settings of RNNBase."""

    def __init__(self, input_size: int, hidden_size: int, *settings: Any, **named: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *settings, **named)


class GRU(RNNBase):
    """A network of gated recurrent units. It takes the settings of RNNBase."""

    def __init__(self, input_size: int, hidden_size: int, *settings: Any, **named: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *settings, **named)
