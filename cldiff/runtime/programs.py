"""Building kernels, at most once each."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from cldiff import errors
from cldiff.runtime import build_workers, disk_cache, profiling
from cldiff.runtime.driver import DriverError, check_process, cl, translate, translating
from cldiff.runtime.kernel_objects import bare_kernel

KERNELS_KEPT = 2048

# `cl.Program` would add a second cache, drop the log of a failure and warn of any other log.
_BareProgram = cl._cl._Program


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

    def __init__(self, program: Any, source: Source, device: Any) -> None:
        self.program = program
        self.device = device
        self.source = source
        info = cl.kernel_work_group_info
        with translating():
            self.handle = bare_kernel(program, source.name)
            group_limit = self.handle.get_work_group_info(info.WORK_GROUP_SIZE, device)
            # A driver may add local memory of its own, and refuse the kernel only at its launch.
            local_bytes = self.handle.get_work_group_info(info.LOCAL_MEM_SIZE, device)
            self.group_limit: int = group_limit if local_bytes <= device.local_mem_size else 1
        self.set_buffer = self.handle.set_arg
        # `set_arg` accepts bytes too, but only after 20 microseconds of trying other types.
        self.set_bytes = getattr(self.handle, "_set_arg_buf", self.handle.set_arg)

    def copy(self) -> Kernel:
        """Return the same code with arguments of its own."""
        return Kernel(self.program, self.source, self.device)


class Programs:
    """The kernels built for one device."""

    def __init__(self, context: Any, device: Any) -> None:
        self._context = context
        self._device = device
        self._kernels: OrderedDict[str, Kernel] = OrderedDict()
        self._options = "-w"
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options += " -cl-fp32-correctly-rounded-divide-sqrt"
        driver = (device.platform.version, device.driver_version, device.name, device.version)
        self.identity = repr((driver, device.native_vector_width_float, self._options.split()))

    def kernels(self, sources: Iterable[Source]) -> dict[str, Kernel]:
        """Return the kernels by name, building the new ones together."""
        wanted = {source.name: source for source in sources}
        new = [source for name, source in wanted.items() if name not in self._kernels]
        if new:
            self._build_all(new)
            profiling.count_builds(len(new))
        found = {name: self._kernels[name] for name in wanted}
        for name in found:
            self._kernels.move_to_end(name)
        while len(self._kernels) > KERNELS_KEPT:
            self._kernels.popitem(last=False)
        return found

    def _build_all(self, sources: Sequence[Source]) -> None:
        cores = self._device.max_compute_units if self._device.type & cl.device_type.CPU else 1
        lengths = [len(program_text([source])) for source in sources]
        shares = [[sources[at] for at in share] for share in build_workers.shares(lengths, cores)]
        texts = [program_text(share) for share in shares]
        missing = [text for text in texts[1:] if not disk_cache.load(self.identity + text)]
        with build_workers.building(self.identity, missing):
            programs = [self.build(texts[0])]
        programs += map(self.build, texts[1:])
        for share, program in zip(shares, programs, strict=True):
            for source in share:
                self._kernels[source.name] = Kernel(program, source, self._device)

    def probe(self) -> None:
        """Raise unless the driver can build a program."""
        self.build("kernel void probe(global float *x) { x[0] = 1.0f; }")

    def build(self, text: str) -> Any:
        """Return the built program for `text`, from the disk cache if it is there."""
        check_process()
        key = self.identity + text
        if binary := disk_cache.load(key):
            # It fails if the driver has changed without changing its version.
            with contextlib.suppress(DriverError):
                program = _BareProgram(self._context, [self._device], [binary])
                program._build(self._options.encode(), [self._device])
                return program
        with translating():
            program = self._compile(text)
        with contextlib.suppress(DriverError):
            disk_cache.store(key, bytes(program.get_info(cl.program_info.BINARIES)[0]))
        return program

    def _compile(self, text: str) -> Any:
        program = _BareProgram(self._context, text)
        try:
            program._build(self._options.encode(), [self._device])
        except DriverError as error:
            failure = translate(error)
            if isinstance(failure, errors.BuildProgramFailure):
                log = program.get_build_info(self._device, cl.program_build_info.LOG)
                failure = errors.BuildProgramFailure(self._explain(log), log, text)
            raise failure from None
        return program

    def _explain(self, log: str) -> str:
        message = f"a kernel did not build for {self._device.name.strip()}:\n{log.strip()}"
        if "unknown target CPU" in log:
            message += (
                "\nThis PoCL is older than the processor. Install a newer one "
                "(`apt install pocl-opencl-icd` or `conda install -c conda-forge pocl`)."
            )
        return message
