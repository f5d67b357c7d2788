"""The check that a processor's relay and a GPU's must both pass."""

import numpy as np

import cldiff


def assert_one_launch_gives_the_same_bits(function, side, calls):
    compiled = cldiff.compile(function)
    for _ in range(calls):
        x = cldiff.randn(side, side).compute()
        with cldiff.profile() as plain:
            expected = function(x).numpy()
        with cldiff.profile() as relayed:
            assert np.array_equal(compiled(x).numpy(), expected)
    assert plain.launches > relayed.launches == 1
