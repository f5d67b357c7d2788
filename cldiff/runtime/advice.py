"""The command that gives this system a working driver."""

from __future__ import annotations

import shutil
import sys

# For each package manager: how it installs, then the packages of PoCL and of the linker.
_MANAGERS = {
    "apt": ("apt install", "pocl-opencl-icd", "gcc libc6-dev"),
    "dnf": ("dnf install", "pocl", "gcc"),
    "pacman": ("pacman -S", "pocl", "gcc"),
    "zypper": ("zypper install", "pocl", "gcc"),
}
# With conda's own pyopencl, since pip's does not look among conda's drivers.
_CONDA = "conda install -c conda-forge pocl-cpu pyopencl"


def driver() -> str:
    """Say how to install a driver."""
    if sys.platform == "win32":
        return "Install your GPU's graphics driver, or Intel's CPU Runtime for OpenCL."
    commands = (f"{install} {pocl}" for install, pocl, _ in _package_managers())
    return (
        f"Install your GPU vendor's OpenCL driver, or for the CPU run `{next(commands, _CONDA)}`."
    )


def linker() -> str:
    """Say how to install the linker and C library that pip's PoCL needs."""
    commands = (f" (`{install} {gcc}`)" for install, _, gcc in _package_managers())
    return f"install gcc{next(commands, '')}"


def _package_managers() -> list[tuple[str, str, str]]:
    if sys.platform != "linux":
        return []  # macOS has an `apt` that is Java's.
    return [row for program, row in _MANAGERS.items() if shutil.which(program)]
