"""Running one primitive at a time, and finding where a NaN first arose."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from types import FrameType
from typing import NamedTuple

import numpy as np

from cldiff.builder.ops import Op
from cldiff.execution import submission
from cldiff.graph.node import Node, next_serial
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.exclusion import lock
from cldiff.tape.primitives import VIEWS
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, mode
from cldiff.tensors.live import stop_capture

_OPERATIONS = ("cldiff.ops.", "cldiff.nn.functional.")
_SITES_KEPT = 100_000
_SUSPECTS_KEPT = 64


class _Site(NamedTuple):
    """An operation, and the user's line that called it."""

    operation: str
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}\n    {linecache.getline(self.file, self.line).strip()}"


class _Detector:
    """Follows each NaN from the primitive that made it.

    Operations often make a NaN and then select something else, so one is reported only when it
    reaches a tensor.
    """

    def __init__(self) -> None:
        self._sites: deque[tuple[int, _Site]] = deque(maxlen=_SITES_KEPT)
        self._suspects: dict[Buffer, str] = {}

    def begin(self, site: _Site, serial: int) -> None:
        """Note that the values from this serial number on belong to a site."""
        if not self._sites or self._sites[-1][1] != site:
            self._sites.append((serial, site))

    def observe(self, value: Value) -> None:
        """Compute a new value, and if it holds a NaN, note where that came from."""
        site, operands = _calling_site(value.op.name.lower()), value.inputs
        self.begin(site, value.serial)
        if _compute(value) and _has_nan(value):
            sources = [_underlying(operand) for operand in operands]
            inherited = next(filter(None, map(self._blame, sources)), None)
            self._suspects[value.data] = inherited or self._describe(site, sources)
            if len(self._suspects) > _SUSPECTS_KEPT:
                del self._suspects[next(iter(self._suspects))]

    def inspect(self, value: Value) -> None:
        """Raise if a tensor is about to hold a NaN that an operation returned."""
        if self._suspects and not regime.tracing:
            blame = self._blame(_underlying(value))
            if blame and _has_nan(value.alias()):
                raise RuntimeError(blame)

    def _blame(self, node: Node) -> str | None:
        return self._suspects.get(node.data) if node.op is Op.BUFFER else None

    def _describe(self, site: _Site, sources: list[Node]) -> str:
        what = "was given a NaN" if any(map(_has_nan, sources)) else "returned NaN"
        if mode.differentiating is None:
            return f"{site.operation} {what} in the forward pass, at {site.place}"
        serial = mode.differentiating.serial
        forward = next((x for first, x in reversed(self._sites) if first <= serial), None)
        if forward is None:
            return (
                f"a gradient {what} in the backward pass at {site.place}\n"
                "Run the forward pass under detect_anomaly too, to learn whose it is."
            )
        return (
            f"the gradient of {forward.operation} {what} in the backward pass. The operation is "
            f"at {forward.place}\nand its gradient ran at {site.place}"
        )


class _Switches(threading.local):
    debugging = os.environ.get("CLDIFF_DEBUG", "0") not in ("", "0")
    detector: _Detector | None = None


_switches = _Switches()


def _switch(debugging: bool, detector: _Detector | None) -> None:
    if debugging or detector:
        stop_capture("it turns on a debugging mode")
    _switches.debugging, _switches.detector = debugging, detector
    regime.observer = detector.observe if detector else _observe if debugging else None
    regime.inspector = detector.inspect if detector else None


def _observe(value: Value) -> None:
    _compute(value)


if _switches.debugging:
    regime.observe_every_thread(_observe)


@contextmanager
def debug_mode(enabled: bool = True) -> Iterator[None]:
    """Turn fusion and replay off in this thread: each primitive runs, and fails, at its own line.

    `CLDIFF_DEBUG=1` does the same for a whole program.
    """
    earlier = _switches.debugging
    _switch(enabled, _switches.detector)
    try:
        yield
    finally:
        _switch(earlier, _switches.detector)


class detect_anomaly(ContextDecorator):
    """Raise where a NaN first arises, forward or backward, naming the operation and its line.

    This runs like `debug_mode` and reads every result, so it is slow.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._enabled = check_nan
        self._earlier: list[_Detector | None] = []

    def __enter__(self) -> None:
        self._earlier.append(_switches.detector)
        detector = (_switches.detector or _Detector()) if self._enabled else None
        _switch(_switches.debugging, detector)

    def __exit__(self, *exception: object) -> None:
        _switch(_switches.debugging, self._earlier.pop())


class set_detect_anomaly:
    """Turn `detect_anomaly` on or off: at once, or for a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._block = detect_anomaly(mode and check_nan)
        self._block.__enter__()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._block.__exit__()


def is_anomaly_enabled() -> bool:
    """Whether this thread is detecting anomalies."""
    return _switches.detector is not None


def announce(operation: str) -> None:
    """Name the operation whose gradient rule is about to be recorded."""
    if _switches.detector is not None:
        _switches.detector.begin(_calling_site(operation), next_serial())


def _compute(value: Value) -> bool:
    """Compute a value and wait for it, unless it is a view: those do no arithmetic."""
    if value.op in VIEWS or value.op is Op.IDENTITY:
        return False
    with lock:
        submission.compute([value])
        submission.queue_of(value.data).finish()
    return True


def _underlying(node: Node) -> Node:
    while node.op in VIEWS or node.op is Op.IDENTITY:
        node = node.inputs[0]
    return node


def _has_nan(node: Node) -> bool:
    return node.dtype.is_floating_point and bool(np.isnan(submission.read(node)).any())


def _calling_site(operation: str) -> _Site:
    """Return the nearest line outside the package, and the public operation, if any, between."""
    frame: FrameType = sys._getframe()
    while frame.f_back and (module := frame.f_globals.get("__name__", "")).startswith("cldiff."):
        # The operations that a factory makes share their code, and close over their names.
        made = "name" in frame.f_code.co_freevars
        name = str(frame.f_locals.get("name")) if made else frame.f_code.co_name
        if module.startswith(_OPERATIONS) and name in frame.f_globals and not name.startswith("_"):
            operation = name
        frame = frame.f_back
    return _Site(operation, frame.f_code.co_filename, frame.f_lineno)
