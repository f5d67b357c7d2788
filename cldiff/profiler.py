"""PyTorch's profiler, over `cldiff.profile`. Its rows are fused kernels and named blocks."""

from __future__ import annotations

import contextlib
import enum
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from cldiff import paths
from cldiff.execution.pending import submit
from cldiff.runtime.profiling import KernelRun, Profile

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "record_function",
    "schedule",
    "tensorboard_trace_handler",
]

_recording: list[profile] = []


class ProfilerActivity(enum.Enum):
    """What to record. It is only a hint: the kernels of every device are recorded."""

    CPU, CUDA, XPU = range(3)


class ProfilerAction(enum.Enum):
    """What a schedule asks for at a step."""

    NONE, WARMUP, RECORD, RECORD_AND_SAVE = range(4)


@dataclass
class Average:
    """The launches of one kernel, or the passes through one block. Times are in microseconds."""

    key: str
    count: int = 0
    device_time_total: float = 0
    flops: int = 0

    def __getattr__(self, name: str) -> float:
        if name.removeprefix("self_") in ("cpu_time_total", "cuda_time_total", "device_time_total"):
            return self.device_time_total
        raise AttributeError(paths.absence(f"a profile's {name}"))


class Averages(list[Average]):
    """The rows of a profile."""

    def table(self, sort_by: str | None = None, row_limit: int = 100, **hints: Any) -> str:
        """Return the rows as text, the greatest of `sort_by` first."""
        rows = sorted(self, key=lambda row: -getattr(row, sort_by or "device_time_total"))
        lines = [
            f"{row.device_time_total / 1e3:>10.3f}{row.count:>7}  {row.key}"
            for row in (rows if row_limit < 0 else rows[:row_limit])
        ]
        return "\n".join([f"{'total ms':>10}{'calls':>7}  name", *lines])

    __str__ = table


EventList = Averages


class profile:
    """Record the kernels of a `with` block, or of the steps that a schedule chooses."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        activities: Any = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        use_cuda: bool = False,
        use_device: str | None = None,
    ) -> None:
        always = ProfilerAction.RECORD if enabled else ProfilerAction.NONE
        self.schedule = schedule or (lambda step: always)
        self.on_trace_ready, self.step_num = on_trace_ready, 0
        self._launches = Profile()
        self._blocks: list[tuple[str, list[KernelRun]]] = []

    def start(self) -> None:
        """Begin to record, if the schedule says so. Earlier work is left out."""
        wanted = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)
        if self not in _recording and self.schedule(self.step_num) in wanted:
            submit()
            self._launches, self._blocks = Profile().__enter__(), []
            _recording.append(self)

    def stop(self) -> None:
        """Compute what is pending, end the record, and pass it to `on_trace_ready`."""
        if self in _recording:
            try:
                submit()
            finally:
                _recording.remove(self)
                self._launches.__exit__()
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)

    def step(self) -> None:
        """Go on to the schedule's next step."""
        self.step_num += 1
        if self.schedule(self.step_num - 1) is ProfilerAction.RECORD_AND_SAVE:
            self.stop()
        self.start()

    def __enter__(self) -> profile:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0
    ) -> Averages:
        """Return a row for each named block, and one for each kind of kernel."""
        kernels = [(f"{x.name}: {' '.join(x.operations)}", [x]) for x in self._launches.kernels]
        rows: dict[str, Average] = {}
        for key, runs in self._blocks + kernels:
            row = rows.setdefault(key, Average(key))
            row.count += 1
            row.device_time_total += sum(run.time for run in runs) * 1e6
            row.flops += sum(run.flops for run in runs)
        return Averages(rows.values())

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the launches as a trace that Chrome and Perfetto open."""
        self._launches.export_chrome_trace(path)

    def __str__(self) -> str:
        return self.key_averages().table()


@contextlib.contextmanager
def record_function(name: str, args: str | None = None) -> Iterator[None]:
    """Name a block or a function. While a profile records, nothing fuses across its ends."""
    if not _recording:
        yield
        return
    submit()
    with Profile() as block:
        yield
        submit()
    for listener in _recording:
        listener._blocks.append((name, block.kernels))


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """Return cycles that record their last `active` steps. With `repeat=0` they never end."""
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError("schedule: no count may be negative, and `active` must be at least 1")
    cycle = [ProfilerAction.NONE] * wait + [ProfilerAction.WARMUP] * warmup
    cycle += [ProfilerAction.RECORD] * (active - 1) + [ProfilerAction.RECORD_AND_SAVE]

    def action(step: int) -> ProfilerAction:
        done, place = divmod(step - skip_first, len(cycle))
        return ProfilerAction.NONE if done < 0 or 0 < repeat <= done else cycle[place]

    return action


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None
) -> Callable[[profile], None]:
    """Return an `on_trace_ready` that writes each Chrome trace into a folder."""

    def write(record: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or os.getpid()}.{time.time_ns()}.pt.trace.json"
        record.export_chrome_trace(os.path.join(dir_name, name))

    return write


paths.complete(__name__)
