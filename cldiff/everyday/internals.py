"""Private names and annotations of PyTorch's that its users import all the same."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlparse as urlparse

from cldiff.dtypes import DType
from cldiff.dtypes import Number as Number
from cldiff.nn import functional as F
from cldiff.nn.compiled import CompiledModule
from cldiff.nn.hooks import HookHandle
from cldiff.nn.layers import containers, convolution, losses, normalization
from cldiff.nn.state import _EXTRA, IncompatibleKeys
from cldiff.ops.making.conversion import sorted_targets
from cldiff.ops.options import DeviceLike, Sizes, UnsupportedDType
from cldiff.optim.optimizer import Parameters
from cldiff.runtime import devices
from cldiff.utils.data import loader

_ConvTransposeNd = convolution._Transposed
_NormBase = normalization._ChannelNorm
_BatchNorm, _InstanceNorm = normalization._BatchNorm, normalization._InstanceNorm
_IncompatibleKeys = IncompatibleKeys
_Loss = losses._Loss
RemovableHandle = HookHandle
OptimizedModule, _BaseDataLoaderIter = CompiledModule, loader._Pass
_EXTRA_STATE_KEY_SUFFIX = _EXTRA
_collate_fn_t = Callable[[list[Any]], Any]
_DEFAULT_SPARSE_BLOCK_SIZE = 128

complex64, complex128 = cfloat, cdouble = [*map(UnsupportedDType, ("complex64", "complex128"))]
complex32 = UnsupportedDType("complex32")
uint16, uint32, uint64 = map(UnsupportedDType, ("uint16", "uint32", "uint64"))
float8_e4m3fn, float8_e5m2 = map(UnsupportedDType, ("float8_e4m3fn", "float8_e5m2"))
Device, ParamsT, _dtype = DeviceLike, Parameters, DType
_size = _size_any_t = _size_1_t = _size_2_t = _size_3_t = _size_4_t = Sizes
# An optimizer's default for a setting that its caller must give.
required = object()


class _EveryConvolution(type):
    def __instancecheck__(cls, instance: object) -> bool:
        is_any = cls is _ConvNd and isinstance(instance, convolution._Convolution)
        return is_any or super().__instancecheck__(instance)


class _ConvNd(convolution._Convolution, metaclass=_EveryConvolution):
    """The base of a convolution whose subclass gives `forward`, with PyTorch's arguments."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        transposed: bool,
        output_padding: tuple[int, ...],
        *others: Any,
        **options: Any,
    ) -> None:
        vars(self).update(_rank=len(kernel_size), transposed=transposed)
        geometry = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *geometry, *others, **options)
        self.output_padding = output_padding


class _WeightedLoss(_Loss):
    def __init__(
        self,
        weight: Any = None,
        size_average: Any = None,
        reduce: Any = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction, weight=weight)


def _ntuple(count: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda given: tuple(given) if isinstance(given, Iterable) else (given,) * count


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Take a prefix such as `"module."` off the keys that have it."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)


def _parse_to(*targets: Any, device: Any = None, dtype: Any = None, **rest: Any) -> tuple[Any, ...]:
    device, dtype, switches = sorted_targets(targets, device, dtype)
    non_blocking = switches[0] if switches else rest.get("non_blocking", False)
    named = None if device is None else devices.Device(device)
    return named, dtype, non_blocking, rest.get("memory_format")


def get_device_states(*tensors: Any) -> tuple[list[int], list[Any]]:
    """Return no states: every device draws from the generator of `get_rng_state`."""
    return [], []


def set_device_states(devices: Any, states: Any, *, device_type: str | None = None) -> None:
    """Accept what `get_device_states` returned."""


def _get_clones(module: Any, N: int) -> containers.ModuleList:
    return containers.ModuleList(copy.deepcopy(module) for _ in range(N))


def _get_activation_fn(activation: str) -> Callable[..., Any]:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation should be 'relu' or 'gelu', not {activation!r}")
    return getattr(F, activation)
