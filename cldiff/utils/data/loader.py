"""The loader, which serves a data set in batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from cldiff.ops.making.generators import Generator, host_generator
from cldiff.utils.data.collation import batch_reader, default_collate, default_convert
from cldiff.utils.data.datasets import IterableDataset, Sample
from cldiff.utils.data.fetching import Recipe, Worker, WorkerInfo
from cldiff.utils.data.samplers import BatchSampler, RandomSampler, SequentialSampler

if TYPE_CHECKING:
    from cldiff.utils.data.workers import Team


class DataLoader(Generic[Sample]):
    """Batches of a data set. Samples on the host are joined there, and uploaded together.

    Each of `num_workers` processes makes whole batches, which arrive in order. A forked worker
    cannot use the device, so if the data set does, the workers take turns in the calling process.
    """

    # A pickle may be older than these.
    timeout: float = 0
    worker_init_fn: Callable[[int], None] | None = None
    multiprocessing_context: Any = None
    prefetch_factor: int | None = None
    persistent_workers = False
    _team: Team | None = None
    _needs_device = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self._is_stream = isinstance(dataset, IterableDataset)
        has_order = bool(shuffle) or sampler is not None
        if num_workers < 0:
            raise ValueError(f"DataLoader: num_workers cannot be negative, but is {num_workers}")
        if timeout < 0 or (prefetch_factor is not None and prefetch_factor < 1):
            raise ValueError("DataLoader: timeout cannot be negative, nor prefetch_factor below 1")
        if self._is_stream and (has_order or batch_sampler is not None):
            raise ValueError("DataLoader: an IterableDataset takes no shuffle and no sampler")
        if shuffle and sampler is not None:
            raise ValueError("DataLoader: sampler is mutually exclusive with shuffle")
        if batch_sampler is not None and (batch_size != 1 or has_order or drop_last):
            raise ValueError(
                "DataLoader: batch_sampler is mutually exclusive with batch_size, shuffle, "
                "sampler and drop_last"
            )
        if batch_size is None and drop_last:
            raise ValueError("DataLoader: batch_size=None is mutually exclusive with drop_last")

        if sampler is None and not self._is_stream:
            ordered = SequentialSampler(dataset)
            sampler = RandomSampler(dataset, generator=generator) if shuffle else ordered
        self.batch_size = batch_size if batch_sampler is None else None
        if self.batch_size is not None:
            source = dataset if sampler is None else sampler
            batch_sampler = BatchSampler(source, self.batch_size, drop_last)
        self.dataset, self.drop_last, self.generator = dataset, drop_last, generator
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.num_workers, self.pin_memory, self.timeout = num_workers, pin_memory, timeout
        self.worker_init_fn, self.multiprocessing_context = worker_init_fn, multiprocessing_context
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )

    def __iter__(self) -> Iterator[Any]:
        return _Pass(self._batches(), self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_team": None}

    def _batches(self) -> Iterator[Any]:
        is_batched = self.batch_sampler is not None
        recipe = Recipe(self.collate_fn, is_batched, self.batch_size, self.drop_last)
        # Whole batches of rows come quicker than any worker could send them.
        is_plain = is_batched and self.collate_fn is default_collate and not self.worker_init_fn
        if is_plain and not self._is_stream and (read_batch := batch_reader(self.dataset)):
            return (read_batch(np.asarray(indices, np.int64)) for indices in self.batch_sampler)
        if self.num_workers:
            return self._from_workers(recipe)
        if self._is_stream:
            return recipe.stream(self.dataset)
        return (recipe.fetch(self.dataset, key) for key in self._order())

    def _from_workers(self, recipe: Recipe) -> Iterator[Any]:
        from cldiff.utils.data.workers import Team  # It imports multiprocessing.

        keys = itertools.repeat(None) if self._is_stream else iter(self._order())
        if (team := self._team) is None or not team.stop.alive:
            count, base = self.num_workers, int(host_generator(self.generator).integers(2**62))
            infos = [WorkerInfo(at, count, base + at, self.dataset) for at in range(count)]
            workers = [Worker(info, recipe, self.worker_init_fn) for info in infos]
            team = Team(workers, self.multiprocessing_context, self._needs_device)
            self._team = team if self.persistent_workers else None
        return self._to_the_end(team, team.batches(keys, self.prefetch_factor or 2, self.timeout))

    def _to_the_end(self, team: Team, batches: Iterator[Any]) -> Iterator[Any]:
        try:
            yield from batches
        finally:
            self._needs_device |= any(post.needs_device for post in team.posts)
            if team is not self._team:
                team.stop()

    def __len__(self) -> int:
        return len(self._order())

    def _order(self) -> Any:
        """Return what has one item for each batch: indices, or a stream's own samples."""
        if self.batch_sampler is not None:
            return self.batch_sampler
        return self.dataset if self._is_stream else self.sampler


class _Pass(Iterator[Any]):
    """One pass over a loader's batches. Its length is the whole pass's, however far it has got."""

    def __init__(self, batches: Iterator[Any], loader: DataLoader[Any]) -> None:
        self._batches, self._loader = batches, loader

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True  # A stream may have no length to ask for.
