"""Measure start-up time, peak tensor memory, and growth at ten times the batch and the depth."""

import argparse
import importlib.util
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.plan import run_module
from benchmarks.report import table
from benchmarks.workloads import LARGE_NETWORKS, NETWORKS

Rows = Iterator[list[str]]


def probe(*arguments: str, **environment: str) -> dict[str, float]:
    """Call a function of `benchmarks.probe` in a new process."""
    command = ["benchmarks.probe", *arguments]
    process = run_module(command, environment, stdout=subprocess.PIPE, check=True)
    return json.loads(process.stdout.splitlines()[-1])


def startup(device: str, networks: list[str]) -> Rows:
    """Time from the start of a process to the end of its first compiled step, and the import."""
    yield ["Start-up", "Empty caches", "Warm caches"]
    for network in networks:
        row = [f"first {network} step"]
        with tempfile.TemporaryDirectory() as folder:
            names = ("CLDIFF_CACHE_DIR", "POCL_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH")
            caches = {name: f"{folder}/{name}" for name in names}
            for _ in ("empty", "warm"):
                start = time.time()
                ended = probe("cldiff_run", "cldiff", device, network, **caches)["first_ended"]
                row.append(f"{ended - start:.2f} s")
        yield row
    seconds = min(probe("import_time")["seconds"] for _ in range(3))
    yield ["`import cldiff`, beyond NumPy and pyopencl", "", f"{seconds:.3f} s"]


def memory(device: str, networks: list[str]) -> Rows:
    """Compare the peak of tensor memory over a few steps, weights and optimizer included."""
    probes = {"cldiff": ["cldiff_run", "cldiff"], "cldiff, plain": ["cldiff_run", "cldiff-plain"]}
    if importlib.util.find_spec("torch"):
        probes["PyTorch"] = ["torch_run"]
    yield ["Peak memory", *probes]
    for network in networks:
        peaks = (probe(*arguments, device, network)["peak"] for arguments in probes.values())
        yield [network, *(f"{peak / 2**20:.1f} MiB" for peak in peaks)]


def scaling(device: str, networks: list[str]) -> Rows:
    """Report growth. Planning is the first step less a later one, once the kernels are cached."""

    def costs(*choice: str) -> tuple[float, float, float]:
        probe("cldiff_run", "cldiff", device, *choice)
        warm = probe("cldiff_run", "cldiff", device, *choice)
        return warm["step"], warm["first"] - warm["step"], warm["peak"]

    yield ["Growth", "Step time", "Planning time", "Peak memory"]
    for network in networks:
        base = costs(network)
        for enlarged in ("batch", "depth") if network == "gpt" else ("batch",):
            pairs = zip(costs(network, enlarged), base, strict=True)
            yield [f"{network}, 10 times the {enlarged}", *(f"{a / b:.1f}" for a, b in pairs)]


def main() -> None:
    """Print the chosen tables row by row, and save each as it is finished."""
    measures = {measure.__name__: measure for measure in (startup, memory, scaling)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.resources", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--measures", nargs="+", choices=measures, default=list(measures))
    add("--workloads", nargs="+", choices=NETWORKS | LARGE_NETWORKS, default=["cnn", "gpt"])
    add("--output", type=Path, default="benchmark-results", help="default: %(default)s")
    options = parser.parse_args()
    folder = options.output / options.device
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.measures:
        rows = []
        for row in measures[name](options.device, options.workloads):
            print(*row, sep=" | ", flush=True)
            rows.append(row)
        (folder / f"{name}.md").write_text(table(rows[0], rows[1:]) + "\n")


if __name__ == "__main__":
    main()
