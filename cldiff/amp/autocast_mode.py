"""Turning autocast on and off in a thread. `ops.casting` says what it does to each operation."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cldiff import cuda
from cldiff.dtypes import DType
from cldiff.ops.casting import converted, is_on_gpu
from cldiff.tape.value import mode

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The places in `mode.autocast` and `mode.low_types`.
_PLACES = {"cpu": 0, "cuda": 1, "gpu": 1}
# Scripts name these, and no tensor here is ever on one.
_ABSENT = ("mps", "xpu")


class _Outer(threading.local):
    """The settings that the open blocks of a thread will put back."""

    def __init__(self) -> None:
        self.settings: list[Any] = []


_outer = _Outer()


class autocast:
    """A block or a function in which products run in a half type, and fragile steps in float32.

    It applies to this thread, and to tensors on one type of device: "cpu" or "cuda". `dtype` is
    bfloat16 on a CPU and float16 on a GPU unless given. `cache_enabled` is only a hint.
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        place = _place_of(device_type)
        dtype = mode.low_types[place] if dtype is None else dtype
        if not isinstance(dtype, DType):
            raise TypeError(f"autocast: dtype must be a dtype, not {type(dtype).__name__}")
        enabled = enabled and is_present("autocast", device_type)
        # As in PyTorch, a GPU's "low" type may be float32, which scripts use to mean none.
        if enabled and not (dtype.is_floating_point if place else dtype.is_half):
            message = f"autocast is disabled: it takes bfloat16 or float16, not {dtype.name}"
            warnings.warn(message, stacklevel=2)
            enabled = False
        self.device, self.fast_dtype, self._enabled = device_type, dtype, bool(enabled)

    def __enter__(self) -> autocast:
        _outer.settings.append((mode.autocast, mode.low_types))
        if self.device not in _ABSENT:
            _choose(_PLACES[self.device], self.fast_dtype, self._enabled)
        return self

    def __exit__(self, *exception: object) -> None:
        mode.autocast, mode.low_types = _outer.settings.pop()

    def __call__(self, function: _Function) -> _Function:
        """Return a function that runs in this block."""

        @functools.wraps(function)
        def within(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        return cast("_Function", within)


def _place_of(device_type: str) -> int:
    if not isinstance(device_type, str):
        raise ValueError(f"device_type must be a string, such as 'cuda', not {device_type!r}")
    if device_type not in (*_PLACES, *_ABSENT):
        raise RuntimeError(f"device_type must be 'cpu' or 'cuda', not {device_type!r}")
    return _PLACES.get(device_type, 1)


def is_present(feature: str, device_type: str) -> bool:
    """Whether there is such a device. If not, warn that a feature is disabled."""
    if not _place_of(device_type) or (device_type not in _ABSENT and cuda.is_available()):
        return True
    warnings.warn(f"{feature} is disabled: no {device_type!r} device is available", stacklevel=3)
    return False


def _choose(place: int, dtype: DType, enabled: bool) -> None:
    active, types = list(mode.autocast or (None, None)), list(mode.low_types)
    active[place], types[place] = dtype if enabled else None, dtype
    mode.autocast, mode.low_types = tuple(active) if any(active) else None, tuple(types)


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast knows this type of device."""
    return device_type in _PLACES


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread has autocast on for a type of device."""
    place = _place_of(device_type)
    return device_type in _PLACES and bool(mode.autocast and mode.autocast[place])


def get_autocast_dtype(device_type: str) -> DType:
    """Return the low type of this thread's autocast, whether that is on or not."""
    return mode.low_types[_place_of(device_type)]


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Turn autocast on or off for this thread. With a flag alone, "cuda" is meant."""
    name, flag = (device_type, enabled) if isinstance(device_type, str) else ("cuda", device_type)
    _choose(_place_of(name), get_autocast_dtype(name), bool(flag))


def set_autocast_dtype(device_type: str, dtype: DType) -> None:
    """Choose the low type of this thread's autocast."""
    _choose(_place_of(device_type), dtype, is_autocast_enabled(device_type))


is_autocast_cpu_enabled = functools.partial(is_autocast_enabled, "cpu")
get_autocast_cpu_dtype = functools.partial(get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = functools.partial(get_autocast_dtype, "cuda")


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """Decorate a `Function`'s forward, so that `custom_bwd` can repeat its autocast.

    Under autocast, `cast_inputs` converts the floating arguments, and turns autocast off within.
    """
    place = _place_of(device_type)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *arguments: Any, **keywords: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        if enabled and cast_inputs is not None:
            given, enabled = (arguments, keywords), False
            arguments, keywords = converted(given, cast_inputs, lambda x: is_on_gpu(x) == place)
        ctx._autocast = autocast(device_type, enabled=enabled)
        with ctx._autocast:
            return fwd(ctx, *arguments, **keywords)

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    """Decorate a `Function`'s backward, so that it runs under the autocast of its forward."""
    _place_of(device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        if not hasattr(ctx, "_autocast"):
            raise RuntimeError("custom_bwd needs custom_fwd on the Function's forward")
        with ctx._autocast:
            return bwd(ctx, *grads)

    return backward
