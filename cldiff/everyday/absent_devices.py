"""`mps` and `xpu`. Such a GPU, if OpenCL offers it, goes by the name `"cuda"`."""


def is_available() -> bool:
    """Return False."""
    return False


def device_count() -> int:
    """Return zero."""
    return 0


def manual_seed(seed: int) -> None:
    """Do nothing, as there is no such device to seed."""


def empty_cache() -> None:
    """Do nothing, as there is no such device to empty."""


manual_seed_all, is_current_stream_capturing = manual_seed, is_available
