"""A loader's worker processes, and dealing batches out to them in turn."""

from __future__ import annotations

import contextlib
import copy
import gc
import itertools
import multiprocessing
import pickle
import signal
import sys
import traceback
import warnings
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from cldiff.execution.context import context
from cldiff.runtime.devices import get_default_device
from cldiff.runtime.driver import ForkedProcessError
from cldiff.tape.regime import regime
from cldiff.tape.value import mode
from cldiff.utils.data.datasets import IterableDataset
from cldiff.utils.data.fetching import Exhausted, Task, Worker


class _Failure(NamedTuple):
    """An exception in a worker. Its own arguments might not survive pickling."""

    kind: type[BaseException]
    message: str

    def error(self) -> BaseException:
        try:
            return self.kind(self.message)
        except Exception:
            return RuntimeError(self.message)


class _Verbatim(str):
    """Text that keeps its lines in a `KeyError`, which shows its argument's `repr`."""

    __repr__ = str.__str__


def _work(worker: Worker, connection: Connection, parents_end: Connection) -> None:
    """Answer tasks until the parent closes the connection, or dies."""
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # What was pending or garbage at the fork is the parent's, with the driver's objects in it.
    gc.freeze()
    context.pending, regime.capture, mode.recording = [], None, True
    sender = ThreadPoolExecutor(1)  # The next batch is made while the last waits to be read.
    with worker.acting(), contextlib.suppress(EOFError, ConnectionError):
        while True:
            answer = _answer(worker, connection.recv())
            if ForkedProcessError.was_raised:  # A data set may catch it, to skip bad samples.
                answer = pickle.dumps(_Failure(ForkedProcessError, ""))
            sys.stdout.flush()
            sender.submit(connection.send_bytes, answer)


def _answer(worker: Worker, task: Task) -> bytes:
    try:
        return pickle.dumps(worker.serve(task), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        message = _Verbatim(
            f"Caught {type(error).__name__} in DataLoader worker process {worker.info.id}.\n"
            f"Original {traceback.format_exc()}"
        )
        try:
            return pickle.dumps(_Failure(type(error), message))
        except (pickle.PicklingError, AttributeError):
            return pickle.dumps(_Failure(RuntimeError, message))


class _Post:
    """One worker, in a process of its own for as long as it needs no device."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._process: Any = None
        self._waiting: deque[Task] = deque()
        self._last_served: Task | None = None
        self._served_in_pass = 0
        self.needs_device = False

    def start(self, multiprocessing_context: Any) -> None:
        self._connection, theirs = multiprocessing_context.Pipe()
        arguments = (self._worker, theirs, self._connection)
        process = multiprocessing_context.Process(target=_work, args=arguments, daemon=True)
        with theirs, warnings.catch_warnings():
            # Python warns of forking beside the driver's threads, which a worker never needs.
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            process.start()
        self._process = process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            self._connection.close()
            process.kill()
            process.join()

    def send(self, task: Task) -> None:
        self._waiting.append(task)
        if self._process is not None:
            with contextlib.suppress(ConnectionError):  # `receive` reports a death.
                self._connection.send(task)

    def forget(self, timeout: float) -> None:
        """Drop the batches that an unfinished pass asked for."""
        while self._waiting:
            self._waiting.popleft()
            if self._process is not None:
                self._read(timeout)

    def receive(self, timeout: float) -> Any:
        task = self._waiting.popleft()
        if self._last_served is None or self._last_served.pass_number != task.pass_number:
            self._served_in_pass = 0
        if self._process is None:
            with self._worker.acting():
                return self._worker.serve(task)
        answer = pickle.loads(self._read(timeout))
        if not isinstance(answer, _Failure):
            self._last_served, self._served_in_pass = task, self._served_in_pass + 1
            return answer
        if answer.kind is not ForkedProcessError:
            raise answer.error()
        return self._take_over(task)

    def _read(self, timeout: float) -> bytes:
        process = self._process
        if not wait([self._connection, process.sentinel], timeout or None):
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        with contextlib.suppress(EOFError, OSError):
            if self._connection.poll():
                return self._connection.recv_bytes()
        process.join()
        raise RuntimeError(
            f"DataLoader worker {process.pid} exited unexpectedly, with code {process.exitcode}"
        )

    def _take_over(self, task: Task) -> Any:
        """Go on in this process, from where the worker's own had got to."""
        self.stop()
        self.needs_device = True
        warnings.warn(
            "DataLoader: this data set computes on the device, which a forked worker cannot use; "
            "its workers take turns in the calling process",
            stacklevel=5,
        )
        info = self._worker.info
        is_stream = isinstance(info.dataset, IterableDataset)
        if not is_stream and self._last_served is not None:
            # With the same seed, the random numbers of its first batches would come again.
            seed = hash((info.seed, task.pass_number, self._served_in_pass)) % 2**63
            self._worker.info = info._replace(seed=seed)
        self.stay_here()
        with self._worker.acting():
            for _ in range(self._served_in_pass if is_stream else 0):
                self._worker.serve(task)
            return self._worker.serve(task)

    def stay_here(self) -> None:
        """Work in this process, on a copy of the data set, which `worker_init_fn` may change."""
        info = self._worker.info
        self._worker.info = info._replace(dataset=copy.copy(info.dataset))


class Team:
    """A loader's workers. Their processes end with this object, at the latest."""

    def __init__(self, workers: Sequence[Worker], multiprocessing_context: Any, here: bool) -> None:
        self.posts = [_Post(worker) for worker in workers]
        self.stop = weakref.finalize(self, _stop_all, self.posts, multiprocessing.current_process())
        self._pass_number = 0
        if multiprocessing_context is None or isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        get_default_device()  # A forked worker can then name it, and knows how it rounds.
        for post in self.posts:
            if here:
                post.stay_here()
            else:
                post.start(multiprocessing_context)

    def batches(self, keys: Iterator[Any], ahead: int, timeout: float) -> Iterator[Any]:
        """Start a pass. Each worker is kept `ahead` batches ahead, and they answer in turn."""
        self._pass_number += 1
        tasks = map(Task, keys, itertools.repeat(self._pass_number))
        turns: deque[_Post] = deque()

        def ask(post: _Post) -> None:
            if (task := next(tasks, None)) is not None:
                post.send(task)
                turns.append(post)

        def answers(pass_number: int) -> Iterator[Any]:
            while turns:
                if pass_number != self._pass_number:
                    raise RuntimeError("DataLoader: a later pass has taken the persistent workers")
                post = turns.popleft()
                try:
                    batch = post.receive(timeout)
                except BaseException:
                    self.stop()
                    raise
                if batch is not Exhausted:
                    ask(post)
                    yield batch

        for post in self.posts:
            post.forget(timeout)
        for post in self.posts * ahead:
            ask(post)
        return answers(self._pass_number)


def _stop_all(posts: Sequence[_Post], owner: Any) -> None:
    if multiprocessing.current_process() is owner:
        for post in posts:
            post.stop()
