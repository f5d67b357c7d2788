"""Finding the OpenCL devices that work, and saying what to install when there is none."""

from __future__ import annotations

import contextlib
import re
import shutil
import sys
from glob import glob
from typing import Any

from cldiff import errors
from cldiff.runtime import pocl_cpu, pocl_folder
from cldiff.runtime.driver import DriverError, cl, platforms

# An embedded profile may offer less than the kernels are written for.
_LEAST_ARGUMENT_BYTES = 1024
_LEAST_LOCAL_BYTES = 32 << 10

_DRIVER_ADVICE = {
    "linux": "Install your GPU vendor's OpenCL driver, or PoCL for the CPU (Debian and Ubuntu: "
    "`apt install pocl-opencl-icd`; conda: `conda install -c conda-forge pocl`). Mesa's Rusticl "
    "lists its devices only when RUSTICL_ENABLE names their driver.",
    "darwin": "macOS ships an OpenCL driver; if it is missing, install PoCL "
    "(`conda install -c conda-forge pocl`).",
    "win32": "Install your GPU vendor's graphics driver, or Intel's CPU Runtime for OpenCL.",
}


def working_handles() -> list[Any]:
    """Return the usable devices, best first; raise with advice if there is none."""
    with pocl_folder.offered():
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
        advice = _DRIVER_ADVICE.get(sys.platform, _DRIVER_ADVICE["linux"])
        kind = errors.DeviceNotFound if platforms() else errors.PlatformNotFoundKhr
        raise kind(" ".join(["No usable OpenCL device was found.", *problems, advice]))
    return [handle for _, handle in sorted(working, key=lambda pair: pair[0], reverse=True)]


def is_gpu(handle: Any) -> bool:
    """Whether a device is anything but a processor."""
    return not handle.type & cl.device_type.CPU


def _listed_handles() -> list[Any]:
    # The same driver can be registered twice.
    by_driver: dict[tuple[str, str], list[Any]] = {}
    for platform in platforms():
        with contextlib.suppress(DriverError):
            handles = platform.get_devices()
            # Intel's graphics and processor drivers, say, can differ in their devices alone.
            names = " ".join(handle.name for handle in handles)
            by_driver.setdefault((platform.version, names), handles)
    return [handle for handles in by_driver.values() for handle in handles]


def _preference(handle: Any) -> tuple[bool, bool, int, list[int]]:
    """Rank GPUs first, separate cards before built-in ones, and newer drivers before older."""
    gpu = is_gpu(handle)
    version = [int(part) for part in re.findall(r"\d+", handle.driver_version)[:2]]
    return gpu, gpu and not handle.host_unified_memory, handle.max_compute_units, version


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
        return "PoCL needs a system linker and C library; install gcc (`apt install gcc`)"
    return None


def _can_link() -> bool:
    libraries = ("/usr/lib*/gcc/*/*/libgcc.a", "/opt/*/*/root/usr/lib/gcc/*/*/libgcc.a")
    has_libgcc = any(glob(pattern) for pattern in libraries)
    has_libc = glob("/usr/lib*/crti.o") or glob("/usr/lib*/*/crti.o")
    return bool(shutil.which("ld") and has_libgcc and has_libc)
