"""`multiprocessing`: Python's own, with `spawn`. A tensor that is sent to a process is copied."""

from __future__ import annotations

import multiprocessing
import multiprocessing.connection
from collections.abc import Callable, Sequence
from typing import Any


def spawn(
    fn: Callable[..., Any], args: Sequence[Any] = (), nprocs: int = 1, join: bool = True
) -> None:
    """Run `fn(rank, *args)` in new processes, and wait. If one fails, end the others and raise."""
    if not join:
        raise NotImplementedError("spawn: join=False is not supported")
    context = multiprocessing.get_context("spawn")
    running = {}
    try:
        for rank in range(nprocs):
            process = context.Process(target=fn, args=(rank, *args), name=f"process {rank}")
            process.start()
            running[process.sentinel] = process
        while running:
            ended: Any = multiprocessing.connection.wait(running)[0]
            process = running.pop(ended)
            process.join()
            if process.exitcode:
                raise RuntimeError(f"spawn: {process.name} ended with status {process.exitcode}")
    finally:
        for process in running.values():
            process.terminate()
            process.join()


def set_sharing_strategy(new_strategy: str) -> None:
    """Accept a strategy. It is only a hint."""


def __getattr__(name: str) -> Any:
    return getattr(multiprocessing, name)
