"""Building programs in other processes, on cores that would be idle.

A driver's compiler uses one core for each process. Workers run at a low priority, so nothing may
depend on them: whatever they are slow to deliver, this process builds by itself.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from cldiff.runtime import pocl_folder

_IDLE_SECONDS = 30
# A worker that takes this many times the estimate has no core to run on.
_PATIENCE = 2.5
# A bare package spares the import of all the layers above this one.
_COMMAND = (
    "import sys; sys.modules['cldiff'] = bare = type(sys)('cldiff'); bare.__path__ = sys.argv[1:2];"
    "from cldiff.runtime.build_server import serve; serve(sys.argv[2])"
)


class Order:
    """A program to build. `binary` is there once somebody has built it."""

    def __init__(self, text: str, seconds: float, store: Callable[[bytes], None]) -> None:
        self.text, self.seconds, self._store = text, seconds, store
        self.urgency = 0.0
        self.binary: bytes | None = None
        self.due: float | None = None  # When the worker that has it should be done.

    def deliver(self, binary: bytes) -> None:
        """Keep the built program, here and on disk."""
        self._store(binary)
        self.binary = binary


class Workers:
    """Up to `limit` processes that build for one device. Each has a thread here that feeds it.

    A worker takes `start_seconds` to start, so one is started for each such amount of work.
    """

    niceness = 19

    def __init__(self, identity: str, limit: int, start_seconds: float) -> None:
        self._start_seconds = start_seconds
        # In a frozen application the executable is the application, not Python.
        can_start = sys.executable and not hasattr(sys, "frozen") and os.name == "posix"
        self._identity, self._limit = identity, limit if can_start else 0
        # Entered directly, since Ctrl-C within a condition's `__enter__` would leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiting: dict[Order, None] = {}
        self._processes: list[subprocess.Popen[bytes]] = []
        self._owner = os.getpid()

    @property
    def can_work(self) -> bool:
        """Whether an order that is added will be built."""
        return self._limit > 0

    def add(self, orders: Iterable[Order], *, kept_back: float = 0.0) -> None:
        """Offer orders to the workers. This process will do `kept_back` seconds of them itself."""
        with self._lock:
            self._waiting.update((x, None) for x in orders if x.due is None and x.binary is None)
            seconds = sum(order.seconds for order in self._waiting) - kept_back
            self.prepare(seconds, len(self._waiting))
            self._changed.notify_all()

    def prepare(self, seconds: float, programs: float = math.inf) -> None:
        """Start enough workers for this much building."""
        with self._lock:
            while len(self._processes) < min(seconds / self._start_seconds, programs, self._limit):
                self._start()

    def share(self, orders: Sequence[Order]) -> Iterator[Order]:
        """Yield the orders that the caller must build, until the workers have built the rest."""
        left = list(orders)
        try:
            while True:
                with self._lock:
                    if (order := self._next_of(left)) is None:
                        return
                    left.remove(order)
                    self._waiting.pop(order, None)
                    if left:
                        self.add(left, kept_back=2 * self._start_seconds - order.seconds)
                yield order
        finally:
            with self._lock:
                for order in left:
                    self._waiting.pop(order, None)

    def dismiss(self) -> None:
        """End the workers at once, and start no others."""
        if os.getpid() == self._owner:
            with self._lock:
                self._limit = 0
                self._changed.notify_all()
                processes = list(self._processes)
            _end(*processes)

    def _next_of(self, orders: Sequence[Order]) -> Order | None:
        """Return an order that no worker has or that one is late with, or None if all are done."""
        while unbuilt := [order for order in orders if order.binary is None]:
            order = min(unbuilt, key=lambda x: x.due or 0.0)
            if (remaining := (order.due or 0.0) - time.monotonic()) <= 0:
                return order
            self._changed.wait(remaining)
        return None

    def _start(self) -> None:
        command = [sys.executable, "-c", _COMMAND, str(Path(__file__).parents[1]), self._identity]
        try:
            # Within ours, so that it goes with ours however the worker ends.
            folder = tempfile.mkdtemp(dir=pocl_folder.current())
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,  # Never read: the worker ends when it closes.
                cwd=os.sep,
                env={**os.environ, "POCL_CACHE_DIR": folder, "OPENBLAS_NUM_THREADS": "1"},
            )
            os.setpriority(os.PRIO_PROCESS, process.pid, max(self.niceness, os.nice(0)))
            threading.Thread(target=self._feed, args=[process], daemon=True).start()
        except (OSError, RuntimeError):
            self._limit = len(self._processes)
        else:
            self._processes.append(process)

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None and process.stdout is not None
        order = None
        try:
            pickle.load(process.stdout)  # It is ready.
            while (order := self._take(process)) is not None:
                pickle.dump(order.text, process.stdin)
                process.stdin.flush()
                binary = pickle.load(process.stdout)
                with self._lock:
                    if binary and self._limit:
                        order.deliver(binary)
                    order.due = 0.0
                    self._changed.notify_all()
        except (OSError, EOFError, pickle.UnpicklingError):
            with self._lock:
                self._processes.remove(process)
                self._limit = min(self._limit, len(self._processes))
                if order is not None:
                    order.due = 0.0
                self._changed.notify_all()
        finally:
            _end(process)
            with contextlib.suppress(OSError), process:
                pass

    def _take(self, process: subprocess.Popen[bytes]) -> Order | None:
        """Wait for the most urgent order. None means that the worker is not needed."""
        with self._lock:
            self._changed.wait_for(lambda: self._waiting or not self._limit, _IDLE_SECONDS)
            if not (self._waiting and self._limit):
                self._processes.remove(process)
                return None
            order = max(self._waiting, key=attrgetter("urgency", "seconds"))
            del self._waiting[order]
            order.due = time.monotonic() + _PATIENCE * order.seconds
            return order


def _end(*processes: subprocess.Popen[bytes]) -> None:
    """End workers, and the linkers that they may be running."""
    running, deadline = [x for x in processes if x.poll() is None], time.monotonic() + 0.5
    for process in running:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
    for process in running:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
