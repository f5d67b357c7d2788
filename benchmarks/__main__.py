"""Time cldiff beside every installed peer, and write a table of ratios and a chart."""

import argparse
import dataclasses
import fnmatch
import json
import sys
from pathlib import Path

from benchmarks.at_once import measure_at_once
from benchmarks.contestants import CONTESTANTS, cases
from benchmarks.plan import Plan, run_module
from benchmarks.report import markdown, save_chart
from benchmarks.results import Results

PYTEST = ["pytest", "benchmarks/test_speed.py", "-p", "pytest_benchmark.plugin", "-x", "-s"]
QUIETLY = ["-qq", "--tb=short", "--benchmark-quiet", "--disable-warnings", "-p", "no:cacheprovider"]


def measure(names: list[str], plan: Plan, results: Results) -> None:
    """Run cases under pytest. A failure may spoil a process, so the rest get a new one."""
    while names:
        encoded = json.dumps(dataclasses.asdict(plan) | {"cases": names})
        environment = {"BENCHMARK_PLAN": encoded, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        run_module([*PYTEST, *QUIETLY], environment)
        finished = results.read()
        if names[0] not in finished:
            sys.exit("error: pytest did not start; is the extra `benchmarks` installed?")
        names = [name for name in names if name not in finished]


def matches(name: str, patterns: list[str]) -> bool:
    """Tell whether a name fits any of some shell patterns."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def main() -> None:
    """Measure the chosen cases, and exit with status 1 if any failed or disagreed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--workloads", nargs="+", help="names or patterns: mlp 'matmul-512-*' '*-bfloat16'")
    add("--contestants", nargs="+", default=["*"], help=", ".join(c.name for c in CONTESTANTS))
    add("--output", type=Path, default="benchmark-results", help="default: %(default)s")
    add("--keep", action="store_true", help="keep the folder's results of cases not chosen now")
    add("--passes", type=int, default=1, help="turns for each contestant, for a noisy machine")
    add("--at-once", action="store_true", help="for a GPU: compile side by side, then take turns")
    add("--rounds", type=int, default=Plan.rounds, help="default: %(default)s")
    add("--round-seconds", type=float, default=Plan.round_seconds, help="default: %(default)s")
    add("--timeout", type=float, default=Plan.timeout, help="seconds a case; default: %(default)s")
    options = parser.parse_args()

    chosen = [case for case in cases(options.device) if options.workloads or case.is_default]
    options.workloads = options.workloads or ["*"]
    for field, patterns in (("workload", options.workloads), ("contestant", options.contestants)):
        known = dict.fromkeys(getattr(case, field).name for case in cases(options.device))
        for pattern in patterns:
            if not fnmatch.filter(known, pattern):
                parser.error(f"{pattern} is no {field} here; choose from {', '.join(known)}")
        chosen = [case for case in chosen if matches(getattr(case, field).name, patterns)]

    folder = options.output.resolve() / options.device
    results = Results(folder)
    results.forget([case.name for case in chosen] if options.keep else results.read())
    timing = {name: getattr(options, name) for name in ("rounds", "round_seconds", "timeout")}
    plan = Plan(options.device, output=str(folder), **timing)
    if options.at_once:
        measure_at_once(chosen, plan, results)
    else:
        # A process for each contestant, because an idle pool of threads spins and slows the others.
        for contestant in [*CONTESTANTS] * options.passes:
            if names := [case.name for case in chosen if case.contestant is contestant]:
                measure(names, plan, results)

    finished = results.read().values()
    (folder / "results.md").write_text(markdown(finished, options.device))
    print(markdown(finished, options.device))
    save_chart(finished, options.device, folder / "results.png")
    print(f"The table and the chart are in {folder}")
    sys.exit(any(result.problem and not result.skipped for result in finished))


if __name__ == "__main__":
    main()
