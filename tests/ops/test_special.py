"""The special functions against SciPy, from the smallest numbers to the largest."""

import functools
import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import scipy.special as reference

import cldiff
from cldiff import special

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COUNT = 4096
INF = np.inf
EDGES = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, -7, -7.5, 3, 20, 89.5, 91.5, 712, INF, -INF, np.nan]


def between(low, high, seed=0):
    return np.random.default_rng(seed).uniform(low, high, COUNT)


def magnitudes(dtype, seed=0):
    limits = np.finfo(dtype)
    return np.exp(between(np.log(float(limits.tiny)), np.log(float(limits.max)), seed))


def mixed(*parts, first=EDGES):
    """Return the edges, and then an element of each part in turn."""
    return np.concatenate([first, np.stack(parts, 1).ravel()])[:COUNT]


def line(dtype):
    signs = np.sign(between(-1, 1, 1))
    spread = signs * np.exp(between(-9, 9, 2))
    return [mixed(between(-4, 4), between(-40, 40, 3), spread, signs * magnitudes(dtype))]


def line_without_far_left(dtype):
    """SciPy's `polygamma` adds a term for each integer between a negative operand and zero."""
    return [np.where((x < -1e3) & np.isfinite(x), x % -1e3, x) for x in line(dtype)]


def unit(dtype):
    tiny = np.exp(between(np.log(float(np.finfo(dtype).eps)), 0))
    return [mixed(between(-1, 1), between(0, 1, 1), tiny, 1 - tiny, tiny - 1, magnitudes(dtype))]


def pairs(first, second):
    """Put every pair of edges before two operands."""
    edges = np.meshgrid(EDGES, EDGES)
    return [mixed(*x, first=y.ravel()) for x, y in zip((first, second), edges, strict=True)]


def plane(dtype):
    return pairs([between(-9, 9)] * 2, [between(-2, 2, 1), magnitudes(dtype)])


def zeta_plane(dtype):
    powers = [1 + np.exp(between(-9, 4)), between(1, 12), between(2, 9).round()]
    return pairs(powers, [np.exp(between(-9, 18, 1)), between(0, 12, 1), between(-30, 3, 1)])


def gamma_plane(dtype):
    shapes, large = np.exp(between(-18, 5)), np.exp(between(0, 9))
    near_peak = np.abs(large + between(-8, 8, 1) * np.sqrt(large))
    return pairs(
        [shapes, between(0, 12), large, shapes],
        [np.exp(between(-9, 6, 1)), between(0, 12, 1), near_peak, magnitudes(dtype, 1)],
    )


class Case(NamedTuple):
    expected: Callable
    # The span of the last operand in which derivatives are checked, after any fixed operand.
    smooth: tuple
    operands: Callable = line
    # Around a zero, errors are measured against the function's size nearby.
    envelope: Callable = lambda *operands: 0
    roundings: int = 16


def with_limits(function, left, right):
    """Give the limits at infinity, where SciPy has NaN or the wrong sign."""
    return lambda x: np.where(np.isinf(x), np.where(x > 0, right, left), function(x))


def unscaled(scaled):
    """SciPy's `i0` and `i1` overflow before their results do."""
    return lambda x: scaled(x) * np.exp(np.abs(x) / 2) * np.exp(np.abs(x) / 2)


def zeta(s, q):
    return np.where((s == INF) & (q > 1), 0, reference.zeta(s, q))


def waving(function, order, part):
    """SciPy rounds the phase of a huge operand, where two terms of Hankel's expansion are exact."""

    def expected(x):
        size = np.abs(x) if part is np.real else x
        turn = np.exp(1j * size) * np.exp(-1j * np.pi * (order / 2 + 1 / 4))
        far = part(turn * (1 + 1j * (4 * order**2 - 1) / 8 / size)) / np.sqrt(size)
        return np.where(size > 1e8, far * np.sqrt(2 / np.pi) * np.sign(x) ** order, function(x))

    return expected


def sinc(x):
    return np.where(np.abs(x) < 2, np.sinc(x), np.sin(np.pi * np.fmod(x, 2)) / np.pi / x)


def wave(x):
    return (np.abs(x) > 0.5) / np.sqrt(1 + np.abs(x))


def polygamma(order):
    return Case(functools.partial(reference.polygamma, order), (-2.8, -2.2), line_without_far_left)


