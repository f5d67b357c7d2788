"""Less common operations, layers and distributions: one expression, in both libraries."""

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")

EXPRESSIONS = """
T.stack([(7 * x).lgamma(), (7 * x).digamma(), (30 * x.abs()).lgamma(), (x / 3).erfinv()])
T.linalg.solve(x, x.T[0]) + x.inverse()[0] + x.det() + T.linalg.matrix_power(x, -3)[1]
T.linalg.solve_triangular(T.linalg.cholesky(x @ x.T), x, upper=False, left=False)
T.corrcoef(x) + x.renorm(2, 1, 0.9) + T.trapezoid(x, x[0])
T.cat([x.detach().histc(3, -1, 1), *T.tensor([1, 1, 2, 1]).unique_consecutive(False, True)])
x.detach().clone().resize_(2, 2).apply_(abs) + x[1:, 1].storage_offset()
F.grid_sample(image, F.affine_grid(x[None, :2], (1, 1, 2, 4), False), align_corners=False)
F.grid_sample(image, 3 * x[None, None, :, :2], "bilinear", "reflection", True)
F.local_response_norm(x[None], 2, 0.5) + F.bilinear(x, x, x[:, None] * x)
F.max_unpool2d(*F.max_pool2d(image, 2, 1, return_indices=True), 2, 1).detach()
F.embedding_bag(T.tensor([2, 0, 1, 2]), x, T.tensor([0, 1, 1]), padding_idx=1)
T.nn.GaussianNLLLoss(full=True)(x, x.T, x[0].abs()) + T.nn.MultiLabelSoftMarginLoss()(x, x * x)
described(D.MultivariateNormal(x, x @ x.T), x.T)
described(D.Beta(x.exp(), 2.0), x.sigmoid()) + described(D.Gamma(x.exp(), 2.0), x.abs())
sum(described(kind(x, x.exp()), x.T.abs()) for kind in (D.Laplace, D.Gumbel, D.LogNormal))
D.MixtureSameFamily(D.Categorical(logits=x), D.Normal(x, 1.0)).log_prob(x[0])
D.TransformedDistribution(D.Normal(x, 1), [D.TanhTransform(), D.AffineTransform(1, 3)]).log_prob(x)
"""
VALUES = np.random.default_rng(3).uniform(-1.4, 1.4, (3, 3))


def described(distribution, value):
    moments = distribution.mean + 2 * distribution.variance
    return (distribution.log_prob(value) + 3 * distribution.entropy())[..., None] + moments


@pytest.mark.parametrize(
    "expression",
    [
        pytest.param(line, marks=[pytest.mark.slow] * ("D." in line))
        for line in EXPRESSIONS.strip().splitlines()
    ],
)
def test_values_and_gradients(expression):
    def results(T):
        x = T.tensor(VALUES, requires_grad=True)
        names = {"T": T, "F": T.nn.functional, "D": T.distributions, "described": described}
        result = eval(expression, names | {"x": x, "image": x[None, None]})
        if result.requires_grad:
            result.square().sum().backward()
        return result.tolist(), [] if x.grad is None else x.grad.tolist()

    for found, expected in zip(results(cldiff), results(torch), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "expression",
    [
        "D.Laplace(1.0, 0.5)",
        "D.Gumbel(1.0, 0.5)",
        "D.Exponential(2.0)",
        "D.Beta(2.0, 5.0)",
        "D.Gamma(2.0, 4.0)",
        "D.MultivariateNormal(pair, T.tensor([[1, 0.6], [0.6, 0.5]]))",
        "D.MixtureSameFamily(D.Categorical(pair), D.Normal(pair, 0.5))",
    ],
)
def test_samples_have_pytorchs_moments(expression):
    ours, theirs = (
        eval(expression, {"T": T, "D": T.distributions, "pair": T.tensor([0.5, 1.5])})
        for T in (cldiff, torch)
    )
    cldiff.manual_seed(0)
    samples = ours.sample((40_000,)).numpy()
    np.testing.assert_allclose(samples.mean(0), theirs.mean, rtol=0.04)
    np.testing.assert_allclose(samples.var(0), theirs.variance, rtol=0.05)
