"""The best kernels that a plan can have now, and word of better ones. All give the same bits."""

from __future__ import annotations

import enum
import time

from cldiff.builder.assembly import KernelSource
from cldiff.compiler.plan import Plan
from cldiff.compiler.relaying import relayed
from cldiff.execution.renting import Lease, Renting, renting_for, setting
from cldiff.runtime.kernels import Kernel
from cldiff.runtime.queue import Queue

_SECONDS_BETWEEN_REVIEWS = 0.02
# Whoever compiles a step wants its full speed, so only one that is next to no work is interpreted.
_MOST_RENT_OF_A_REPLAY = 5e-4


class Use(enum.Enum):
    """What runs a plan: plain code, plain code that calls a compiled module, or a replay."""

    PLAIN = enum.auto()
    AROUND_A_REPLAY = enum.auto()
    REPLAYED = enum.auto()


class GroupTooLargeError(Exception):
    """A built kernel cannot run with the group size that it was written for."""


class Supply:
    """Where one plan's kernels come from: the cache, the interpreter, a worker or a build."""

    def __init__(self, queue: Queue, plan: Plan, use: Use = Use.PLAIN) -> None:
        self._queue, self._programs = queue, queue.programs
        self._renting, self._always = renting_for(queue, plan.target), setting() == "always"
        if use is not Use.PLAIN:
            plan = plan.specialised()
            if not (self._renting and (self._always or _is_tiny(plan, self._renting))):
                self._renting, plan = None, relayed(plan, is_settled=use is Use.REPLAYED)
        self.plan, self._launches = plan, plan.launches()
        self._leases: list[Lease] = []
        self._awaited: list[KernelSource] = []
        self._next_review, self._has_better, self._is_dear = 0.0, False, False

    @classmethod
    def on_order(cls, queue: Queue, plan: Plan) -> Supply:
        """Ask for a replay's kernels, which are waited for only if no worker can build them."""
        supply = cls(queue, relayed(plan.specialised()))
        sources = [launch.assembly.source for launch in supply._launches.values()]
        built = queue.programs.at_hand(sources)
        supply._renting, supply._awaited = None, [x for x in sources if x.name not in built]
        queue.programs.order(dict.fromkeys(supply._awaited, 0.0))
        return supply

    @property
    def may_improve(self) -> bool:
        """Whether any of the last kernels was a stand-in."""
        return bool(self._leases)

    def kernels(self, group_size: int) -> dict[int, Kernel]:
        """Return a kernel object of its own for each step that needs one."""
        sources = {at: launch.assembly.source for at, launch in self._launches.items()}
        stand_ins = self._stand_ins(sources)
        built = self._programs.kernels(x for at, x in sources.items() if at not in stand_ins)
        if any(kernel.group_limit < group_size for kernel in built.values()):
            raise GroupTooLargeError
        self._next_review, self._has_better = time.monotonic() + _SECONDS_BETWEEN_REVIEWS, False
        return {at: stand_ins.get(at) or built[x.name].copy() for at, x in sources.items()}

    def has_better(self) -> bool:
        """Whether `kernels` should be called again."""
        if self._is_dear:
            # Rent is counted as it is paid, so the host must not queue up many steps of it.
            self._queue.drain()
        if not self._has_better and (now := time.monotonic()) > self._next_review:
            self._next_review = now + _SECONDS_BETWEEN_REVIEWS
            if self._renting is not None:
                self._has_better = self._renting.review(self._leases)
            else:
                arrived = all(map(self._programs.has_arrived, self._awaited))
                self._has_better = arrived or not self._programs.workers.can_work
        return self._has_better

    def _stand_ins(self, sources: dict[int, KernelSource]) -> dict[int, Kernel]:
        if self._renting is None:
            return {}
        built = self._programs.at_hand(sources.values())
        unbuilt = [at for at, x in sources.items() if self._always or x.name not in built]
        stand_ins = self._renting.stand_ins({at: self._launches[at] for at in unbuilt})
        self._leases = [*map(self._renting.lease, {sources[at] for at in stand_ins})]
        self._renting.review(self._leases)
        rent = sum(self._renting.estimate(self._launches[at]) for at in stand_ins)
        self._is_dear = rent > _SECONDS_BETWEEN_REVIEWS and not self._always
        return stand_ins


def _is_tiny(plan: Plan, renting: Renting) -> bool:
    return sum(map(renting.estimate, plan.launches().values())) <= _MOST_RENT_OF_A_REPLAY