CASES = {
    "gammaln": Case(with_limits(reference.gammaln, INF, INF), (0.2, 30), envelope=lambda x: x < 0),
    "digamma": Case(reference.digamma, (0.2, 30), envelope=lambda x: x < 2),
    **{f"polygamma {order}": polygamma(order) for order in (1, 2, 7)},
    "zeta": Case(zeta, (2.5, 0.3, 20), zeta_plane),
    # SciPy's own error grows with the shape, to over a hundred roundings.
    "gammainc": Case(reference.gammainc, (2.5, 0.2, 12), gamma_plane, roundings=160),
    "gammaincc": Case(reference.gammaincc, (14, 5, 30), gamma_plane, roundings=160),
    "erfcx": Case(reference.erfcx, (-2, 30)),
    "erfinv": Case(reference.erfinv, (-0.9, 0.9), unit),
    "ndtr": Case(reference.ndtr, (-5, 3)),
    "log_ndtr": Case(reference.log_ndtr, (-30, 3)),
    "ndtri": Case(reference.ndtri, (0.1, 0.9), unit),
    "i0": Case(with_limits(unscaled(reference.i0e), INF, INF), (-25, 25)),
    "i1": Case(with_limits(unscaled(reference.i1e), -INF, INF), (-25, 25)),
    "i0e": Case(reference.i0e, (-30, -0.1)),
    "i1e": Case(reference.i1e, (0.1, 30)),
    "bessel_j0": Case(waving(reference.j0, 0, np.real), (-9, 9), envelope=wave),
    "bessel_j1": Case(waving(reference.j1, 1, np.real), (-9, 9), envelope=wave),
    "bessel_y0": Case(waving(reference.y0, 0, np.imag), (0.2, 9), envelope=wave),
    "bessel_y1": Case(waving(reference.y1, 1, np.imag), (0.2, 9), envelope=wave),
    "modified_bessel_k0": Case(reference.k0, (0.2, 9)),
    "modified_bessel_k1": Case(reference.k1, (0.2, 9)),
    "scaled_modified_bessel_k0": Case(reference.k0e, (0.2, 9)),
    "scaled_modified_bessel_k1": Case(reference.k1e, (0.2, 9)),
    "spherical_bessel_j0": Case(functools.partial(reference.spherical_jn, 0), (-3, 3)),
    "sinc": Case(sinc, (-1, 1), envelope=lambda x: 1 / (1 + np.abs(x))),
    "entr": Case(reference.entr, (0.2, 5)),
    "expit": Case(reference.expit, (-9, 3)),
    "logit": Case(reference.logit, (0.1, 0.9), unit),
    "xlogy": Case(reference.xlogy, (1.5, 0.2, 5), plane),
    "xlog1py": Case(reference.xlog1py, (1.5, -0.8, 5), plane),
}
# The others share these ones' formulas, and each derivative is a build.
OFTEN_DIFFERENTIATED = {
    *("gammaln", "polygamma 1", "gammaincc", "erfinv", "log_ndtr", "ndtri", "i1e", "sinc"),
    *("entr", "xlog1py"),
}


def ours(name):
    name, *order = name.split()
    return functools.partial(getattr(special, name), *map(int, order))


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    if request.param is np.float64 and not cldiff.get_default_device().supports_float64:
        pytest.skip("the device has no float64")
    return request.param


def sensitivity(function, operands, rounding):
    """Return how far a result moves when an operand is rounded the other way."""
    moved = [
        function(*operands[:at], x * factor, *operands[at + 1 :])
        for at, x in enumerate(operands)
        for factor in (1 - rounding, 1 + rounding)
    ]
    return np.nan_to_num(np.abs(np.array(moved) - function(*operands)), posinf=0).max(0)


@pytest.mark.parametrize("name", CASES)
def test_values_over_the_whole_range(name, dtype):
    case, limits = CASES[name], np.finfo(dtype)
    operands = [x.astype(dtype) for x in case.operands(dtype)]
    found = ours(name)(*map(cldiff.tensor, operands)).numpy()
    operands, rounding = [x.astype(float) for x in operands], float(limits.eps)
    expected = case.expected(*operands)
    size = np.abs(expected) + case.envelope(*operands)
    allowed = rounding * size + sensitivity(case.expected, operands, rounding) + limits.tiny
    finite = np.isfinite(expected.astype(dtype))
    np.testing.assert_array_equal(found[~finite], expected[~finite].astype(dtype), strict=True)
    assert (np.abs(found - expected) / allowed)[finite].max() < case.roundings


