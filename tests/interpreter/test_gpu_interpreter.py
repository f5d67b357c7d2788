"""What only a GPU's interpreter has: few registers, barriers, and NVIDIA's forms."""

import dataclasses

import numpy as np
import pytest

import cldiff
from cldiff.compiler.target import target_for
from cldiff.execution.submission import interpreting
from cldiff.interpreter.gpu.allocation import NUMBER_SHIFT, placed

NEXT = 9


@pytest.fixture
def interpreted(monkeypatch, plan_for):
    """Return a function that runs the routines for NVIDIA's cards, and builds none of them."""
    monkeypatch.setenv("CLDIFF_TARGET", "gpu")
    plain = target_for(cldiff.get_default_device())
    if not plain.interprets:
        pytest.skip("this driver builds every kernel of a GPU")
    plan_for(dataclasses.replace(plain, takes_ptx=True, trusted_functions=True, small_work=1 << 19))

    def run(compute):
        with interpreting("always"), cldiff.profile() as profile:
            tensors = compute()
            cldiff.synchronize()
            results = [x.detach().numpy() for x in tensors]
        assert {kernel.is_interpreted for kernel in profile.kernels} == {True}
        return results

    return run


def offsets(*rows, sizes):
    """Place registers 1, 2, ... in instructions of a number, a field and two registers."""
    words = np.array([(x, y, a << NUMBER_SHIFT, b << NUMBER_SHIFT) for x, y, a, b in rows])
    result, taken = placed(words, sizes, [NEXT], 0)
    return result[:, 2].tolist(), taken


def test_a_dead_value_leaves_its_register_to_a_later_one():
    chain = [(0, 0, number + 1, number) for number in range(4)]
    assert offsets(*chain, sizes=[16] * 4) == ([0, 16, 0, 16], 32)


def test_a_value_that_a_loop_reads_lasts_to_its_end():
    rows = (0, 0, 1, 0), (0, 0, 2, 1), (0, 0, 3, 2), (NEXT, -8, 0, 0), (0, 0, 4, 0)
    (outer, first, second, _, later), taken = offsets(*rows, sizes=[4] * 4)
    assert len({outer, first, second}) == 3 and later in (outer, first, second) and taken == 12


def test_teams_swap_their_sums(interpreted):
    x = np.random.default_rng(0).integers(-99, 99, (300, 96)).astype(np.float32)
    total, most = interpreted(lambda: [cldiff.tensor(x).sum(1), cldiff.tensor(x).amax(1)])
    assert np.array_equal(total, x.sum(1)) and np.array_equal(most, x.max(1))


def test_quotients_and_roots_are_correctly_rounded(interpreted):
    x, y = np.random.default_rng(0).uniform(0, 9, (2, 4096)).astype(np.float32)
    a, b = cldiff.tensor(x), cldiff.tensor(y)
    results = interpreted(lambda: [a / b, a.reciprocal(), a.sqrt()])
    np.testing.assert_array_equal(results, [x / y, 1 / x, np.sqrt(x)])


def test_many_parameters_are_drawn_in_launches_of_few_scalars(interpreted):
    drawn = interpreted(lambda: [cldiff.rand(5000 + at) * at for at in range(1, 41)])
    assert [round(x.max()) for x in drawn] == [*range(1, 41)]


def test_an_update_of_many_parameters_is_one_launch_of_many_buffers(interpreted):
    weights = [cldiff.full((300 + at,), 1.0 * at, requires_grad=True) for at in range(20)]

    def step():
        for weight in weights:
            weight.grad = (weight.detach() * 2).compute()
        cldiff.optim.SGD(weights, lr=0.25).step()
        return weights

    assert [set(x) for x in interpreted(step)] == [{at / 2} for at in range(20)]
