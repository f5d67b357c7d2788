"""Running kernels in the interpreter until they have earned a build.

The interpreter is rent, and a build is a purchase. A kernel that comes back is ordered from the
workers, which costs only idle cores. One whose rent nears its price is waited for.
"""

from __future__ import annotations

import functools
import math
import os

import numpy as np

from cldiff.builder.assembly import Assembly, KernelSource
from cldiff.caching import Cache
from cldiff.compiler.plan import Launch
from cldiff.compiler.target import Target
from cldiff.interpreter.instructions import INSTRUCTIONS_PER_TALLY, interpreter_source
from cldiff.interpreter.launching import StandIn, script_for
from cldiff.runtime import profiling
from cldiff.runtime.programs import KERNELS_KEPT, Kernel, build_seconds
from cldiff.runtime.queue import Queue

_SECONDS_AN_INSTRUCTION = 3e-9
_SECONDS_A_LAUNCH = 2e-5
_SHARE_OF_THE_PRICE_PAID_IN_RENT = 0.5
_LEAST_RENT_FOR_AN_ORDER = 2e-3
_LEAST_LAUNCHES_FOR_AN_ORDER = 3
# The interpreters' text is short for what it makes the driver do.
_INTERPRETER_SECONDS = {False: 0.8, True: 2.0}


class Lease:
    """A kernel that is not built, and what interpreting it has cost in all its uses."""

    def __init__(self, source: KernelSource, queue: Queue) -> None:
        self.source = source
        self.price = build_seconds(source.definition)
        # The interpreter adds up its instructions and its launches here.
        self._counts = np.zeros(2, np.uint32)
        self.tally = queue.window(self._counts)

    def rent(self) -> tuple[float, int]:
        """Return the seconds that it has taken so far, and its launches."""
        tallies, launches = self._counts.tolist()
        seconds = tallies * INSTRUCTIONS_PER_TALLY * _SECONDS_AN_INSTRUCTION
        return seconds + launches * _SECONDS_A_LAUNCH, launches

    def is_due(self, ahead: float = 0.0) -> bool:
        """Whether to wait for a build, rather than pay `ahead` seconds more."""
        return self.rent()[0] + ahead > self.price * _SHARE_OF_THE_PRICE_PAID_IN_RENT


class Renting:
    """A device's interpreters, and the kernels that they stand in for."""

    def __init__(self, queue: Queue, attributes: str, local_bytes: int) -> None:
        self._queue = queue
        self._source = functools.partial(interpreter_source, attributes, local_bytes)
        self._leases: Cache[Lease] = Cache(KERNELS_KEPT)
        self._interpreters: dict[bool, Kernel] = {}
        # The builds that each interpreter would have spared, in seconds, had it been there.
        self._regret = {False: 0.0, True: 0.0}

    def lease(self, source: KernelSource) -> Lease:
        """Return a kernel's account."""
        known = self._leases.get(source.name)
        return known or self._leases.add(source.name, Lease(source, self._queue), 1)

    def stand_ins(self, launches: dict[int, tuple[Launch, Assembly]]) -> dict[int, Kernel]:
        """Return a stand-in for each of these launches that is better interpreted."""
        ahead: dict[KernelSource, float] = {}
        for launch, assembly in launches.values():
            ahead[assembly.source] = ahead.get(assembly.source, 0.0) + estimated_rent(launch)
        always = _setting() == "always"
        rented = {x for x, seconds in ahead.items() if always or not self.lease(x).is_due(seconds)}
        scripts = {
            at: (script, assembly)
            for at, (launch, assembly) in launches.items()
            if assembly.source in rented and (script := script_for(launch.parts, assembly))
        }
        for complete in (True, False):
            served = {
                x.source for script, x in scripts.values() if script.needs_complete is complete
            }
            if served and complete not in self._interpreters:
                self._obtain(
                    complete, math.inf if always else sum(self.lease(x).price for x in served)
                )
        return {
            at: StandIn(
                interpreter, assembly, script, self.lease(assembly.source).tally, self._queue
            )
            for at, (script, assembly) in scripts.items()
            if (interpreter := self._interpreters.get(script.needs_complete))
        }

    def review(self, leases: list[Lease]) -> bool:
        """Order the kernels that keep coming back, and say if any is built or must be now."""
        if _setting() == "always":
            return False
        programs, hot = self._queue.programs, {}
        for lease in leases:
            seconds, launches = lease.rent()
            if seconds > _LEAST_RENT_FOR_AN_ORDER and launches >= _LEAST_LAUNCHES_FOR_AN_ORDER:
                hot[lease.source] = seconds / lease.price
        for source, urgency in hot.items():
            programs.order([source], urgency)
        return any(x.is_due() or programs.has_arrived(x.source) for x in leases)

    def warm(self) -> None:
        """Build both interpreters now."""
        self._queue.programs.kernels([self._source(complete=x) for x in (False, True)])

    def _obtain(self, complete: bool, spared_seconds: float) -> None:
        """An interpreter is itself bought once enough has been spent for want of it."""
        programs, source = self._queue.programs, self._source(complete=complete)
        self._regret[complete] += spared_seconds
        is_due = self._regret[complete] > _INTERPRETER_SECONDS[complete] / 4
        with profiling.uncounted():
            found = programs.kernels([source]) if is_due else programs.at_hand([source])
            if found:
                self._interpreters[complete] = found[source.name]
            if not found or not (complete or programs.is_stored(self._source(complete=True))):
                programs.order([self._source(complete=complete or bool(found))], 0.0)


def renting_for(queue: Queue, target: Target) -> Renting | None:
    """Return a device's interpreters, if it has any."""
    if not (target.outlines and target.float64) or _setting() == "never":
        return None
    return _renting(queue, target.attributes, target.local_bytes)


_renting = functools.cache(Renting)


def estimated_rent(launch: Launch) -> float:
    """Guess how many seconds the interpreter takes for a launch."""
    lines = max(part.code.text.count("\n") for part in launch.parts)
    # Each vector that is read or written passes through some of the statements.
    instructions = launch.work.flops / 12 + launch.work.bytes / 64 * min(lines, 40)
    return instructions * _SECONDS_AN_INSTRUCTION + _SECONDS_A_LAUNCH


def _setting() -> str:
    setting = os.environ.get("CLDIFF_INTERPRET", "")
    if setting not in ("", "always", "never"):
        raise ValueError(f"CLDIFF_INTERPRET must be 'always' or 'never', not {setting!r}")
    return setting
