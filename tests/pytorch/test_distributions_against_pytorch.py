"""Every distribution, transform and divergence: values, shapes and gradients in both libraries."""

import inspect
from importlib import import_module

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")

# x is real, a and b are positive, p lies in (0, 1), and m is a batch of two covariance matrices.
NUMBERS = """
Beta(a, b); ContinuousBernoulli(p); Exponential(a); Gamma(a, b); Gumbel(x, b); Laplace(x, b)
Normal(x, b); Pareto(b, a); Uniform(p / 3, p); Cauchy(x, b); Chi2(a); FisherSnedecor(a, 2 * a + b)
GeneralizedPareto(x, b, p - 0.4); HalfCauchy(a); HalfNormal(a); InverseGamma(a + 2, b)
Kumaraswamy(a, b); LogNormal(x, b); StudentT(a, x, b); VonMises(x, a); Weibull(b, a)
ContinuousBernoulli(logits=x); RelaxedBernoulli(b[0, 0], p); Bernoulli(p); Bernoulli(logits=x)
Binomial(5, p); Binomial(5, logits=x); Geometric(p); Geometric(logits=x); NegativeBinomial(a, p)
Poisson(a)
"""
OTHERS = """
Categorical(p); Categorical(logits=x); OneHotCategorical(p); Multinomial(4, logits=x); Dirichlet(a)
RelaxedOneHotCategorical(b[0, 0], logits=x); LogisticNormal(x, b); Independent(Normal(x, b), 1)
MultivariateNormal(x, m); MultivariateNormal(x, m[0]); MultivariateNormal(x[0], precision_matrix=m)
MultivariateNormal(x, scale_tril=m.tril()); LowRankMultivariateNormal(x, m[..., :2], a)
LowRankMultivariateNormal(x, m[0, :, :1], a[0]); Wishart(a[:, 0] + 4, m); LKJCholesky(4, a[:, 0])
MixtureSameFamily(Categorical(p), Normal(x, b))
MixtureSameFamily(Categorical(p), Independent(Gamma(m.abs(), 2.0), 1))
TransformedDistribution(Normal(x[0], b[0]), [TanhTransform(), AffineTransform(x, -a)])
TransformedDistribution(Normal(x, b), [AffineTransform(x, a, 1), StickBreakingTransform()])
TransformedDistribution(Normal(x, b), CorrCholeskyTransform())
"""
TRANSFORMS = """
AbsTransform(); AffineTransform(x, -b, 1); ExpTransform(); PowerTransform(x); SigmoidTransform()
SoftplusTransform(); TanhTransform(); SoftmaxTransform(); StickBreakingTransform()
CorrCholeskyTransform(); LowerCholeskyTransform(); PositiveDefiniteTransform()
ReshapeTransform((3, 3), (9,)); IndependentTransform(ExpTransform(), 2); ExpTransform().inv
CumulativeDistributionTransform(Normal(x[0], b[0])); identity_transform
ComposeTransform([ExpTransform(), StickBreakingTransform(), AffineTransform(1.0, 2.0)])
CatTransform([ExpTransform(), TanhTransform()], -1, [1, 2])
CatTransform([AffineTransform(0.0, 2.0, 1), AffineTransform(1.0, 3.0, 1)], -1, [1, 2])
StackTransform([ExpTransform(), TanhTransform()]); biject_to(constraints.simplex)
biject_to(constraints.interval(-1.0, b[0])); transform_to(constraints.less_than(x[0]))
biject_to(constraints.real_vector); transform_to(constraints.greater_than(2.0))
"""
_rng = np.random.default_rng(0)
_roots = _rng.normal(size=(2, 3, 3))
ARRAYS = {
    "x": _rng.normal(size=(2, 3)),
    "a": _rng.uniform(0.6, 4, (2, 3)),
    "b": _rng.uniform(0.6, 2, (2, 3)),
    "p": _rng.uniform(0.1, 0.9, (2, 3)),
    "m": _roots,
}
PROPERTIES = """
    mean mode variance stddev entropy enumerate_support probs logits covariance_matrix
    precision_matrix scale_tril
"""


@pytest.fixture(autouse=True)
def doubles_in_pytorch():
    """Its GeneralizedPareto takes no other dtype than the default."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def listed(text):
    return [x.strip() for line in text.splitlines() if line for x in line.split(";")]


class World:
    """One library's distributions, and the tensors that expressions name."""

    def __init__(self, T, reverse=False):
        self.T = T
        self.leaves = {
            name: T.tensor(x[..., ::-1].copy() if reverse else x, requires_grad=True)
            for name, x in ARRAYS.items()
        }
        root = self.leaves["m"]
        self.names = vars(T.distributions) | self.leaves
        self.names["m"] = root @ root.mT + T.eye(3, dtype=T.float64)

    def __call__(self, expression):
        return eval(expression, self.names)

    def gradients(self, results):
        """Return the gradients of a sum of all the finite results."""
        parts = [x.where(x.isfinite(), 0).sin().sum() for x in results.values() if x.requires_grad]
        if not parts:
            return {}
        found = self.T.autograd.grad(sum(parts), [*self.leaves.values()], materialize_grads=True)
        return {f"by {name}": x for name, x in zip(self.leaves, found, strict=True)}


