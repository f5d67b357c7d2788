"""Check many random programs in several processes, going on after failures, hangs and crashes."""

import argparse
import collections
import faulthandler
import itertools
import multiprocessing
import os
import sys
import time
import traceback
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple
from unittest import mock

sys.path += map(str, Path(__file__).resolve().parents[1:3])

from program_checks import PROGRAMS_IN_A_FORM, check, program_for, ways_for

from cldiff.runtime import profiling

_SEEDS_LISTED = 12


class Outcome(NamedTuple):
    """`fault` is empty for a pass. One that other data does not repeat may only be a near tie."""

    seed: int
    fault: str = ""
    repeats: bool = True
    builds: int = 0
    report: str = ""


def attempt(seed, wanted):
    program = program_for(seed)
    ways = [way for way in ways_for(seed) if not wanted or way in wanted]
    errors = []
    # A profile would count them too, but it sends every launch another way.
    builds = []
    with mock.patch.object(profiling, "count_builds", builds.append):
        for data_seed in (seed, [seed, 1]):
            try:
                check(program, ways, data_seed)
                break
            except Exception as error:
                message = " ".join(f"{type(error).__name__}: {error}".split())[:150]
                errors.append((message, f"{program}\n{traceback.format_exc(-4)}"))
    fault, report = errors[0] if errors else ("", "")
    return Outcome(seed, fault, len(errors) > 1, sum(builds), report)


def serve(connection, wanted):
    faulthandler.enable()
    while True:
        connection.send(attempt(connection.recv(), wanted))


class Job:
    """A process that is given whole forms, since their programs share builds."""

    def __init__(self, wanted, seeds=()):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, wanted), daemon=True)
        self.process.start()
        theirs.close()
        self.seeds = list(seeds)

    def start_next(self, forms):
        """Return whether there was another program to start."""
        self.seeds = self.seeds or next(forms, [])
        if self.seeds:
            self.connection.send(self.seeds[0])
            self.started = time.monotonic()
        return bool(self.seeds)

    def end(self):
        self.process.kill()
        self.process.join()


def survey(options):
    """Yield each program's outcome, until all are done or the time is up."""
    seeds = range(options.first, options.first + options.count)
    forms = (list(x) for _, x in itertools.groupby(seeds, lambda x: x // PROGRAMS_IN_A_FORM))
    deadline = time.monotonic() + options.seconds
    free, busy = [Job(options.ways) for _ in range(options.jobs)], []
    try:
        while time.monotonic() < deadline:
            for job in free:
                busy.append(job) if job.start_next(forms) else job.end()
            free = []
            if not busy:
                return
            ready = wait([job.connection for job in busy], 1)
            late = time.monotonic() - options.patience
            for job in [x for x in busy if x.connection in ready or x.started < late]:
                busy.remove(job)
                seed = job.seeds.pop(0)
                try:
                    outcome = job.connection.recv() if job.connection in ready else None
                except (EOFError, ConnectionError):
                    outcome = None
                if outcome is None:
                    job.end()
                    fault = "crashed" if job.connection in ready else "took too long"
                    outcome = Outcome(seed, fault, report=repr(program_for(seed)))
                    # The rest of a form that hangs would use up the time.
                    job = Job(options.ways, job.seeds if fault == "crashed" else ())
                free.append(job)
                yield outcome
    finally:
        for job in free + busy:
            job.end()


def summarise(outcomes, count, seconds):
    failures = collections.defaultdict(list)
    for outcome in sorted(outcomes):
        if outcome.fault:
            failures[not outcome.repeats, outcome.seed // PROGRAMS_IN_A_FORM].append(outcome)
    for (once, _), alike in sorted(failures.items()):
        seeds = " ".join(str(outcome.seed) for outcome in alike[:_SEEDS_LISTED])
        more = f" and {len(alike) - _SEEDS_LISTED} more" * (len(alike) > _SEEDS_LISTED)
        print(f"{'ONCE' if once else 'FAILED'} {seeds}{more}\n    {alike[0].fault}")
    failed = [outcome.repeats for outcome in outcomes if outcome.fault]
    forms = len({outcome.seed // PROGRAMS_IN_A_FORM for outcome in outcomes})
    builds = sum(outcome.builds for outcome in outcomes) / max(len(outcomes), 1)
    print(
        f"{len(outcomes)} of {count} programs, of {forms} forms, in {seconds:.0f} s with "
        f"{builds:.2f} new kernels each: {sum(failed)} failed, and {failed.count(False)} more "
        "failed once but passed on other data"
    )
    return any(failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the seed of the first program")
    parser.add_argument("count", type=int, help="how many programs to try")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--patience", type=float, default=90, help="seconds allowed one program")
    parser.add_argument("--ways", nargs="+", choices=ways_for(0), help="run only in these ways")
    parser.add_argument("--verbose", action="store_true", help="print each program that fails")
    options = parser.parse_args()
    if options.jobs > 1:
        # Otherwise each job would start a thread for every core.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", "2")
    start, outcomes = time.monotonic(), []
    for outcome in survey(options):
        outcomes.append(outcome)
        if outcome.fault and options.verbose:
            print(f"== {outcome.seed}: {outcome.fault}\n{outcome.report}", flush=True)
    return int(summarise(outcomes, options.count, time.monotonic() - start))


if __name__ == "__main__":
    sys.exit(main())
