"""Samples and their gradients, against SciPy. Seeds are fixed, so no test is flaky."""

import numpy as np
import pytest
from replay_counts import counting
from scipy import special, stats

import cldiff
from cldiff import distributions as D
from cldiff import tensor

COUNT = 20_000
CHANCES = np.float32([0.2, 0.5, 0.3])
COVARIANCE = np.float32([[2, -1, 0.5], [-1, 1.5, 0], [0.5, 0, 1]])
DIRECTION = np.float32([1, 2, -1])
SPREAD = DIRECTION @ COVARIANCE @ DIRECTION


def whole(x):
    return x


def along(x):
    return x @ DIRECTION


def mixed_cdf(x):
    return stats.norm(DIRECTION, CHANCES).cdf(x[:, None]) @ CHANCES


# Each has a distribution, a number to take from each sample, and the law of that number.
CONTINUOUS = {
    "Beta": (lambda: D.Beta(0.5, 3), whole, stats.beta(0.5, 3).cdf),
    "Chi2": (lambda: D.Chi2(3), whole, stats.chi2(3).cdf),
    "Dirichlet": (
        lambda: D.Dirichlet(tensor(CHANCES)),
        lambda x: x[:, 0],
        stats.beta(0.2, 0.8).cdf,
    ),
    "Exponential": (lambda: D.Exponential(4), whole, stats.expon(0, 0.25).cdf),
    **{
        f"Gamma {a}": (lambda a=a: D.Gamma(a, 2), whole, stats.gamma(a, 0, 0.5).cdf)
        for a in (0.1, 1.0, 7.5, 1e6)
    },
    "Gumbel": (lambda: D.Gumbel(1, 2), whole, stats.gumbel_r(1, 2).cdf),
    "Laplace": (lambda: D.Laplace(1, 2), whole, stats.laplace(1, 2).cdf),
    "MultivariateNormal": (
        lambda: D.MultivariateNormal(tensor(CHANCES), tensor(COVARIANCE)),
        along,
        stats.norm(along(CHANCES), SPREAD**0.5).cdf,
    ),
    "VonMises": (lambda: D.VonMises(0, 2), whole, stats.vonmises(2).cdf),
    "Cauchy": (lambda: D.Cauchy(1, 2), whole, stats.cauchy(1, 2).cdf),
    "ContinuousBernoulli": (
        lambda: D.ContinuousBernoulli(logits=3.0),
        lambda x: 1 - x,
        stats.truncexpon(3, 0, 1 / 3).cdf,
    ),
    "FisherSnedecor": (lambda: D.FisherSnedecor(3, 7), whole, stats.f(3, 7).cdf),
    "GeneralizedPareto": (
        lambda: D.GeneralizedPareto(1, 2, -0.3),
        whole,
        stats.genpareto(-0.3, 1, 2).cdf,
    ),
    "HalfCauchy": (lambda: D.HalfCauchy(2), whole, stats.halfcauchy(0, 2).cdf),
    "HalfNormal": (lambda: D.HalfNormal(2), whole, stats.halfnorm(0, 2).cdf),
    "InverseGamma": (lambda: D.InverseGamma(3, 2), whole, stats.invgamma(3, 0, 2).cdf),
    "Kumaraswamy": (lambda: D.Kumaraswamy(2, 5), np.square, stats.beta(1, 5).cdf),
    "LKJCholesky": (
        lambda: D.LKJCholesky(4, 1.5),
        lambda x: (x[:, 3] * x[:, 2]).sum(-1),
        stats.beta(2.5, 2.5, -1, 2).cdf,
    ),
    "LogNormal": (lambda: D.LogNormal(1, 2), whole, stats.lognorm(2, 0, np.e).cdf),
    "LowRankMultivariateNormal": (
        lambda: D.LowRankMultivariateNormal(*map(tensor, (CHANCES, COVARIANCE[:, :2], CHANCES))),
        along,
        stats.norm(
            along(CHANCES), (sum(along(COVARIANCE)[:2] ** 2) + CHANCES @ DIRECTION**2) ** 0.5
        ).cdf,
    ),
    "MixtureSameFamily": (
        lambda: D.MixtureSameFamily(
            D.Categorical(tensor(CHANCES)), D.Normal(tensor(DIRECTION), tensor(CHANCES))
        ),
        whole,
        mixed_cdf,
    ),
    "Pareto": (lambda: D.Pareto(2, 3), whole, stats.pareto(3, 0, 2).cdf),
    "RelaxedBernoulli": (
        lambda: D.RelaxedBernoulli(2.0, logits=1.0),
        special.logit,
        stats.logistic(0.5, 0.5).cdf,
    ),
    "RelaxedOneHotCategorical": (
        lambda: D.RelaxedOneHotCategorical(2.0, tensor(CHANCES)),
        lambda x: np.log(x[:, 0] / x[:, 1]),
        stats.logistic(np.log(0.4) / 2, 0.5).cdf,
    ),
    "StudentT": (lambda: D.StudentT(2.5, 1, 2), whole, stats.t(2.5, 1, 2).cdf),
    "Weibull": (lambda: D.Weibull(2, 0.7), whole, stats.weibull_min(0.7, 0, 2).cdf),
    "Wishart": (
        lambda: D.Wishart(3.5, tensor(COVARIANCE)),
        lambda x: along(along(x)),
        stats.chi2(3.5, 0, SPREAD).cdf,
    ),
}
DISCRETE = {
    "Binomial": (lambda: D.Binomial(30, 0.2), whole, stats.binom(30, 0.2)),
    "Geometric": (lambda: D.Geometric(0.2), whole, stats.geom(0.2, -1)),
    "Multinomial": (
        lambda: D.Multinomial(9, tensor(CHANCES)),
        lambda x: x[:, 2],
        stats.binom(9, 0.3),
    ),
    "NegativeBinomial": (lambda: D.NegativeBinomial(2.5, 0.7), whole, stats.nbinom(2.5, 0.3)),
    "OneHotCategorical": (
        lambda: D.OneHotCategorical(tensor(CHANCES)),
        lambda x: x[:, 2],
        stats.bernoulli(0.3),
    ),
    "Poisson": (lambda: D.Poisson(12.5), whole, stats.poisson(12.5)),
}


