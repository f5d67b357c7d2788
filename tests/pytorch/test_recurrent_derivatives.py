"""Second derivatives of a projected LSTM on packed sequences, against PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cldiff

torch = pytest.importorskip("torch")


def derivatives(library, layer):
    random = np.random.default_rng(0)
    shapes = [(4, 3, 2), (2, 3, layer.proj_size), (2, 3, layer.hidden_size)]
    steps, *state = (library.tensor(random.normal(size=x), requires_grad=True) for x in shapes)
    packed = library.nn.utils.rnn.pack_padded_sequence(steps, [2, 4, 1], enforce_sorted=False)
    output, last = layer(packed, tuple(state))
    results, inputs = [output.data, *last], [steps, *state, *layer.parameters()]
    first = library.autograd.grad(sum((x * x).sum() for x in results), inputs, create_graph=True)
    second = library.autograd.grad(sum((x * x).sum() for x in first), inputs)
    cldiff.synchronize()
    return [x.detach().numpy() for x in (*results, *first, *second)]


@pytest.mark.slow
def test_second_derivatives_agree():
    theirs, ours = (
        library.nn.LSTM(2, 7, bidirectional=True, proj_size=3).double()
        for library in (torch, cldiff)
    )
    ours.load_state_dict({key: cldiff.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    for actual, expected in zip(derivatives(cldiff, ours), derivatives(torch, theirs), strict=True):
        assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)
