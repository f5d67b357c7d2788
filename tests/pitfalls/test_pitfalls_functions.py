"""The accuracy of float32 functions, with special values among ordinary ones in each vector."""

import numpy as np
import pyopencl as cl
import pytest
from scipy import special

import cldiff

REFERENCES = {"erf": special.erf} | {
    name: getattr(np, name) for name in ("exp", "log", "tanh", "expm1", "log1p", "sin", "cos")
}
SPECIAL = [0, np.inf, np.nan, 1, 1e-4, 1e7, 1e30, 1e-45, 2.0**-126, 3.4028235e38, 88.72, 103.9]
MOST_ULPS = 4


def arguments():
    generator = np.random.default_rng(0)
    any_bits = generator.integers(0, 2**32, 200_000, np.uint32).view(np.float32)
    ranges = [generator.uniform(-limit, limit, 100_000) for limit in (0.01, 1.1, 5, 105)]
    near_one = 1 + generator.uniform(-1e-3, 1e-3, 10_000)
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
    np.testing.assert_array_equal(np.signbit(found[x == 0]), np.signbit(rounded[x == 0]))
    ulps = np.abs(found[ordinary] - exact[ordinary]) / unit[ordinary]
    assert ulps.max() <= MOST_ULPS, f"at {x[ordinary][ulps.argmax()]!r}"


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="the reference needs more digits")
@pytest.mark.parametrize("name", ["exp", "expm1", "tanh", "log", "log1p"])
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
