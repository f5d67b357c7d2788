"""Random numbers and distributions, against SciPy. Seeds are fixed, so no test is flaky."""

import numpy as np
import pytest
from scipy import stats

import cldiff
from cldiff import tensor
from cldiff.distributions import Bernoulli, Categorical, Independent, Normal, Uniform, kl_divergence

COUNT = 20_000
WEIGHTS = np.float32([1, 0, 5, 2])
CONTINUOUS = {
    "rand": (lambda: cldiff.rand(COUNT), stats.uniform()),
    "randn": (lambda: cldiff.randn(COUNT), stats.norm()),
    "uniform_": (lambda: cldiff.empty(COUNT).uniform_(-2, 3), stats.uniform(-2, 5)),
    "normal_": (lambda: cldiff.empty(COUNT).normal_(1, 3), stats.norm(1, 3)),
    "exponential_": (lambda: cldiff.empty(COUNT).exponential_(4), stats.expon(0, 0.25)),
    "Normal": (lambda: Normal(-1, 0.5).sample((COUNT,)), stats.norm(-1, 0.5)),
}
DISCRETE = {
    "randint": (lambda: cldiff.randint(-2, 3, (COUNT,)) + 2, np.ones(5)),
    "bernoulli": (lambda: cldiff.full((COUNT,), 0.2).bernoulli().long(), np.array([4, 1])),
    "replacement": (lambda: tensor(WEIGHTS).multinomial(COUNT, replacement=True), WEIGHTS),
    "rows": (lambda: Categorical(tensor(WEIGHTS).expand(COUNT, 4)).sample(), WEIGHTS),
}


@pytest.fixture(scope="module")
def samples():
    cldiff.manual_seed(0)
    drawn = {name: draw() for name, (draw, _) in (CONTINUOUS | DISCRETE).items()}
    cldiff.synchronize()
    return {name: sample.numpy() for name, sample in drawn.items()}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_draws_follow_their_law(samples, name):
    assert stats.kstest(samples[name], CONTINUOUS[name][1].cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws_follow_their_weights(samples, name):
    weights = DISCRETE[name][1].astype(float)
    counts, possible = np.bincount(samples[name], minlength=len(weights)), weights > 0
    assert not counts[~possible].any()
    assert (
        stats.chisquare(counts[possible], COUNT * weights[possible] / weights.sum()).pvalue > 1e-3
    )


def test_draws_and_neighbours_are_uncorrelated(samples):
    columns = [samples[name][1:] for name in CONTINUOUS] + [samples["rand"][:-1]]
    assert np.abs(np.corrcoef(columns) - np.eye(len(columns))).max() < 4 / COUNT**0.5


def test_permutations_hold_each_position_once():
    order, drawn = cldiff.randperm(13), tensor(WEIGHTS).multinomial(3)
    cldiff.synchronize()
    assert sorted(order.tolist()) == list(range(13)) != order.tolist()
    assert sorted(drawn.tolist()) == [0, 2, 3]


def test_seeds_and_states_repeat_a_stream():
    def draw(generator=None):
        return cldiff.rand(4, generator=generator).tolist()

    cldiff.manual_seed(3)
    first, state, second = draw(), cldiff.get_rng_state(), draw()
    cldiff.set_rng_state(state)
    assert draw(cldiff.Generator().manual_seed(3)) == first != second == draw()
    assert draw(cldiff.Generator().manual_seed(4)) not in (first, second)


def test_a_replay_draws_what_plain_calls_would():
    def draw():
        return cldiff.rand(4)

    def run(function):
        cldiff.manual_seed(5)
        return [each().tolist() for each in (function, function, draw, function)]

    compiled = cldiff.compile(draw)
    assert run(draw) == run(compiled) == run(compiled)


@pytest.mark.parametrize("weights", [[0, 0], [1, -1], [1, np.nan], [1, np.inf]])
def test_bad_weights_raise(weights):
    with pytest.raises(RuntimeError, match="invalid distribution"):
        tensor(weights, dtype=cldiff.float32).multinomial(1).item()


def test_densities_and_entropies():
    x, chances = np.float32([-1, 0.5, 2]), np.float32([0.1, 0.7, 0.2])
    normal, reference = Normal(tensor(x) * 2, 1.5), stats.norm(x * 2, 1.5)
    choice, coins = Categorical(logits=tensor(np.log(chances) + 3)), Bernoulli(tensor(chances))
    pairs = [
        (normal.log_prob(tensor(x)), reference.logpdf(x)),
        (normal.cdf(tensor(x)), reference.cdf(x)),
        (Independent(normal, 1).entropy(), reference.entropy().sum()),
        (kl_divergence(normal, Normal(0, 1)), (1.5**2 + (x * 2) ** 2 - 1) / 2 - np.log(1.5)),
        (Uniform(0, 4).log_prob(tensor(x)), stats.uniform(0, 4).logpdf(x)),
        (choice.log_prob(tensor([[2], [0]])), np.log(chances)[[[2], [0]]]),
        (choice.entropy(), stats.entropy(chances)),
        (Categorical(logits=tensor([0, -np.inf, 0])).entropy(), np.log(2)),
        (
            kl_divergence(choice, Categorical(tensor([1.0, 1, 2]))),
            stats.entropy(chances, [1, 1, 2]),
        ),
        (coins.log_prob(tensor([1.0, 0, 1])), stats.bernoulli(chances).logpmf([1, 0, 1])),
    ]
    cldiff.synchronize()
    for result, expected in pairs:
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5)


def test_only_rsample_carries_gradients():
    normal = Normal(tensor([0.0], requires_grad=True), 1)
    assert normal.rsample((2,)).requires_grad
    assert not normal.sample((2,)).requires_grad


def test_validation_on_request():
    with pytest.raises(ValueError, match="scale to satisfy GreaterThan"):
        Normal(0, tensor([-1.0]), validate_args=True)
