"""Recording a run on symbolic sizes, and getting its result for other sizes."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from cldiff.graph.symbolic import Size, Step, Tape, active_tape, memo_key, plain


class Recipe(NamedTuple):
    """What one run returned, as a function of its numbers.

    `values` has a slot for each number met, and `slots` says which of them the run was given. Each
    step fills a slot or checks it, and `result` is a pickle that refers to slots.
    """

    values: list[Any]
    slots: list[int]
    variables: dict[int, int]
    steps: list[Step]
    result: bytes

    def follow(self, numbers: list[int]) -> Any:
        """Return what the code would for these numbers, or None if it would go another way.

        The numbers may be sizes of an enclosing run, whose tape then takes these steps too.
        """
        # The enclosing run need not depend on the checks of a recipe that does not apply.
        if active_tape.get() and self._values_for(list(map(plain, numbers))) is None:
            return None
        # Where nothing has varied yet, there is no reason to think that a size will stay.
        if not self.variables and Size in map(type, numbers):
            return None
        if (values := self._values_for(numbers)) is None:
            return None
        unpickler = pickle.Unpickler(io.BytesIO(self.result))
        unpickler.persistent_load = values.__getitem__  # type: ignore[method-assign]
        return unpickler.load()

    def varies(self, position: int, number: int) -> bool:
        """Whether a number, or an earlier one, differs from what the run had at a position."""
        return self.slots[position] in self.variables or self.values[self.slots[position]] != number

    def _values_for(self, numbers: list[int]) -> list[Any] | None:
        values = self.values.copy()
        for slot, position in self.variables.items():
            values[slot] = numbers[position]
        if list(map(values.__getitem__, self.slots)) != numbers:
            return None
        return values if self._passes(values) else None

    def _passes(self, values: list[Any]) -> bool:
        for slot, function, operands, is_check in self.steps:
            if len(operands) == 2:
                result = function(values[operands[0]], values[operands[1]])
            else:
                result = function(*[values[operand] for operand in operands])
            if not is_check:
                values[slot] = result
            elif values[slot] != result:
                return False
        return True


def record(
    run: Callable[[list[int]], Any],
    numbers: list[int],
    earlier: Recipe | None,
    shared: tuple[type, ...],
) -> Recipe:
    """Call `run(numbers)`, with a `Size` for each number that is known to vary.

    In the result, objects of the `shared` types hold no sizes, and are not copied by `follow`.
    """
    tape = Tape()
    given: list[Any] = list(numbers)
    variables = {}
    # Numbers that have always been equal are one variable.
    sizes: dict[Hashable, Size] = {}
    for position, number in enumerate(numbers):
        slot = earlier and earlier.slots[position]
        if type(number) is Size or (earlier and earlier.varies(position, number)):
            key = (slot, memo_key(number))
            if key not in sizes:
                sizes[key] = Size(plain(number), tape.add(plain(number)), tape.serial)
                variables[sizes[key].slot] = position
            given[position] = sizes[key]
    slots = list(map(tape.slot_of, given))
    token = active_tape.set(tape if sizes else None)
    try:
        result = run(given)
    finally:
        active_tape.reset(token)

    needed = set(slots)

    def refer(item: Any) -> int | None:
        if type(item) is not Size and type(item) not in shared:
            return None
        needed.add(slot := tape.slot_of(item))
        return slot

    pickler = pickle.Pickler(pickled := io.BytesIO())
    pickler.persistent_id = refer  # type: ignore[method-assign]
    pickler.dump(result)
    steps = []
    for step in reversed(tape.steps):
        slot, _, operands, is_check = step
        if is_check or slot in needed:
            needed.update(operands)
            steps.append(step)
    return Recipe(tape.values, slots, variables, steps[::-1], pickled.getvalue())
