"""The rare states that a thread can be in. Every operation asks, so the usual answer is quick."""

from __future__ import annotations

import threading
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from cldiff.runtime.exclusion import lock

if TYPE_CHECKING:
    from cldiff.execution.context import Listener
    from cldiff.tape.value import Value
    from cldiff.transforms.mapping import Batch

_USUAL: dict[str, Any] = dict.fromkeys(["capture", "observer", "inspector", "batch"])
_USUAL["tracing"] = False


_Own: Any = type("_Own", (threading.local,), _USUAL)


class _Regime:
    """Each thread has attributes of its own.

    Those take ten times as long to read as slots, which therefore answer while all are as usual.
    """

    __slots__ = (*_USUAL, "_own", "_unusual")
    # Whether no thread is in any of these states.
    is_usual = True
    capture: Listener | None
    tracing: bool
    # Called with each new value while anomalies are being detected.
    observer: Callable[[Value], None] | None
    # Likewise, with each value that a tensor is about to hold.
    inspector: Callable[[Value], None] | None
    # The innermost `vmap` under way.
    batch: Batch | None
    _own: threading.local
    _unusual: set[tuple[int, str]]

    def __init__(self) -> None:
        state: dict[str, Any] = {**_USUAL, "_own": _Own(), "_unusual": set()}
        for name, value in state.items():
            object.__setattr__(self, name, value)

    def observe_every_thread(self, observer: Callable[[Value], None]) -> None:
        """Give an observer to all threads that choose none of their own, for good."""
        _Own.observer = staticmethod(observer)
        self._unusual.add((0, "observer"))
        self.observer = observer

    if not TYPE_CHECKING:  # It would hide misspelt names.

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(self._own, name, value)
            note = self._unusual.discard if value is _USUAL[name] else self._unusual.add
            with lock:
                note((threading.get_ident(), name))
                object.__setattr__(self, "__class__", _ByThread if self._unusual else _Regime)


_ByThread = type(
    "_ByThread",
    (_Regime,),
    {"__slots__": (), "is_usual": False}
    | {name: property(attrgetter(f"_own.{name}")) for name in _USUAL},
)

regime = _Regime()
