"""Less common operations against NumPy and SciPy, at edges that PyTorch's samples do not reach."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

import cldiff
from cldiff import nn, tensor

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LIMITS = np.finfo(np.float32)
EDGES = np.float32([0.0, -0.0, 1, -3.5, LIMITS.max, -LIMITS.tiny, 1e-41, np.inf, -np.inf, np.nan])
ROWS = np.random.default_rng(0).normal(size=(3, 7)).astype(np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found.detach().numpy(), expected, rtol=2e-5, atol=2e-6)


def test_floats_are_taken_apart_and_put_together_exactly():
    if (tensor(EDGES) * 2)[6].item() == 0:
        pytest.skip("the device flushes subnormal numbers")
    parts = cldiff.frexp(tensor(EDGES))
    whole, following = cldiff.ldexp(*parts), tensor(EDGES)[:, None].nextafter(tensor(EDGES))
    for found, expected in zip(parts, np.frexp(EDGES), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
    np.testing.assert_array_equal(whole.numpy(), EDGES)
    np.testing.assert_array_equal(following.numpy(), np.nextafter(EDGES[:, None], EDGES))


def test_euclid_finishes_on_neighbouring_fibonacci_numbers():
    left = np.array([7540113804746346429, 0, 0, -12, 2**62])
    right = np.array([4660046610375530309, 0, -5, 18, 3 * 2**40])
    assert tensor(left).gcd(tensor(right)).tolist() == np.gcd(left, right).tolist()
    assert tensor(left[1:4]).lcm(tensor(right[1:4])).tolist() == [0, 0, 36]


def test_running_sums_of_exponentials_span_any_range_and_pass_over_masked_elements():
    numbers = np.float32([-np.inf, -1000, -999, -np.inf, -np.inf, 500, 501])
    x = tensor(numbers, requires_grad=True)
    running = x.logcumsumexp(0)
    (running[2] + running[6]).backward()
    assert_close(running, np.logaddexp.accumulate(numbers))
    low, high = special.softmax([0, 1])
    assert_close(x.grad, [0, low, high, 0, 0, low, high])


def test_order_statistics_leave_out_nan():
    holed = np.where([[0, 1, 0, 0, 1, 0, 0], [0] * 7, [1] * 7], np.nan, ROWS)
    assert_close(tensor(holed).nanmedian(1).values, np.nanmedian(holed, 1))
    assert_close(tensor(holed).nanquantile(0.3, 1), np.nanquantile(holed, 0.3, 1))
    assert_close(tensor(ROWS.round()).mode().values, stats.mode(ROWS.round(), 1).mode)


def test_a_product_by_index_has_a_gradient_at_a_zero():
    factors = tensor([2.0, 0.0, 3.0, 5.0, 7.0], requires_grad=True)
    products = cldiff.full((3,), 2.0).index_reduce(0, tensor([2, 0, 2, 0, 2]), factors, "prod")
    products.sum().backward()
    assert products.tolist() == [0, 2, 84]
    assert factors.grad.tolist() == [42, 10, 28, 0, 12]


def test_sampled_functions_on_uneven_points():
    points = np.float32([0, 0.5, 2, 2.25, 3, 5, 6])
    (slopes,) = cldiff.gradient(tensor(ROWS), spacing=[tensor(points)], dim=1, edge_order=2)
    areas = cldiff.cumulative_trapezoid(tensor(ROWS), tensor(points))
    assert_close(slopes, np.gradient(ROWS, points, axis=1, edge_order=2))
    assert_close(areas, integrate.cumulative_trapezoid(ROWS, points))


def test_a_histogram_includes_its_last_edge_and_nothing_beyond():
    values, edges = np.float32([0, 1, 1, 2.5, 4, 4.5, -1, np.nan]), np.float32([0, 1, 3, 4])
    assert tensor(values).histogram(tensor(edges)).hist.tolist() == [1, 3, 1]
    assert tensor(values).histc(2, 0, 4).tolist() == [3, 2]


def test_ctc_adds_up_every_alignment():
    log_probs = special.log_softmax(ROWS.T[:4], 1)

    def loss(target, steps):
        paths = itertools.product(range(3), repeat=steps)
        spelled = [x for x in paths if [k for k, _ in itertools.groupby(x) if k] == target]
        return -np.log(sum(np.exp(log_probs[range(steps), path].sum()) for path in spelled))

    scores = tensor(log_probs)[:, None].expand(4, 4, 3)
    targets = tensor([[1, 2], [2, 2], [-1, -1], [1, 1]])
    found = nn.CTCLoss(reduction="none")(scores, targets, [4, 3, 2, 2], [2, 2, 0, 2])
    assert_close(found, [loss([1, 2], 4), loss([2, 2], 3), loss([], 2), np.inf])


def test_the_layers_pass_on_their_settings():
    scores = tensor([[1.0, 2.0, 4.0]])
    weighted = nn.MultiMarginLoss(p=2, margin=2, weight=tensor([1.0, 3.0, 1.0]))
    by_sums = nn.TripletMarginWithDistanceLoss(distance_function=lambda x, y: (y - x).sum())
    assert weighted(scores, tensor([1])).item() == pytest.approx(17)
    assert nn.MultiLabelMarginLoss()(scores, tensor([[0, 1, -1]])).item() == pytest.approx(7 / 3)
    assert by_sums(scores, 2 * scores, scores).item() == 8
    shuffled = nn.ChannelShuffle(2)(cldiff.arange(6).view(1, 6, 1))
    assert shuffled.flatten().tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.gcd(x), "gcd: not implemented for float32"),
        (lambda x: x.histc(0), "histc: bins must be positive"),
        (lambda x: x.histogram(3, range=(1, 0)), "must be finite and ascending"),
        (lambda x: x.cov(fweights=x[0]), "cov: fweights must be 7 integers"),
        (lambda x: x.sum_to_size(2, 7), "does not broadcast"),
        (lambda x: cldiff.trapezoid(x, x[:, 0]), "one coordinate for each of the 7 samples"),
        (lambda x: cldiff.gradient(x, spacing=[1]), "1 spacings for 2 dimensions"),
        (lambda x: nn.CTCLoss()(x, x, [3, 3], [1]), "input_lengths must be 1 integers"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(tensor(ROWS))
