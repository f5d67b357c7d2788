"""What a measuring process is told, and how it is started."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PEER_ENVIRONMENT = {
    # Without these two, glibc returns big blocks at once and the peers pay for page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


@dataclass(frozen=True)
class Plan:
    """The cases for one process, and how long to measure each."""

    device: str = "cpu"
    cases: list[str] | None = None
    output: str | None = None
    rounds: int = 7
    round_seconds: float = 0.1
    timeout: float = 300


def restart_with_peer_environment() -> None:
    """Start this command again unless it has those variables, which are read only at start-up."""
    if PEER_ENVIRONMENT.keys() - os.environ.keys():
        os.execve(sys.executable, sys.orig_argv, PEER_ENVIRONMENT | os.environ)


def run_module(
    arguments: list[str], environment: dict[str, str], **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run `python -m` in a new process at the root of the checkout."""
    return subprocess.run(
        [sys.executable, "-m", *arguments],
        cwd=Path(__file__).parents[1],
        env=PEER_ENVIRONMENT | os.environ | environment,
        text=True,
        **options,
    )
