"""Making the PoCL that pip installs compile for processors that are newer than its LLVM.

It picks its built-in functions by the processor's features, but compiles for the name that LLVM 14
guesses. If the two disagree, every build fails or the process is aborted. No option changes the
name, so it is replaced in the driver's record of the device, as later PoCLs do themselves.
"""

from __future__ import annotations

import contextlib
import ctypes
from pathlib import Path
from typing import Any

RELEASE = "PoCL 3.0-rc2 "
_TRIPLE = b"x86_64-unknown-linux-gnu\0"
_WORD = 8
_WORDS_TO_SEARCH = 160

# LLVM 14's names for the processors of each instruction set. The first suits them all.
_AVX512 = b"""skylake-avx512 cascadelake cooperlake cannonlake icelake-client icelake-server
    tigerlake rocketlake sapphirerapids knl knm""".split()
_AVX2 = b"haswell broadwell skylake alderlake znver1 znver2 znver3 bdver4".split()
_AVX = b"sandybridge ivybridge btver2 bdver1 bdver2 bdver3".split()
_SSE = b"""x86-64 core2 penryn nehalem westmere amdfam10 btver1 bonnell silvermont goldmont
    goldmont-plus tremont""".split()


def correct_name(device: Any) -> None:
    """Give a device of that one PoCL release a name that suits its features. Call before builds."""
    if RELEASE in device.platform.version:
        with contextlib.suppress(OSError):
            suitable = suitable_names(device.native_vector_width_float)
            field = name_field(device)
            if field is not None and field.value not in suitable:
                rename(field, suitable[0])


def suitable_names(native_lanes: int) -> list[bytes]:
    """Return the names that agree with the built-in functions chosen for this processor."""
    if native_lanes == 8:
        return _AVX2 if "avx2" in Path("/proc/cpuinfo").read_text().split() else _AVX
    return _AVX512 if native_lanes > 8 else _SSE


def name_field(device: Any) -> ctypes.c_char_p | None:
    """Find the device's `llvm_cpu`, which is the field after its target triple."""
    # Read through this file, a word that is no address gives an error instead of a crash.
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        for field in range(device.int_ptr, device.int_ptr + _WORDS_TO_SEARCH * _WORD, _WORD):
            with contextlib.suppress(OSError, OverflowError, ValueError):
                memory.seek(field)
                memory.seek(int.from_bytes(memory.read(_WORD), "little"))
                if memory.read(len(_TRIPLE)) == _TRIPLE:
                    return ctypes.c_char_p.from_address(field + _WORD)
    return None


def rename(field: ctypes.c_char_p, name: bytes) -> None:
    """Point a field at a copy of `name` on C's heap, which the driver may use until it ends."""
    duplicate = ctypes.CDLL(None).strdup
    duplicate.restype = ctypes.c_void_p
    field.value = duplicate(name)
