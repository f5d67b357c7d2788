"""Random programs agree with NumPy, whether fused, unfused, compiled or never overwriting.

CLDIFF_TEST_PROGRAMS sets how many programs are tried, and CLDIFF_TEST_SEED which.
"""

import os

import numpy as np
import pytest
from program_checks import PROGRAMS_IN_A_FORM, check, program_for, ways_for
from program_rows import OPERATIONS

COUNT = int(os.environ.get("CLDIFF_TEST_PROGRAMS", "3"))
SEED = int(os.environ.get("CLDIFF_TEST_SEED", "0"))

# The first few take few builds, and have a long chain, a NaN by padding and a loop.
SEEDS = [200, 41, 961, *range(1000, 1000 + COUNT * PROGRAMS_IN_A_FORM, PROGRAMS_IN_A_FORM)][:COUNT]


@pytest.mark.parametrize("seed", [SEED * 10_000 + seed for seed in SEEDS])
def test_every_way_of_running_a_program_agrees_with_numpy(seed):
    program = program_for(seed)
    print(program)
    check(program, ways_for(seed), seed)


@pytest.mark.parametrize("name", OPERATIONS)
def test_programs_can_draw_every_row_of_the_table(name):
    operation = OPERATIONS[name]
    x = np.linspace(-3, 3, 2 * operation.least) + 1e-20j
    assert np.isfinite(operation.reference(x)).all()
