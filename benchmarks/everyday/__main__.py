"""Time the everyday scripts beside PyTorch, each in a new process, and print a table."""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.everyday.scripts import SCRIPTS
from benchmarks.plan import PEER_ENVIRONMENT
from benchmarks.report import table

CACHES = ("warm", "used", "empty")
CHECKED_STEPS = 3  # rounding drives the two libraries apart over a longer run
TOLERANCE = 2e-3


def python(arguments: list[str], environment: dict[str, str]) -> str:
    """Run Python at the root of the checkout, and return the last line that it prints."""
    root = Path(__file__).parents[2]
    path = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    environment = os.environ | environment | {"PYTHONPATH": path}
    command = [sys.executable, *arguments]
    process = subprocess.run(command, cwd=root, env=environment, text=True, capture_output=True)
    if process.returncode:
        raise ChildProcessError(f"python {' '.join(arguments)} failed:\n{process.stderr}")
    return process.stdout.splitlines()[-1]


def caches_in(folder: Path) -> dict[str, str]:
    """Return the variables that put the caches of cldiff and of the drivers in a folder."""
    names = ("CLDIFF_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH")
    return {name: str(folder / name) for name in names}


def run(name: str, library: str, device: str, *flags: str, **environment: str) -> dict[str, Any]:
    """Run a script once."""
    arguments = [name, "--library", library, "--device", device, *flags]
    if library == "torch":
        environment |= PEER_ENVIRONMENT
    return json.loads(python(["-m", "benchmarks.everyday.once", *arguments], environment))


def use_caches(folder: Path, device: str, data: Path) -> None:
    """Fill caches by one epoch of the MNIST example."""
    flags = ["--epochs", "1", "--device", device, "--offline", "--data", str(data.resolve())]
    picture = ["--picture", str(folder.with_suffix(".png"))]
    python(["examples/mnist/train.py", *flags, *picture], caches_in(folder))


def check(name: str, device: str) -> None:
    """Raise unless both libraries, given the same weights and data, read the same numbers."""
    flags = ["--repeatable", "--steps", str(CHECKED_STEPS)]
    ours, theirs = (run(name, each, device, *flags)["results"] for each in ("cldiff", "torch"))
    if not all(math.isclose(a, b, rel_tol=TOLERANCE) for a, b in zip(ours, theirs, strict=True)):
        raise ArithmeticError(f"{name}: cldiff gives {ours}, and PyTorch {theirs}")


def measure(name: str, options: argparse.Namespace, used: Path) -> list[str]:
    """Return a script's row: medians over rounds in which the libraries take turns."""
    check(name, options.device)
    if "warm" in options.caches:
        run(name, "cldiff", options.device, CLDIFF_INTERPRET="never")  # As `cldiff warm` does.
    runs = defaultdict(list)
    for _ in range(options.rounds):
        runs["torch"].append(run(name, "torch", options.device))
        for caches in options.caches:
            with tempfile.TemporaryDirectory(dir=used.parent) as folder:
                if caches == "used":
                    shutil.copytree(used, folder, dirs_exist_ok=True)
                environment = {} if caches == "warm" else caches_in(Path(folder))
                runs[caches].append(run(name, "cldiff", options.device, **environment))

    def median(kind: str, measure: str) -> float:
        return statistics.median(each[measure] for each in runs[kind])

    step, peer_step = (1e3 * median(kind, "steady") for kind in (options.caches[0], "torch"))
    peer = median("torch", "whole")
    wholes = [median(caches, "whole") for caches in options.caches]
    cells = [f"{whole:.2f} ({peer / whole:.2f})" for whole in wholes]
    return [name, f"{step:.3g} ({peer_step / step:.2f})", f"{peer_step:.3g}", *cells, f"{peer:.2f}"]


def parse_options() -> argparse.Namespace:
    """Read and check the command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--only", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    add("--caches", default="warm,empty", help=f"any of {','.join(CACHES)}; default: %(default)s")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--data", type=Path, metavar="DIR", help="MNIST's files, for the used caches")
    options = parser.parse_args()
    if not (chosen := set(options.caches.split(","))) <= set(CACHES):
        parser.error(f"--caches takes any of {','.join(CACHES)}")
    options.caches = [caches for caches in CACHES if caches in chosen]
    if "used" in chosen and not options.data:
        parser.error("used caches need --data")
    if options.rounds < 1:
        parser.error("--rounds must be positive")
    return options


def main() -> None:
    """Print the table row by row, and exit with status 1 if any script failed or disagreed."""
    options = parse_options()
    wholes = [f"Whole, s: {caches} caches" for caches in options.caches]
    header = ["Script", "Step, ms", "PyTorch", *wholes, "PyTorch"]
    print("In brackets: PyTorch's time over ours.\n", table(header, []), sep="\n", flush=True)
    problems = []
    with tempfile.TemporaryDirectory() as folder:
        used = Path(folder, "used")
        if "used" in options.caches:
            use_caches(used, options.device, options.data)
        for name in options.only:
            try:
                print(f"| {' | '.join(measure(name, options, used))} |", flush=True)
            except (ArithmeticError, ChildProcessError) as problem:
                problems.append(str(problem))
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
