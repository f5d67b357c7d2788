"""Sharing a data set among processes."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sized

import numpy as np

from cldiff.distributed import get_rank, get_world_size
from cldiff.utils.data.samplers import Sampler

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """One process's share of the indices. Call `set_epoch` before each epoch for a new order.

    The shares are made equal by repeating the first indices, or with `drop_last` by cutting.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = (
            get_world_size() if num_replicas is None else operator.index(num_replicas)
        )
        self.rank = get_rank() if rank is None else operator.index(rank)
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"rank must be from 0 to {self.num_replicas - 1}, not {self.rank}")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0
        whole, rest = divmod(len(dataset), self.num_replicas)
        self.num_samples = whole + (rest > 0 and not drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass, which is the same in every process."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            # NumPy promises this generator's stream across versions, so machines cannot disagree.
            np.random.RandomState((int(self.seed) + int(self.epoch)) % 2**32).shuffle(order)
        return iter(np.resize(order, self.total_size)[self.rank :: self.num_replicas].tolist())

    def __len__(self) -> int:
        return self.num_samples
