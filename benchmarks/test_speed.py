"""The one benchmark: check a case's results, then time it."""

import faulthandler
import math
import sys
from typing import Any

import pytest

from benchmarks.contestants import Case, UnavailableError
from benchmarks.plan import Plan
from benchmarks.results import Results
from benchmarks.timing import first_outputs, run_round, steps_filling


def test_speed(case: Case, plan: Plan, results: Results, benchmark: Any) -> None:
    """Time rounds of many steps, and log one step's time in the best round of any pass."""
    earlier = results.read().get(case.name)
    if earlier and earlier.problem:
        pytest.skip(earlier.problem)
    best = earlier.seconds if earlier and earlier.seconds else math.inf
    results.record(case, problem=f"the process died, or took over {plan.timeout:g} s")
    faulthandler.dump_traceback_later(plan.timeout, exit=True, file=sys.__stderr__ or sys.stderr)
    try:
        job = case.prepare()
        results.check_agreement(case, first_outputs(case, job))
        waiting = {"wait_each_step": case.waits_for_each_step}
        steps = steps_filling(job, plan.round_seconds, **waiting)
        benchmark.group, benchmark.extra_info["steps"] = case.workload.name, steps
        benchmark.pedantic(run_round, (job, steps), waiting, rounds=plan.rounds)
        best = min(best, benchmark.stats["min"] / steps)
        results.record(case, seconds=best, description=job.description)
    except UnavailableError as error:
        results.record(case, problem=str(error), skipped=True)
        pytest.skip(str(error))
    except Exception as error:
        results.record(case, problem=f"{type(error).__name__}: {error}".splitlines()[0])
        raise
    finally:
        faulthandler.cancel_dump_traceback_later()
        print(results.read()[case.name], flush=True)
