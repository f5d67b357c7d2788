"""Fused, unfused and compiled runs of random programs agree with NumPy in double precision.

CLDIFF_TEST_PROGRAMS sets how many programs are tried, and CLDIFF_TEST_SEED which.
"""

import contextlib
import os
import warnings

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from programs import KINDS, Program

import cldiff
from cldiff.nn import functional as F

COUNT = int(os.environ.get("CLDIFF_TEST_PROGRAMS", "3"))
SEED = int(os.environ.get("CLDIFF_TEST_SEED", "0"))
TOLERANCE = 1e-4

steps = st.tuples(st.sampled_from(KINDS), st.integers(0, 2**32))
programs = st.lists(steps, min_size=5, max_size=16).map(Program)


def as_function(program, read):
    code = compile("\n".join(program.lines), "<program>", "exec")

    def function(*tensors):
        scope = dict(zip(program.input_shapes, tensors, strict=True))
        scope.update(cldiff=cldiff, F=F, read=read, results=[])
        exec(code, scope)
        results = scope["results"]
        scope.clear()
        return results

    return function


def run(function, inputs):
    tensors = [cldiff.tensor(array, requires_grad=True) for array in inputs.values()]
    results = [*function(*tensors), *tensors]
    grads = [cldiff.zeros_like(x) if x.grad is None else x.grad for x in tensors]
    cldiff.synchronize()
    return [[x.detach().numpy() for x in group] for group in (results, grads)]


def read_now(x):
    return cldiff.tensor(x.detach().numpy())


def draw_arrays(program, generator):
    shapes = program.input_shapes.items()
    return {name: np.array(generator.normal(size=shape), np.float32) for name, shape in shapes}


def check(program):
    generator = np.random.default_rng(0)
    others, inputs, directions = (draw_arrays(program, generator) for _ in range(3))
    directions = {name: array.astype(np.float64) for name, array in directions.items()}
    expected, slope, largest = program.reference(inputs, directions)
    compiled = cldiff.compile(as_function(program, lambda x: x.detach().clone()))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "cldiff.compile runs")
        run(compiled, others)
    plain = as_function(program, read_now)
    ways = {
        "unfused": (plain, cldiff.debug_mode),
        "fused": (plain, contextlib.nullcontext),
        "replayed": (compiled, contextlib.nullcontext),
    }
    first_grads = None
    for way, (function, mode) in ways.items():
        with mode():
            results, grads = run(function, inputs)
        for at, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            assert result.shape == wanted.shape, f"{way}: result {at}"
            np.testing.assert_allclose(
                result, wanted, 0, TOLERANCE * max(largest, 1), err_msg=f"{way}: result {at}"
            )
        pairs = list(zip(grads, directions.values(), strict=True))
        norm = np.sqrt(sum(np.square(grad, dtype=np.float64).sum() for grad in grads))
        found = sum((grad * direction).sum() for grad, direction in pairs)
        assert abs(found - slope) <= TOLERANCE * max(norm, largest, 1), f"{way}: gradients"
        first_grads = first_grads or grads
        for name, grad, first in zip(inputs, grads, first_grads, strict=True):
            margin = TOLERANCE * max(np.abs(first).max(), largest, 1)
            np.testing.assert_allclose(grad, first, 0, margin, err_msg=f"{way}: {name}.grad")


@seed(SEED)
@settings(
    max_examples=COUNT,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    # Each attempt at shrinking builds kernels, and the programs are short already.
    phases=[Phase.generate],
)
@given(programs)
def test_every_way_of_running_a_program_agrees_with_numpy(program):
    check(program)
