"""Every template on every dtype, at sizes that fill some vectors and end inside another."""

import numpy as np
import pytest

import cldiff

pytestmark = pytest.mark.slow

ROWS = [6, 0, 3, 3, 1]
# The same text runs on tensors, with `lib` as cldiff, and on arrays. A pair is one text for each.
FORMS = [
    "lib.where(x > y, x + y, x * y) != lib.maximum(x, y)",
    "lib.where(x[:, :1] > y, x, y[0]).T[1::2] + y[2, :7]",
    "lib.amax(x * y, 0)",
    "lib.amin(x + y, 1)",
    "(x + y).sum(1)",
    "(x * y).sum(0)",
    "(x >= y).all(0) | (x > y).any()",
    "(x + y).cumsum(1)",
    "(x + y)[ROWS]",
    "(x + y)[:, ROWS * 5]",
    ("(x * 1).argmax(1)", "x.argmax(1)"),
    ("(x * 1).argmin(0)", "x.argmin(0)"),
    ("x.sort(1).values", "np.sort(x, 1)"),
    ("lib.cat([x, y[:, :5] + x[:, :5]], 1).flip(1)", "np.hstack([x, (y + x)[:, :5]])[:, ::-1]"),
    ("(x + y).double() + (x * y).bool().byte()", "(x + y).astype(float) + (x * y != 0)"),
    "(x * 1) @ (y * 1).T",
    ("(x * 1).index_add(0, lib.tensor(ROWS), y[:5] * 1)", "add_at(x * 1, y[:5] * 1)"),
]


def add_at(base, source):
    np.add.at(base, ROWS, source)
    return base


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32", "float64"])
def test_templates_agree_with_numpy(dtype):
    if dtype == "float64" and not cldiff.get_default_device().supports_float64:
        pytest.skip("the device has no float64")
    numbers = np.random.default_rng(0).integers(-40, 40, (2, 7, 37))
    x, y = numbers > 0 if dtype == "bool" else numbers.astype(dtype)
    pairs = [(form, form) if isinstance(form, str) else form for form in FORMS]
    names = {"lib": cldiff, "x": cldiff.tensor(x), "y": cldiff.tensor(y)}
    results = [eval(text, globals() | names) for text, _ in pairs]
    cldiff.synchronize()
    for result, (text, reference) in zip(results, pairs, strict=True):
        expected = eval(reference, globals() | {"lib": np, "x": x, "y": y})
        np.testing.assert_array_equal(result.numpy(), expected, err_msg=text)
