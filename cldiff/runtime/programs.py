"""A device's kernels: in memory, on disk, on order, or to be built now."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cldiff import errors
from cldiff.runtime import building, disk_cache, notice, pocl_twin, profiling
from cldiff.runtime.build_workers import Order, Workers
from cldiff.runtime.cores import allowed_cores
from cldiff.runtime.driver import DriverError, cl
from cldiff.runtime.kernels import Kernel, Source, program_text

KERNELS_KEPT = 2048
_SECONDS_TO_LOAD_THE_COMPILER = 0.6


class _Habits(NamedTuple):
    """The most workers, the seconds that one takes to start, and the characters in a program."""

    workers: int
    start: float
    characters: int


_ON_A_CPU, _ON_A_GPU = _Habits(7, 0.8, 15_000), _Habits(8, 0.5, 20_000)
# Each worker's context holds some of a GPU's memory.
_MEMORY_FOR_A_WORKER = 3 << 30


class Programs:
    """The kernels built for one device."""

    def __init__(self, context: Any, device: Any) -> None:
        self._context = context
        self._device = device
        self._kernels: OrderedDict[str, Kernel] = OrderedDict()
        self._met: OrderedDict[str, None] = OrderedDict()
        self._orders: dict[str, Order] = {}
        self.identity = building.identity(device)
        self._habits = _ON_A_CPU if device.type & cl.device_type.CPU else _ON_A_GPU
        idle = min(device.max_compute_units, len(allowed_cores())) - 1
        if self._habits is _ON_A_GPU:
            idle = min(idle, device.global_mem_size // _MEMORY_FOR_A_WORKER + 1)
        self.workers = Workers(self.identity, min(idle, self._habits.workers), self._habits.start)
        # What this process would spend on loading the compiler, where a worker can do so instead.
        self.first_build_seconds = _SECONDS_TO_LOAD_THE_COMPILER * self.workers.can_work

    def at_hand(self, sources: Iterable[Source], *, look_again: bool = False) -> dict[str, Kernel]:
        """Return, by name, those kernels that need no build. The disk is asked once for each."""
        wanted = {source.name: source for source in sources}
        new = wanted.keys() - self._met.keys()
        profiling.count_builds(len(new))
        self._met.update(dict.fromkeys(wanted))
        missing = (x for name, x in wanted.items() if name not in self._kernels)
        unseen = wanted.keys() if look_again else new
        self._load_stored([x for x in missing if x.name in unseen or self.has_arrived(x)])
        found = {name: self._kernels[name] for name in wanted if name in self._kernels}
        for name in wanted:
            self._met.move_to_end(name)
        while len(self._met) > max(KERNELS_KEPT, len(wanted)):
            oldest, _ = self._met.popitem(last=False)
            self._kernels.pop(oldest, None)
            self._orders.pop(oldest, None)
        return found

    def kernels(self, sources: Iterable[Source]) -> dict[str, Kernel]:
        """Return the kernels by name, and wait for those that have to be built."""
        wanted = list(sources)
        found = self.at_hand(wanted, look_again=True)
        if missing := [*{x.name: x for x in wanted if x.name not in found}.values()]:
            name = self._device.name.strip()
            with notice.waiting(f"building kernels for {name}; later runs will reuse them"):
                self._build_all(missing)
        return {source.name: self._kernels[source.name] for source in wanted}

    def expect(self, seconds: float) -> None:
        """Start workers for builds that are likely to come, if those would take long."""
        self.workers.prepare(seconds - 2 * self._habits.start)

    def order(self, urgencies: Mapping[Any, float]) -> None:
        """Have these sources built on idle cores, if there are any, and the most urgent first."""
        if urgencies and self.workers.can_work:
            self.workers.add(self._place(urgencies))

    def is_stored(self, source: Source) -> bool:
        """Whether the disk cache seems to hold a kernel."""
        return disk_cache.load(self._index_key(source)) is not None

    def has_arrived(self, source: Source) -> bool:
        """Whether `at_hand` has a kernel that it lacked, with no look at the disk."""
        order = self._orders.get(source.name)
        return source.name in self._kernels or (order is not None and order.binary is not None)

    def _place(self, urgencies: Mapping[Any, float]) -> list[Order]:
        """Return the orders that hold these kernels. Small new ones share a program."""
        wanted = sorted(urgencies, key=lambda x: (urgencies[x], len(x.definition)), reverse=True)
        batches: list[list[Source]] = []
        enough = self._habits.characters if self.workers.can_work else math.inf
        for source in (x for x in wanted if x.name not in self._orders):
            if not batches or sum(len(x.definition) for x in batches[-1]) > enough:
                batches.append([])
            batches[-1].append(source)
        for batch in batches:
            text = program_text(batch)
            order = Order(
                text, building.build_seconds(text), functools.partial(self._store, text, batch)
            )
            self._orders.update((source.name, order) for source in batch)
        for source, urgency in urgencies.items():
            order = self._orders[source.name]
            order.urgency = max(order.urgency, urgency)
        return [*dict.fromkeys(self._orders[source.name] for source in wanted)]

    def _load_stored(self, sources: Sequence[Source]) -> None:
        """Take kernels from whichever programs hold them: a worker's, or those on disk."""
        loaded: dict[bytes | None, Any] = {None: None}
        key: bytes | None
        for source in sources:
            if (order := self._orders.get(source.name)) is not None and order.binary is not None:
                key, binary = self.key(order.text).encode(), order.binary
                del self._orders[source.name]
            else:
                key, binary = disk_cache.load(self._index_key(source)), None
            if key and key not in loaded:
                loaded[key] = self._load(binary or disk_cache.load(key.decode()))
            if loaded[key] is not None:
                self._kernels[source.name] = Kernel(loaded[key], source, self._device)

    def _build_all(self, sources: Sequence[Source]) -> None:
        orders = self._place(dict.fromkeys(sources, math.inf))
        try:
            built = {x: self._built_here(x) for x in self.workers.share(orders)}
        finally:
            placed = {x.name: self._orders.pop(x.name) for x in sources}
        for order in orders:
            built[order] = built.get(order) or self._load(order.binary) or self._built_here(order)
        for source in sources:
            self._kernels[source.name] = Kernel(built[placed[source.name]], source, self._device)

    def _built_here(self, order: Order) -> Any:
        self.first_build_seconds = 0.0
        try:
            program = building.from_source(self._context, self._device, order.text)
        except errors.OpenCLError:
            building.explain_failure(self._device)
            raise
        with contextlib.suppress(DriverError):
            order.deliver(building.binary_of(program))
        if pocl_twin.twin_of(self._device):
            # Built from its source, it is for one device only.
            binary = order.binary or building.binary_of(program)
            return building.build(self._context, self._device, binary)
        return program

    def binary(self, text: str) -> bytes:
        """Build a program, and return it as the driver saves it."""
        return building.binary_of(building.from_source(self._context, self._device, text))

    def _store(self, text: str, sources: Sequence[Source], binary: bytes) -> None:
        key = self.key(text)
        disk_cache.store(key, binary)
        for source in sources:
            disk_cache.store(self._index_key(source), key.encode())

    def key(self, text: str) -> str:
        """Return the name under which the disk cache holds a program."""
        return hashlib.sha256((self.identity + text).encode()).hexdigest()

    def _index_key(self, source: Source) -> str:
        return f"the program of {self.key(program_text([source]))}"

    def _load(self, binary: bytes | None) -> Any:
        if binary:
            # It fails if the driver has changed without changing its version.
            with contextlib.suppress(errors.OpenCLError):
                return building.build(self._context, self._device, binary)
        return None
