"""Measure one network in a new process, for `benchmarks.resources`, and print JSON."""

import dataclasses
import functools
import importlib
import itertools
import json
import sys
import time
import timeit

from benchmarks.contestants import CONTESTANTS, Case
from benchmarks.timing import run_round
from benchmarks.workloads import LARGE_NETWORKS, NETWORKS

STEPS = 3  # the first makes the optimizer's state, and a later one may be the first replay


def make_case(contestant: str, device: str, name: str, enlarged: str = "") -> Case:
    """Return a network's case, with ten times the "batch" or the "depth" if either is named."""
    network = (NETWORKS | LARGE_NETWORKS)[name]
    if enlarged == "batch":
        network = dataclasses.replace(network, batch=10 * network.batch)
    elif enlarged == "depth":
        network = dataclasses.replace(network, build=functools.partial(network.build, depth=40))
    return Case(next(each for each in CONTESTANTS if each.name == contestant), network, device)


def import_time() -> dict[str, float]:
    """Time importing cldiff once NumPy and pyopencl are loaded."""
    importlib.import_module("pyopencl")
    return {"seconds": timeit.timeit(lambda: importlib.import_module("cldiff"), number=1)}


def cldiff_run(*choice: str) -> dict[str, float]:
    """Measure when the first step ends, how long it and later steps take, and the peak memory."""
    import cldiff

    job = make_case(*choice).prepare()
    cldiff.synchronize()
    cldiff.reset_peak_memory_stats()
    first = timeit.timeit(lambda: run_round(job, 1), number=1)
    first_ended = time.time()
    later = timeit.repeat(lambda: run_round(job, 1), number=1, repeat=STEPS + 2)
    peak = cldiff.max_memory_allocated()
    return {"first_ended": first_ended, "first": first, "step": min(later), "peak": peak}


def torch_run(*choice: str) -> dict[str, float]:
    """Measure PyTorch's peak of tensor memory. On a CPU only its profiler keeps that count."""
    import torch

    case = make_case("torch", *choice)
    if case.device == "gpu":
        run_round(case.prepare(), STEPS)
        return {"peak": torch.cuda.max_memory_allocated()}
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        run_round(case.prepare(), STEPS)
    assert profile.kineto_results is not None
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return {"peak": max(itertools.accumulate(changes))}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