def derivatives(function, points):
    x = cldiff.tensor(points, requires_grad=True)
    (first,) = cldiff.autograd.grad(function(x), x, cldiff.ones_like(x), create_graph=True)
    (second,) = cldiff.autograd.grad(first, x, cldiff.ones_like(x))
    return first.detach().numpy(), second.numpy()


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x not in OFTEN_DIFFERENTIATED)) for x in CASES],
)
def test_two_derivatives_match_differences_of_scipy(name, dtype):
    case, step = CASES[name], 1e-3
    *fixed, low, high = case.smooth
    x = np.linspace(low, high, COUNT + 1, dtype=dtype)[:-1]
    stencil = case.expected(*fixed, x.astype(float) + step * np.arange(-3, 4)[:, None])
    slope = np.array([-1, 9, -45, 0, 45, -9, 1]) / (60 * step) @ stencil
    bend = np.array([2, -27, 270, -490, 270, -27, 2]) / (180 * step**2) @ stencil
    given = [cldiff.tensor(dtype(number)) for number in fixed]
    tolerance = 1e-4 if dtype is np.float32 else 1e-7
    noise = 1e-8 * np.abs(stencil[3])
    found = derivatives(functools.partial(ours(name), *given), x)
    for derivative, expected in zip(found, (slope, bend), strict=True):
        size = np.abs(expected) + np.median(np.abs(expected))
        assert (np.abs(derivative - expected) <= tolerance * size + noise).all()


def test_derivatives_keep_their_digits_far_in_a_tail():
    far = np.logspace(4, 12, COUNT, dtype=np.float32)
    slope, bend = derivatives(special.log_ndtr, -far)
    np.testing.assert_allclose(slope, far, rtol=1e-6)
    np.testing.assert_allclose(bend, -1, rtol=1e-5)
    slope, bend = derivatives(special.log_ndtr, far)
    assert not slope.any() and not bend.any()
    slope, bend = derivatives(special.i1e, far)
    np.testing.assert_allclose(slope, -0.5 * reference.i1e(far) / far, rtol=1e-4)
    np.testing.assert_allclose(bend, -1.5 * slope / far, rtol=1e-4)


def test_a_high_order_of_polygamma_is_finite_where_its_factorial_is_not():
    x = between(10, 60).astype(np.float32)
    found = cldiff.tensor(x).polygamma(40).numpy()
    np.testing.assert_allclose(found, reference.polygamma(40, x.astype(float)), rtol=2e-5)
    # Halfway between two poles, the reflection adds nothing.
    midway = cldiff.full((COUNT,), -19.5).polygamma(40).numpy()
    np.testing.assert_allclose(midway, reference.polygamma(40, 20.5), rtol=2e-5)


def test_the_multivariate_gamma_function():
    x = between(3, 30).astype(np.float32)
    found = special.multigammaln(cldiff.tensor(x), 4).numpy()
    np.testing.assert_allclose(found, reference.multigammaln(x.astype(float), 4), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("chebyshev_polynomial_u", reference.eval_chebyu),
        ("shifted_chebyshev_polynomial_t", reference.eval_sh_chebyt),
        ("hermite_polynomial_h", reference.eval_hermite),
        ("laguerre_polynomial_l", reference.eval_laguerre),
        ("legendre_polynomial_p", reference.eval_legendre),
    ],
)
def test_polynomials_take_a_degree_for_each_element(name, expected):
    x, degrees = between(-1, 2).astype(np.float32), np.arange(COUNT) % 6
    found = ours(name)(cldiff.tensor(x), cldiff.tensor(degrees)).numpy()
    np.testing.assert_allclose(found, expected(degrees, x.astype(float)), rtol=1e-5, atol=2e-4)


def test_a_polynomial_has_derivatives():
    x = between(-2, 2).astype(np.float32)
    slope, bend = derivatives(lambda x: special.hermite_polynomial_he(x, 3), x)
    np.testing.assert_allclose([slope, bend], [3 * x * x - 3, 6 * x], atol=1e-5)


def test_the_twins_write_in_place_and_into_out_and_pickle():
    x, out = cldiff.tensor(between(1, 9).astype(np.float32)), cldiff.empty(0)
    assert special.gammaln(x, out=out) is out
    assert x.lgamma_() is x
    np.testing.assert_array_equal(x.numpy(), out.numpy())
    assert special.ndtr(cldiff.arange(3)).dtype is cldiff.float32
    assert pickle.loads(pickle.dumps(special.expit)) is special.expit


def test_bad_arguments_are_named():
    x = cldiff.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="polygamma: n must not be negative"):
        special.polygamma(-1, x)
    with pytest.raises(RuntimeError, match="mvlgamma: p must be at least 1"):
        x.mvlgamma(0)
    with pytest.raises(TypeError, match="erfcx: expected a Tensor, not float"):
        special.erfcx(1.0)
    for function in (special.zeta, special.gammainc):
        with pytest.raises(NotImplementedError, match="by the first operand"):
            function(x, x).sum().backward()
