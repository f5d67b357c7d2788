"""Training in several processes, on one machine or many, over MPI."""

from cldiff.distributed.collectives import all_reduce, barrier, broadcast
from cldiff.distributed.group import (
    destroy_process_group,
    get_rank,
    get_world_size,
    init_process_group,
    is_available,
    is_initialized,
)
from cldiff.distributed.messages import ReduceOp

__all__ = [
    "ReduceOp",
    "all_reduce",
    "barrier",
    "broadcast",
    "destroy_process_group",
    "get_rank",
    "get_world_size",
    "init_process_group",
    "is_available",
    "is_initialized",
]
