"""Bad values that only a kernel can see. It reports the first, and the next read raises it."""

from __future__ import annotations

from enum import IntEnum, auto

# A report is four int64 words: the kind, an unused word, the value and the limit.
REPORT_LENGTH = 4


class Fault(IntEnum):
    """What a kernel can find wrong."""

    INDEX = auto()
    TARGET = auto()
    ZERO_DIVISION = auto()
    PROBABILITY = auto()
    DISTRIBUTION = auto()

    def error(self, value: int = 0, limit: int = 0) -> Exception:
        """Return the exception that describes this fault."""
        kind, message = _DESCRIPTIONS[self]
        return kind(message.format(value=value, limit=limit))


class IntegerDivisionError(ZeroDivisionError, RuntimeError):
    """Python calls this a ZeroDivisionError and PyTorch a RuntimeError."""


class IndexRangeError(IndexError, RuntimeError):
    """PyTorch raises an IndexError from some operations and a RuntimeError from others."""


_DESCRIPTIONS: dict[Fault, tuple[type[Exception], str]] = {
    Fault.INDEX: (
        IndexRangeError,
        "index {value} is out of bounds for a dimension of size {limit}",
    ),
    Fault.TARGET: (IndexRangeError, "target {value} is out of bounds for {limit} classes"),
    Fault.ZERO_DIVISION: (IntegerDivisionError, "ZeroDivisionError: integer division by zero"),
    Fault.PROBABILITY: (RuntimeError, "a probability is not between 0 and 1"),
    Fault.DISTRIBUTION: (
        RuntimeError,
        "invalid distribution: the weights must be finite, not negative, and not all zero",
    ),
}
