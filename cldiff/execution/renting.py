"""Running kernels in the interpreter until they have earned a build.

The interpreter is rent, and a build is a purchase. A kernel that comes back is ordered from the
workers, which costs only idle cores. One whose rent nears its price is waited for.
"""

from __future__ import annotations

import atexit
import functools
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from cldiff.builder.assembly import KernelSource
from cldiff.caching import Cache
from cldiff.compiler.plan import Launch
from cldiff.compiler.target import Target
from cldiff.interpreter.instructions import INSTRUCTIONS_PER_TALLY, interpreter_source
from cldiff.interpreter.launching import StandIn, script_for
from cldiff.runtime import disk_cache, profiling
from cldiff.runtime.building import build_seconds
from cldiff.runtime.exclusion import lock
from cldiff.runtime.kernels import Kernel
from cldiff.runtime.programs import KERNELS_KEPT, Programs
from cldiff.runtime.queue import Queue

_ROWS_IN_THE_TALLY = 8 * KERNELS_KEPT
_SECONDS_AN_INSTRUCTION = 3e-9
_SECONDS_A_LAUNCH = 2e-5
_SHARE_OF_THE_PRICE_PAID_IN_RENT = 0.7
_LEAST_RENT_FOR_AN_ORDER = 2e-3
_LEAST_LAUNCHES_FOR_AN_ORDER = 3
_LEAST_RENT_OF_ONE_USE = 0.02
# An interpreter is itself built once this many seconds have gone on builds that it would spare.
_REGRET_FOR_AN_INTERPRETER = {False: 0.2, True: 1.4}
# A worker is busy with the complete one for over a second, which only a long run can spare.
_SECONDS_BEFORE_SPARE_WORK = 10.0
# A script that is run again will be run yet again.
_WEIGHT_OF_EARLIER_RENT = 3

# Takes the place of CLDIFF_INTERPRET.
forced = ""


class Lease:
    """A kernel that is not built, and what interpreting it has cost in all its uses."""

    def __init__(self, source: KernelSource, programs: Programs, row: int, counts: Any) -> None:
        self.source, self._programs = source, programs
        self.price = build_seconds(source.definition)
        # The interpreter adds up its instructions and its launches here.
        self.row, self._counts = row, counts
        counts[:] = 0
        self._key = f"the rent of {source.name}"
        self._earlier = float(disk_cache.load(self._key) or 0)

    @property
    def rent(self) -> float:
        """The seconds that it has taken so far, in this run and in earlier ones."""
        tallies, launches = self._counts.tolist()
        seconds = tallies * INSTRUCTIONS_PER_TALLY * _SECONDS_AN_INSTRUCTION
        return float(self._earlier + seconds + launches * _SECONDS_A_LAUNCH)

    def carry_over(self) -> None:
        """Note the rent on disk, or a script too short for its workers would pay for ever."""
        if self.rent > self._earlier and (self.is_hot() or self.rent > _LEAST_RENT_OF_ONE_USE):
            disk_cache.store(self._key, repr(self.rent).encode())

    def is_hot(self) -> bool:
        """Whether it is worth an idle core."""
        has_come_back = self._earlier > 0 or self._counts[1] >= _LEAST_LAUNCHES_FOR_AN_ORDER
        return has_come_back and self.rent > _LEAST_RENT_FOR_AN_ORDER

    def is_due(self, ahead: float = 0.0) -> bool:
        """Whether to wait for a build, rather than pay `ahead` seconds more."""
        counted = self.rent + self._earlier * (_WEIGHT_OF_EARLIER_RENT - 1)
        price = self.price + (0.0 if self._earlier else self._programs.first_build_seconds)
        return counted + ahead > price * _SHARE_OF_THE_PRICE_PAID_IN_RENT


