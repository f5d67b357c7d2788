"""Running kernels in the interpreter until they have earned a build.

The interpreter is rent, and a build is a purchase. A kernel that comes back is ordered from the
workers, which costs only idle cores. One whose rent nears its price is waited for.
"""

from __future__ import annotations

import atexit
import functools
import os
import threading
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from cldiff import errors
from cldiff.builder.assembly import KernelSource
from cldiff.caching import Cache
from cldiff.compiler.plan import Launch
from cldiff.compiler.target import Target
from cldiff.interpreter.cpu.translation import CpuMachine
from cldiff.interpreter.gpu.translation import GpuMachine
from cldiff.interpreter.launching import StandIn, script_for
from cldiff.interpreter.machine import Machine
from cldiff.runtime import disk_cache, profiling
from cldiff.runtime.building import build_seconds
from cldiff.runtime.exclusion import lock
from cldiff.runtime.kernels import Kernel
from cldiff.runtime.programs import KERNELS_KEPT, Programs
from cldiff.runtime.queue import Queue

_ROWS_IN_THE_TALLY = 8 * KERNELS_KEPT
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
_SHARE_KNOWN_TO_A_RERUN = 0.75

# Takes the place of CLDIFF_INTERPRET.
forced = ""


class Lease:
    """A kernel that is not built, and what interpreting it has cost in all its uses."""

    def __init__(
        self, source: KernelSource, programs: Programs, row: int, counts: Any, unit: float
    ) -> None:
        self.source, self._programs, self._seconds_a_tally = source, programs, unit
        self.price = build_seconds(source.definition)
        # The interpreter adds up its instructions and its launches here.
        self.row, self._counts = row, counts
        counts[:] = 0
        self._key = f"the rent of {source.name}"
        self.earlier = float(disk_cache.load(self._key) or 0)

    @property
    def rent(self) -> float:
        """The seconds that it has taken so far, in this run and in earlier ones."""
        tallies, launches = self._counts.tolist()
        return float(self.earlier + tallies * self._seconds_a_tally + launches * _SECONDS_A_LAUNCH)

    def carry_over(self) -> None:
        """Note the rent on disk, or a script too short for its workers would pay for ever."""
        if self.rent > self.earlier and (self.is_hot() or self.rent > _LEAST_RENT_OF_ONE_USE):
            disk_cache.store(self._key, repr(self.rent).encode())

    def is_hot(self) -> bool:
        """Whether it is worth an idle core."""
        has_come_back = self.earlier > 0 or self._counts[1] >= _LEAST_LAUNCHES_FOR_AN_ORDER
        return has_come_back and self.rent > _LEAST_RENT_FOR_AN_ORDER

    def is_due(self, ahead: float = 0.0) -> bool:
        """Whether to wait for a build, rather than pay `ahead` seconds more."""
        counted = self.rent + self.earlier * (_WEIGHT_OF_EARLIER_RENT - 1)
        price = self.price + (0.0 if self.earlier else self._programs.first_build_seconds)
        return counted + ahead > price * _SHARE_OF_THE_PRICE_PAID_IN_RENT


