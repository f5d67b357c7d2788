"""The orders in which a loader visits a data set."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from cldiff.graph.host import Array
from cldiff.ops.making.generators import Generator, host_generator

Key = TypeVar("Key", covariant=True)

_DRAWS_AT_ONCE = 4096


def _positive(name: str, count: Any) -> int:
    if not hasattr(count, "__index__") or isinstance(count, bool) or operator.index(count) <= 0:
        raise ValueError(f"{name} should be a positive integer, not {count!r}")
    return operator.index(count)


def _as_needed(draw: Callable[[int], Array], count: int) -> Iterator[int]:
    """Yield `count` independent draws, which may be more than memory holds."""
    for done in range(0, count, _DRAWS_AT_ONCE):
        yield from draw(min(count - done, _DRAWS_AT_ONCE)).tolist()


class Sampler(Generic[Key]):
    """An order of indices. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[Key]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a new random order on each pass."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        count = _positive("num_samples", len(data_source) if num_samples is None else num_samples)
        self._num_samples = None if num_samples is None else count

    @property
    def num_samples(self) -> int:
        """The number of indices in a pass."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        random, size = host_generator(self.generator), len(self.data_source)
        if self.replacement:
            return _as_needed(lambda count: random.integers(size, size=count), self.num_samples)
        passes = (random.permutation(size).tolist() for _ in range(-(-len(self) // size)))
        return itertools.islice(itertools.chain.from_iterable(passes), len(self))

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """Some indices, in a new random order on each pass."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        keys = self.indices.tolist() if hasattr(self.indices, "tolist") else self.indices
        order = host_generator(self.generator).permutation(len(keys))
        return map(keys.__getitem__, order.tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to their weights."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = np.asarray(weights, np.float64)
        self.num_samples = _positive("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator
        if self.weights.ndim != 1:
            raise ValueError(f"the weights should be a vector, not shape {self.weights.shape}")

    def __iter__(self) -> Iterator[int]:
        random, weights = host_generator(self.generator), np.asarray(self.weights, np.float64)
        if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise ValueError("the weights should be finite, not negative, and not all zero")
        weights = weights / weights.max()  # Their sum could overflow.
        if not self.replacement:
            chosen = random.choice(len(weights), len(self), False, weights / weights.sum())
            return iter(chosen.tolist())
        totals = weights.cumsum()
        bounds = totals / totals[-1]
        return _as_needed(
            lambda count: bounds.searchsorted(random.random(count), "right"), self.num_samples
        )

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = _positive("batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)
        fewest = self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(indices, self.batch_size))) >= fewest:
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)
