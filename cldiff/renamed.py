"""Where earlier releases kept their modules. A pickle names the module of each class and function.

A module that a pickle could name must stay where it is, or get a line here.
"""

from __future__ import annotations

import functools
import importlib
import sys

_FAMILIES = {
    "elementwise": ("arithmetic", "choosing", "comparison", "unary"),
    "indexing": ("gathering", "positions", "scattering", "subscripts"),
    "making": ("construction", "conversion", "creation", "generators", "multinomial", "random"),
    "neural": ("attention", "convolution", "network", "pooling", "windows"),
    "products": ("einsum", "matrix"),
    "reducing": ("counting", "extremes", "reductions", "scans", "sorting", "statistics"),
    "shaping": ("affine", "diagonals", "joining", "padding", "rearranging", "splitting", "views"),
}
MODULES = {
    **{f"ops.{x}": f"ops.{family}.{x}" for family, names in _FAMILIES.items() for x in names},
    "ops.indexing": "ops.indexing.brackets",
    "ops.products": "ops.products.ranked",
    "tensors.storage": "execution.pending",
    "utils.data.loader": "utils.data.fetching",
}


def answer_to_old_names() -> None:
    """Let `pickle` find each moved module under its old name."""
    for old, new in MODULES.items():
        module = importlib.import_module(f"cldiff.{new}")
        known = sys.modules.setdefault(f"cldiff.{old}", module)
        if known is not module:  # The name is still in use, and only some members moved.
            vars(known)["__getattr__"] = functools.partial(getattr, module)
