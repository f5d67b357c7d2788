"""The process group: starting and ending MPI, and making one process's failure end the job."""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys
import time
from types import TracebackType
from typing import Any

import numpy as np

from cldiff.execution import pending
from cldiff.graph.host import Array
from cldiff.ops.options import DeviceLike, hosted
from cldiff.runtime.cores import allowed_cores
from cldiff.runtime.devices import devices, get_default_device, set_default_device
from cldiff.tensors.core import unwrap, wrap

# PyTorch's backends choose how, not what, to exchange.
_BACKENDS = (None, "mpi", "gloo", "nccl")
_LAUNCHERS_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE")
_PURPOSE_BYTES = 96
_LEAVING = "the end of its program"
_SECONDS_TO_FORWARD_OUTPUT = 0.2


class ProcessGroup:
    """All the processes of a job.

    Every exchange reads and then replaces `token`. That keeps lazy exchanges in the order in which
    they were asked for, and keeps alive one whose result this process happens not to use.
    """

    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.communicator = mpi.COMM_WORLD.Dup()
        self.rank: int = self.communicator.Get_rank()
        self.size: int = self.communicator.Get_size()
        self.token = wrap(hosted(np.zeros(1, np.float32)))
        self.broken = False

    def agree(self, purpose: str) -> None:
        """Wait for the other processes, and raise unless they came for the same purpose."""
        if self.broken:
            raise RuntimeError("distributed: an earlier exchange failed")
        mine = np.array([purpose], f"S{_PURPOSE_BYTES}")
        everyone: Array = np.empty(self.size, mine.dtype)
        self.communicator.Allgather(mine.view(np.uint8), everyone.view(np.uint8))
        if len(others := np.flatnonzero(everyone != mine)):
            self.broken = True
            raise RuntimeError(
                f"distributed: the processes are out of step: rank {self.rank} is at {purpose}, "
                f"but rank {others[0]} is at {everyone[others[0]].decode()}"
            )

    def meet(self, purpose: str) -> None:
        """Run the pending exchanges, then `agree`."""
        pending.compute(unwrap(self.token))
        self.agree(purpose)


_group: ProcessGroup | None = None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    *,
    world_size: int = -1,
    rank: int = -1,
    device_id: DeviceLike = None,
) -> None:
    """Join the processes that `mpiexec` started, and make this one's own GPU the default device.

    From here on, an uncaught exception in any process ends them all. Every backend means MPI.
    """
    global _group
    if _group is not None:
        raise RuntimeError("init_process_group: the process group has already been started")
    if backend not in _BACKENDS:
        raise ValueError(f"init_process_group: unknown backend {backend!r}; use 'mpi'")
    if init_method not in (None, "env://"):
        raise ValueError("init_process_group: mpiexec connects the processes; drop init_method")
    group = ProcessGroup(_import_mpi())
    _abort_on_uncaught_exceptions(group)
    expected = [world_size, *(int(os.environ.get(name, -1)) for name in _LAUNCHERS_SIZES)]
    if not {*expected} <= {-1, group.size} or rank not in (-1, group.rank):
        raise RuntimeError(
            f"init_process_group: MPI makes this rank {group.rank} of {group.size}, which is not "
            "what was asked for; start the script with `mpiexec -n N python ...`, using the "
            "mpiexec of the MPI library that mpi4py loads"
        )
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", os.environ.get("SLURM_NTASKS", 1)))
    if group.size == 1 < tasks and {*expected} == {-1}:
        raise RuntimeError(
            f"init_process_group: Slurm runs {tasks} tasks, but MPI sees this one alone; start "
            "them with `mpiexec` or `srun --mpi=pmi2`, or pass world_size=1 to train each apart"
        )
    machine = group.communicator.Split_type(group.mpi.COMM_TYPE_SHARED)
    local_rank, cores_by_rank = machine.Get_rank(), machine.allgather(allowed_cores())
    machine.Free()
    os.environ.update(RANK=str(group.rank), WORLD_SIZE=str(group.size), LOCAL_RANK=str(local_rank))
    _group = group
    atexit.register(destroy_process_group)
    _leave_before_finalizing(group.mpi)
    if len(cores_by_rank) > 1:
        _share_machine(local_rank, cores_by_rank)
    if device_id is not None:
        set_default_device(device_id)


def destroy_process_group() -> None:
    """Leave the group, once the others do. This happens by itself when the program ends."""
    global _group
    group, _group = _group, None
    atexit.unregister(destroy_process_group)
    if group is not None and not group.broken:
        try:
            group.meet(_LEAVING)
        except RuntimeError:
            # A process that is still exchanging reports this, and ends the job.
            if not group.broken:
                raise


def current_group() -> ProcessGroup:
    """Return the group, which must have been started."""
    if _group is None:
        raise ValueError("the process group has not been started; call init_process_group() first")
    return _group


def is_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether `init_process_group` has been called."""
    return _group is not None


def get_rank() -> int:
    """Return this process's number, counted from 0."""
    return current_group().rank


def get_world_size() -> int:
    """Return the number of processes."""
    return current_group().size


def _import_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"init_process_group needs MPI ({error}); run `pip install 'cldiff[distributed]'`"
        ) from error
    return MPI


def _abort_on_uncaught_exceptions(group: ProcessGroup) -> None:
    report = sys.excepthook

    def abort(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            report(kind, error, trace)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
        finally:
            if not group.mpi.Is_finalized():
                group.mpi.COMM_WORLD.Abort(1)

    if group.size > 1:
        sys.excepthook = abort


def _leave_before_finalizing(mpi: Any) -> None:
    """Serve a script that ends MPI itself: `Finalize` begins by deleting these attributes."""
    key = mpi.Comm.Create_keyval(delete_fn=lambda *_: destroy_process_group())
    mpi.COMM_SELF.Set_attr(key, True)


def _share_machine(local_rank: int, cores_by_rank: list[set[int]]) -> None:
    """Take a share of the cores, if the CPU driver has yet to start, and one of the GPUs."""
    mine = cores_by_rank[local_rank]
    cores = str(max(1, len(mine) // sum(not mine.isdisjoint(x) for x in cores_by_rank)))
    for setting in ("POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT"):
        os.environ.setdefault(setting, cores)
    best = get_default_device()
    if best.device_type == "gpu" and ":" not in os.environ.get("CLDIFF_DEVICE", ""):
        # Another platform's device is a weaker one, or the same one under a second driver.
        alike = [x for x in devices() if x.device_type == "gpu" and x.platform == best.platform]
        set_default_device(alike[local_rank % len(alike)])
