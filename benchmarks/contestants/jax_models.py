"""The networks of `benchmarks.models` as JAX functions."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.workloads import weight_source


class Layers:
    """One forward pass. Each layer takes the next parameters, or makes them if none are left."""

    def __init__(self, parameters: list, layout: str) -> None:
        self.parameters, self.taken = parameters, 0
        self.channels_last, self.pools_tiles = layout.startswith("nhwc"), layout == "nhwc-tiles"
        self.channel_axis, self.pixel_axes = (3, (1, 2)) if self.channels_last else (1, (2, 3))
        self.draw = weight_source()

    def take(self, make: Callable[[], np.ndarray]) -> Array:
        """Return the next parameter."""
        if self.taken == len(self.parameters):
            self.parameters.append(make())
        self.taken += 1
        return jnp.asarray(self.parameters[self.taken - 1])

    def vector(self, fill: float, x: Array, axis: int) -> Array:
        """Return a bias or a gain, shaped to run along an axis of `x`."""
        vector = self.take(lambda: np.full(x.shape[axis], fill, np.float32))
        return lax.broadcast_in_dim(vector, x.shape, [axis % x.ndim])

    def linear(self, x: Array, outputs: int) -> Array:
        """Apply nn.Linear."""
        x = x @ self.take(lambda: self.draw((outputs, x.shape[-1])).T)
        return x + self.vector(0, x, -1)

    def flatten_linear(self, images: Array, outputs: int) -> Array:
        """Apply nn.Flatten and nn.Linear, reordering the weights and not the images."""
        sizes = (images.shape[axis] for axis in (self.channel_axis, *self.pixel_axes))
        order = (2, 3, 1, 0) if self.channels_last else (1, 2, 3, 0)
        weight = self.take(lambda: self.draw((outputs, *sizes)).transpose(order))
        x = images.reshape(len(images), -1) @ weight.reshape(-1, outputs)
        return x + self.vector(0, x, -1)

    def convolve(self, x: Array, outputs: int, size: int, stride: int, padding: int) -> Array:
        """Apply nn.Conv2d without a bias."""
        shape = (outputs, x.shape[self.channel_axis], size, size)
        order = (2, 3, 1, 0) if self.channels_last else (0, 1, 2, 3)
        names = ("NHWC", "HWIO", "NHWC") if self.channels_last else ("NCHW", "OIHW", "NCHW")
        filters = self.take(lambda: self.draw(shape).transpose(order))
        pads = [(padding, padding)] * 2
        return lax.conv_general_dilated(x, filters, (stride, stride), pads, dimension_numbers=names)

    def max_pool(self, x: Array) -> Array:
        """Apply nn.MaxPool2d(2)."""
        if self.pools_tiles:
            batch, rows, columns = len(x), x.shape[1] // 2, x.shape[2] // 2
            return (
                x[:, : 2 * rows, : 2 * columns].reshape(batch, rows, 2, columns, 2, -1).max((2, 4))
            )
        window = [2 if axis in self.pixel_axes else 1 for axis in range(4)]
        return lax.reduce_window(x, -math.inf, lax.max, window, window, "VALID")

    def norm(self, x: Array, over: tuple[int, ...] = (-1,), features: int = -1) -> Array:
        """Apply nn.LayerNorm or, given other axes, nn.BatchNorm2d with no running statistics."""
        x = jax.nn.standardize(x, over, epsilon=1e-5)
        return x * self.vector(1, x, features) + self.vector(0, x, features)


def _mlp(layers: Layers, x: Array) -> Array:
    for width in (256, 128):
        x = jax.nn.relu(layers.linear(x, width))
    return layers.linear(x, 10)


def _cnn(layers: Layers, x: Array) -> Array:
    for channels in (32, 64):
        x = layers.convolve(x, channels, size=3, stride=1, padding=0)
        x = layers.max_pool(jax.nn.relu(x + layers.vector(0, x, layers.channel_axis)))
    return layers.linear(jax.nn.relu(layers.flatten_linear(x, 128)), 10)


def _gpt(layers: Layers, tokens: Array) -> Array:
    words = layers.take(lambda: layers.draw((96, 128)))
    x = words[tokens] + layers.take(lambda: layers.draw((128, 128)))
    for _ in range(4):
        parts = jnp.split(layers.linear(layers.norm(x), 3 * 128), 3, axis=-1)
        query, key, value = (part.reshape(*tokens.shape, 4, -1) for part in parts)
        mixed = jax.nn.dot_product_attention(query, key, value, is_causal=True)
        x += layers.linear(mixed.reshape(x.shape), 128)
        x += layers.linear(jax.nn.gelu(layers.linear(layers.norm(x), 512), approximate=True), 128)
    return layers.linear(layers.norm(x), 96).reshape(-1, 96)


def _odd_mlp(layers: Layers, x: Array) -> Array:
    for width in (437, 203):
        x = jax.nn.gelu(layers.norm(layers.linear(x, width)), approximate=False)
    return layers.linear(x, 37)


def _strided_cnn(layers: Layers, x: Array) -> Array:
    for channels, size, stride in ((22, 5, 2), (45, 3, 1), (51, 3, 2)):
        x = layers.convolve(x, channels, size, stride, padding=size // 2)
        x = jax.nn.relu(layers.norm(x, (0, *layers.pixel_axes), layers.channel_axis))
    return layers.linear(x.mean(layers.pixel_axes), 13)


def _mixer(layers: Layers, x: Array) -> Array:
    def dense(x: Array, hidden: int) -> Array:
        return layers.linear(jax.nn.silu(layers.linear(x, hidden)), x.shape[-1])

    x = layers.linear(x, 75)
    for _ in range(3):
        x += dense(layers.norm(x).mT, 91).mT
        x += dense(layers.norm(x), 210)
    return layers.linear(x.mean(1), 11)


FORWARD = {
    "mlp": _mlp,
    "cnn": _cnn,
    "gpt": _gpt,
    "odd-mlp": _odd_mlp,
    "strided-cnn": _strided_cnn,
    "mixer": _mixer,
}
