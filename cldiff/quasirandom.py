"""Points that fill the unit cube more evenly than random ones, from SciPy."""

from __future__ import annotations

import warnings

from scipy.stats import qmc

import cldiff
from cldiff import Tensor
from cldiff.dtypes import DType
from cldiff.ops.making.generators import host_generator

__all__ = ["SobolEngine"]


class SobolEngine:
    """Sobol's sequence. Without a `seed`, its scrambling follows the default generator."""

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        source = host_generator(None) if scramble and seed is None else seed
        self._sequence = qmc.Sobol(dimension, scramble=scramble, seed=source)

    def draw(self, n: int = 1, *, dtype: DType | None = None) -> Tensor:
        """Return the next `n` points, one in each row."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The balance properties")  # PyTorch takes any count.
            points = self._sequence.random(n)
        return cldiff.tensor(points, dtype=dtype or cldiff.get_default_dtype())

    def draw_base2(self, m: int, *, dtype: DType | None = None) -> Tensor:
        """Return the next `2 ** m` points."""
        return self.draw(2**m, dtype=dtype)

    def reset(self) -> SobolEngine:
        """Go back to the first point."""
        self._sequence.reset()
        return self

    def fast_forward(self, n: int) -> SobolEngine:
        """Skip `n` points."""
        self.draw(n)
        return self
