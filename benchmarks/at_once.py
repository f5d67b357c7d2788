"""Prepare many cases in processes side by side, and then time them in turn, round by round.

On a GPU's host most of a run goes on compiling, which this spreads over the cores. On a CPU the
waiting processes' threads would disturb the one that is timed.
"""

import math
import multiprocessing
import os
import time
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.contestants import Case, cases
from benchmarks.plan import PEER_ENVIRONMENT, Plan
from benchmarks.results import Results
from benchmarks.timing import first_outputs, run_round, steps_filling
from benchmarks.workloads import Training


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0]


def _serve(names: list[str], plan: Plan, pipe: Connection) -> None:
    """Send each case's first outputs, and then a step's time for each name that is received."""
    known, jobs, counts = {case.name: case for case in cases(plan.device)}, {}, {}

    def prepare(name: str) -> Any:
        jobs[name] = known[name].prepare()
        return jobs[name].description, first_outputs(known[name], jobs[name])

    def time_round(name: str) -> float:
        waiting = {"wait_each_step": known[name].waits_for_each_step}
        if name not in counts:
            counts[name] = steps_filling(jobs[name], plan.round_seconds, **waiting)
        start = time.perf_counter()
        run_round(jobs[name], counts[name], **waiting)
        return (time.perf_counter() - start) / counts[name]

    for name in names:
        pipe.send(_attempt(prepare, name))
    while name := pipe.recv():
        pipe.send(_attempt(time_round, name))


def _start(chosen: list[Case], plan: Plan) -> dict[Case, Connection]:
    """Start a process for each network that is compiled, and one for a contestant's other work."""
    shares = defaultdict(list)
    for case in chosen:
        is_slow = case.contestant.compiled and isinstance(case.workload, Training)
        precision = getattr(case.workload, "precision", "float32")  # It is a process's setting.
        shares[case.contestant, precision, case.workload.name * is_slow].append(case)
    os.environ.update(PEER_ENVIRONMENT | {"CLDIFF_INTERPRET": "never"} | os.environ)
    context, pipes = multiprocessing.get_context("spawn"), {}
    for share in shares.values():
        ours, theirs = context.Pipe()
        context.Process(target=_serve, args=([case.name for case in share], plan, theirs)).start()
        pipes |= dict.fromkeys(share, ours)
    return pipes


def measure_at_once(chosen: list[Case], plan: Plan, results: Results) -> None:
    """Check and time cases, whose rounds are interleaved, and log each one's best round."""
    pipes, deadline = _start(chosen, plan), time.monotonic() + plan.timeout

    def reply(case: Case, patience: float, question: str = "") -> Any:
        pipe = pipes[case]
        if question:
            pipe.send(question)
        if not pipe.poll(max(patience, 0)):
            pipe.close()  # A late answer would pass for another case's.
            raise TimeoutError(f"it took over {plan.timeout:g} s")
        return pipe.recv()

    descriptions = {}
    try:
        for case in chosen:
            problem = answer = _attempt(reply, case, deadline - time.monotonic())
            if not isinstance(answer, str):
                problem = _attempt(results.check_agreement, case, answer[1])
            if problem:
                results.record(case, problem=problem)
            else:
                descriptions[case] = answer[0]
        best = dict.fromkeys(descriptions, math.inf)
        for case in [*best] * plan.rounds:
            if isinstance(seconds := _attempt(reply, case, plan.timeout, case.name), float):
                best[case] = min(best[case], seconds)
                results.record(case, seconds=best[case], description=descriptions[case])
            else:
                results.record(case, problem=str(seconds))
    finally:
        for process in multiprocessing.active_children():
            process.kill()
