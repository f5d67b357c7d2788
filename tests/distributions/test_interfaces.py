"""Validation, subclasses, registries and import paths."""

import copy
import pickle

import pytest

import cldiff
from cldiff import distributions as D
from cldiff import tensor
from cldiff.distributions import constraints

NAMES = {**vars(D), "t": tensor, "eye": cldiff.eye}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("Gamma(-1.0, 1.0)", "concentration to satisfy GreaterThan"),
        ("Normal(0.0, 0.0)", "scale to satisfy GreaterThan"),
        ("Binomial(2.5, 0.5)", "total_count to satisfy IntegerGreaterThan"),
        ("Bernoulli(1.5)", "probs to satisfy Interval"),
        ("Poisson([1.0])", "rate must be a Tensor, not list"),
        ("Geometric()", "either probs or logits"),
        ("Dirichlet(t(1.0))", "at least one dimension"),
        ("MultivariateNormal(t([0.0]))", "exactly one of"),
        ("MultivariateNormal(t([0.0]), eye(2))", "does not fit"),
        ("Wishart(0.5, eye(2))", "df to satisfy"),
        ("MixtureSameFamily(Categorical(t([1.0])), Normal(0, 1))", "a weight for each component"),
        ("TransformedDistribution(Normal(0, 1), [abs])", "expected a Transform"),
        ("TransformedDistribution(Normal(0, 1), StickBreakingTransform())", "take 1 dimensions"),
        ("CorrCholeskyTransform()(t([1.0, 2.0]))", "do not fill the lower triangle"),
        ("Beta(t([1.0, -1.0]), 1.0, True)", "concentration1 to satisfy"),
        ("Uniform(1.0, 0.0, True)", "low to satisfy LessThan"),
        ("Categorical(t([2.0, -1.0]), None, True)", "probs to satisfy Simplex"),
        ("MultivariateNormal(t([0.0]), -eye(1), validate_args=True)", "PositiveDefinite"),
        ("Poisson(1.0, True).log_prob(t(0.5))", "the value to satisfy Integer"),
        ("LogNormal(0.0, 1.0, True).log_prob(t(-1.0))", "the value to satisfy GreaterThan"),
        ("Normal(t([0.0, 1.0]), 1.0, True).log_prob(eye(3))", "does not fit a batch"),
    ],
)
def test_bad_arguments_are_named(expression, message):
    with pytest.raises(ValueError, match=message):
        eval(expression, NAMES)


def test_tensors_are_checked_only_on_request(monkeypatch):
    assert D.Gamma(tensor([-1.0]), 1.0).batch_shape == (1,)
    assert D.Normal(0.0, -1.0, validate_args=False).scale.item() == -1
    monkeypatch.setattr(D.Distribution, "_validate_args", None)
    D.Distribution.set_default_validate_args(True)
    with pytest.raises(ValueError, match="concentration"):
        D.Gamma(tensor([-1.0]), 1.0)


@pytest.mark.parametrize(
    ("constraint", "inside", "outside"),
    [
        (constraints.boolean, 1.0, 0.5),
        (constraints.half_open_interval(0, 1), 0.0, 1.0),
        (constraints.integer_interval(0, 3), 3, 4),
        (constraints.one_hot, [0, 1], [1, 1]),
        (constraints.multinomial(3), [1, 2], [2, 2]),
        (constraints.lower_cholesky, [[1, 0], [-2, 1]], [[1, 0], [2, -1]]),
        (constraints.stack([constraints.positive, constraints.boolean], -1), [2, 0], [0, 2]),
    ],
)
def test_constraints_tell_inside_from_outside(constraint, inside, outside):
    verdicts = constraint.check(tensor([inside, outside]))
    assert verdicts[0].all() and not verdicts[1].any()


class Doubling(D.Transform, cldiff.nn.Module):
    domain = codomain = constraints.real
    bijective, sign = True, 1

    def __init__(self):
        super().__init__(cache_size=1)
        self.factor = cldiff.nn.Parameter(tensor(2.0))

    def _call(self, x):
        return x * self.factor

    def log_abs_det_jacobian(self, x, y):
        return self.factor.log()


def test_a_learned_transform_with_a_cache_needs_no_inverse():
    transform = Doubling()
    flow = D.TransformedDistribution(D.Normal(0.0, 1.0), [transform])
    sample = flow.rsample()
    assert flow.log_prob(sample).item() == pytest.approx(D.Normal(0, 2).log_prob(sample).item())
    assert [*transform.parameters()] == [transform.factor] and transform.inv.inv is transform
    with pytest.raises(NotImplementedError, match="must define _inverse"):
        flow.log_prob(tensor(1.0))


def test_transforms_are_equal_when_their_settings_are():
    assert D.AffineTransform(1, tensor([2.0])) == D.AffineTransform(1, tensor([2.0]), cache_size=1)
    assert D.AffineTransform(1, 2) != D.AffineTransform(1, 3) != D.ExpTransform()
    assert D.ComposeTransform([D.ExpTransform()]).inv.parts == [D.ExpTransform().inv]


class Waiting(D.ExponentialFamily):
    _mean_carrier_measure = 0

    def __init__(self, rate):
        self.rate = rate
        super().__init__(rate.shape)

    @property
    def _natural_params(self):
        return (-self.rate,)

    def _log_normalizer(self, natural):
        return -(-natural).log()


def test_an_exponential_family_gets_its_entropy_and_divergence():
    results = []
    for kind in (Waiting, D.Exponential):
        rate = tensor(3.0, requires_grad=True)
        total = kind(rate).entropy() + 2 * D.kl_divergence(kind(rate), kind(tensor(0.5)))
        results.append([total.item(), cldiff.autograd.grad(total, rate)[0].item()])
    assert results[0] == pytest.approx(results[1])


def test_the_nearest_registered_divergence_is_used():
    class Narrow(D.Normal):
        pass

    p, q = Narrow(0.0, 1.0), D.Poisson(1.0)
    with pytest.raises(NotImplementedError, match="no formula for Narrow and Poisson"):
        D.kl_divergence(p, q)
    assert D.kl_divergence(p, p).item() == 0
    D.register_kl(Narrow, D.Distribution)(lambda p, q: "mine")
    assert D.kl_divergence(p, q) == D.kl_divergence(p, p) == "mine"


def test_a_constraint_of_ones_own_can_be_registered():
    class Even(constraints.Constraint):
        pass

    with pytest.raises(NotImplementedError, match="no transform is registered for Even"):
        D.biject_to(Even())
    D.biject_to.register(Even)(lambda constraint: D.AffineTransform(0, 2))
    assert D.biject_to(constraints.independent(Even(), 1))(tensor([3])).tolist() == [6]


def test_copies_and_expansions_leave_the_original_alone():
    original = D.Independent(D.LogNormal(tensor([1.0, 2.0]), 1.0), 1)
    for twin in (copy.deepcopy(original), pickle.loads(pickle.dumps(original)), original):
        wider = twin.expand((3,))
        assert (wider.batch_shape, wider.base_dist.loc.tolist()) == ((3,), [[1, 2]] * 3)
        assert (twin.batch_shape, twin.base_dist.loc.shape) == ((), (2,))