def drawn(make, statistic):
    cldiff.manual_seed(0)
    return statistic(make().sample((COUNT,)).numpy())


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_samples_follow_their_law(name):
    *sampler, cdf = CONTINUOUS[name]
    assert stats.kstest(drawn(*sampler), cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_samples_follow_their_law(name):
    *sampler, law = DISCRETE[name]
    edges = np.unique(law.ppf(np.linspace(0.01, 0.99, 30)))[:-1]
    counts = np.bincount(np.searchsorted(edges, drawn(*sampler)), minlength=len(edges) + 1)
    assert stats.chisquare(counts, COUNT * np.diff([0, *law.cdf(edges), 1])).pvalue > 1e-3


@pytest.mark.parametrize("distribution", [lambda: D.Gamma(0.1, 2), lambda: D.Poisson(12.5)])
def test_samples_follow_the_seed(distribution):
    first, following = drawn(distribution, whole), distribution().sample((COUNT,)).numpy()
    assert np.array_equal(first, drawn(distribution, whole))
    assert not np.array_equal(first, following)


def test_tiny_concentrations_give_corners_of_the_simplex():
    samples = drawn(lambda: D.Dirichlet(tensor(CHANCES * 1e-5)), whole)
    assert samples.min() > 0 and samples.max() < 1
    np.testing.assert_allclose(samples.mean(0), CHANCES, atol=0.015)


def quantile_at(a, x, moved):
    """Return the standard gamma quantile for `moved`, at the level that `x` has for `a`."""
    below = special.gammaincinv(moved, special.gammainc(a, x))
    return np.where(x < a, below, special.gammainccinv(moved, special.gammaincc(a, x)))


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(cldiff.float32, 5e-4), (cldiff.float64, 1e-6)],
)
def test_a_gamma_sample_moves_with_its_quantile(dtype, tolerance):
    cldiff.manual_seed(0)
    concentration = cldiff.logspace(-0.8, 4, COUNT, dtype=dtype).requires_grad_()
    sample = D.Gamma(concentration, 1).rsample()
    sample.sum().backward()
    a, x = (each.numpy(force=True).astype(float) for each in (concentration, sample))
    step = a * 1e-5
    expected = (quantile_at(a, x, a + step) - quantile_at(a, x, a - step)) / (2 * step)
    np.testing.assert_allclose(concentration.grad.numpy(), expected, rtol=tolerance, atol=1e-30)


def test_a_gamma_sample_has_a_second_derivative():
    cldiff.manual_seed(0)
    concentration = cldiff.logspace(-0.5, 1.5, 500, dtype=cldiff.float64).requires_grad_()
    sample = D.Gamma(concentration, 1).rsample()
    (slope,) = cldiff.autograd.grad(sample.sum(), concentration, create_graph=True)
    (bend,) = cldiff.autograd.grad(slope.sum(), concentration)
    a, x = concentration.numpy(force=True), sample.numpy(force=True)
    step = a * 2e-4
    expected = (quantile_at(a, x, a + step) - 2 * x + quantile_at(a, x, a - step)) / step**2
    np.testing.assert_allclose(bend.numpy(), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("make", [D.Dirichlet, lambda x: D.Beta(x[:, :1], x[:, 1:2] + x[:, 2:])])
def test_gradients_of_shares_average_to_those_of_the_mean(make):
    cldiff.manual_seed(0)
    concentration = tensor(np.tile(CHANCES * 4, (COUNT, 1)), requires_grad=True)
    make(concentration).rsample()[:, 0].sum().backward()
    found, expected = concentration.grad.numpy(), ([1, 0, 0] - CHANCES[0]) / 4
    assert (abs(found.mean(0) - expected) < 4 * stats.sem(found)).all()


def test_a_compiled_function_replays_with_new_samples():
    def draw(concentration):
        return D.Gamma(concentration, 2).sample((COUNT,))

    results = []
    for function in (draw, cldiff.compile(draw)):
        cldiff.manual_seed(0)
        with counting() as counts:
            results.append([function(tensor(a)).numpy() for a in (0.5, 2.0, 2.0, 3.0)])
    assert counts.replays and not counts.warnings
    np.testing.assert_array_equal(*results)
