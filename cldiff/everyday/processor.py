"""`cpu`: the questions that `cuda` answers, for the processor."""

from cldiff.cuda import synchronize

__all__ = ["device_count", "is_available", "synchronize"]


def is_available() -> bool:
    """Return True."""
    return True


def device_count() -> int:
    """Return one."""
    return 1
