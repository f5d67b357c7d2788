"""Building kernels, at most once each."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import os
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from cldiff import errors
from cldiff.runtime import advice, disk_cache, notice, pocl_folder, pocl_header, profiling
from cldiff.runtime.build_workers import Order, Workers
from cldiff.runtime.cores import allowed_cores
from cldiff.runtime.driver import DriverError, check_process, cl, translate, translating
from cldiff.runtime.kernel_objects import bare_kernel

KERNELS_KEPT = 2048
_CHARACTERS_IN_A_PROGRAM = 15_000
_SECONDS_TO_LOAD_THE_COMPILER = 0.6

# `cl.Program` would add a second cache, drop the log of a failure and warn of any other log.
_BareProgram: Any = getattr(getattr(cl, "_cl", None), "_Program", None)
_PROBE = "kernel void probe(global float *x) { x[0] = 1.0f; }"
# Apple's driver refuses excess local memory when the kernel is made, and others at its launch.
_REFUSALS = (errors.InvalidKernel, errors.InvalidKernelDefinition, errors.OutOfResources)


class Source(Protocol):
    """One kernel's OpenCL C. Its name is derived from its text, so equal names mean equal code."""

    @property
    def name(self) -> str:
        """The kernel function's name."""

    @property
    def preamble(self) -> Sequence[str]:
        """The pragmas and functions that it needs, in order."""

    @property
    def definition(self) -> str:
        """The kernel function."""


def program_text(sources: Sequence[Source]) -> str:
    """Return one program that defines all of `sources`."""
    preamble = dict.fromkeys(piece for source in sources for piece in source.preamble)
    return "\n\n".join([*preamble, *(source.definition for source in sources)]) + "\n"


class Kernel:
    """A built kernel. It remembers its arguments, so one thread at a time may use it."""

    __slots__ = ("device", "group_limit", "handle", "program", "set_buffer", "set_bytes", "source")
    is_interpreted = False

    def __init__(self, program: Any, source: Source, device: Any) -> None:
        self.program, self.source, self.device = program, source, device
        info = cl.kernel_work_group_info
        try:
            self._make_handle()
        except _REFUSALS:
            if "barrier(" not in program_text([source]):
                raise
            self.group_limit = 0  # So the caller plans again, without work groups.
            return
        with translating():
            group_limit = self.handle.get_work_group_info(info.WORK_GROUP_SIZE, device)
            # A driver may add local memory of its own, and refuse the kernel only at its launch.
            local_bytes = self.handle.get_work_group_info(info.LOCAL_MEM_SIZE, device)
            self.group_limit = group_limit if local_bytes <= device.local_mem_size else 1

    def _make_handle(self) -> None:
        try:
            self.handle = bare_kernel(self.program, self.source.name)
        except DriverError as error:
            raise translate(error) from None
        self.set_buffer = self.handle.set_arg
        # `set_arg` accepts bytes too, but only after 20 microseconds of trying other types.
        self.set_bytes = getattr(self.handle, "_set_arg_buf", self.set_buffer)

    def copy(self) -> Kernel:
        """Return the same code with arguments of its own."""
        other = object.__new__(Kernel)
        other._take_after(self)
        return other

    def _take_after(self, other: Kernel) -> None:
        self.program, self.source, self.device = other.program, other.source, other.device
        self.group_limit = other.group_limit
        self._make_handle()


