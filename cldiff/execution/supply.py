"""The best kernels that a plan can have now, and word of better ones. All give the same bits."""

from __future__ import annotations

import time

from cldiff.builder.assembly import Assembly
from cldiff.compiler.plan import Launch, Plan
from cldiff.execution.renting import Lease, estimated_rent, renting_for, setting
from cldiff.runtime.kernels import Kernel
from cldiff.runtime.queue import Queue

_SECONDS_BETWEEN_REVIEWS = 0.02
# Whoever compiles a step wants its full speed, so only one that is next to no work is interpreted.
_MOST_RENT_OF_A_REPLAY = 5e-4


class GroupTooLargeError(Exception):
    """A built kernel cannot run with the group size that it was written for."""


class Supply:
    """Where one plan's kernels come from: the cache, the interpreter, a worker or a build."""

    def __init__(self, queue: Queue, plan: Plan, *, is_replayed: bool = False) -> None:
        self.plan, self._queue, self._programs = plan, queue, queue.programs
        self._assemblies = plan.kernels(specialise=is_replayed)
        self._renting = renting_for(queue, plan.target)
        self._always = setting() == "always"
        rent = sum(map(estimated_rent, self._launches())) if is_replayed else 0.0
        if rent > _MOST_RENT_OF_A_REPLAY and not self._always:
            self._renting = None
        self._leases: list[Lease] = []
        self._awaited: list[Assembly] = []
        self._next_review, self._has_better, self._is_dear = 0.0, False, False

    @property
    def may_improve(self) -> bool:
        """Whether any of the last kernels was a stand-in."""
        return bool(self._leases)

    def specialise(self) -> None:
        """Ask for kernels with their sizes built in, and wait for them only if no worker can."""
        self._assemblies, self._renting = self.plan.kernels(specialise=True), None
        built = self._programs.at_hand(x.source for x in self._assemblies.values())
        self._awaited = [x for x in self._assemblies.values() if x.source.name not in built]
        self._programs.order({x.source: 0.0 for x in self._awaited})

    def kernels(self) -> dict[int, tuple[Kernel, Assembly]]:
        """Return, for each step that needs one, a kernel object of its own and how to call it."""
        assemblies = self._assemblies
        built = self._programs.at_hand(x.source for x in assemblies.values())
        stand_ins = {}
        if self._renting is not None:
            built = {} if self._always else built
            pairs = zip(assemblies.items(), self._launches(), strict=True)
            unbuilt = {at: (launch, x) for (at, x), launch in pairs if x.source.name not in built}
            stand_ins = self._renting.stand_ins(unbuilt)
            sources = {assemblies[at].source for at in stand_ins}
            self._leases = [*map(self._renting.lease, sources)]
            self._renting.review(self._leases)
            rent = sum(estimated_rent(unbuilt[at][0]) for at in stand_ins)
            self._is_dear = rent > _SECONDS_BETWEEN_REVIEWS and not self._always
        built = self._programs.kernels(
            x.source for at, x in assemblies.items() if at not in stand_ins
        )
        if any(kernel.group_limit < self.plan.target.group_size for kernel in built.values()):
            raise GroupTooLargeError
        self._next_review, self._has_better = time.monotonic() + _SECONDS_BETWEEN_REVIEWS, False
        return {
            at: (stand_ins.get(at) or built[x.source.name].copy(), x)
            for at, x in assemblies.items()
        }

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
                arrived = all(self._programs.has_arrived(x.source) for x in self._awaited)
                self._has_better = arrived or not self._programs.workers.can_work
        return self._has_better

    def _launches(self) -> list[Launch]:
        steps = [self.plan.steps[at] for at in self._assemblies]
        return [step for step in steps if isinstance(step, Launch)]