class Renting:
    """A device's two interpreters, and the kernels that they stand in for."""

    def __init__(self, queue: Queue, machine: Machine) -> None:
        self._queue, self._programs, self._machine = queue, queue.programs, machine
        self._is_on_a_card = queue.side is not None
        self._leases: Cache[Lease] = Cache(KERNELS_KEPT)
        # Kernels write to this array, so it lasts for good. A row's reuse only blurs an account.
        self._counts = np.zeros((_ROWS_IN_THE_TALLY, 2), np.uint32)
        self._tally = (queue.table if self._is_on_a_card else queue.window)(self._counts)
        self._rows = 0
        # By whether it is the complete one, and then by its number of buffers.
        self._interpreters: dict[bool, dict[int, Kernel]] = {}
        self._regret = {False: 0.0, True: 0.0}
        atexit.register(self._carry_over)
        later = threading.Timer(_SECONDS_BEFORE_SPARE_WORK, self._order_interpreters)
        later.daemon = True
        later.start()

    def lease(self, source: KernelSource) -> Lease:
        """Return a kernel's account."""
        if (known := self._leases.get(source.name)) is not None:
            return known
        row, self._rows = self._rows % _ROWS_IN_THE_TALLY, self._rows + 1
        lease = Lease(source, self._programs, row, self._counts[row], self._machine.seconds_a_tally)
        return self._leases.add(source.name, lease, 1)

    def stand_ins(self, launches: Mapping[int, Launch]) -> dict[int, Kernel]:
        """Return a stand-in for each of these launches that is better interpreted."""
        ahead: dict[Lease, float] = defaultdict(float)
        leases = {at: self.lease(launch.assembly.source) for at, launch in launches.items()}
        for at, launch in launches.items():
            ahead[leases[at]] += self.estimate(launch)
        always = setting() == "always"
        if self._is_run_again(ahead) and not always:
            return {}
        rented = {lease for lease, seconds in ahead.items() if always or not lease.is_due(seconds)}
        scripts = {
            at: script
            for at, launch in launches.items()
            if leases[at] in rented
            if (script := script_for(self._machine, launch.parts, launch.assembly, leases[at].row))
        }
        for complete in {x.needs_complete for x in scripts.values()} - self._interpreters.keys():
            served = {leases[at] for at, x in scripts.items() if x.needs_complete is complete}
            self._regret[complete] += sum(lease.price for lease in served)
            self._obtain(complete, always)
        return {
            at: StandIn(kernel, launches[at].assembly, x, self._tally, self._queue)
            for at, x in scripts.items()
            if (kernel := self._interpreters.get(x.needs_complete, {}).get(x.buffers))
        }

    def estimate(self, launch: Launch) -> float:
        """Guess how many seconds longer a launch takes in the interpreter."""
        return self._machine.seconds(launch.work, launch.assembly.groups) + _SECONDS_A_LAUNCH

    def review(self, leases: Collection[Lease]) -> bool:
        """Order the kernels that keep coming back, and say if any is built or must be now."""
        if setting() == "always":
            return False
        if leases and self._is_on_a_card:
            self._queue.mirror(self._tally, self._counts[: self._rows])
        self._programs.order({x.source: x.rent / x.price for x in leases if x.is_hot()})
        return any(x.is_due() or self._programs.has_arrived(x.source) for x in leases)

    def warm(self) -> None:
        """Build both interpreters now."""
        for complete in (False, True):
            self._obtain(complete, at_any_price=True)

    def _is_run_again(self, ahead: Mapping[Lease, float]) -> bool:
        """Whether an earlier run on a GPU ended before the workers had built most of these.

        There they are many times slower until built, and are built side by side.
        """
        known = sum(seconds for lease, seconds in ahead.items() if lease.earlier)
        return self._is_on_a_card and known > _SHARE_KNOWN_TO_A_RERUN * sum(ahead.values())

    def _carry_over(self) -> None:
        for lease in self._leases.items():
            if not self._programs.has_arrived(lease.source):
                lease.carry_over()

    def _obtain(self, complete: bool, at_any_price: bool) -> None:
        programs, sources = self._programs, self._machine.sources(complete=complete)
        is_due = at_any_price or self._regret[complete] > _REGRET_FOR_AN_INTERPRETER[complete]
        try:
            with profiling.uncounted():
                found = programs.kernels(sources) if is_due else programs.at_hand(sources)
        except errors.BuildProgramFailure:
            self._interpreters[complete] = {}  # Kernels of their own may still build.
            return
        if len(found) == len(sources):
            self._interpreters[complete] = {
                count: found[source.name]
                for count, source in zip(self._machine.buffer_counts, sources, strict=True)
                if found[source.name].group_limit >= self._machine.group_size
            }

    def _order_interpreters(self) -> None:
        """Some later script will want them."""
        with lock:
            for complete in (False, True):
                sources = self._machine.sources(complete=complete)
                self._programs.order({x: 0.0 for x in sources if not self._programs.is_stored(x)})


def renting_for(queue: Queue, target: Target) -> Renting | None:
    """Return a device's interpreters, if it has any."""
    if setting() == "never" or not target.interprets:
        return None
    if not target.is_gpu:
        return _renting(queue, CpuMachine(target.attributes, target.local_bytes))
    # A processor that imitates a GPU claims more compute units than it has.
    units = target.compute_units if queue.side else 1
    has_halves = target.tensor_cores is not None
    # A card's attributes fix the size of a group, and `linalg` has smaller ones.
    attributes = "" if queue.side else target.attributes
    return _renting(queue, GpuMachine(attributes, target.group_size, units, has_halves))


_renting = functools.cache(Renting)


def setting() -> str:
    """Return when to interpret: `"always"`, `"never"`, or `""` for when it is quicker."""
    when = forced or os.environ.get("CLDIFF_INTERPRET", "")
    if when not in ("", "always", "never"):
        raise ValueError(f"CLDIFF_INTERPRET must be 'always' or 'never', not {when!r}")
    return when
