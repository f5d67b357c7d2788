"""Asking a driver to build a program."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from cldiff import errors
from cldiff.runtime import (
    advice,
    disk_cache,
    pocl_binaries,
    pocl_folder,
    pocl_header,
    pocl_twin,
    ptx,
)
from cldiff.runtime.driver import DriverError, check_process, cl, translate, translating

# `cl.Program` would add a second cache, drop the log of a failure and warn of any other log.
_BareProgram: Any = getattr(getattr(cl, "_cl", None), "_Program", None)
_PROBE = "kernel void probe(global float *x) { x[0] = 1.0f; }"


def build_seconds(text: str) -> float:
    """Estimate how long a processor's driver takes to build a program."""
    return 0.05 + 1.2e-5 * len(text)


def build_problem(device: Any, *, try_again: bool = False) -> str | None:
    """Say why a driver builds no program at all, if so. A success is remembered on disk."""
    key = f"whether it builds: {identity(device)}"
    if not try_again and disk_cache.load(key):
        return None
    try:
        with translating():
            context = cl.Context([device])
        from_source(context, device, _PROBE)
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


def identity(device: Any) -> str:
    """Return all that decides a binary besides its source."""
    driver = (device.platform.version, device.driver_version, device.name, device.version)
    options = [*_options(device).split(), *os.environ.get("POCL_EXTRA_BUILD_FLAGS", "").split()]
    return repr((driver, device.native_vector_width_float, options))


def binary_of(program: Any) -> bytes:
    """Return a built program as its driver saves it."""
    device = program.get_info(cl.program_info.DEVICES)[0]
    binary = bytes(program.get_info(cl.program_info.BINARIES)[0])
    return pocl_binaries.without_bitcode(device, binary)


def from_source(context: Any, device: Any, text: str) -> Any:
    """Have the driver build a program from its text."""
    if shortened := pocl_header.with_own_declarations(device, text):
        # Users' own code can make a function's name with a macro, and then needs the whole header.
        with contextlib.suppress(errors.BuildProgramFailure):
            return build(context, device, shortened, pocl_header.SKIP_OPTION)
    program = build(context, device, text)
    if ptx.has_marks(text):
        return build(context, device, ptx.amended(binary_of(program)))
    return program


def build(context: Any, device: Any, content: str | bytes, option: str = "") -> Any:
    """Have the driver build a program from its source or its binary."""
    check_process()
    pocl_folder.restore()
    options = f"{_options(device)} {option}".strip()
    devices = [device]
    arguments: list[Any] = [content]
    if isinstance(content, bytes):
        devices = pocl_twin.with_twin(device)
        copies = (pocl_binaries.readdressed(twin, content) for twin in devices[1:])
        arguments = [devices, [content, *copies]]
    with translating():
        program = (_BareProgram or cl.Program)(context, *arguments)
    try:
        if _BareProgram is None:
            return program.build(options, devices)
        program._build(options.encode(), devices)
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


def explain_failure(device: Any) -> None:
    """After a build has failed, raise another error if the driver builds nothing at all."""
    if problem := build_problem(device, try_again=True):
        raise errors.BuildProgramFailure(f"{problem} {advice.driver()}", problem, _PROBE) from None
