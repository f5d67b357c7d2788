"""The state of random numbers: a seed and a count of draws, from which each draw's key follows."""

from __future__ import annotations

import functools
import operator
import os
import struct
from typing import TYPE_CHECKING

import numpy as np

from cldiff import dtypes
from cldiff.dtypes import Shape
from cldiff.execution.pending import read
from cldiff.ops.options import DeviceLike, hosted
from cldiff.runtime.devices import Device, find_device, get_default_device
from cldiff.runtime.exclusion import lock
from cldiff.tape.primitives import random_bits
from cldiff.tape.regime import regime
from cldiff.tape.value import Value
from cldiff.tensors.core import TensorCore, unwrap, wrap
from cldiff.tensors.live import advance, current, guard, live, number_value, stop_capture

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_WORD = 1 << 64
_BITS = _WORD - 1
_STATE = struct.Struct("<QQ")
_UNSEEDED = 67280421310721
_ON_THE_HOST = "it uses a random generator's state on the host"


def _mixed(word: int) -> int:
    """Scramble 64 bits, as SplitMix64 does."""
    word = (word + 0x9E3779B97F4A7C15) & _BITS
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _BITS
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _BITS
    return word ^ word >> 31


_mixed_seed = functools.lru_cache(maxsize=16)(_mixed)


class Generator:
    """A stream of random numbers. It serves every device, with the same bits on each."""

    def __init__(self, device: DeviceLike = None) -> None:
        self._device = device
        self._state = {"seed": _UNSEEDED, "draws": 0}
        self._restart(_UNSEEDED, 0)

    @property
    def device(self) -> Device:
        """The device that was named when the generator was made, else the default."""
        return get_default_device() if self._device is None else find_device(self._device)

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream that a seed names."""
        seed = operator.index(seed)
        if not -_WORD // 2 <= seed < _WORD:
            raise ValueError(f"manual_seed: the seed {seed} does not fit in 64 bits")
        return self._restart(seed % _WORD, 0)

    def seed(self) -> int:
        """Start an unpredictable stream, and return its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        """Return the seed of the stream."""
        return int(guard(lambda: self._state["seed"]))

    def get_state(self) -> Tensor:
        """Return the place in the stream, as a tensor of bytes."""
        stop_capture(_ON_THE_HOST)
        packed = _STATE.pack(self._state["seed"], self._state["draws"])
        return wrap(hosted(np.frombuffer(packed, np.uint8).copy()))

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to a place that `get_state` returned."""
        if not isinstance(new_state, TensorCore) or new_state.dtype is not dtypes.uint8:
            raise TypeError("set_state: the state must be a uint8 tensor from get_state()")
        if new_state._shape != (_STATE.size,):
            raise RuntimeError(
                f"set_state: expected {_STATE.size} bytes from cldiff's get_state(), "
                f"not shape {new_state._shape}"
            )
        return self._restart(*_STATE.unpack(read(unwrap(new_state)).tobytes()))

    def _restart(self, seed: int, draws: int) -> Generator:
        stop_capture(_ON_THE_HOST)
        self._state.update(seed=seed, draws=draws)
        return self


default_generator = Generator()
default_generator.seed()


def next_key(generator: Generator | None) -> int:
    """Count one draw, and return its 64-bit key. In a capture, each replay gets a new one."""
    state = (generator or default_generator)._state
    with lock:
        count = advance(state, "draws")
    return live(lambda: _mixed(_mixed_seed(state["seed"]) + count()) - _WORD // 2)


def draw_key(generator: Generator | None) -> Value:
    """Count one draw, and return its key as a value."""
    key = number_value(next_key(generator), dtypes.int64)
    return key if regime.batch is None else regime.batch.random_key(key)


def draw_bits(shape: Shape, generator: Generator | None) -> Value:
    """Return 32 random bits, as int32, for each element."""
    return random_bits(draw_key(generator), shape)


def host_generator(generator: Generator | None) -> np.random.Generator:
    """Count one draw, and return a stream of its own for choices that Python makes."""
    stop_capture(_ON_THE_HOST)
    if regime.batch is not None:
        regime.batch.draw_on_host()
    return np.random.default_rng(current(next_key(generator)) % _WORD)


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, and return it."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed the default generator unpredictably, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """Return the default generator's seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """Return the default generator's state."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restore the default generator's state."""
    default_generator.set_state(new_state)
