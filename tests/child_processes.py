"""Running Python in a process of its own, for what concerns a whole process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def start(*arguments, launcher=(), **environment):
    """Start Python with these arguments, and with these variables added to the environment."""
    folders = [ROOT, ROOT / "tests", os.environ.get("PYTHONPATH")]
    paths = os.pathsep.join(str(folder) for folder in folders if folder)
    changes = {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        [*launcher, sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": paths} | changes,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process, status=0):
    """Wait for a process, check its exit status, and return what it printed."""
    try:
        output, _ = process.communicate(timeout=1200)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output
