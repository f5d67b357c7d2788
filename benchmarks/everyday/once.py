"""Run one script in this process, and print its times in seconds as JSON."""

import argparse
import importlib
import itertools
import json
import statistics
import time

from benchmarks.everyday.scripts import SCRIPTS, Setting


def main() -> None:
    """Time from before the library's import. A steady step is the median of the second half."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday.once", description=__doc__)
    add = parser.add_argument
    add("script", choices=SCRIPTS)
    add("--library", choices=["cldiff", "torch"], default="cldiff")
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--steps", type=int, help="default: the script's own number")
    add("--repeatable", action="store_true", help="draw with NumPy alone, and print the results")
    add("--thread-time", action="store_true", help="count only the time this thread computes")
    options = parser.parse_args()
    script = SCRIPTS[options.script]
    clock = time.thread_time if options.thread_time else time.perf_counter

    start = clock()
    torch = importlib.import_module(options.library)
    if options.library == "cldiff":
        torch.set_default_device(options.device)
    elif options.repeatable:
        torch.backends.cudnn.allow_tf32 = False
    setting = Setting(torch, "cuda" if options.device == "gpu" else "cpu", options.repeatable)
    results, ends = [], [clock()]
    for result in itertools.islice(script.start(torch, setting), options.steps or script.steps):
        results.append(result)
        ends.append(clock())

    steps = [end - begin for begin, end in itertools.pairwise(ends)]
    times = {"whole": ends[-1] - start, "steady": statistics.median(steps[len(steps) // 2 :])}
    print(json.dumps(times | {"results": results} if options.repeatable else times))


if __name__ == "__main__":
    main()
