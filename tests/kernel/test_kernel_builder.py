import subprocess
import sys
from fractions import Fraction

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cldiff
from cldiff import kernel as k
from cldiff.autograd import gradcheck, gradgradcheck


def vector(id="x", element=k.float32, padding=0, length=3):
    return k.array(element).parameter(id, padding, (length,))


def run_source(built, arguments, like):
    """Run the kernel's text with pyopencl alone."""
    queue = cldiff.command_queue()
    (kernel,) = cl.Program(queue.context, built.source).build().all_kernels()
    inputs = [cl.array.to_device(queue, x).data if x.ndim else x for x in arguments]
    outputs = [cl.array.empty(queue, x.shape, x.dtype) for x in like]
    kernel(queue, (-(-like[0].size // 8) * 8,), (8,), *inputs, *(x.data for x in outputs))
    return [x.get() for x in outputs]


def check_both_ways(built, arguments, expected):
    fused = built(*(cldiff.tensor(x) if x.ndim else x for x in arguments))
    cldiff.synchronize()
    for results in ([x.numpy() for x in fused], run_source(built, arguments, expected)):
        for result, wanted in zip(results, expected, strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                assert_allclose(result, wanted, rtol=2e-6)
            else:
                assert_array_equal(result, wanted)


def test_a_shifted_read_meets_the_padding():
    x, s = vector(padding=9.0), k.float32.parameter("s")
    previous = x.transform([[1, -1]]).extract()
    built = k.build([x, s], [k.max(previous * s, k.float32.literal(3.0))], shape=(3,))
    check_both_ways(built, [np.float32([1, 2, 3]), np.float32(2)], [np.float32([18, 3, 4])])


def test_float_terms_agree_with_numpy():
    x, y = vector("x"), vector("y")
    a, b = np.float32([0.5, 2.25, 7.0]), np.float32([-1.5, 0.75, -3.0])
    p, q = x.extract(), y.extract()
    pairs = [
        (p + q - 2 * p / q, a + b - 2 * a / b),
        (-p % q, np.fmod(-a, b)),
        (k.abs(q) + abs(q), 2 * abs(b)),
        (k.exp(q) + k.log(p), np.exp(b) + np.log(a)),
        (k.sqrt(p) * k.tanh(q), np.sqrt(a) * np.tanh(b)),
        (k.sin(p) * k.cos(q) * k.pow(p, q), np.sin(a) * np.cos(b) * a**b),
        (k.min(p, 1) + k.floor(q) * k.ceil(p), np.minimum(a, 1) + np.floor(b) * np.ceil(a)),
        (k.float32.code("hypot({0}, {1})", p, q), np.hypot(a, b)),
        (k.float32.code("M_PI_F") * p, np.pi * a),
        (k.select(q < 0, p, 5), np.where(b < 0, a, np.float32(5))),
        (k.fill(k.float32.literal(4)).transform([[1, 9]]).extract(), np.float32([4, 4, 4])),
    ]
    terms, expected = zip(*pairs, strict=True)
    check_both_ways(k.build([x, y], terms, (3,)), [a, b], expected)


def test_other_dtypes_and_tuples():
    x, mask, n = vector("x", k.int32), vector("mask", k.bool, True), k.int64.parameter("n")
    a, flags = np.int32([-7, 8, 300]), np.array([False, True, False])
    quotient, remainder = k.join(x.extract() / 2, x.extract() % 3).split()
    joined = k.join(quotient, k.join(remainder, k.int64.cast(x.extract()) * n))
    chosen = mask.transform([[1, 1]]).extract() & x.extract().differs(300)
    built = k.build([x, mask, n], [joined, chosen, k.uint8.cast(x.extract())], (3,))
    expected = [
        *(np.int32([-3, 4, 150]), np.int32([-1, 2, 0]), a.astype(np.int64) << 40),
        *(np.array([True, False, False]), a.astype(np.uint8)),
    ]
    check_both_ways(built, [a, flags, np.int64(1 << 40)], expected)


def test_integer_division_never_traps():
    x, y = vector("x", k.int32), vector("y", k.int32)
    built = k.build([x, y], [x.extract() / y.extract()], (3,))
    dividend = cldiff.tensor(np.int32([-(2**31), 7, 7]))
    assert built(dividend, cldiff.tensor(np.int32([-1, -1, -2])))[0].tolist() == [-(2**31), -7, -3]
    with pytest.raises(ZeroDivisionError):
        built(dividend, cldiff.tensor(np.int32([1, 0, 1])))[0].tolist()


def test_chained_transforms_each_round_down():
    random = np.random.default_rng(0)
    source = np.arange(20, dtype=np.float32).reshape(4, 5)
    x, terms, expected = k.array(k.float32).parameter("x", -1, source.shape), [], []
    for length in (0, 1, 1, 2, 2, 2, 2, 3, 3, 3):
        matrices = [
            np.eye(2, 3, dtype=int) + random.integers(-2, 3, (2, 3)) * Fraction(1, int(divisor))
            for divisor in random.choice([1, 3, 4, 5], length)
        ]
        window, wanted = x, np.full((5, 3), -1, np.float32)
        for matrix in matrices:
            window = window.transform(matrix)
        for index in np.ndindex(wanted.shape):
            at = index
            for matrix in reversed(matrices):
                at = tuple(matrix @ (*at, 1) // 1)
            if 0 <= at[0] < 4 and 0 <= at[1] < 5:
                wanted[index] = source[at]
        terms.append(window.extract())
        expected.append(wanted)
    assert sum(len(np.unique(wanted)) > 3 for wanted in expected) >= 6
    check_both_ways(k.build([x], terms, (5, 3)), [source], expected)


def test_transforms_change_rank_and_take_a_third_exactly():
    x, one = vector(), k.array(k.float32).parameter("one", 0, ())
    total = x.transform([[0, 1 / 3, -1]]).extract() + one.extract()
    (result,) = k.build([x, one], [total], (2, 7))(cldiff.tensor([1.0, 2, 3]), cldiff.tensor(0.5))
    assert result.tolist() == [[0.5, 0.5, 0.5, 1.5, 1.5, 1.5, 2.5]] * 2


def softened(id):
    x = vector(id)
    return k.build([x], [k.exp(x.extract()) / (k.exp(x.extract()) + 1)], (3,))


def test_shared_subterms_appear_once_and_ids_never():
    first, second = softened("x"), softened('"; } */ float é\n')
    assert first.source == second.source
    assert first.source.count("exp(") == 1
    expected = first(cldiff.tensor([0.0, 1.0, 2.0]))[0].tolist()
    with cldiff.profile() as profile:
        assert second(cldiff.tensor([0.0, 1.0, 2.0]))[0].tolist() == expected
    assert (profile.launches, profile.builds) == (1, 0)


def test_a_deep_chain_of_shared_terms_renders_in_linear_space():
    term = s = k.float32.parameter("s")
    for _ in range(2000):
        term = term * term
    assert k.build([s], [term], ()).source.count(" * t") == 1999


def test_rendering_needs_no_device():
    script = (
        "import pyopencl; del pyopencl.get_platforms\n"
        "from cldiff import kernel as k\n"
        "s = k.float64.parameter('s'); print(k.build([s], [k.log(s)], (2,)).source)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "const double" in run.stdout and "log(" in run.stdout, run.stderr


def test_types_know_their_symbols():
    types = (k.float32, k.float64, k.int32, k.int64, k.uint8, k.bool)
    assert [x.symbol for x in types] == ["float", "double", "int", "long", "uchar", "bool"]
    assert k.array(k.float32).symbol == "global const float *"


F, N, X = k.float32.parameter("f"), k.int32.parameter("n"), vector()


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: F + N, TypeError, "float32 and int32"),
        (lambda: N * 0.5, TypeError, "0.5"),
        (lambda: F + X, TypeError, "cannot mix"),
        (lambda: k.exp(N), TypeError, "floating"),
        (lambda: k.select(F, F, F), TypeError, "boolean"),
        (lambda: k.select(F == 1, F, F), TypeError, "equals"),
        (lambda: max(F, F + 1), TypeError, "select"),
        (lambda: k.int32.literal(1.5), TypeError, "cannot hold"),
        (lambda: k.uint8.literal(256), ValueError, "out of range"),
        (lambda: k.float32.code("f({1})", F), ValueError, "does not fit"),
        (lambda: X.transform([[1, 0], [0, 1]]), ValueError, "needs 1 rows"),
        (lambda: X.transform([[np.pi, 0]]), ValueError, "Fraction"),
        (lambda: k.fill(X.extract()).transform([[1, 1]]), TypeError, "differs"),
        (lambda: k.build([X], [X], (3,)), TypeError, "extract"),
        (lambda: k.build([X], [X.extract()], (3, 3)), ValueError, "transform it"),
        (lambda: k.build([], [F], (3,)), ValueError, "'f'"),
        (lambda: k.build([F, F], [F], (3,)), ValueError, "two parameters"),
        (lambda: k.build([F + 1], [F], (3,)), TypeError, "parameter"),
        (lambda: k.build([F], [F.cast(k.int32)], (3,)), TypeError, "no dtype"),
        (lambda: k.build([N], [N], (3,))(1.5), TypeError, "'n'"),
        (lambda: softened("x")(), TypeError, "expected arguments"),
        (lambda: softened("x")(cldiff.zeros(4)), ValueError, r"\(3,\), not \(4,\)"),
        (lambda: softened("x")(cldiff.tensor([1, 2, 3])), TypeError, "int64"),
    ],
)
def test_mistakes_raise_at_once(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()


def stencil(element):
    x, s = vector(element=element, padding=0.5, length=5), element.parameter("s")
    left, right = (x.transform([[1, move]]).extract() for move in (-1, 1))
    return k.build([x, s], [k.tanh(left * right) * s + x.extract()], (5,))


def test_a_stencil_fuses_with_its_neighbours_and_so_does_its_gradient():
    data = np.float32([1, 2, 3, 4, 5]) / 8
    x = cldiff.tensor(data, requires_grad=True)
    with cldiff.profile() as profile:
        result = (stencil(k.float32)(x * 2, 3.0)[0] + 1).detach().numpy()
    padded = np.pad(data * 2, 1, constant_values=0.5)
    assert_allclose(result, np.tanh(padded[:-2] * padded[2:]) * 3 + data * 2 + 1, rtol=1e-6)
    assert profile.launches == 1
    with cldiff.profile() as profile:
        stencil(k.float32)(x * 2, 4.0)[0].sum().backward()
        x.grad.numpy()
    assert not any("scatter" in run.operations for run in profile.kernels)
    assert 1 <= profile.launches <= 2


def test_a_stencil_has_first_and_second_derivatives():
    x = cldiff.tensor(np.linspace(-1, 1, 5), requires_grad=True)
    s = cldiff.tensor(np.float64(1.5), requires_grad=True)
    assert gradcheck(stencil(k.float64), (x, s))
    assert gradgradcheck(stencil(k.float64), (x, s))


def test_a_compiled_call_reads_its_number_anew():
    built, x = k.build([X, F], [X.extract() * F], (3,)), cldiff.tensor([1.0, 2.0, 3.0])
    scaled = cldiff.compile(lambda x, factor: built(x, factor)[0])
    assert [scaled(x, factor).tolist()[2] for factor in (1.0, 2.0, 3.0, 4.0)] == [3, 6, 9, 12]


def test_opencl_text_refuses_a_gradient_instead_of_dropping_it():
    built = k.build([X], [X.extract() + k.float32.code("cbrt({0})", X.extract())], (3,))
    (result,) = built(cldiff.ones(3, requires_grad=True))
    with pytest.raises(RuntimeError, match=r"cbrt.*no gradient"):
        result.sum().backward()


def test_bad_opencl_text_carries_the_log_and_the_source():
    (result,) = k.build([F], [k.float32.code("no_such_name + {0}", F)], (3,))(1.0)
    with pytest.raises(cldiff.errors.BuildProgramFailure) as caught:
        result.numpy()
    assert "no_such_name" in caught.value.log and "no_such_name + " in caught.value.source
    del result, caught
    assert softened("x")(cldiff.tensor([0.0] * 3))[0].tolist() == [0.5] * 3
