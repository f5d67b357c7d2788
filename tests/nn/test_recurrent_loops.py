"""Recurrent layers as loops: their values, their derivatives, and what a longer sequence costs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cldiff
from cldiff import nn
from cldiff.autograd import grad, gradcheck, gradgradcheck
from cldiff.builder.ops import Op
from cldiff.graph.structure import walk
from cldiff.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from cldiff.tensors.core import unwrap, wrap
from cldiff.transforms.looping import loop

random = np.random.default_rng(0)


def normal(*shape, dtype=cldiff.float32):
    return cldiff.tensor(random.standard_normal(shape), dtype=dtype)


def gru_outputs(steps, from_input, from_state, input_bias, state_bias):
    hidden, outputs = np.zeros(from_state.shape[1]), []
    for step in steps:
        x = (from_input @ step + input_bias).reshape(3, -1)
        h = (from_state @ hidden + state_bias).reshape(3, -1)
        reset, keep = special.expit(x[:2] + h[:2])
        hidden = (1 - keep) * np.tanh(x[2] + reset * h[2]) + keep * hidden
        outputs.append(hidden)
    return np.array(outputs)


def loop_launches(profile):
    return sum("loop" in kernel.operations for kernel in profile.kernels)


def test_each_packed_sequence_runs_alone_in_both_directions():
    layer, padded, lengths = nn.GRU(3, 37, bidirectional=True), normal(4, 11, 3), [2, 4, 1] * 3
    lengths += [3, 4]
    with cldiff.no_grad():
        output, last = layer(pack_padded_sequence(padded, lengths, enforce_sorted=False))
        output = pad_packed_sequence(output)[0]
    cldiff.synchronize()
    weights = [x.detach().numpy() for x in layer.parameters()]
    for row, length in enumerate(lengths):
        steps = padded.numpy()[:length, row]
        forward, backward = gru_outputs(steps, *weights[:4]), gru_outputs(steps[::-1], *weights[4:])
        expected = np.hstack([forward, backward[::-1]])
        assert_allclose(output.numpy()[:length, row], expected, atol=1e-5)
        assert_allclose(last.numpy()[:, row], [forward[-1], backward[-1]], atol=1e-5)


def leaky(product, sequences, states):
    (drive, gain), (level,) = sequences[0], states[1]
    level = level * (product[0] * gain).apply(Op.TANH) + drive * product[1]
    return [(level.apply(Op.TANH),), (level,)]


@pytest.mark.skipif(not cldiff.get_default_device().supports_float64, reason="needs float64")
def test_any_body_has_first_and_second_derivatives():
    def run(weight, sequence, *initial):
        states = loop(leaky, unwrap(weight), [unwrap(sequence)], [*map(unwrap, initial)], 2)
        return wrap(states[0][0] + states[1][1])

    shapes = [(4, 2), (3, 1, 4), (1, 2), (1, 2)]
    inputs = [normal(*shape, dtype=cldiff.float64).requires_grad_() for shape in shapes]
    assert gradcheck(run, inputs)
    assert gradgradcheck(run, inputs)


def test_neither_the_graph_nor_the_launches_nor_the_builds_grow_with_the_length():
    layer = nn.LSTM(16, 16, bias=False)

    def costs(steps, rows):
        given = normal(steps, rows, 16)
        cldiff.synchronize()
        with cldiff.profile() as profile:
            (slope,) = grad(layer(given)[0].sum(), layer.weight_hh_l0)
            nodes = len(walk([unwrap(slope)])[0])
            assert np.isfinite(slope.numpy()).all()
        loops = {kernel.name for kernel in profile.kernels if "loop" in kernel.operations}
        return profile, (nodes, loop_launches(profile), loops)

    (short, first), (long, second), (_, wide) = costs(20, 4), costs(50, 4), costs(50, 7)
    assert first == second == wide
    assert first[1] == 2
    assert (long.launches, long.builds) == (short.launches, 0)


def test_the_backward_pass_reuses_a_loop_that_has_run():
    layer = nn.LSTM(16, 16, bias=False)
    total = layer(normal(20, 4, 16))[0].sum()
    total.item()
    with cldiff.profile() as profile:
        grad(total, layer.weight_hh_l0)[0].numpy()
    assert loop_launches(profile) == 1


@pytest.mark.parametrize("templates", ["cpu", "gpu"])
def test_a_wide_layer_agrees_however_it_is_launched(templates, monkeypatch):
    monkeypatch.setenv("CLDIFF_TARGET", templates)
    layer, steps = nn.GRU(2, 1031), normal(3, 2, 2)
    weights = [x.detach().numpy() for x in layer.parameters()]
    with cldiff.no_grad(), cldiff.profile() as profile:
        output = layer(steps)[0].numpy()
    if templates == "gpu":
        assert loop_launches(profile) == 1 + len(steps)
    assert_allclose(output[:, 1], gru_outputs(steps.numpy()[:, 1], *weights), atol=1e-5)


def test_a_compiled_loop_follows_its_weights():
    layer = nn.RNN(2, 5, bias=False)
    compiled = cldiff.compile(lambda steps: layer(steps)[0])
    with cldiff.no_grad():
        for _ in range(3):
            steps = normal(6, 2, 2)
            assert_allclose(compiled(steps).numpy(), layer(steps)[0].numpy(), atol=1e-6)
            layer.weight_hh_l0.copy_(normal(5, 5))


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "message"),
    [
        ("weight_hh_l0", (15, 5), cldiff.int64, "GRU: the operands must have the same dtype"),
        ("weight_hh_l0", (15, 4), cldiff.float32, "do not fit hidden_size 5"),
        ("bias_hh_l0", (5,), cldiff.float32, "do not fit hidden_size 5"),
    ],
)
def test_a_parameter_that_does_not_fit_is_refused(name, shape, dtype, message):
    layer = nn.GRU(2, 5)
    setattr(layer, name, nn.Parameter(cldiff.zeros(shape, dtype=dtype), requires_grad=False))
    with pytest.raises(RuntimeError, match=message):
        layer(normal(6, 2, 2))


@pytest.mark.parametrize("sizes", [[2, 2], [1, 2], [3, 0]])
def test_batch_sizes_that_do_not_fit_are_refused(sizes):
    with pytest.raises(RuntimeError, match="add up to its rows"):
        nn.GRU(2, 5)(PackedSequence(normal(3, 2), cldiff.tensor(sizes)))


def test_an_empty_batch_has_zero_gradients():
    layer = nn.RNN(2, 5, bias=False)
    output, last = layer(normal(6, 0, 2))
    assert (output.shape, last.shape) == ((6, 0, 5), (1, 0, 5))
    assert not grad(output.sum(), layer.weight_hh_l0)[0].numpy().any()
