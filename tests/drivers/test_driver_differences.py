"""Drivers that are not at hand, imitated; and settings that must not reach a kernel's source."""

import dataclasses
import decimal
import enum

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldiff
from cldiff import dtypes, errors
from cldiff.builder import expressions
from cldiff.builder.assembly import KernelSource
from cldiff.builder.ops import Op
from cldiff.compiler import target
from cldiff.runtime import building, kernels, programs


@pytest.fixture(params=["2.0f", "-2.0f"])
def loose_driver(request, monkeypatch):
    """Make quotients and roots about 2 ulp too large, or too small."""
    real_target, real_text = target._target, expressions.expression_text

    def text(term, operands):
        exact = real_text(term, operands)
        if term.op in (Op.DIV, Op.SQRT) and term.dtype is dtypes.float32:
            return f"({exact}) * (1.0f + {request.param} * FLT_EPSILON)"
        return exact

    def loose_target(*arguments):
        # The limit keeps the plans of the two imitations apart.
        limit = (1 << 20) + len(request.param)
        return dataclasses.replace(
            real_target(*arguments), rounds_loosely=True, largest_buffer=limit
        )

    monkeypatch.setattr(target, "_target", loose_target)
    monkeypatch.setattr("cldiff.builder.routine.expression_text", text)


def test_quotients_and_roots_are_correctly_rounded_on_a_loose_driver(loose_driver):
    generator = np.random.default_rng(0)
    spread = generator.normal(size=(2, 20_000)) * 2.0 ** generator.integers(-55, 55, (2, 20_000))
    whole = generator.integers(1, 4000, (2, 5000))
    special = np.reshape(np.meshgrid(*[[0.0, -0.0, np.inf, -np.inf, np.nan, 6, 3]] * 2), (2, -1))
    tiny = generator.uniform(1, 9, (2, 1000)) * 1e-37
    a, b = np.hstack([spread, whole, [whole[0] * whole[1], whole[1]], special, tiny]).astype("f4")
    x, y = cldiff.tensor(a).compute(), cldiff.tensor(b).compute()
    found = [x / y, x.sqrt(), x.div(y, rounding_mode="trunc")]
    cldiff.synchronize()
    with np.errstate(all="ignore"):
        for result, expected in zip(found, [a / b, np.sqrt(a), np.trunc(a / b)], strict=True):
            assert_array_equal(result.numpy(), expected)


def test_local_memory_refused_with_the_kernel_falls_back_to_single_items(monkeypatch):
    make, refused = kernels.bare_kernel, []

    def refusing(program, name):
        if not target._single_item_devices:
            refused.append(name)
            raise errors.InvalidKernel("the threadgroup memory is too large")
        return make(program, name)

    device = cldiff.get_default_device()
    x = cldiff.tensor([2.0] * 4321).compute()
    monkeypatch.setenv("CLDIFF_TARGET", "gpu")
    monkeypatch.setenv("CLDIFF_INTERPRET", "never")
    monkeypatch.setattr(target, "_single_item_devices", set())
    monkeypatch.setattr(kernels, "bare_kernel", refusing)
    monkeypatch.setattr(device.queue.programs, "_kernels", type(device.queue.programs._kernels)())
    assert x.sum().item() == 8642
    assert refused and not target.target_for(device).is_gpu


def test_programs_build_without_pyopencls_private_class(monkeypatch, tmp_path):
    monkeypatch.setenv("CLDIFF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(building, "_BareProgram", None)
    device = cldiff.get_default_device()
    source = KernelSource("one", (), "kernel void one(global int *x) { *x = 1; }")
    for _ in ("from its source", "from its binary"):
        fresh = programs.Programs(device.queue.context, device.handle)
        assert fresh.kernels([source])["one"].handle.num_args == 1
    with pytest.raises(errors.BuildProgramFailure, match="misspelt"):
        fresh.binary("kernel void two(global int *x) { *x = misspelt; }")


def test_literals_keep_every_bit_whatever_the_settings():
    singles = np.random.default_rng(0).integers(1, 0x7F800000, 2000, np.int32).view(np.float32)
    numbers = [0.0, 1.5 * 2**23, *singles.tolist()]
    with np.printoptions(legacy="1.13", precision=2, suppress=True), np.errstate(all="raise"):
        with decimal.localcontext(decimal.Context(prec=2)):
            texts = [expressions.literal_text(x, dtypes.float32) for x in numbers]
            assert expressions.literal_text(np.float64(1 / 3), dtypes.float64) == repr(1 / 3)
    assert [float(np.float32(x.removesuffix("f"))) for x in texts] == numbers
    assert all("." in x or "e" in x for x in texts)
    integers = (True, np.int64(1), enum.IntEnum("Count", "ONE").ONE)
    assert {expressions.literal_text(x, dtypes.int32) for x in integers} == {"1"}
