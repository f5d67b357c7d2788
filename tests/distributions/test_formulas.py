"""Densities, moments, divergences and Jacobians, against SciPy and their definitions."""

import numpy as np
import pytest
from scipy import integrate, stats

import cldiff
from cldiff import distributions as D

A, B, P = np.array([4.5, 6.0, 9.0]), np.array([0.7, 1.0, 2.5]), np.array([0.2, 0.5, 0.3])
COVARIANCE = np.outer(B, B) + np.diag(P)


def tensor(x):
    return cldiff.tensor(x, dtype=cldiff.float32)


def made(kind, *parameters):
    return kind(*(tensor(x) if isinstance(x, np.ndarray) else x for x in parameters))


def assert_all_close(pairs, tolerance=2e-5):
    cldiff.synchronize()
    for name, (found, expected) in pairs.items():
        np.testing.assert_allclose(found.numpy(), expected, tolerance, tolerance, err_msg=name)


def case(kind, parameters, law):
    return pytest.param(kind, parameters, law, id=kind.__name__)


@pytest.mark.parametrize(
    ("kind", "parameters", "law"),
    [
        case(D.Beta, (A, B), stats.beta(A, B)),
        case(D.Binomial, (7, P), stats.binom(7, P)),
        case(D.Exponential, (B,), stats.expon(0, 1 / B)),
        case(D.Gamma, (A, B), stats.gamma(A, 0, 1 / B)),
        case(D.Laplace, (A, B), stats.laplace(A, B)),
        case(D.LogNormal, (B, P), stats.lognorm(P, 0, np.exp(B))),
        case(D.StudentT, (A, P, B), stats.t(A, P, B)),
        case(D.Chi2, (A,), stats.chi2(A)),
        case(D.GeneralizedPareto, (A, B, 0.0), stats.expon(A, B)),
        case(D.Geometric, (P,), stats.geom(P, -1)),
        case(D.Gumbel, (A, B), stats.gumbel_r(A, B)),
        case(D.HalfNormal, (B,), stats.halfnorm(0, B)),
        case(D.InverseGamma, (A, B), stats.invgamma(A, 0, B)),
        case(D.Pareto, (B, A), stats.pareto(A, 0, B)),
        case(D.Weibull, (A, B), stats.weibull_min(B, 0, A)),
    ],
)
def test_densities_and_moments(kind, parameters, law):
    ours, x = made(kind, *parameters), law.ppf(P)
    log_prob = law.logpmf(x) if ours.support.is_discrete else law.logpdf(x)
    assert_all_close(
        {
            "log_prob": (ours.log_prob(tensor(x)), log_prob),
            "mean": (ours.mean, law.mean()),
            "variance": (ours.variance, law.var()),
            "entropy": (ours.entropy(), law.entropy()),
        }
    )


def test_densities_of_vectors_and_counts():
    normal, counts = stats.multivariate_normal(B, COVARIANCE), np.array([1.0, 0, 4])
    full = made(D.MultivariateNormal, B, COVARIANCE)
    low_rank = made(D.LowRankMultivariateNormal, B, B[:, None], P)
    assert_all_close(
        {
            "full": (full.log_prob(tensor(COVARIANCE)), normal.logpdf(COVARIANCE)),
            "low rank": (low_rank.log_prob(tensor(COVARIANCE)), normal.logpdf(COVARIANCE)),
            "divergence": (D.kl_divergence(full, low_rank), 0),
            "Dirichlet": (made(D.Dirichlet, A).log_prob(tensor(P)), stats.dirichlet(A).logpdf(P)),
            "Poisson": (
                made(D.Poisson, A).log_prob(tensor(counts)),
                stats.poisson(A).logpmf(counts),
            ),
            "Multinomial": (
                made(D.Multinomial, 5, P).log_prob(tensor(counts)),
                stats.multinomial(5, P).logpmf(counts),
            ),
        }
    )


def test_the_mode_of_kumaraswamy_is_where_its_density_peaks():
    grid = np.linspace(0, 1, 100_001)
    peak = grid[np.argmax(grid**2 * (1 - grid**3) ** 4)]
    assert D.Kumaraswamy(3.0, 5.0).mode.item() == pytest.approx(peak, abs=1e-5)


@pytest.mark.parametrize(
    ("p", "q", "law_p", "law_q"),
    [
        ("Beta(2, 3)", "Beta(4, 1.5)", stats.beta(2, 3), stats.beta(4, 1.5)),
        ("Gamma(2, 4)", "Chi2(3)", stats.gamma(2, 0, 0.25), stats.chi2(3)),
        ("Laplace(1, 2)", "Laplace(0, 3)", stats.laplace(1, 2), stats.laplace(0, 3)),
        ("Exponential(2)", "Normal(1, 3)", stats.expon(0, 0.5), stats.norm(1, 3)),
        ("Uniform(0, 2)", "Uniform(1, 3)", stats.uniform(0, 2), stats.uniform(1, 2)),
    ],
)
def test_divergences_are_their_integrals(p, q, law_p, law_q):
    def log_ratio(level):
        x = law_p.ppf(level)
        return law_p.logpdf(x) - law_q.logpdf(x)

    is_covered = law_p.support()[0] >= law_q.support()[0]
    expected = integrate.quad(log_ratio, 0, 1)[0] if is_covered else np.inf
    found = D.kl_divergence(*eval(f"{p}, {q}", vars(D).copy()))
    assert found.item() == pytest.approx(expected, rel=1e-5)


def test_the_divergence_of_wisharts_is_their_mean_log_ratio():
    parameters = (4.5, COVARIANCE), (6.0, np.diag(B))
    p, q = (stats.wishart(*each) for each in parameters)
    samples = np.moveaxis(p.rvs(2000, random_state=0), 0, -1)
    ratios = p.logpdf(samples) - q.logpdf(samples)
    found = D.kl_divergence(*(made(D.Wishart, *each) for each in parameters)).item()
    assert abs(found - ratios.mean()) < 4 * stats.sem(ratios)


@pytest.mark.parametrize(
    "constraint",
    [
        D.constraints.simplex,
        D.constraints.independent(D.constraints.interval(-1.0, 3.0), 1),
        D.constraints.corr_cholesky,
    ],
    ids=repr,
)
def test_a_bijection_reaches_its_region_with_the_right_jacobian(constraint):
    transform, step = D.biject_to(constraint), 0.02
    x = tensor(P + step * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]))
    y = transform(x)
    free = y.numpy()[(..., *np.tril_indices(3, -1))] if y.ndim == 3 else y.numpy()[:, :3]
    stretch = np.linalg.slogdet((free[1:4] - free[4:]) / (2 * step))[1]
    assert constraint.check(y).all()
    assert_all_close({"inverse": (transform.inv(y), x.numpy())})
    assert transform.log_abs_det_jacobian(x, y)[0].item() == pytest.approx(stretch, abs=1e-3)
