"""Making batches: in the loader's own name, or as one of its workers."""

from __future__ import annotations

import contextlib
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cldiff.ops.making import generators
from cldiff.utils.data.datasets import IterableDataset
from cldiff.utils.data.samplers import BatchSampler


class WorkerInfo(NamedTuple):
    """Which worker this is, its seed, and its own copy of the data set."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class _Acting(threading.local):
    info: WorkerInfo | None = None


_acting = _Acting()


def get_worker_info() -> WorkerInfo | None:
    """Return the current worker's `id`, `num_workers`, `seed` and `dataset`; None outside one."""
    return _acting.info


class Recipe(NamedTuple):
    """How samples become batches."""

    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: int | None
    drop_last: bool

    def fetch(self, dataset: Any, key: Any) -> Any:
        """Return the batch for an index, or for a list of them."""
        if not self.is_batched:
            return self.collate(dataset[key])
        if read_many := getattr(dataset, "__getitems__", None):
            return self.collate(read_many(key))
        return self.collate([dataset[index] for index in key])

    def stream(self, dataset: Iterable[Any]) -> Iterator[Any]:
        """Return the batches of an `IterableDataset`."""
        if self.batch_size is not None:
            dataset = BatchSampler(dataset, self.batch_size, self.drop_last)
        return map(self.collate, dataset)


class Task(NamedTuple):
    """A request for one batch. A stream starts again with each new pass."""

    key: Any
    pass_number: int


class Exhausted:
    """The answer of a worker whose stream has ended."""


class Worker:
    """A worker's part of the loading. It is the same in any process."""

    def __init__(self, info: WorkerInfo, recipe: Recipe, start: Callable[[int], None] | None):
        self.info, self._recipe, self._start = info, recipe, start
        self._stream: Iterator[Any] = iter(())
        self._pass_number: int | None = None
        self._random_states: tuple[Any, ...] | None = None

    def serve(self, task: Task) -> Any:
        """Return a batch or `Exhausted`, from within `acting`."""
        dataset = self.info.dataset
        start, self._start = self._start, None
        if start is not None:
            start(self.info.id)
        if not isinstance(dataset, IterableDataset):
            return self._recipe.fetch(dataset, task.key)
        if task.pass_number != self._pass_number:
            self._pass_number, self._stream = task.pass_number, self._recipe.stream(dataset)
        return next(self._stream, Exhausted)

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """Be this worker within a block, with its own streams of random numbers."""
        info, states = _acting.info, _random_states()
        try:
            _acting.info = self.info
            if self._random_states is None:
                random.seed(self.info.seed)
                np.random.seed(np.random.SeedSequence(self.info.seed).generate_state(4))
                generators.manual_seed(self.info.seed)
            else:
                _restore(*self._random_states)
            yield
        finally:
            self._random_states, _acting.info = _random_states(), info
            _restore(*states)


def _random_states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), generators.get_rng_state()


def _restore(python: Any, numpy: Any, own: Any) -> None:
    random.setstate(python)
    np.random.set_state(numpy)
    generators.set_rng_state(own)
