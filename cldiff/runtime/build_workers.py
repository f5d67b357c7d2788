"""Building a large plan's kernels on several cores. PoCL's compiler uses one for each process."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

# Starting a worker takes about as long as building this much source.
_CHARACTERS_WORTH_A_WORKER = 60_000
_MOST_WORKERS = 7
_SECONDS_TO_WAIT = 120
_WORKER = """
import json, sys
identity, text = json.load(sys.stdin)
sys.path.insert(0, sys.argv[1])
from cldiff.runtime.devices import devices
for device in devices():
    if device.device_type == "cpu" and device.queue.programs.identity == identity:
        device.queue.programs.build(text)
"""


def shares(lengths: Sequence[int], cores: int) -> list[list[int]]:
    """Divide kernels, by the length of their source, among this process and the workers."""
    count = min(sum(lengths) // _CHARACTERS_WORTH_A_WORKER, cores, _MOST_WORKERS + 1)
    groups: list[list[int]] = [[] for _ in range(max(count, 1))]
    loads = [0] + [_CHARACTERS_WORTH_A_WORKER * 2 // 3] * (len(groups) - 1)
    for kernel in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
        lightest = loads.index(min(loads))
        groups[lightest].append(kernel)
        loads[lightest] += lengths[kernel]
    return [group for group in groups if group]


@contextlib.contextmanager
def building(identity: str, texts: Sequence[str]) -> Iterator[None]:
    """Have other processes put programs in the disk cache by the end of the block, if they can."""
    workers: list[subprocess.Popen[bytes]] = []
    try:
        # In a frozen application the executable is the application, not Python.
        with contextlib.suppress(OSError):
            for text in texts if sys.executable and not hasattr(sys, "frozen") else ():
                workers.append(_start(identity, text))
        yield
        with contextlib.suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.wait(_SECONDS_TO_WAIT)
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def _start(identity: str, text: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-c", _WORKER, os.fspath(Path(__file__).parents[2])]
    with tempfile.TemporaryFile("w+") as request:
        json.dump([identity, text], request)
        request.seek(0)
        quiet = subprocess.DEVNULL
        return subprocess.Popen(command, stdin=request, stdout=quiet, stderr=quiet, cwd=os.sep)
