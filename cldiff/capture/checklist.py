"""Many small tests of fixed objects, spelled out as one function. That halves a loop's time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import starmap
from operator import is_
from typing import Any

# Python takes far longer to compile a test than to run it.
_MOST_UNPACKED = 32


class Checklist:
    """The source of a function that says whether all the tests pass, and the objects it names."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._objects: dict[str, Any] = {}

    def add(self, template: str, *objects: Any) -> None:
        """Require an expression, whose braces the objects fill, to be true."""
        self._lines.append(f"if not ({template.format(*map(self._name, objects))}): return False")

    def add_elements(self, view: Iterable[Any], elements: Sequence[Any]) -> None:
        """Require a view to give these very objects. If it has another length, that raises."""
        if len(elements) > _MOST_UNPACKED:
            return self.add("all({}({}, zip({}, {}, strict=True)))", starmap, is_, view, elements)
        variables = [f"element{at}" for at in range(len(elements))]
        self._lines.append(f"[{', '.join(variables)}] = {self._name(view)}")
        self.add(" and ".join(f"{variable} is {{}}" for variable in variables), *elements)

    def function(self) -> Callable[[], bool]:
        """Return the function."""
        exec("\n    ".join(["def passes():", *self._lines, "return True"]), self._objects)
        return self._objects.pop("passes")

    def _name(self, item: Any) -> str:
        name = f"_{len(self._objects)}"
        self._objects[name] = item
        return name
