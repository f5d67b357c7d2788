"""Time per-sample gradients and a Hessian, beside torch.func: `python -m benchmarks.transforms`.

The libraries take turns in each round, so that a busy machine slows both alike.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import cldiff
from benchmarks import models
from benchmarks.report import table

BATCH = 64
# 21 * 37 + 37 + 37 * 5 + 5 = 1,004 parameters.
INPUTS, HIDDEN, OUTPUTS = 21, 37, 5
Call = Callable[[], list[Any]]


def per_sample_gradients(library: Any, place: Any) -> Call:
    """Return the call that gives each image's gradient of the cnn."""
    random, model, func = np.random.default_rng(0), models.cnn(library), library.func
    parameters = {
        name: library.tensor(0.05 * random.standard_normal(x.shape, np.float32), device=place)
        for name, x in model.named_parameters()
    }
    images = library.tensor(random.standard_normal((BATCH, 1, 28, 28), np.float32), device=place)
    labels = library.tensor(random.integers(10, size=BATCH), device=place)

    def loss(parameters: Any, image: Any, label: Any) -> Any:
        logits = func.functional_call(model, parameters, image[None])
        return library.nn.functional.cross_entropy(logits, label[None])

    gradients = func.vmap(func.grad(loss), (None, 0, 0))
    return lambda: list(gradients(parameters, images, labels).values())


def hessian(library: Any, place: Any) -> Call:
    """Return the call that gives the Hessian of a tanh network's loss on one batch."""
    random, functional = np.random.default_rng(0), library.nn.functional
    sizes = [HIDDEN * INPUTS, HIDDEN, OUTPUTS * HIDDEN, OUTPUTS]
    point = library.tensor(0.3 * random.standard_normal(sum(sizes), np.float32), device=place)
    x = library.tensor(random.standard_normal((BATCH, INPUTS), np.float32), device=place)
    labels = library.tensor(random.integers(OUTPUTS, size=BATCH), device=place)

    def loss(flat: Any) -> Any:
        first, first_bias, second, second_bias = flat.split(sizes)
        hidden = functional.linear(x, first.view(HIDDEN, INPUTS), first_bias).tanh()
        logits = functional.linear(hidden, second.view(OUTPUTS, HIDDEN), second_bias)
        return functional.cross_entropy(logits, labels)

    second_derivatives = library.func.hessian(loss)
    return lambda: [second_derivatives(point)]


CASES = {
    f"Per-sample gradients of the cnn, batch {BATCH}": per_sample_gradients,
    "Hessian of an MLP with 1,004 parameters": hessian,
}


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


def main() -> None:
    """Check that the results agree, warm up, then print the median of the rounds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--calls", type=int, default=5, help="calls in each round")
    parser.add_argument("--warm-up", type=float, default=20, help="seconds, for building kernels")
    options, rows = parser.parse_args(), []

    device = cldiff.get_default_device()
    places = {cldiff: device, torch: "cpu" if device.device_type == "cpu" else "cuda"}
    torch.backends.cudnn.allow_tf32 = False
    for name, case in CASES.items():
        calls = {library: case(library, place) for library, place in places.items()}
        for ours, theirs in zip(*(call() for call in calls.values()), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.cpu().numpy(), rtol=1e-3, atol=1e-4)
        warm = time.perf_counter() + options.warm_up
        while time.perf_counter() < warm:
            seconds_per_call(cldiff, calls[cldiff], 1)
        rounds = [
            [seconds_per_call(library, call, options.calls) for library, call in calls.items()]
            for _ in range(options.rounds)
        ]
        medians = (f"{statistics.median(x) * 1e3:.2f} ms" for x in zip(*rounds, strict=True))
        speeds = [theirs / ours for ours, theirs in rounds]
        spread = f"{statistics.median(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f})"
        rows.append([name, *medians, spread])
    print(f"float32 on {device.name}")
    print(table(["Transform", "cldiff", "PyTorch", "Speed beside PyTorch"], rows))


if __name__ == "__main__":
    main()
