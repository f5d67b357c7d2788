"""The state of autocast, and how it meets gradients, traces and `compile`."""

import threading

import numpy as np
import pytest
from replay_counts import counting

import cldiff
from cldiff import amp, autocast, bfloat16, float16, float32, nn
from cldiff.nn import functional as F
from cldiff.ops import casting
from cldiff.utils.checkpoint import checkpoint

HERE = "cuda" if cldiff.cuda.is_available() else "cpu"


def matrix(dtype=float32):
    data = np.random.default_rng(0).standard_normal((4, 4), np.float32)
    return cldiff.tensor(data).to(dtype).requires_grad_()


@pytest.fixture
def gpu_lists(monkeypatch):
    monkeypatch.setattr(casting, "POLICIES", [casting.POLICIES[1]] * 2)


def test_blocks_nest_and_belong_to_a_thread():
    x, seen = matrix(), []
    with autocast(HERE, float16):
        assert cldiff.is_autocast_enabled(HERE)
        with autocast(HERE, enabled=False):
            assert (x @ x).dtype is float32
            with autocast(HERE):
                assert (x @ x).dtype is cldiff.get_autocast_dtype(HERE) is float16
        with pytest.raises(RuntimeError, match="multiplied"), autocast(HERE, bfloat16):
            x @ x[:1]
        thread = threading.Thread(target=lambda: seen.append((x @ x).dtype))
        thread.start()
        thread.join()
        assert [(x @ x).dtype, *seen] == [float16, float32]
    assert not cldiff.is_autocast_enabled(HERE)
    assert cldiff.get_autocast_dtype("cpu") is bfloat16
    assert autocast(HERE, bfloat16)(cldiff.mm)(x, x).dtype is bfloat16


@pytest.mark.skipif(HERE == "cuda", reason="there is a GPU")
def test_with_no_gpu_the_cuda_forms_are_disabled():
    for make in (lambda: autocast("cuda"), cldiff.cuda.amp.autocast):
        with pytest.warns(UserWarning, match="autocast is disabled"), make():
            assert not cldiff.is_autocast_enabled()
            assert (matrix() @ matrix()).dtype is float32
    for make in (amp.GradScaler, cldiff.cuda.amp.GradScaler):
        with pytest.warns(UserWarning, match="GradScaler is disabled"):
            assert make().state_dict() == {}


def test_bad_arguments():
    with pytest.raises(RuntimeError, match="'cpu' or 'cuda'"):
        autocast("abacus")
    with pytest.warns(UserWarning, match="not float32"), autocast("cpu", float32):
        assert not cldiff.is_autocast_enabled("cpu")


def test_what_is_never_cast():
    x = matrix().detach()
    expected = [x.addmm(x, x), x @ x, cldiff.linalg.matrix_power(x, 3)]
    with autocast(HERE):
        found = [x.clone().addmm_(x, x), cldiff.mm(x, x, out=cldiff.empty(4, 4))]
        found.append(cldiff.linalg.matrix_power(x, 3))
        assert (x.long() @ x.long()).dtype is cldiff.int64
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]


def test_the_lists_for_a_gpu(gpu_lists):
    x, half = matrix(), matrix(float16)
    with autocast(HERE, float16):
        low = [
            x.mv(x[0]),
            cldiff.einsum("ij->ji", x),
            half.tanh(),
            half.mean(),
            nn.GRUCell(4, 4)(x),
        ]
        wide = [half.exp(), half**2, half.sum(), half.softmax(0), F.log_softmax(half, 0)]
        wide += [half.norm(), half.cumsum(0), F.layer_norm(half, [4]), half[0].dot(x[0])]
        assert {y.dtype for y in low} == {half.sum(dtype=float16).dtype} == {float16}
        assert [y.dtype for y in wide] == [float32] * len(wide)
        with pytest.raises(RuntimeError, match="unsafe under autocast"):
            F.binary_cross_entropy(half, half)


def gradient(function):
    x = matrix()
    function(x).float().sum().backward()
    assert x.grad.dtype is float32
    return x.grad.tolist()


def test_backward_has_the_dtypes_of_the_forward():
    def square(x):
        return x @ x

    low = autocast(HERE, bfloat16)
    expected = gradient(lambda x: x.bfloat16() @ x.bfloat16())
    assert gradient(low(square)) == gradient(low(lambda x: checkpoint(square, x))) == expected
    x = matrix()
    total = cldiff.linalg.inv(x).sum()  # Its rule has products of tensors.
    (plain,) = cldiff.autograd.grad(total, x, retain_graph=True)
    with low:
        assert cldiff.autograd.grad(total, x)[0].tolist() == plain.tolist()


@pytest.mark.parametrize(("cast_inputs", "dtype"), [(None, bfloat16), (float32, float32)])
def test_a_function_of_ones_own(cast_inputs, dtype):
    seen = []

    class Square(cldiff.autograd.Function):
        @staticmethod
        @amp.custom_fwd(device_type=HERE, cast_inputs=cast_inputs)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @amp.custom_bwd(device_type=HERE)
        def backward(ctx, grad):
            seen.append((matrix() @ matrix()).dtype)
            return grad

    with autocast(HERE, bfloat16):
        result = Square.apply(matrix(bfloat16))
    result.sum().backward()
    assert [result.dtype, *seen] == [dtype, dtype]


def test_compile_tells_the_settings_apart():
    x = matrix().detach()
    outside = cldiff.compile(lambda x: x @ x)
    inside = cldiff.compile(autocast(HERE, bfloat16)(lambda x: x @ x))
    with counting() as counts:
        for _ in range(2):
            assert [outside(x).dtype, inside(x).dtype] == [float32, bfloat16]
            for dtype in (float16, bfloat16):
                with autocast(HERE, dtype):
                    assert outside(x).dtype is dtype
    assert (counts.captures, counts.replays, counts.warnings) == (4, 4, [])