def offered(calls):
    """Return the results of those calls that are implemented."""
    results = {}
    for name, call in calls.items():
        try:
            results[name] = call()
        except (NotImplementedError, AttributeError):
            continue
    return results


def compare(make_calls, ignored=()):
    worlds = World(cldiff), World(torch)
    our_calls, their_calls = map(make_calls, worlds)
    theirs = {name: x for name, x in offered(their_calls).items() if name not in ignored}
    ours = {name: our_calls[name]() for name in theirs}
    assert ours
    ours, theirs = ours | worlds[0].gradients(ours), theirs | worlds[1].gradients(theirs)
    cldiff.synchronize()
    for name, expected in theirs.items():
        expected, found = expected.detach().numpy(), ours[name].detach().numpy()
        assert (name, found.shape, found.dtype) == (name, expected.shape, expected.dtype)
        if name.startswith("by "):
            found, expected = found[np.isfinite(expected)], expected[np.isfinite(expected)]
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8, err_msg=name)


def has_divergence(expression):
    lacking = "Fisher Generalized HalfCauchy Student VonMises Negative Multinomial LKJ Mixture"
    lacking += " Kumaraswamy Weibull Relaxed Transformed"
    # PyTorch's for Wishart can be negative, so that one is tested against SciPy's samples.
    return not expression.startswith((*lacking.split(), "Wishart"))


def test_pytorchs_names_parameters_and_modules_are_all_here():
    for name in torch.distributions.__all__:
        ours, theirs = (getattr(T.distributions, name) for T in (cldiff, torch))
        if isinstance(theirs, type):
            assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters]
            home = import_module(theirs.__module__.replace("torch", "cldiff"))
            assert getattr(home, name) is ours


@pytest.mark.parametrize("expression", listed(NUMBERS + OTHERS))
def test_shapes_and_traits(expression):
    def traits(distribution):
        sample, support = distribution.sample((4,)), distribution.support
        shapes = distribution.batch_shape, distribution.event_shape, sample.shape
        flags = distribution.has_rsample, distribution.has_enumerate_support, sample.requires_grad
        return [*map(tuple, shapes), *flags, str(sample.dtype).split(".")[1], support.event_dim]

    ours, theirs = World(cldiff)(expression), World(torch)(expression)
    wider = (5, *theirs.batch_shape)
    assert traits(ours) == traits(theirs)
    assert traits(ours.expand(wider)) == traits(theirs.expand(wider))
    assert ours.arg_constraints.keys() == theirs.arg_constraints.keys()


@pytest.mark.slow
@pytest.mark.parametrize("expression", listed(NUMBERS + OTHERS))
def test_values_and_gradients(expression):
    torch.manual_seed(0)
    sample = World(torch)(expression).sample((2,)).numpy()

    def calls(world):
        distribution, value = world(expression), world.T.tensor(sample)

        def read(name):
            member = getattr(distribution, name)
            return member() if callable(member) else member

        wider = distribution.expand((2, *distribution.batch_shape))
        return {name: lambda name=name: read(name) for name in PROPERTIES.split()} | {
            "log_prob": lambda: distribution.log_prob(value),
            "expanded": lambda: wider.log_prob(value[0]),
            "cdf": lambda: distribution.cdf(value).detach(),
            "icdf": lambda: distribution.icdf(world("p")),
        }

    # PyTorch's mode for this family is not where the density peaks.
    compare(calls, ignored=["mode"] * ("Kumaraswamy" in expression))


@pytest.mark.parametrize("expression", listed(TRANSFORMS))
def test_transforms(expression):
    def calls(world):
        transform = world(expression)
        x = world("(m / 20).abs()" if "(x, " not in expression and "(x)" not in expression else "p")
        y = transform(x)
        assert tuple(transform.forward_shape(x.shape)) == y.shape
        assert tuple(transform.inverse_shape(y.shape)) == x.shape
        traits = [transform.bijective, transform.domain.event_dim, transform.codomain.event_dim]
        return {
            "traits": lambda: world.T.tensor(traits),
            "result": lambda: y,
            "inverse": lambda: transform.inv(y),
            "stretch": lambda: transform.log_abs_det_jacobian(x, y),
            "shrink": lambda: transform.inv.log_abs_det_jacobian(y, x),
        }

    compare(calls)


@pytest.mark.slow
@pytest.mark.parametrize("expression", [x for x in listed(NUMBERS + OTHERS) if has_divergence(x)])
def test_divergences(expression):
    def calls(world):
        p, other = world(expression), World(world.T, reverse=True)
        partners = listed(NUMBERS) if expression in NUMBERS else listed(OTHERS)
        divergence = world.T.distributions.kl_divergence
        return {
            partner: lambda q=q: divergence(p, q)
            for partner in partners
            if (q := other(partner)).event_shape == p.event_shape
        }

    compare(calls)
