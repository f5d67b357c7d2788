"""What is known of each primitive, in one record."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cldiff.builder.ops import Op
from cldiff.tape.value import RULES, Rule, Value

# What gradient rules return, by their number of inputs.
One = tuple[Value]
Two = tuple[Value | None, Value | None]
Three = tuple[Value | None, Value | None, Value | None]


class Trait(enum.Flag):
    """What the compiler, the executor and the tape may assume of a primitive."""

    NONE = 0
    ELEMENTWISE = enum.auto()
    VIEW = enum.auto()
    # Its result is saved, not computed again, if something wants it later.
    COSTLY = enum.auto()
    # It reads each element of its inputs many times.
    PRODUCT = enum.auto()
    # Its first input must be in memory.
    NEEDS_BUFFER = enum.auto()
    # All its inputs must be in memory, in row-major order.
    NEEDS_ROW_ORDER = enum.auto()
    # Its gradient needs no values, so it can be taken any number of times.
    LINEAR = enum.auto()


@dataclass(frozen=True)
class Primitive:
    """A primitive's traits and rules. A transform that needs another rule adds a field here.

    `make` applies it, and so works out the result's shape. `cost` is in additions for each element.
    Unless it is elementwise, it reads only the input at `read_in_order` in row-major order.
    """

    traits: Trait
    make: Callable[..., Value] | None = None
    gradient: Rule | None = None
    cost: int = 1
    read_in_order: int | None = None


PRIMITIVES: dict[Op, Primitive] = {}


def declare(op: Op, traits: Trait, **rules: Any) -> None:
    """Declare a primitive, with the fields of `Primitive`."""
    primitive = PRIMITIVES[op] = Primitive(traits, **rules)
    if primitive.gradient is not None:
        RULES[op] = primitive.gradient


def having(trait: Trait) -> frozenset[Op]:
    """Return the primitives with a trait."""
    return frozenset(op for op, primitive in PRIMITIVES.items() if trait in primitive.traits)


# Data, which has no inputs.
for _op in (Op.CONSTANT, Op.SCALAR, Op.SIZE, Op.BUFFER, Op.HOST):
    declare(_op, Trait.NONE)
# These hold a function, so whatever makes one also gives it a shape and a gradient.
declare(Op.SUBGRAPH, Trait.NONE)
declare(Op.RESULT, Trait.NONE)
declare(Op.ATTEND, Trait.COSTLY | Trait.PRODUCT)
declare(Op.LOOP, Trait.COSTLY | Trait.PRODUCT)
declare(Op.HOST_STEP, Trait.COSTLY | Trait.NEEDS_ROW_ORDER)