class Renting:
    """A device's two interpreters, and the kernels that they stand in for."""

    def __init__(self, queue: Queue, attributes: str, local_bytes: int) -> None:
        self._queue, self._programs = queue, queue.programs
        self._source = functools.partial(interpreter_source, attributes, local_bytes)
        self._leases: Cache[Lease] = Cache(KERNELS_KEPT)
        # Kernels write to this array, so it lasts for good. A row's reuse only blurs an account.
        self._counts = np.zeros((_ROWS_IN_THE_TALLY, 2), np.uint32)
        self._tally, self._rows = queue.window(self._counts), itertools.count()
        # By whether it is the complete one.
        self._interpreters: dict[bool, Kernel] = {}
        self._regret = {False: 0.0, True: 0.0}
        atexit.register(self._carry_over)
        later = threading.Timer(_SECONDS_BEFORE_SPARE_WORK, self._order_interpreters)
        later.daemon = True
        later.start()

    def lease(self, source: KernelSource) -> Lease:
        """Return a kernel's account."""
        if (known := self._leases.get(source.name)) is not None:
            return known
        row = next(self._rows) % _ROWS_IN_THE_TALLY
        lease = Lease(source, self._programs, row, self._counts[row])
        return self._leases.add(source.name, lease, 1)

    def stand_ins(self, launches: Mapping[int, Launch]) -> dict[int, Kernel]:
        """Return a stand-in for each of these launches that is better interpreted."""
        ahead: dict[Lease, float] = defaultdict(float)
        leases = {at: self.lease(launch.assembly.source) for at, launch in launches.items()}
        for at, launch in launches.items():
            ahead[leases[at]] += estimated_rent(launch)
        always = setting() == "always"
        rented = {lease for lease, seconds in ahead.items() if always or not lease.is_due(seconds)}
        scripts = {
            at: script
            for at, launch in launches.items()
            if leases[at] in rented
            if (script := script_for(launch.parts, launch.assembly, leases[at].row))
        }
        for complete in {x.needs_complete for x in scripts.values()} - self._interpreters.keys():
            served = {leases[at] for at, x in scripts.items() if x.needs_complete is complete}
            self._regret[complete] += sum(lease.price for lease in served)
            self._obtain(complete, always)
        return {
            at: StandIn(interpreter, launches[at].assembly, script, self._tally, self._queue)
            for at, script in scripts.items()
            if (interpreter := self._interpreters.get(script.needs_complete))
        }

    def review(self, leases: Collection[Lease]) -> bool:
        """Order the kernels that keep coming back, and say if any is built or must be now."""
        if setting() == "always":
            return False
        self._programs.order({x.source: x.rent / x.price for x in leases if x.is_hot()})
        return any(x.is_due() or self._programs.has_arrived(x.source) for x in leases)

    def warm(self) -> None:
        """Build both interpreters now."""
        self._programs.kernels([self._source(complete=False), self._source(complete=True)])

    def _carry_over(self) -> None:
        for lease in self._leases.items():
            if not self._programs.has_arrived(lease.source):
                lease.carry_over()

    def _obtain(self, complete: bool, at_any_price: bool) -> None:
        programs, source = self._programs, self._source(complete=complete)
        is_due = at_any_price or self._regret[complete] > _REGRET_FOR_AN_INTERPRETER[complete]
        with profiling.uncounted():
            if found := programs.kernels([source]) if is_due else programs.at_hand([source]):
                self._interpreters[complete] = found[source.name]

    def _order_interpreters(self) -> None:
        """Some later script will want them."""
        with lock:
            sources = (self._source(complete=x) for x in (False, True))
            self._programs.order({x: 0.0 for x in sources if not self._programs.is_stored(x)})


def renting_for(queue: Queue, target: Target) -> Renting | None:
    """Return a device's interpreters, if it has any."""
    if setting() == "never" or not (target.outlines and target.float64):
        return None
    return _renting(queue, target.attributes, target.local_bytes)


_renting = functools.cache(Renting)


def estimated_rent(launch: Launch) -> float:
    """Guess how many seconds longer a launch takes in the interpreter."""
    work = launch.work
    instructions = work.flops / 1500 + max(work.bytes / 4, work.additions / 10)
    return instructions * _SECONDS_AN_INSTRUCTION + _SECONDS_A_LAUNCH


def setting() -> str:
    """Return when to interpret: `"always"`, `"never"`, or `""` for when it is quicker."""
    when = forced or os.environ.get("CLDIFF_INTERPRET", "")
    if when not in ("", "always", "never"):
        raise ValueError(f"CLDIFF_INTERPRET must be 'always' or 'never', not {when!r}")
    return when
