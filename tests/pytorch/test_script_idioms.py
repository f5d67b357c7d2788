"""Lines that public scripts rely on give what they give in PyTorch."""

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")

# Each line sets `y`, whose value and gradient for `x` are compared.
LINES = """
y = (x.T * 2).as_strided((2, 2), (1, 2), 1) + T.as_strided(x[1:], (2, 2), (1, 1))
y = (x.T * 2).detach().clone(); y[1].as_strided((2,), (4,)).zero_()
"""
VALUES = np.random.default_rng(3).uniform(-1.4, 1.4, (3, 3))


@pytest.mark.parametrize("line", LINES.strip().splitlines())
def test_values_and_gradients(line):
    def results(T):
        x = T.tensor(VALUES, requires_grad=True)
        names = {"T": T, "nn": T.nn, "F": T.nn.functional, "x": x}
        exec(line, names)
        y = names["y"]
        if y.requires_grad:
            y.square().sum().backward()
        return y.tolist(), [] if x.grad is None else x.grad.tolist()

    for found, expected in zip(results(cldiff), results(torch), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


def test_a_view_outside_its_storage_is_refused():
    with pytest.raises(RuntimeError, match="cannot lie in a storage of 4 elements"):
        cldiff.ones(4).as_strided((2, 2), (3, 1))
