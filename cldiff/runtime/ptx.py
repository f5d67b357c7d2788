"""Amending the PTX that NVIDIA's driver makes of a program, where no build option would do.

Kernels leave comments in it. The driver takes the amended text back as a binary.
"""

from __future__ import annotations

import re

# Before an instruction that only the target sm_90a has.
HOPPER_ONLY = "// sm_90a: "
# Before the number of work groups that should fit on a compute unit at once.
RESIDENT = "// resident groups: "

_BODY = re.compile(r"^\{$", re.MULTILINE)


def has_marks(text: str) -> bool:
    """Whether a program's PTX needs amending."""
    return RESIDENT in text


def amended(binary: bytes) -> bytes:
    """Return PTX in which the comments have taken effect."""
    text = binary.decode()
    if HOPPER_ONLY in text:
        text = re.sub(r"^\.target sm_90\b", ".target sm_90a", text, count=1, flags=re.MULTILINE)
    head, *kernels = text.replace(HOPPER_ONLY, "").split(".entry ")
    return ".entry ".join([head, *map(_with_register_limit, kernels)]).encode()


def _with_register_limit(kernel: str) -> str:
    if found := re.search(rf"{RESIDENT}(\d+)", kernel):
        return _BODY.sub(f".minnctapersm {found[1]}\n{{", kernel, count=1)
    return kernel
