"""Time calls of cldiff and PyTorch in one process. They take turns, so both meet one load."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

import cldiff
from benchmarks.plan import restart_with_peer_environment
from benchmarks.report import table

Call = Callable[[], list[Any]]
# Given a library and one of its devices, it returns the call to time.
Case = Callable[[Any, Any], Call]


def seconds_per_call(library: Any, call: Call, calls: int) -> float:
    """Return the mean time of some calls, waiting for each while its results are held."""
    start = time.perf_counter()
    for _ in range(calls):
        results = call()
        if library is cldiff:
            cldiff.synchronize()
        elif results[0].is_cuda:
            torch.cuda.synchronize()
        del results
    return (time.perf_counter() - start) / calls


def compare(description: str, cases: Mapping[str, Case], *, rtol: float, atol: float) -> None:
    """Check that each case's results agree, and print the median of its rounds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--calls", type=int, default=5, help="calls in each round")
    options, rows = parser.parse_args(), []
    restart_with_peer_environment()

    os.environ.setdefault("CLDIFF_INTERPRET", "never")
    torch.backends.cudnn.allow_tf32 = False
    device = cldiff.get_default_device()
    for name, case in cases.items():
        calls = {cldiff: case(cldiff, device), torch: case(torch, device.type)}
        for ours, theirs in zip(*(call() for call in calls.values()), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.cpu().numpy(), rtol, atol)
        rounds = [
            [seconds_per_call(library, call, options.calls) for library, call in calls.items()]
            for _ in range(options.rounds)
        ]
        medians = (f"{statistics.median(x) * 1e3:.2f} ms" for x in zip(*rounds, strict=True))
        speeds = [theirs / ours for ours, theirs in rounds]
        spread = f"{statistics.median(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f})"
        rows.append([name, *medians, spread])
    print(f"float32 on {device.name}")
    print(table(["Work", "cldiff", "PyTorch", "Ratio"], rows))
