"""Forward mode on tensors: within a `dual_level`, they carry tangents."""

from __future__ import annotations

import math
import threading
from contextlib import ContextDecorator
from typing import NamedTuple

from cldiff import paths
from cldiff.builder.ops import Op
from cldiff.graph.node import next_serial
from cldiff.ops.arguments import require_tensor
from cldiff.ops.tensor import Tensor
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, constant, mode, recording
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.live import guard, stop_capture
from cldiff.transforms import stretches
from cldiff.transforms.stretches import Stretch, fresh_end, recent_records, without_tangent

__all__ = [
    "UnpackedDualTensor",
    "dual_level",
    "enter_dual_level",
    "exit_dual_level",
    "make_dual",
    "unpack_dual",
]


class UnpackedDualTensor(NamedTuple):
    """What `unpack_dual` returns."""

    primal: Tensor
    tangent: Tensor | None


class _Level:
    """The tangents given so far. The tape carries them, so it is on while the level lasts."""

    def __init__(self) -> None:
        self.start, self.was_recording = next_serial(), mode.recording
        self.capture = regime.capture
        self.tangents: dict[Value, Value] = {}
        # The duals through which no gradient flows, to the primal or to the tangent.
        self.private: set[Value] = set()


class _State(threading.local):
    level: _Level | None = None


_state = _State()


def _is_outside() -> bool:
    return _state.level is None


def enter_dual_level() -> int:
    """Start a level in which tensors can carry tangents, and return its number."""
    if not guard(_is_outside):
        raise RuntimeError("dual levels cannot be nested; nest func.jvp instead")
    _state.level, mode.recording = _Level(), True
    stretches.state.dual_start = _state.level.start
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """End the level, and forget its tangents."""
    mode.recording = _current("exit_dual_level", level).was_recording
    _state.level, stretches.state.dual_start = None, math.inf


class dual_level(ContextDecorator):
    """A block, or a function, in which tensors can carry tangents."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def _current(operation: str, number: int | None) -> _Level:
    if _state.level is None or number not in (None, 0):
        raise RuntimeError(f"{operation}: there is no such dual level; enter one with dual_level()")
    if _state.level.capture is not regime.capture:
        stop_capture("it uses a dual level that was entered outside it")
    return _state.level


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """Return a copy of `tensor` that carries a tangent."""
    require_tensor("make_dual", tensor, tangent)
    current = _current("make_dual", level)
    if not (tensor.dtype.is_floating_point and tangent.dtype.is_floating_point):
        raise ValueError(f"make_dual: expected floats, not {tensor.dtype} and {tangent.dtype}")
    if tensor._shape != tangent._shape:
        raise RuntimeError(
            f"make_dual: the tangent's shape {tangent._shape} is not the tensor's {tensor._shape}"
        )
    if not mode.recording:
        raise RuntimeError("make_dual: no_grad stops tangents; enter it before dual_level")
    primal, direction = unwrap(tensor), unwrap(tangent).cast(tensor.dtype)
    end = fresh_end(primal)
    current.tangents[end] = direction
    if primal.record is direction.record is None:
        current.private.add(end)
    return wrap(end.apply(Op.IDENTITY))


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """Return a tensor without its tangent, and that tangent or None."""
    require_tensor("unpack_dual", tensor)
    if guard(_is_outside):
        return UnpackedDualTensor(tensor, None)
    current = _current("unpack_dual", level)
    with recording(True):
        value = unwrap(tensor)
    stretch = Stretch([value], recent_records([value], current.start, current.tangents))
    duals = [x for x in stretch.ends if x in current.tangents]
    if not stretch.carries_tangents(duals):
        return UnpackedDualTensor(tensor, None)
    is_private = current.private.issuperset(stretch.ends)
    with recording(mode.recording and current.was_recording and not is_private):
        (tangent,) = stretch.push_forward([current.tangents[x] for x in duals], duals)
        tangent = tangent or constant(0, value.dtype, value.shape)
        return UnpackedDualTensor(wrap(without_tangent(value)), wrap(without_tangent(tangent)))


paths.complete(__name__)
