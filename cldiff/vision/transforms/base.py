"""What the transforms share, and the transforms that are made of others."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from cldiff.nn.module import Module
from cldiff.ops.making.generators import host_generator, next_key
from cldiff.ops.tensor import Tensor
from cldiff.tape.regime import regime

Random = np.random.Generator


class _Stream(threading.local):
    def __init__(self) -> None:
        self.random = Random(np.random.PCG64(0))
        self.state: Any = self.random.bit_generator.state


_stream = _Stream()


def draw() -> Random:
    """Return a stream of random numbers, which counts as one draw from the default generator."""
    if regime.capture is not None:
        return host_generator(None)
    # Making a new stream would take longer than most transforms do.
    _stream.state["state"]["state"] = next_key(None) % 2**64
    _stream.random.bit_generator.state = _stream.state
    return _stream.random


def _leaves(sample: Any) -> Iterator[Any]:
    if isinstance(sample, (tuple, list, Mapping)):
        for part in sample.values() if isinstance(sample, Mapping) else sample:
            yield from _leaves(part)
    else:
        yield sample


def _mapped(sample: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(sample, Mapping):
        return {key: _mapped(part, change) for key, part in sample.items()}
    if isinstance(sample, (tuple, list)):
        return getattr(sample, "_make", type(sample))([_mapped(part, change) for part in sample])
    return change(sample)


class Transform(Module):
    """A change to an image. A subclass defines `transform`, and `make_params` if it is random.

    In a sample of several parts, all of Pillow's images change alike, or else the first tensor.
    """

    _takes: tuple[type, ...] = (Image.Image,)

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        vars(self).update(settings, _shown=tuple(settings))

    def make_params(self, flat_inputs: list[Any]) -> Any:
        """Return the random choices for the images of one sample."""
        return {}

    def transform(self, inpt: Any, params: Any) -> Any:
        """Return one changed image."""
        raise NotImplementedError(f"{type(self).__name__} must define transform")

    def forward(self, *inputs: Any) -> Any:
        """Change an image, or the images of a sample."""
        sample = inputs[0] if len(inputs) == 1 else inputs
        if not isinstance(sample, (tuple, list, Mapping)):
            return self.transform(sample, self.make_params([sample]))
        leaves = list(_leaves(sample))
        images = [x for x in leaves if isinstance(x, self._takes)]
        if not (images := images or [x for x in leaves if isinstance(x, Tensor)][:1]):
            raise TypeError(f"{type(self).__name__}: the sample holds no image")
        params, chosen = self.make_params(images), set(map(id, images))
        return _mapped(sample, lambda x: self.transform(x, params) if id(x) in chosen else x)


class Plain(Transform):
    """A transform that calls `_function` with its settings as keywords."""

    _function: Callable[..., Any]

    def transform(self, inpt: Any, params: Any) -> Any:
        """Return one changed image."""
        settings = {name: getattr(self, name) for name in self._shown if name != "p"}
        return self._function(inpt, **settings)


class Sometimes(Transform):
    """A transform that acts with probability `p`."""

    def __init__(self, p: float = 0.5, **settings: Any) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: p must lie from 0 to 1, not {p}")
        super().__init__(**settings, p=p)

    def forward(self, *inputs: Any) -> Any:
        """Change a sample, or leave it."""
        return super().forward(*inputs) if draw().random() < self.p else _chained((), inputs)


def _chained(transforms: Sequence[Callable[..., Any]], inputs: tuple[Any, ...]) -> Any:
    if len(inputs) != 1:
        for transform in transforms:
            inputs = transform(*inputs)
        return inputs
    (sample,) = inputs
    for transform in transforms:
        sample = transform(sample)
    return sample


class Compose(Transform):
    """Applies transforms one after another."""

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        super().__init__()
        self.transforms = transforms

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return self.transforms

    def forward(self, *inputs: Any) -> Any:
        """Change an image, or a sample."""
        return _chained(self._chosen(), inputs)

    def extra_repr(self) -> str:
        """List the transforms."""
        return "" if self._modules else "\n".join(map(repr, self.transforms))


class RandomApply(Compose):
    """Applies all its transforms with probability `p`, and otherwise none."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = p

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return self.transforms if draw().random() < self.p else ()


class RandomChoice(Compose):
    """Applies one of its transforms, chosen evenly or by the weights `p`."""

    def __init__(
        self, transforms: Sequence[Callable[..., Any]], p: Sequence[float] | None = None
    ) -> None:
        super().__init__(transforms)
        self.p = None if p is None else np.divide(p, sum(p))

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return [self.transforms[draw().choice(len(self.transforms), p=self.p)]]


class RandomOrder(Compose):
    """Applies its transforms in a random order."""

    def _chosen(self) -> Sequence[Callable[..., Any]]:
        return [self.transforms[at] for at in draw().permutation(len(self.transforms))]


class Lambda(Transform):
    """Applies a function."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, *inputs: Any) -> Any:
        """Call the function on each input."""
        return self.lambd(inputs[0]) if len(inputs) == 1 else tuple(map(self.lambd, inputs))


class Identity(Transform):
    """Changes nothing."""

    def forward(self, *inputs: Any) -> Any:
        """Return the sample."""
        return _chained((), inputs)
