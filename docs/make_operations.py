"""Lists the operations by family in operations.md. `python -m docs.make_reference` runs it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

import cldiff

PAGE = Path(__file__).with_name("operations.md")
FAMILIES = {
    "cldiff.ops.making": "Making and converting",
    "cldiff.ops.elementwise": "Element by element",
    "cldiff.ops.special": "Special functions",
    "cldiff.ops.shaping": "Shapes",
    "cldiff.ops.indexing": "Indexing",
    "cldiff.ops.reducing": "Along dimensions",
    "cldiff.ops.products": "Products",
    "cldiff.linalg": "Linear algebra",
    "cldiff.ops.neural": "Networks",
    "cldiff.nn.functional": "Networks",
}
# A row is headed by the start of its module's docstring, unless that speaks of the internals.
KINDS = {
    "cldiff.ops.making.generators": "Seeds, and the state of random numbers",
    "cldiff.ops.reducing.reductions": "Sums, means, products and truth values",
    "cldiff.ops.products.einsum": "Einstein summation",
    "cldiff.ops.neural.network": "Dense layers, ReLU, softmax and layer norm",
    "cldiff.ops.neural.convolution": "Convolutions and their transposes",
}
OWNERS = {"": cldiff, "x.": cldiff.Tensor, "F.": cldiff.nn.functional, "linalg.": cldiff.linalg}
OWNERS["special."] = cldiff.special
START, END = "\n## By family\n", "\n## What all operations share\n"


def spellings() -> dict[str, list[str]]:
    """Return the operations' names by the module that defines them, each in its first spelling."""
    found: dict[str, list[str]] = {}
    seen = set()
    for prefix, owner in OWNERS.items():
        for name in sorted(owner.__all__) if prefix not in ("", "x.") else dir(owner):
            member = getattr(owner, name)
            member = member.fget if isinstance(member, property) else inspect.unwrap(member)
            is_in_place = name.endswith("_") and hasattr(owner, name[:-1])
            if name.startswith("_") or is_in_place or not inspect.isfunction(member):
                continue
            if (name if prefix == "x." else (name, member)) not in seen:
                seen |= {name, (name, member)}
                mark = "[_]" * (prefix in ("", "x.") and hasattr(cldiff.Tensor, f"{name}_"))
                found.setdefault(member.__module__, []).append(f"`{prefix}{name}{mark}`")
    return found


def tables() -> Iterator[str]:
    """Yield a table for each family, with a row for each of its modules."""
    found = spellings()
    for title in dict.fromkeys(FAMILIES.values()):
        yield f"\n### {title}\n\n| Kind | Names |\n|---|---|"
        for module in sorted(found, reverse=title == "Networks"):
            if FAMILIES.get(module, FAMILIES.get(module.rpartition(".")[0])) == title:
                kind = (sys.modules[module].__doc__ or "").split("\n")[0].split(". ")[0]
                yield f"| {KINDS.get(module, kind.rstrip('.'))} | {', '.join(found[module])} |"


def render() -> str:
    """Return the page, with its tables written anew."""
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(START)
    return before + START + "\n".join(tables()) + "\n" + rest[rest.index(END) :]
