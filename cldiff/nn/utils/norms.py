"""Weights that are computed from other parameters by a norm, as modules that do the arithmetic."""

from __future__ import annotations

from cldiff.autograd.modes import no_grad
from cldiff.nn.functional.distances import normalize
from cldiff.nn.layers.convolution import _Transposed
from cldiff.nn.module import Module
from cldiff.ops.tensor import Tensor


class WeightNorm(Module):
    """A length for each slice along `dim` times a direction. None or -1 means one length."""

    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def _lengths(self, weight: Tensor) -> Tensor:
        if self.dim == -1:
            return weight.norm()
        others = [axis for axis in range(weight.ndim) if axis != range(weight.ndim)[self.dim]]
        return weight.norm(2, others, keepdim=True) if others else weight.abs()

    def forward(self, lengths: Tensor, directions: Tensor) -> Tensor:
        """Return the weight."""
        return directions * (lengths / self._lengths(directions))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lengths and the directions."""
        return self._lengths(weight), weight


class SpectralNorm(Module):
    """Divides a weight by its largest singular value, which power iteration estimates."""

    def __init__(self, layer: Module, iterations: int, eps: float, dim: int | None) -> None:
        super().__init__()
        if iterations <= 0:
            raise ValueError(
                f"spectral_norm: n_power_iterations must be positive, not {iterations}"
            )
        self.n_power_iterations, self.eps = iterations, eps
        self.dim = int(isinstance(layer, _Transposed)) if dim is None else dim

    def matrix(self, weight: Tensor) -> Tensor:
        """Return the weight with a row for each output."""
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def unit(self, vector: Tensor) -> Tensor:
        """Return a vector's direction."""
        return normalize(vector, dim=0, eps=self.eps)

    def first_guesses(self, weight: Tensor) -> list[Tensor]:
        """Return random left and right singular vectors."""
        return [self.unit(weight.new_empty(size).normal_()) for size in self.matrix(weight).shape]

    @no_grad()
    def improve(self, matrix: Tensor, left: Tensor, right: Tensor, iterations: int) -> None:
        """Move two vectors towards the first singular vectors, starting from `right`."""
        for _ in range(iterations):
            left.copy_(self.unit(matrix @ right))
            right.copy_(self.unit(left @ matrix))

    def divided(self, weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """Return the weight over the singular value that two vectors imply."""
        return weight / left.dot(self.matrix(weight) @ right)

    def forward(self, weight: Tensor) -> Tensor:
        """Return the weight. In training, first improve the buffers `_u` and `_v`."""
        if weight.ndim == 1:
            return self.unit(weight)
        if self.training:
            self.improve(self.matrix(weight), self._u, self._v, self.n_power_iterations)
        return self.divided(weight, self._u, self._v)
