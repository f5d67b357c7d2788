"""The text of a kernel whose pointers are null where their buffers lie in the device's arena."""

from __future__ import annotations

from cldiff.runtime.arena import STARTS_IN_A_VECTOR, UNIT

# What each argument adds to the kernel's.
START_BYTES = 2


def parameters(count: int) -> dict[str, str]:
    """Return the declarations of the kernel's last parameters, by name."""
    # One structure would be copied whole by every work item.
    names = (f"starts{at}" for at in range(-(-count // STARTS_IN_A_VECTOR)))
    return {"arena": "global uchar *arena"} | {x: f"ushort{STARTS_IN_A_VECTOR} {x}" for x in names}


def pointer(name: str, index: int) -> str:
    """Return the value of a pointer argument."""
    vector, lane = divmod(index, STARTS_IN_A_VECTOR)
    part = f"arena + starts{vector}.s{lane:x} * {UNIT}"
    return f"(global void *)({name} ? (global uchar *){name} : {part})"
