"""What libraries ask about `distributed`'s backends. Each of them means MPI."""

import datetime
import importlib.util

default_pg_timeout = datetime.timedelta(minutes=30)


class Backend(str):
    """The name of a backend."""

    GLOO, MPI, NCCL = "gloo", "mpi", "nccl"


def is_mpi_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


is_gloo_available = is_nccl_available = is_mpi_available


def is_torchelastic_launched() -> bool:
    """Return False: jobs start with `mpiexec`."""
    return False