class Programs:
    """The kernels built for one device."""

    def __init__(self, context: Any, device: Any) -> None:
        self._context = context
        self._device = device
        self._kernels: OrderedDict[str, Kernel] = OrderedDict()
        self._met: OrderedDict[str, None] = OrderedDict()
        self._orders: dict[str, Order] = {}
        self.identity = _identity(device)
        is_processor = device.type & cl.device_type.CPU
        cores = min(device.max_compute_units, len(allowed_cores())) if is_processor else 1
        self.workers = Workers(self.identity, cores - 1)
        # What this process would spend on loading the compiler, where a worker can do so instead.
        self.first_build_seconds = _SECONDS_TO_LOAD_THE_COMPILER * self.workers.can_work

    def at_hand(self, sources: Iterable[Source]) -> dict[str, Kernel]:
        """Return, by name, those kernels that need no build."""
        wanted = {source.name: source for source in sources}
        profiling.count_builds(len(wanted.keys() - self._met.keys()))
        self._met.update(dict.fromkeys(wanted))
        self._load_stored([x for name, x in wanted.items() if name not in self._kernels])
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
        found = self.at_hand(wanted)
        if missing := [*{x.name: x for x in wanted if x.name not in found}.values()]:
            name = self._device.name.strip()
            with notice.waiting(f"building kernels for {name}; later runs will reuse them"):
                self._build_all(missing)
        return {source.name: self._kernels[source.name] for source in wanted}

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
        enough = _CHARACTERS_IN_A_PROGRAM if self.workers.can_work else math.inf
        for source in (x for x in wanted if x.name not in self._orders):
            if not batches or sum(len(x.definition) for x in batches[-1]) > enough:
                batches.append([])
            batches[-1].append(source)
        for batch in batches:
            text = program_text(batch)
            order = Order(text, build_seconds(text), functools.partial(self._store, text, batch))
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
            built = {x: self._compile(x) for x in self.workers.share(orders)}
        finally:
            placed = {x.name: self._orders.pop(x.name) for x in sources}
        for order in orders:
            built[order] = built.get(order) or self._load(order.binary) or self._compile(order)
        for source in sources:
            self._kernels[source.name] = Kernel(built[placed[source.name]], source, self._device)

    def _compile(self, order: Order) -> Any:
        self.first_build_seconds = 0.0
        try:
            program = _compile(self._context, self._device, order.text)
        except errors.OpenCLError:
            if problem := build_problem(self._device, try_again=True):
                message = f"{problem} {advice.driver()}"
                raise errors.BuildProgramFailure(message, problem, _PROBE) from None
            raise
        with contextlib.suppress(DriverError):
            order.deliver(_binary(program))
        return program

    def binary(self, text: str) -> bytes:
        """Build a program, and return it as the driver saves it."""
        return _binary(_compile(self._context, self._device, text))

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
                return _build(self._context, self._device, binary)
        return None


def build_seconds(text: str) -> float:
    """Estimate how long a processor's driver takes to build a program."""
    return 0.05 + 1.2e-5 * len(text)


def build_problem(device: Any, *, try_again: bool = False) -> str | None:
    """Say why a driver builds no program at all, if so. A success is remembered on disk."""
    key = f"whether it builds: {_identity(device)}"
    if not try_again and disk_cache.load(key):
        return None
    try:
        with translating():
            context = cl.Context([device])
        _compile(context, device, _PROBE)
    except errors.OpenCLError as error:
        disk_cache.store(key, b"")
        reason = (getattr(error, "log", "").strip() or str(error)).splitlines()[0].rstrip(".")
        return f"{device.name.strip()}: its driver cannot build any kernel ({reason})."
    disk_cache.store(key, b"yes")
    return None


def rounds_correctly(device: Any) -> bool:
    """Whether the driver can round float32 quotients and square roots to nearest."""
    return bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)


def _options(device: Any) -> str:
    return "-w -cl-fp32-correctly-rounded-divide-sqrt" if rounds_correctly(device) else "-w"


def _identity(device: Any) -> str:
    """Return all that decides a binary besides its source."""
    driver = (device.platform.version, device.driver_version, device.name, device.version)
    options = [*_options(device).split(), *os.environ.get("POCL_EXTRA_BUILD_FLAGS", "").split()]
    return repr((driver, device.native_vector_width_float, options))


def _binary(program: Any) -> bytes:
    return bytes(program.get_info(cl.program_info.BINARIES)[0])


def _compile(context: Any, device: Any, text: str) -> Any:
    if shortened := pocl_header.with_own_declarations(device, text):
        # Users' own code can make a function's name with a macro, and then needs the whole header.
        with contextlib.suppress(errors.BuildProgramFailure):
            return _build(context, device, shortened, pocl_header.SKIP_OPTION)
    return _build(context, device, text)


def _build(context: Any, device: Any, content: str | bytes, option: str = "") -> Any:
    """Have the driver build a program from its source or its binary."""
    check_process()
    pocl_folder.restore()
    options = f"{_options(device)} {option}".strip()
    arguments = (content,) if isinstance(content, str) else ([device], [content])
    with translating():
        program = (_BareProgram or cl.Program)(context, *arguments)
    try:
        if _BareProgram is None:
            return program.build(options, [device])
        program._build(options.encode(), [device])
    except DriverError as error:
        failure = translate(error)
        if isinstance(failure, errors.BuildProgramFailure) and isinstance(content, str):
            log = str(error)
            if _BareProgram is not None:
                log = program.get_build_info(device, cl.program_build_info.LOG)
            message = f"a kernel did not build for {device.name.strip()}:\n{log.strip()}"
            failure = errors.BuildProgramFailure(message, log, content)
        raise failure from None
    return program
