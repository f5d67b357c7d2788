"""A device whose tensor cores fail the known product gets the next kind, and in the end none."""

import dataclasses

import numpy as np
import pytest
from imitation import imitated

import cldiff
from cldiff import errors
from cldiff.compiler import target
from cldiff.execution import executor, proving, submission
from cldiff.runtime import building, ptx


def refusing(text):
    raise errors.BuildProgramFailure("no such instruction", "", text)


def miscomputing(text):
    return text.replace("ptx_commit_copies();", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "faulty", "expected"),
    [(refusing, "ptx_wgmma", "ptx_mma"), (miscomputing, "ptx_commit_copies", None)],
)
def test_a_faulty_kind_is_passed_over(fault, faulty, expected, monkeypatch, tmp_path):
    monkeypatch.setenv("CLDIFF_TARGET", "gpu")
    monkeypatch.setenv("CLDIFF_CACHE_DIR", str(tmp_path))
    device, build = cldiff.get_default_device(), building.from_source
    plain = target.target_for(device)
    kinds = [target.TensorCores(x, 99 << 10, fewest_products=0) for x in ("wgmma", "mma")]
    targets = [dataclasses.replace(plain, tensor_cores=x) for x in (*kinds, None)]

    def faulty_build(context, handle, text):
        text = fault(text) if faulty in text else text
        return build(context, handle, text if plain.tensor_cores else imitated(text))

    monkeypatch.setattr(building, "from_source", faulty_build)
    monkeypatch.setattr(device.queue.programs, "_kernels", type(device.queue.programs._kernels)())
    monkeypatch.setattr(proving, "is_proved", proving.is_proved.__wrapped__)
    monkeypatch.setattr(executor, "avoid_tensor_cores", lambda _: targets.pop(0))
    for module in (submission, executor):
        monkeypatch.setattr(module, "target_for", lambda _: targets[0])

    numbers = np.random.default_rng(0).integers(-2, 3, (48, 48 + len(faulty)))
    x = cldiff.from_numpy(numbers.astype(cldiff.bfloat16.numpy))
    with cldiff.profile() as profile:
        result = (x @ x.T).float().numpy()
    np.testing.assert_array_equal(result, numbers @ numbers.T)
    used = [name for name in ("ptx_wgmma", "ptx_mma") if name in profile.kernels[-1].source]
    assert used == [expected] * bool(expected)


def test_the_marks_in_ptx_take_effect_only_in_their_own_kernel():
    kernels = [".entry plain(\n)\n{\nret;\n}\n", ".entry tiled(\n)\n.reqntid 256, 1, 1\n{\n"]
    marked = f"{ptx.RESIDENT}2\n{{\n{ptx.HOPPER_ONLY}wgmma.fence;\n}}\n}}\n"
    text = ptx.amended("".join([".target sm_90, texmode_independent\n", *kernels, marked]).encode())
    head, plain, tiled = text.decode().split(".entry ")
    assert head == ".target sm_90a, texmode_independent\n"
    assert ".entry " + plain == kernels[0]
    assert tiled.count(".minnctapersm") == 1
    assert "1, 1\n.minnctapersm 2\n{\n" in tiled
    assert "\nwgmma.fence;\n" in tiled
