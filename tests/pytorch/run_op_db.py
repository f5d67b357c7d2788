"""Judge every offered entry of PyTorch's operator database.

    python tests/pytorch/run_op_db.py --jobs 4 --record verdicts.jsonl

It exits with 1 if a result is wrong, or if 5% of the samples or more are refused.
"""

import argparse
import dataclasses
import fnmatch
import json
import math
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch
from op_db_judge import (
    SAMPLES_PER_PART,
    Verdict,
    judge,
    offered,
    samples_of,
)

MOST_REFUSED = 0.05


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", help="judge only the entries that match")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use")
    parser.add_argument("--most", type=int, help="samples to draw from each entry")
    parser.add_argument("--dtype", default="float32", help="the samples' dtype")
    parser.add_argument("--record", type=Path, help="keep verdicts here; skip those that passed")
    return parser.parse_args()


def judge_parts(tasks, jobs):
    if jobs == 1:
        yield from (judge(*task) for task in tasks)
        return
    # Building kernels takes the time, so each process needs one core.
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for future in as_completed([pool.submit(judge, *task) for task in tasks]):
            yield future.result()


def verdicts_of(names, jobs, dtype, most):
    """Yield each entry's verdict as soon as its last part is judged."""
    sizes = {name: len(samples_of(name, dtype, most)) for name in names}
    parts = {name: max(math.ceil(size / SAMPLES_PER_PART), 1) for name, size in sizes.items()}
    # Short entries come first, so that a run that is cut short has covered the most.
    names = sorted(names, key=parts.get)
    tasks = [(name, dtype, most, part) for name in names for part in range(parts[name])]
    verdicts = {name: Verdict(name) for name in names}
    for part in judge_parts(tasks, jobs):
        verdicts[part.name].include(part)
        parts[part.name] -= 1
        if not parts[part.name]:
            yield verdicts[part.name]


def recorded(path, settings):
    """Return the verdicts of an earlier run with the same settings that found nothing wrong."""
    lines = map(json.loads, path.read_text().splitlines()) if path and path.exists() else ()
    latest = {x["name"]: Verdict(**x) for earlier, x in lines if earlier == settings}
    return {name: verdict for name, verdict in latest.items() if not verdict.wrong}


def main():
    options = parse_arguments()
    patterns, settings = options.patterns or ["*"], [options.dtype, options.most]
    names = [x for x in offered() if any(fnmatch.fnmatch(x, pattern) for pattern in patterns)]
    done = recorded(options.record, settings)
    waiting = [name for name in names if name not in done]
    for verdict in verdicts_of(waiting, options.jobs, getattr(torch, options.dtype), options.most):
        done[verdict.name] = verdict
        print(f"{verdict.name}: {verdict.agreed} of {verdict.samples} agree", flush=True)
        for kind, lines in (("refused", verdict.refused), ("WRONG", verdict.wrong)):
            for line in lines[:3]:
                print(f"    {kind} {line}", flush=True)
        if options.record:
            with options.record.open("a") as record:
                print(json.dumps([settings, dataclasses.asdict(verdict)]), file=record)

    verdicts = [done[name] for name in names if done[name].samples]
    samples = sum(verdict.samples for verdict in verdicts)
    refused = sum(len(verdict.refused) for verdict in verdicts)
    wrong = sum(len(verdict.wrong) for verdict in verdicts)
    summary = (
        f"{len(verdicts)} entries, {samples:,} samples: {samples - refused - wrong:,} agree, "
        f"{refused} are refused ({refused / max(samples, 1):.1%}), and {wrong} are wrong."
    )
    print(summary)
    return int(wrong > 0 or refused >= MOST_REFUSED * samples)


if __name__ == "__main__":
    sys.exit(main())
