"""Counting and timing what runs on the devices."""

from __future__ import annotations

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple


class Work(NamedTuple):
    """What a launch does: the operations fused into it, and their arithmetic and traffic.

    `flops` are those of its products. The rest of its arithmetic is like so many `additions`.
    """

    operations: tuple[str, ...]
    flops: int
    bytes: int
    additions: int = 0

    @staticmethod
    def total(works: Iterable[Work]) -> Work:
        """Return the work of several routines in one launch."""
        operations, *amounts = zip(*works, strict=True)
        return Work(tuple(dict.fromkeys(chain(*operations))), *map(sum, amounts))

    def share(self, launches: int) -> Work:
        """Return the part that falls to each of several launches."""
        if launches == 1:
            return self
        return Work(self.operations, *(amount // launches for amount in self[1:]))


@dataclass
class KernelRun:
    """One launch, as a profile saw it. An interpreted one was not built yet, and so was slow."""

    name: str
    source: str
    operations: tuple[str, ...]
    flops: int
    bytes: int
    _event: Any
    is_interpreted: bool = False

    @property
    def time(self) -> float:
        """Seconds on the device. Waits for the launch to end."""
        self._event.wait()
        return float(self._event.profile.end - self._event.profile.start) / 1e9


class Profile:
    """What ran in a `with profile()` block.

    `kernels` lists the launches in order, and `builds` counts the kernels that were new to this
    process. Work that is still pending at the end of the block is not part of it.
    """

    def __init__(self) -> None:
        self.kernels: list[KernelRun] = []
        self.builds = 0

    def __enter__(self) -> Profile:
        active.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        active.remove(self)

    @property
    def launches(self) -> int:
        """How many kernels ran. Copies and fills on a device are kernels too."""
        return len(self.kernels)

    def table(self) -> str:
        """Return a table of the kernels, costliest first."""
        times = defaultdict(list)
        for run in self.kernels:
            operations = (*run.operations, *["(interpreted)"] * run.is_interpreted)
            times[run.name, operations, run.flops, run.bytes].append(run.time)
        lines = [f"{'kernel':<24}{'calls':>6}{'total ms':>10}{'GFLOP/s':>9}{'GB/s':>8}  operations"]
        for kernel, seconds in sorted(times.items(), key=lambda item: -sum(item[1])):
            name, operations, flops, byte_count = kernel
            rate = len(seconds) / max(sum(seconds), 1e-9) / 1e9
            arithmetic = f"{flops * rate:.0f}" if flops else ""
            lines.append(
                f"{name:<24}{len(seconds):>6}{sum(seconds) * 1e3:>10.3f}{arithmetic:>9}"
                f"{byte_count * rate:>8.1f}  {' '.join(operations)}"
            )
        total = sum(map(sum, times.values())) * 1e3
        return "\n".join(
            [*lines, f"{self.launches} launches, {total:.3f} ms, {self.builds} builds"]
        )

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the launches as a trace that Chrome and Perfetto open."""
        events = [
            {
                "name": run.name,
                "ph": "X",
                "pid": 0,
                "tid": 0,
                "dur": run.time * 1e6,
                "ts": run._event.profile.start / 1e3,
                "args": {"operations": run.operations, "flops": run.flops, "bytes": run.bytes},
            }
            for run in self.kernels
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)


active: list[Profile] = []


def profile() -> Profile:
    """Record the launches and builds of a `with` block."""
    return Profile()


def count_builds(count: int) -> None:
    """Tell the active profiles of new kernels."""
    for listener in active:
        listener.builds += count


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """Keep a block's kernels out of the counts, which should not depend on what a cache holds."""
    counts = [(listener, listener.builds) for listener in active]
    yield
    for listener, count in counts:
        listener.builds = count


def record(run: KernelRun) -> None:
    """Tell the active profiles of a launch."""
    for listener in active:
        listener.kernels.append(run)
