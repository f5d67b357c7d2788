"""The accuracy of our own functions, with special values among ordinary ones in each vector."""

import numpy as np
import pyopencl as cl
import pytest
from scipy import special

import cldiff
from cldiff.compiler.target import target_for

IN_BOTH_PRECISIONS = ["exp", "exp2", "expm1", "tanh", "log", "log2", "log10", "log1p"]
IN_BOTH_PRECISIONS += ["sinh", "cosh", "arcsinh", "arccosh", "arctanh"]
ANGLES = ["sin", "cos", "tan", "arcsin", "arccos", "arctan"]
REFERENCES = {name: getattr(np, name) for name in (*IN_BOTH_PRECISIONS, *ANGLES)}
REFERENCES |= {"erf": special.erf, "erfc": special.erfc}
SPECIAL = [0, np.inf, np.nan, 1, 1e-4, 1e7, 1e30, 1e-45, 2.0**-126, 3.4028235e38, 88.72, 103.9]
MOST_ULPS = 4


def arguments():
    generator = np.random.default_rng(0)
    any_bits = generator.integers(0, 2**32, 200_000, np.uint32).view(np.float32)
    ranges = [generator.uniform(-limit, limit, 100_000) for limit in (0.01, 1.1, 5, 105)]
    near_one = 1 + generator.uniform(-1e-3, 1e-3, 10_000)
    ranges.append(np.arange(50_000) * (np.pi / 2))
    special_values = np.repeat(SPECIAL + [-float(x) for x in SPECIAL], 1001)
    ordinary = np.concatenate([*ranges, near_one, -near_one, special_values]).astype(np.float32)
    return generator.permutation(np.concatenate([any_bits, ordinary]))[:-3]


def is_subnormal(x):
    return (x != 0) & (np.abs(x) < np.finfo(np.float32).tiny)


@pytest.fixture(scope="module")
def results():
    x = arguments()
    held = {name: getattr(cldiff, name)(cldiff.tensor(x)) for name in REFERENCES}
    cldiff.synchronize()
    return x, {name: result.numpy() for name, result in held.items()}


@pytest.mark.parametrize("name", REFERENCES)
def test_within_four_units_in_the_last_place(results, name):
    x, found = results[0], results[1][name]
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
        unit = np.spacing(np.abs(rounded))
    if not cldiff.get_default_device().handle.single_fp_config & cl.device_fp_config.DENORM:
        # Such a device may take any number below the smallest normal one for zero.
        kept = ~(is_subnormal(x) | is_subnormal(exact))
        x, found, exact, rounded, unit = (y[kept] for y in (x, found, exact, rounded, unit))
    ordinary = np.isfinite(unit) & np.isfinite(x) & (x != 0)
    np.testing.assert_array_equal(found[~ordinary], rounded[~ordinary])
    signed = (x == 0) & ~np.isnan(exact)
    np.testing.assert_array_equal(np.signbit(found[signed]), np.signbit(rounded[signed]))
    ulps = np.abs(found[ordinary] - exact[ordinary]) / unit[ordinary]
    assert ulps.max() <= MOST_ULPS, f"at {x[ordinary][ulps.argmax()]!r}"


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="the reference needs more digits")
@pytest.mark.parametrize("name", IN_BOTH_PRECISIONS)
def test_float64_functions_over_their_whole_range(name):
    if not cldiff.get_default_device().supports_float64:
        pytest.skip("the device has no float64")
    even = np.random.default_rng(0).uniform(-1, 1, 4000)
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, 709.782712893384, 709.79, -745.2]
    x = np.concatenate([edges, 2 * even, 45 * even, 750 * even, np.exp(709 * even), -(even**40)])
    found = getattr(cldiff, name)(cldiff.tensor(x)).numpy()
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(np.float64)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(found[finite]), np.signbit(rounded[finite]))
    assert (abs(found[finite] - exact[finite]) / abs(np.spacing(rounded[finite]))).max() <= 3


def test_the_angle_of_a_point():
    edges = np.array([0, 1, 1e-30, 1e30, np.inf, np.nan], np.float32)
    corners = np.reshape(np.meshgrid(*[[*edges, *-edges]] * 2), (2, -1))
    others = np.random.default_rng(0).standard_cauchy((2, 100_000)).astype(np.float32)
    y, x = np.concatenate([corners, others], 1)
    found, exact = cldiff.atan2(*map(cldiff.tensor, (y, x))).numpy(), np.arctan2(y, x, dtype=float)
    np.testing.assert_array_max_ulp(found, exact.astype(np.float32), MOST_ULPS)
    np.testing.assert_array_equal(*(np.signbit(z[~np.isnan(exact)]) for z in (found, exact)))


@pytest.fixture(params=[np.float32, np.float64])
def precision(request):
    if request.param is np.float64 and not cldiff.get_default_device().supports_float64:
        pytest.skip("the device has no float64")
    return request.param


def powers(x, y):
    return (cldiff.tensor(x) ** cldiff.tensor(y)).numpy()


def test_the_special_cases_of_powers(precision):
    sizes = [0, 1, 4, np.inf, np.nan]
    exponents = [0, 0.5, 1, 2, 3, 2.0**23 + 1, 2.0**24, 2.0**52 + 1, 1e30, np.inf, np.nan]
    x, y = np.meshgrid(*(np.array([*z, *np.negative(z)], precision) for z in (sizes, exponents)))
    with np.errstate(all="ignore"):
        exact = np.power(x.astype(np.longdouble), y).astype(precision)
    found = powers(x, y)
    np.testing.assert_allclose(found, exact, 4 * np.finfo(precision).eps)
    np.testing.assert_array_equal(*(np.signbit(z[~np.isnan(exact)]) for z in (found, exact)))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="the reference needs more digits")
def test_powers_over_their_whole_range(precision):
    generator, reach = np.random.default_rng(0), 0.98 * np.log(np.finfo(precision).max)
    spreads = np.repeat([1e-3, 0.4, 3, reach], 20_000)
    x = np.exp(generator.uniform(-spreads, spreads)).astype(precision)
    x = x[x != 1]
    y = (generator.uniform(-reach, reach, x.size) / np.log(x)).astype(precision)
    exact = np.power(x.astype(np.longdouble), y)
    assert (abs(powers(x, y) - exact) / np.spacing(exact.astype(precision))).max() <= MOST_ULPS


def test_whole_powers_and_logarithms_are_exact(precision):
    if target_for(cldiff.get_default_device()).trusted_functions:
        pytest.skip("this driver's own functions are used")
    pairs = [(x, y) for x in range(-300, 300) for y in range(24) if abs(x**y) <= 2**24]
    found = powers(*np.array(pairs, precision).T)
    np.testing.assert_array_equal(found, [x**y for x, y in pairs])
    whole = np.arange(-120, 120, dtype=precision)
    np.testing.assert_array_equal(cldiff.tensor(whole).exp2().numpy(), 2**whole)
    np.testing.assert_array_equal(cldiff.tensor(2**whole).log2().numpy(), whole)
    tens = np.array([10**y for y in range(11)], precision)
    np.testing.assert_array_equal(cldiff.tensor(tens).log10().numpy(), range(11))
