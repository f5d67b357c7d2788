"""The loader, which serves a data set in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import numpy as np

from cldiff.ops.making.generators import Generator
from cldiff.utils.data.collation import batch_reader, default_collate, default_convert
from cldiff.utils.data.datasets import IterableDataset, Sample
from cldiff.utils.data.samplers import BatchSampler, RandomSampler, SequentialSampler


class DataLoader(Generic[Sample]):
    """Batches of a data set. Samples on the host are joined there, and uploaded together.

    Loading happens in the calling process, since a driver does not survive a fork. So
    `num_workers`, the settings of workers and `pin_memory` are only hints.
    """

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
        self.num_workers, self.pin_memory = num_workers, pin_memory
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )

    def __iter__(self) -> Iterator[Any]:
        return _Pass(self._batches(), self)

    def _batches(self) -> Iterator[Any]:
        if self._is_stream:
            return map(self.collate_fn, self._order())
        if self.batch_sampler is None:
            return (self.collate_fn(self.dataset[index]) for index in self.sampler)
        if self.collate_fn is default_collate and (read_batch := batch_reader(self.dataset)):
            return (read_batch(np.asarray(indices, np.int64)) for indices in self.batch_sampler)
        return map(self.collate_fn, map(self._samples, self.batch_sampler))

    def __len__(self) -> int:
        return len(self._order())

    def _order(self) -> Any:
        """Return what has one item for each batch: indices, or a stream's own samples."""
        if self.batch_sampler is not None:
            return self.batch_sampler
        return self.dataset if self._is_stream else self.sampler

    def _samples(self, indices: list[Any]) -> Any:
        if read_many := getattr(self.dataset, "__getitems__", None):
            return read_many(indices)
        return [self.dataset[index] for index in indices]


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


def get_worker_info() -> None:
    """Return None, as PyTorch does in the main process: there are no workers."""
    return None
