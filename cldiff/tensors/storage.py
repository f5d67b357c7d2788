"""Storage, the cell that aliases share."""

from __future__ import annotations

import weakref

from cldiff.builder.ops import Op
from cldiff.execution.context import context
from cldiff.execution.pending import note_arrival, note_hosted, sweep
from cldiff.graph.host import Array, limits
from cldiff.tape.regime import regime
from cldiff.tape.value import Value

_HOST, _BUFFER = Op.HOST, Op.BUFFER


class Storage:
    """The current value behind a tensor and its aliases.

    `version` counts the writes, and `strides` are its first tensor's.

    `mirror` pairs a version with the host's copy of small data, which outlasts an upload. The
    counts of reads and writes are for `hosting`.
    """

    __slots__ = (
        *("__weakref__", "eager_reads", "mirror", "missed_writes"),
        *("strides", "value", "version"),
    )

    version: int
    strides: tuple[int, ...] | None
    eager_reads: int
    missed_writes: int

    def replace(self, value: Value) -> None:
        """Hold another value. Whatever was computed from the old one keeps it."""
        if regime.inspector is not None:
            regime.inspector(value)
        is_computable = regime.batch is None or regime.batch.admit(self, value)
        self.value = value
        self.version += 1
        self.mirror: tuple[int, Array] | None = None
        if value.op is _HOST:
            size = value.data.size
            if size <= limits.small:
                self.mirror = (self.version, value.data)
            if size > limits.tiny or regime.capture is not None:
                note_hosted(self)
                note_arrival(value.data.nbytes)
        elif value.op is _BUFFER:
            if value.data is not None:
                note_arrival(value.data.size)
        elif is_computable:
            pending = context.pending
            pending.append(weakref.ref(self))
            if len(pending) > context.next_sweep:
                sweep()


def storage_for(value: Value, strides: tuple[int, ...] | None = None) -> Storage:
    """Return a new storage. Python calls a function sooner than an initialiser."""
    storage = Storage()
    storage.version, storage.strides = -1, strides
    storage.eager_reads = storage.missed_writes = 0
    storage.replace(value)
    return storage
