"""Time Cholesky and solve on many small matrices, beside PyTorch: `python -m benchmarks.linalg`.

The libraries take turns in each round, so that a busy machine slows both alike.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

import cldiff
from benchmarks.report import table

COUNT, ORDER = 4096, 16
CALLS = {
    "cholesky": lambda library, x: library.linalg.cholesky(x["definite"]),
    "cholesky, cholesky_solve": lambda library, x: library.cholesky_solve(
        x["right"], library.linalg.cholesky(x["definite"])
    ),
    "solve": lambda library, x: library.linalg.solve(x["general"], x["right"]),
}


def problem() -> dict[str, np.ndarray]:
    """Return well-conditioned matrices, of which the general ones need pivoting."""
    generator = np.random.default_rng(0)
    normal = generator.standard_normal((COUNT, ORDER, ORDER))
    definite = normal @ normal.swapaxes(1, 2) + ORDER * np.eye(ORDER)
    general = np.linalg.qr(normal)[0] @ definite
    right = generator.standard_normal((COUNT, ORDER, 1))
    arrays = {"definite": definite, "general": general, "right": right}
    return {name: np.ascontiguousarray(x, np.float32) for name, x in arrays.items()}


def seconds_per_call(library: ModuleType, call: Callable[..., Any], data: Any, calls: int) -> float:
    """Return the mean time of some calls, waiting for the device after the last."""
    start = time.perf_counter()
    for _ in range(calls):
        result = call(library, data)
    if library is cldiff:
        cldiff.synchronize()
    elif result.is_cuda:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def main() -> None:
    """Check that the results agree, then print the median of the rounds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--calls", type=int, default=10, help="calls in each round")
    options = parser.parse_args()

    device = cldiff.get_default_device()
    places = {cldiff: device, torch: "cpu" if device.device_type == "cpu" else "cuda"}
    data = {
        library: {name: library.tensor(x, device=place) for name, x in problem().items()}
        for library, place in places.items()
    }
    rows = []
    for name, call in CALLS.items():
        results = (call(library, x).cpu().numpy() for library, x in data.items())
        np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-5)
        rounds = [
            [seconds_per_call(library, call, x, options.calls) for library, x in data.items()]
            for _ in range(options.rounds)
        ]
        medians = (f"{statistics.median(x) * 1e3:.3f} ms" for x in zip(*rounds, strict=True))
        speeds = [theirs / ours for ours, theirs in rounds]
        spread = f"{statistics.median(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f})"
        rows.append([name, *medians, spread])
    print(f"{COUNT:,} float32 matrices of {ORDER}x{ORDER} on {device.name}")
    print(table(["Calls", "cldiff", "PyTorch", "Speed beside PyTorch"], rows))


if __name__ == "__main__":
    main()
