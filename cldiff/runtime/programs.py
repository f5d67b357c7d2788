"""Building kernels, at most once each."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from cldiff import errors
from cldiff.runtime import (
    advice,
    build_workers,
    disk_cache,
    notice,
    pocl_folder,
    pocl_header,
    profiling,
)
from cldiff.runtime.cores import allowed_cores
from cldiff.runtime.driver import DriverError, check_process, cl, translate, translating
from cldiff.runtime.kernel_objects import bare_kernel

KERNELS_KEPT = 2048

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
        other.program, other.source, other.device = self.program, self.source, self.device
        other.group_limit = self.group_limit
        other._make_handle()
        return other


class Programs:
    """The kernels built for one device."""

    def __init__(self, context: Any, device: Any) -> None:
        self._context = context
        self._device = device
        self._kernels: OrderedDict[str, Kernel] = OrderedDict()
        self.identity = _identity(device)

    def kernels(self, sources: Iterable[Source]) -> dict[str, Kernel]:
        """Return the kernels by name, building the new ones together."""
        wanted = {source.name: source for source in sources}
        new = [source for name, source in wanted.items() if name not in self._kernels]
        if new:
            if missing := self._load_stored(new):
                name = self._device.name.strip()
                with notice.waiting(f"building kernels for {name}; later runs will reuse them"):
                    self._build_all(missing)
            profiling.count_builds(len(new))
        found = {name: self._kernels[name] for name in wanted}
        for name in found:
            self._kernels.move_to_end(name)
        while len(self._kernels) > KERNELS_KEPT:
            self._kernels.popitem(last=False)
        return found

    def _load_stored(self, sources: Sequence[Source]) -> list[Source]:
        """Take kernels from whichever programs on disk hold them, and return the others."""
        loaded: dict[bytes | None, Any] = {}
        missing = []
        for source in sources:
            key = disk_cache.load(self._index_key(source))
            if key and key not in loaded:
                loaded[key] = self._load(key.decode())
            if loaded.get(key) is None:
                missing.append(source)
            else:
                self._kernels[source.name] = Kernel(loaded[key], source, self._device)
        return missing

    def _build_all(self, sources: Sequence[Source]) -> None:
        is_processor = self._device.type & cl.device_type.CPU
        cores = min(self._device.max_compute_units, len(allowed_cores())) if is_processor else 1
        lengths = [len(program_text([source])) for source in sources]
        shares = [[sources[at] for at in share] for share in build_workers.shares(lengths, cores)]
        texts = [program_text(share) for share in shares]
        with build_workers.building(self.identity, texts[1:]):
            programs = [self.build(texts[0])]
        programs += map(self.build, texts[1:])
        for share, text, program in zip(shares, texts, programs, strict=True):
            key = self.key(text).encode()
            for source in share:
                self._kernels[source.name] = Kernel(program, source, self._device)
                disk_cache.store(self._index_key(source), key)

    def key(self, text: str) -> str:
        """Return the name under which the disk cache holds a program."""
        return hashlib.sha256((self.identity + text).encode()).hexdigest()

    def _index_key(self, source: Source) -> str:
        return f"the program of {self.key(program_text([source]))}"

    def build(self, text: str) -> Any:
        """Return the built program for `text`, from the disk cache if it is there."""
        if (program := self._load(self.key(text))) is not None:
            return program
        try:
            program = _compile(self._context, self._device, text)
        except errors.OpenCLError:
            if problem := build_problem(self._device, try_again=True):
                message = f"{problem} {advice.driver()}"
                raise errors.BuildProgramFailure(message, problem, _PROBE) from None
            raise
        with contextlib.suppress(DriverError):
            disk_cache.store(self.key(text), bytes(program.get_info(cl.program_info.BINARIES)[0]))
        return program

    def _load(self, key: str) -> Any:
        if binary := disk_cache.load(key):
            # It fails if the driver has changed without changing its version.
            with contextlib.suppress(errors.OpenCLError):
                return _build(self._context, self._device, binary)
        return None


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
