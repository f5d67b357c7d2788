"""Running a script in real MPI processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cldiff import distributed

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and distributed.is_available()), reason="needs the 'distributed' extra"
)


def mpiexec(*arguments, folder=None):
    """Run Python in two processes. The launcher ends them if they hang."""
    command = [MPIEXEC, "-n", "2", sys.executable, *arguments]
    environment = os.environ | {"MPIEXEC_TIMEOUT": "240"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
