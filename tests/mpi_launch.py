"""Running a script in real MPI processes."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs the 'distributed' extra"
)


def mpiexec(*arguments, folder=None):
    """Run Python in two processes. The launcher ends them if they hang."""
    command = [MPIEXEC, "-n", "2", sys.executable, *arguments]
    environment = os.environ | {"MPIEXEC_TIMEOUT": "240"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
