"""cldiff, compiled or plain."""

import functools

import cldiff
from benchmarks.contestants import Case, Job
from benchmarks.contestants.steps import make_step, matmul_precision, readable


def prepare(case: Case) -> Job:
    """Prepare a case. A compiled step enqueues its work before it returns, so none is dropped."""
    cldiff.set_default_device(case.device)
    cldiff.set_float32_matmul_precision(matmul_precision(case))
    step, arguments = make_step(cldiff, case)
    if case.contestant.compiled:
        step = cldiff.compile(step)
    return Job(
        f"cldiff on {cldiff.zeros(1).device.name}",
        functools.partial(step, *arguments),
        wait=lambda _: cldiff.synchronize(),
        read=lambda tensor: readable(cldiff, tensor).numpy(),
    )
