"""The networks, written once for any library that is spelled like PyTorch."""

import itertools
from collections.abc import Callable
from typing import Any

Library = Any  # the module cldiff or the module torch
Module = Any
Tensor = Any


def compose(library: Library, function: Callable[..., Tensor], *layers: Module) -> Module:
    """Return a module that owns `layers` and computes `function(x, *layers)`."""
    base: Any = library.nn.Module

    class Composed(base):
        def __init__(self) -> None:
            super().__init__()
            self.layers = library.nn.ModuleList(layers)

        def forward(self, x: Tensor) -> Tensor:
            return function(x, *self.layers)

    return Composed()


def residual(library: Library, *layers: Module) -> Module:
    """Return a module that adds the result of a sequence of layers to its input."""
    return compose(library, lambda x, branch: x + branch(x), library.nn.Sequential(*layers))


def mlp(library: Library) -> Module:
    """784-256-128-10, with ReLU."""
    nn = library.nn
    return nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def cnn(library: Library) -> Module:
    """Two 3x3 convolutions, each with ReLU and pooling, then 1600-128-10."""
    nn = library.nn
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1600, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def gpt(
    library: Library,
    depth: int = 4,
    width: int = 128,
    heads: int = 4,
    context: int = 128,
    vocabulary: int = 96,
) -> Module:
    """Pre-norm transformer blocks with causal heads; one row of logits a token."""
    nn, F = library.nn, library.nn.functional

    def embed(tokens: Tensor, words: Module, positions: Module) -> Tensor:
        return words(tokens) + positions.weight

    def attend(x: Tensor, project: Module) -> Tensor:
        batch, length, _ = x.shape
        parts = project(x).split(width, dim=2)
        query, key, value = (part.view(batch, length, heads, -1).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return mixed.transpose(1, 2).reshape(batch, length, width)

    def block() -> Module:
        attention = compose(library, attend, nn.Linear(width, 3 * width)), nn.Linear(width, width)
        dense = nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        return nn.Sequential(
            residual(library, nn.LayerNorm(width), *attention),
            residual(library, nn.LayerNorm(width), *dense),
        )

    return nn.Sequential(
        compose(library, embed, nn.Embedding(vocabulary, width), nn.Embedding(context, width)),
        *(block() for _ in range(depth)),
        *(nn.LayerNorm(width), nn.Linear(width, vocabulary), nn.Flatten(0, 1)),
    )


def gpt_10m(library: Library) -> Module:
    """Six blocks of width 384 with 6 heads, context 256 and vocabulary 65."""
    return gpt(library, depth=6, width=384, heads=6, context=256, vocabulary=65)


def resnet18(library: Library) -> Module:
    """ResNet-18 for small images: a 3x3 stem with no pooling, and 10 classes."""
    nn = library.nn

    def normed(inputs: int, outputs: int, size: int, stride: int = 1) -> Module:
        convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    def block(inputs: int, outputs: int) -> Module:
        stride = outputs // inputs
        first, second = normed(inputs, outputs, 3, stride), normed(outputs, outputs, 3)
        shortcut = normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        branches = nn.Sequential(first, nn.ReLU(), second), shortcut
        return compose(library, lambda x, long, short: (long(x) + short(x)).relu(), *branches)

    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    return nn.Sequential(
        *(normed(3, 64, 3), nn.ReLU()),
        *itertools.starmap(block, itertools.pairwise(widths)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)),
    )


def odd_mlp(library: Library) -> Module:
    """311-437-203-37, with LayerNorm and exact GELU."""
    nn = library.nn
    return nn.Sequential(
        *(nn.Linear(311, 437), nn.LayerNorm(437), nn.GELU()),
        *(nn.Linear(437, 203), nn.LayerNorm(203), nn.GELU()),
        nn.Linear(203, 37),
    )


def strided_cnn(library: Library) -> Module:
    """Three padded convolutions with BatchNorm, two of them strided, on colour images."""
    nn = library.nn

    def stage(inputs: int, outputs: int, size: int, stride: int) -> Module:
        convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(
        *(stage(3, 22, 5, 2), stage(22, 45, 3, 1), stage(45, 51, 3, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(51, 13)),
    )


def mixer(library: Library) -> Module:
    """Three MLP-Mixer blocks on 49 tokens of width 75."""
    nn = library.nn
    tokens, width = 49, 75

    def dense(size: int, hidden: int) -> Module:
        return nn.Sequential(nn.Linear(size, hidden), nn.SiLU(), nn.Linear(hidden, size))

    def across_tokens(x: Tensor, layer: Module) -> Tensor:
        return layer(x.transpose(1, 2)).transpose(1, 2)

    def block() -> Module:
        token_mixing = compose(library, across_tokens, dense(tokens, 91))
        return nn.Sequential(
            residual(library, nn.LayerNorm(width), token_mixing),
            residual(library, nn.LayerNorm(width), dense(width, 210)),
        )

    return nn.Sequential(
        nn.Linear(27, width),
        *(block() for _ in range(3)),
        compose(library, lambda x, head: head(x.mean(1)), nn.Linear(width, 11)),
    )


def chain(library: Library, x: Tensor, y: Tensor) -> Tensor:
    """Sum a chain of elementwise functions. `jax.numpy` also serves as the library."""
    upper = library.maximum(library.tanh(x) * library.exp(-y), library.log(y))
    lower = library.minimum(library.sqrt(x), library.abs(y - x))
    return (upper + lower).sum()
