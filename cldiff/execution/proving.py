"""A known product, which a device's tensor cores must get right before any plan relies on them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cldiff import errors
from cldiff.builder.ops import Op
from cldiff.compiler.planning import Request
from cldiff.compiler.target import Target
from cldiff.dtypes import bfloat16, float32
from cldiff.execution.supply import GroupTooLargeError
from cldiff.graph.node import Node, Reduction
from cldiff.graph.structure import creation_order, describe, walk
from cldiff.runtime import disk_cache, profiling
from cldiff.runtime.devices import Device

if TYPE_CHECKING:
    from cldiff.execution.executor import Executor

REFUSALS = (
    GroupTooLargeError,
    errors.BuildProgramFailure,
    errors.InvalidBinary,
    errors.OutOfResources,
)
_ROWS, _DEPTH, _COLUMNS = 128, 1024, 256


@functools.cache
def is_proved(
    device: Device, target: Target, executor: Callable[[Request, Device, Target], Executor]
) -> bool:
    """Whether a target's tensor cores work on a device. A success is remembered on disk."""
    queue, target = device.queue, _trial(target)
    key = f"whether {target.tensor_cores} work: {queue.programs.identity}"
    if disk_cache.load(key):
        return True
    # Small integers, whose sums are exact in any order.
    numbers = np.random.default_rng(0).integers(-4, 5, (_ROWS + _COLUMNS, _DEPTH))
    left, right = numbers[:_ROWS], numbers[_ROWS:].T
    operands = [queue.upload(x.astype(bfloat16.numpy).view(np.uint16)) for x in (left, right)]
    try:
        with profiling.uncounted():
            product = executor(_product(), device, target)
            buffers = product.run(operands, [], {})
        place = product.results[0].place
        assert place is not None
        result = queue.read(buffers[place], (_ROWS, _COLUMNS), float32.numpy)
    except REFUSALS:
        return False
    if holds := np.array_equal(result, left @ right):
        disk_cache.store(key, b"yes")
    return holds


def _trial(target: Target) -> Target:
    """Return a target on which a small product uses all that these tensor cores have."""
    cores = target.tensor_cores
    assert cores is not None
    cores = cores._replace(tf32=False, fewest_products=0, bulk_after=min(cores.bulk_after, 1))
    return dataclasses.replace(target, tensor_cores=cores, compute_units=1)


def _product() -> Request:
    shapes = (_ROWS, _DEPTH, 1), (1, _DEPTH, _COLUMNS)
    halves = [Node(Op.BUFFER, (), shape, bfloat16) for shape in shapes]
    operands = tuple(Node(Op.CAST, (x,), x.shape, float32) for x in halves)
    product = Node(Op.CONTRACT, operands, (_ROWS, 1, _COLUMNS), float32, Reduction(Op.ADD, (1,)))
    nodes, links = walk([product])
    return Request(describe(nodes, links), creation_order(nodes), [0])
