"""The operations that every process must call, in the same order."""

from __future__ import annotations

import operator

from cldiff.distributed.group import current_group
from cldiff.distributed.messages import Exchange, ReduceOp
from cldiff.execution import pending
from cldiff.ops.arguments import require_tensor
from cldiff.ops.tensor import Tensor
from cldiff.tape.regime import regime
from cldiff.tensors.core import unwrap
from cldiff.tensors.live import stop_capture


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM) -> None:
    """Combine all the processes' tensors, and write the result into each. No gradient flows."""
    require_tensor("all_reduce", tensor)
    if not isinstance(op, ReduceOp):
        raise TypeError(f"all_reduce: op must be a ReduceOp, not {op!r}")
    if op is ReduceOp.AVG and not tensor.dtype.is_floating_point:
        raise RuntimeError(f"all_reduce: ReduceOp.AVG needs floats, not {tensor.dtype.name}")
    exchange_now(Exchange(current_group(), op, "all_reduce"), [tensor])


def broadcast(tensor: Tensor, src: int) -> None:
    """Write the tensor of the process `src` into every other's."""
    require_tensor("broadcast", tensor)
    group, src = current_group(), operator.index(src)
    if not 0 <= src < group.size:
        raise ValueError(f"broadcast: src must be a rank from 0 to {group.size - 1}, not {src}")
    exchange_now(Exchange(group, src, "broadcast"), [tensor])


def barrier() -> None:
    """Wait until every process has come here."""
    stop_capture("it waits at a barrier")
    current_group().meet("barrier")


def exchange_now(exchange: Exchange, tensors: list[Tensor]) -> None:
    """Exchange without waiting for a read, which the other processes might wait for in vain."""
    exchange.overwrite(tensors)
    if regime.capture is None:
        pending.compute(unwrap(exchange.group.token))
