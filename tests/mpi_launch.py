"""Running a script in real MPI processes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cldiff import distributed

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")


def obstacle():
    """Say why processes cannot be launched here, if they cannot."""
    if not (MPIEXEC and distributed.is_available()):
        return "needs the 'distributed' extra"
    version = subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True).stdout
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    if is_root and re.search("Open ?(MPI|RTE)", version):
        return "Open MPI refuses to run as root"
    return ""


OBSTACLE = obstacle()
needs_mpi = pytest.mark.skipif(bool(OBSTACLE), reason=OBSTACLE)


def mpiexec(*arguments, folder=None):
    """Run Python in two processes. The launcher ends them if they hang."""
    command = [MPIEXEC, "-n", "2", sys.executable, *arguments]
    environment = os.environ | {"MPIEXEC_TIMEOUT": "240"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
