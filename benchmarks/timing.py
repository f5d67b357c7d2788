"""Run a job: first for its results, then in rounds for its time."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.contestants import Case, Job
from benchmarks.workloads import Training

CHECKED_TRAINING_STEPS = 6  # enough to pass every contestant's warm-up and check its replay


def first_outputs(case: Case, job: Job) -> list[np.ndarray]:
    """Return the losses of a network's first steps, or the results of any other second step."""
    if isinstance(case.workload, Training):
        return [np.array(job.read(run_round(job, 1)[0])) for _ in range(CHECKED_TRAINING_STEPS)]
    run_round(job, 1)
    return [job.read(result) for result in run_round(job, 1)]


def run_round(job: Job, steps: int, *, wait_each_step: bool = False) -> Sequence[Any]:
    """Take steps and wait for the last, holding its results lest a lazy library skip them."""
    for remaining in reversed(range(steps)):
        results = job.step()
        if wait_each_step or not remaining:
            job.wait(results)
    return results


def steps_filling(job: Job, seconds: float, *, wait_each_step: bool = False) -> int:
    """Return how many steps make a round last about `seconds`."""
    steps = 1
    while True:
        start = time.perf_counter()
        run_round(job, steps, wait_each_step=wait_each_step)
        elapsed = time.perf_counter() - start
        if elapsed > seconds / 4:
            return math.ceil(steps * seconds / elapsed)
        steps *= 4
