"""Measure what averaging gradients adds to a step: `mpiexec -n 2 python -m benchmarks.exchange`.

The cost covers packing, the copies to and from the host, MPI, and unpacking.
"""

import statistics
import time

import cldiff
from benchmarks.report import table
from cldiff import distributed as dist
from cldiff import nn, optim

LAYERS, BATCH, STEPS = 4, 64, 20
WIDTHS = (32, 128, 512, 2048)


def step_seconds(model: nn.Module, width: int) -> float:
    """Return the median time of a compiled training step."""
    optimizer = optim.SGD(model.parameters(), lr=1e-6)
    x = cldiff.randn(BATCH, width)

    @cldiff.compile
    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    times = []
    for _ in range(STEPS):
        dist.barrier()
        start = time.perf_counter()
        step()
        cldiff.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    """Time the same step with and without the exchange, for models of several sizes."""
    dist.init_process_group()
    processes = dist.get_world_size()
    if processes == 1:
        raise SystemExit("error: start this with `mpiexec -n 2 python -m benchmarks.exchange`")
    rows = [["Parameters", f"Step of {BATCH} samples", "Exchange", "Pays above a step of"]]
    for width in WIDTHS:
        model = nn.Sequential(*(nn.Linear(width, width) for _ in range(LAYERS)))
        alone = step_seconds(model, width)
        cost = step_seconds(nn.parallel.DistributedDataParallel(model), width) - alone
        # Splitting a step of time T saves T - T / processes.
        figures = (alone, cost, cost * processes / (processes - 1))
        count = sum(parameter.numel() for parameter in model.parameters())
        rows.append([f"{count:,}", *(f"{seconds * 1e3:.2f} ms" for seconds in figures)])
    if dist.get_rank() == 0:
        print(
            f"{processes} processes on {cldiff.get_default_device().name}",
            table(rows[0], rows[1:]),
            sep="\n",
        )


if __name__ == "__main__":
    main()
