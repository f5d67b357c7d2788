"""NumPy's BLAS, the CPU's standard for matmul."""

import functools

import numpy as np

from benchmarks.contestants import Case, Job
from benchmarks.workloads import Matmul


def prepare(case: Case) -> Job:
    """Prepare a matmul."""
    assert isinstance(case.workload, Matmul)
    step = functools.partial(case.workload.multiply, *case.workload.arrays())
    return Job(f"NumPy {np.__version__}", step, wait=lambda _: None, read=np.asarray)
