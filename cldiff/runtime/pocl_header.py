"""Sparing pip's PoCL the declarations that a program does not use.

It reads 18,000 lines of built-in functions for every program, which is most of a small one's build.
Defining that header's include guard skips it, and the program brings the lines that it needs.
"""

from __future__ import annotations

import functools
import importlib.util
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from cldiff.runtime.pocl_cpu import RELEASE

SKIP_OPTION = "-D_OPENCL_H_"

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
# A directive with its continued lines, or a statement.
_PIECE = re.compile(r"#(?:.*\\ *\n)*.*|[^#;\s][^#;]*;?")
_FUNCTION_NAME = re.compile(r"__ovld[\w\s]*\s(\w+)\s*\([^()]*\);")
_EVERY_PROGRAM = ""


def with_own_declarations(device: Any, text: str) -> str | None:
    """Return the program to build under `SKIP_OPTION`, or None for any other driver."""
    if RELEASE not in device.platform.version or not (header := _header()):
        return None
    names = {_EVERY_PROGRAM, *re.findall(r"[a-z_]\w*", text)}
    kept = sorted(piece for name in names & header.keys() for piece in header[name])
    return "\n".join(["#undef _OPENCL_H_", *(piece for _, piece in kept), "#line 1", text])


@functools.cache
def _header() -> dict[str, list[tuple[int, str]]]:
    """Return the header's numbered pieces, by the function that each declares."""
    package = importlib.util.find_spec("pocl_binary_distribution")
    if package is None or package.origin is None:
        return {}
    folder = Path(package.origin).parent / ".libs/share/pocl/include"
    try:
        text = _COMMENT.sub("", (folder / "opencl-c.h").read_text("utf-8"))
    except OSError:
        return {}
    text = text.replace('#include "', f'#include "{folder}/')
    pieces = defaultdict(list)
    for number, piece in enumerate(_PIECE.findall(text)):
        name = None if piece.startswith("#") else _FUNCTION_NAME.search(piece)
        pieces[name[1] if name else _EVERY_PROGRAM].append((number, piece))
    return dict(pieces)
