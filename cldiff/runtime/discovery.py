"""Finding the OpenCL devices that work, and saying what to install when there is none."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from glob import glob
from typing import Any

from cldiff import errors
from cldiff.runtime import advice, building, pocl_cpu, pocl_folder, pocl_twin
from cldiff.runtime.cores import allowed_cores
from cldiff.runtime.driver import DriverError, cl, platforms

# An embedded profile may offer less than the kernels are written for.
_LEAST_ARGUMENT_BYTES = 1024
_LEAST_LOCAL_BYTES = 32 << 10

_POCL = "Portable Computing Language"
# Drivers that serve many makers' GPUs, each less well than its maker's own.
_GENERAL_GPU_DRIVERS = (_POCL, "rusticl", "Clover", "OpenCLOn12", "clvk")


def working_handles() -> list[Any]:
    """Return the usable devices, best first; raise with advice if there is none."""
    with pocl_folder.offered(), _pocl_kept_to_allowed_cores():
        handles = _listed_handles()
    working, problems = [], []
    for handle in handles:
        try:
            pocl_cpu.correct_name(handle)
            if problem := _problem(handle):
                problems.append(f"{handle.name.strip()}: {problem}.")
            else:
                working.append((_preference(handle), handle))
        except DriverError as error:
            problems.append(f"A device does not answer: {error}.")
    if not working:
        kind = errors.DeviceNotFound if platforms() else errors.PlatformNotFoundKhr
        raise kind(" ".join(["No usable OpenCL device was found.", *problems, advice.driver()]))
    working.sort(key=lambda pair: pair[0], reverse=True)
    return _those_that_build([handle for _, handle in working])


def is_gpu(handle: Any) -> bool:
    """Whether a device is a GPU. Accelerators, such as emulators of FPGAs, are not."""
    return bool(handle.type & cl.device_type.GPU) and not handle.type & cl.device_type.CPU


@contextlib.contextmanager
def _pocl_kept_to_allowed_cores() -> Iterator[None]:
    """PoCL would start a thread for every core of the machine. The user's own limit stands."""
    names = {"POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT"}
    cores = len(allowed_cores())
    if cores == os.cpu_count() or names & os.environ.keys():
        names = set()
    os.environ.update(dict.fromkeys(names, str(cores)))
    try:
        yield
    finally:
        for name in names:
            del os.environ[name]


def _those_that_build(handles: list[Any]) -> list[Any]:
    """Try each driver but the last. Nothing could replace that one, so its first build tries it."""
    by_driver = {(handle.platform, handle.type): handle for handle in reversed(handles)}
    for (platform, kind), handle in list(by_driver.items())[1:]:
        if problem := building.build_problem(handle):
            warnings.warn(f"skipping {problem}", stacklevel=2)
            handles = [x for x in handles if (x.platform, x.type) != (platform, kind)]
    return handles


def _listed_handles() -> list[Any]:
    # The same driver can be registered twice.
    by_driver: dict[tuple[str, str], list[Any]] = {}
    for platform in platforms():
        with contextlib.suppress(DriverError):
            handles = pocl_twin.devices_of(platform)
            # Intel's graphics and processor drivers, say, can differ in their devices alone.
            names = " ".join(handle.name for handle in handles)
            by_driver.setdefault((platform.version, names), handles)
    return [handle for handles in by_driver.values() for handle in handles]


def _preference(handle: Any) -> tuple[Any, ...]:
    """Rank a device. Versions and compute units mean something only within one maker's driver."""
    driver = handle.platform.name
    if is_gpu(handle):
        is_separate, gibibytes = not handle.host_unified_memory, handle.global_mem_size >> 30
        standing = [2, is_separate, not driver.startswith(_GENERAL_GPU_DRIVERS), gibibytes]
    else:
        # The templates for processors are tuned on PoCL.
        standing = [bool(handle.type & cl.device_type.CPU), driver == _POCL, "Intel" in driver]
    version = [int(part) for part in re.findall(r"\d+", handle.driver_version)[:2]]
    return standing, driver, version, handle.max_compute_units


def _problem(handle: Any) -> str | None:
    """Say why a device cannot be used, if it cannot."""
    if not handle.available or not handle.compiler_available:
        return "the device is unavailable or has no compiler"
    if handle.version.startswith(("OpenCL 1.0", "OpenCL 1.1")):
        return f"its driver offers {handle.version.strip()}, but 1.2 is needed"
    if not handle.endian_little or (
        handle.profile != "FULL_PROFILE" and "cles_khr_int64" not in handle.extensions
    ):
        return "the device is big-endian or lacks 64-bit integers"
    needed = cl.device_fp_config.INF_NAN | cl.device_fp_config.ROUND_TO_NEAREST
    if handle.single_fp_config & needed != needed:
        return "its float32 lacks infinity and NaN, or does not round to nearest"
    if handle.max_parameter_size < _LEAST_ARGUMENT_BYTES:
        return f"its kernels take under {_LEAST_ARGUMENT_BYTES:,} bytes of arguments"
    if handle.local_mem_size < _LEAST_LOCAL_BYTES:
        return f"it has under {_LEAST_LOCAL_BYTES:,} bytes of local memory"
    if "PoCL 3.0" in handle.platform.version and not _can_link():
        # Asking the driver is no option: it would end the process.
        return f"PoCL needs a system linker and C library; {advice.linker()}"
    return None


def _can_link() -> bool:
    libraries = ("/usr/lib*/gcc/*/*/libgcc.a", "/opt/*/*/root/usr/lib/gcc/*/*/libgcc.a")
    has_libgcc = any(glob(pattern) for pattern in libraries)
    has_libc = glob("/usr/lib*/crti.o") or glob("/usr/lib*/*/crti.o")
    return bool(shutil.which("ld") and has_libgcc and has_libc)
