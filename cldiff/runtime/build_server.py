"""What a build worker runs: programs come in as text, and go out as binaries."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import queue
import signal
import sys
import threading

from cldiff import errors
from cldiff.runtime import building
from cldiff.runtime.devices import devices
from cldiff.runtime.driver import DriverError


def serve(identity: str) -> None:
    """Build for the device with this identity, for as long as the parent lives."""
    os.setpgid(0, 0)  # Ctrl-C is for the parent, which may go on.
    replies = os.fdopen(os.dup(1), "wb")
    _end_when_closed(os.dup(2))
    for stream in (1, 2):  # Drivers print.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    texts: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[texts], daemon=True).start()
    programs = next(x for x in devices() if building.identity(x.handle) == identity).queue.programs
    # A driver's first build loads its library, which should not count against an order.
    binary: bytes | None = programs.binary("kernel void first(global int *x) { x[0] = 1; }")
    while True:
        pickle.dump(binary, replies)
        replies.flush()
        text, binary = texts.get(), None
        with contextlib.suppress(errors.OpenCLError, DriverError):
            binary = programs.binary(text)


def _end_when_closed(pipe: int) -> None:
    """Have Linux end this process when the parent closes a pipe that it never reads.

    `_listen` cannot run while the driver makes a binary, since pyopencl then holds the GIL.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _listen(texts: queue.SimpleQueue[str]) -> None:
    """The pipe closes however the parent ends, and then so does this."""
    try:
        while True:
            texts.put(pickle.load(sys.stdin.buffer))
    finally:
        os.killpg(0, signal.SIGKILL)
