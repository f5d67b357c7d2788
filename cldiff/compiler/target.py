"""What the compiler knows about a device. Every vendor-specific capability is decided here."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cldiff.builder.assembly import Assembly, Part, assemble
from cldiff.runtime.buffers import Pool
from cldiff.runtime.building import rounds_correctly
from cldiff.runtime.devices import Device

GPU_GROUP_SIZE = 256
_LEAST_GPU_LOCAL_BYTES = 32 << 10
_MOST_GPU_LOCAL_BYTES = 48 << 10
_MOST_CPU_LOCAL_BYTES = 512 << 10
_MOST_ARGUMENT_BYTES = 4096
# With CLDIFF_TARGET=gpu a processor plans like a large card, so that it tests the same kernels.
_IMITATED_COMPUTE_UNITS = 132
SMALL_WORK_FOR_A_UNIT = 4096
_PRECISIONS = ("highest", "high", "medium")

_precision = "highest"
_single_item_devices: set[Device] = set()
# How many of a device's kinds of tensor cores have failed.
_refusals: dict[Device, int] = {}


class TensorCores(NamedTuple):
    """NVIDIA's instruction for products, and the local memory that its kernels may declare.

    Groups that take `bulk_after` steps or more earn back the setting up of bulk copies; 0 is never.
    """

    instruction: str
    local_bytes: int
    tf32: bool = False
    fewest_products: int = 1 << 26
    bulk_after: int = 0


# Best first, with the compute capabilities that may have each. The driver reports less memory.
_TENSOR_CORES = {
    TensorCores("wgmma", 227 << 10, bulk_after=48): [(9, 0)],
    TensorCores("wgmma", 227 << 10): [(9, 0)],
    TensorCores("mma", 227 << 10): [(9, 0), (10, 0)],
    TensorCores("mma", 163 << 10): [(8, 0), (8, 7)],
    TensorCores("mma", 99 << 10): None,
    TensorCores("mma", 48 << 10): None,
}
_FIRST_WITH_TENSOR_CORES = (8, 0)


@dataclass(frozen=True)
class Target:
    """The limits and abilities that kernels are written for."""

    is_gpu: bool
    compute_units: int
    native_lanes: int
    local_bytes: int
    argument_bytes: int
    largest_buffer: int
    float64: bool
    attributes: str
    # Clang's prefetch takes any address, and its shuffles are not taken apart by the optimiser.
    clang_builtins: bool
    # Whether a vector may run past the end of an array, into the margin that pooled buffers have.
    reads_past_ends: bool
    # PoCL 4 to 6 abort on inline assembly.
    inline_assembly: bool
    tensor_cores: TensorCores | None = None
    # Whether the driver's exp, log and the like are known to be accurate, and alike in all lanes.
    trusted_functions: bool = False
    # OpenCL allows float32 quotients and square roots to be up to 3 ulp off.
    rounds_loosely: bool = False
    # Mesa turns `x * 0` and `0 / x` into 0, even where they are NaN.
    folds_zeros: bool = False
    # Whether kernels may hold NVIDIA's assembly.
    takes_ptx: bool = False
    # PoCL 3's compiler crashes on some kernels that have barriers in several branches.
    fragile_barriers: bool = False
    # Whether one of a GPU's work groups can wait for another, and then see what it wrote.
    orders_groups: bool = False
    # Whether the compiler is known to build the interpreter, and to give it a kernel's bits.
    interprets: bool = False
    # Work on so few elements is over before the next launch. It is summed alike at all sizes.
    small_work: int = 0
    # Whether such work also gives up speed for kernels that suit all sizes. The bits are the same.
    spares_builds: bool = True

    @property
    def group_size(self) -> int:
        """Work items in a group. One size for all kernels lets any of them share a launch."""
        return GPU_GROUP_SIZE if self.is_gpu else 1

    @property
    def outlines(self) -> bool:
        """Whether a kernel only calls a function. PoCL compiles a kernel's own body three times."""
        return self.clang_builtins and not self.is_gpu

    def assemble(self, label: str, parts: Sequence[Part], *, specialise: bool) -> Assembly:
        """Join routines into a kernel, in the form that suits this device's compiler."""
        return assemble(label, parts, self.attributes, specialise=specialise, outline=self.outlines)

    @property
    def lanes(self) -> int:
        """The width of the vectors that kernels use."""
        return 4 if self.is_gpu else 16


def set_float32_matmul_precision(precision: str) -> None:
    """Allow TF32 in matmul and convolution (`"high"`, `"medium"`), or forbid it (`"highest"`).

    It matters on NVIDIA cards with TF32 tensor cores, and applies to work submitted afterwards.
    """
    global _precision
    if precision not in _PRECISIONS:
        raise ValueError(f"the precision must be one of {_PRECISIONS}, not {precision!r}")
    _precision = precision


def get_float32_matmul_precision() -> str:
    """Return what `set_float32_matmul_precision` set; at first, `"highest"`."""
    return _precision


def target_for(device: Device) -> Target:
    """Return the target for a device under the current settings."""
    choice = "cpu" if device in _single_item_devices else os.environ.get("CLDIFF_TARGET", "")
    return _target(device, choice, *settings_for(device.queue.pool), _refusals.get(device, 0))


def settings_for(pool: Pool) -> tuple[bool, bool]:
    """Return what can outdate kernels that work: whether TF32 is allowed, and memory borrowed."""
    return _precision != "highest", pool.has_foreign_buffers


def avoid_tensor_cores(device: Device) -> None:
    """From now on use the next best kind of tensor cores, or none."""
    _refusals[device] = _refusals.get(device, 0) + 1


def avoid_work_groups(device: Device) -> None:
    """From now on use the templates that run one work item a group, which suit any device."""
    _single_item_devices.add(device)


@functools.cache
def _target(
    device: Device, choice: str, allow_tf32: bool, has_foreign_buffers: bool, refusals: int
) -> Target:
    if choice not in ("", "cpu", "gpu"):
        raise ValueError(f"CLDIFF_TARGET must be 'cpu' or 'gpu', not {choice!r}")
    handle = device.handle
    native_lanes = handle.native_vector_width_float
    attributes = []
    release = re.search(r"PoCL (\d+)", handle.platform.version)
    pocl = int(release[1]) if release else 0
    if "Portable Computing Language" in device.platform and device.device_type == "cpu":
        # Without these PoCL calls its built-in functions, and LLVM halves 512-bit vectors.
        attributes = ["flatten", "min_vector_width(512)"] if native_lanes >= 16 else ["flatten"]
    # Other drivers may add local memory of their own to what a kernel declares.
    reserved = 0 if attributes else 1024
    common = Target(
        is_gpu=False,
        compute_units=device.max_compute_units,
        native_lanes=native_lanes,
        local_bytes=min(handle.local_mem_size - reserved, _MOST_CPU_LOCAL_BYTES),
        argument_bytes=min(handle.max_parameter_size, _MOST_ARGUMENT_BYTES),
        largest_buffer=device.queue.pool.largest_buffer,
        float64=device.supports_float64,
        attributes=_attribute_text(attributes),
        clang_builtins=bool(attributes),
        inline_assembly=bool(attributes) and (pocl == 3 or pocl >= 7),
        interprets=bool(attributes) and device.supports_float64,
        reads_past_ends=not has_foreign_buffers,
        rounds_loosely=not rounds_correctly(handle),
        folds_zeros=device.platform in ("rusticl", "Clover", "OpenCLOn12"),
    )
    has_groups = min(device.max_work_item_sizes[0], device.max_work_group_size) >= GPU_GROUP_SIZE
    has_groups &= handle.local_mem_size >= _LEAST_GPU_LOCAL_BYTES
    if (choice or device.device_type) == "cpu" or not has_groups:
        return common
    if device.device_type == "cpu":
        units, local_bytes = _IMITATED_COMPUTE_UNITS, _LEAST_GPU_LOCAL_BYTES
        if pocl > 3:
            # Its default method gives wrong sums where several branches have barriers.
            os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")
    else:
        units, local_bytes = common.compute_units, min(handle.local_mem_size, _MOST_GPU_LOCAL_BYTES)
        attributes.append(f"reqd_work_group_size({GPU_GROUP_SIZE}, 1, 1)")
    # PoCL offers this query on NVIDIA's cards too, but has another compiler and other functions.
    is_nvidia = not pocl and "cl_nv_device_attribute_query" in handle.extensions
    return dataclasses.replace(
        common,
        is_gpu=True,
        reads_past_ends=False,
        compute_units=units,
        local_bytes=local_bytes,
        attributes=_attribute_text(attributes),
        tensor_cores=_tensor_cores(device, allow_tf32, refusals) if is_nvidia else None,
        orders_groups=is_nvidia and handle.compute_capability_major_nv >= 7,
        # PoCL's other method of compiling barriers gets it wrong.
        interprets=(is_nvidia or (common.interprets and pocl <= 3)) and device.supports_float64,
        trusted_functions=is_nvidia,
        takes_ptx=is_nvidia,
        small_work=0 if device.device_type == "cpu" else SMALL_WORK_FOR_A_UNIT * units,
        fragile_barriers=0 < pocl <= 3,
    )


def _tensor_cores(device: Device, allow_tf32: bool, refusals: int) -> TensorCores | None:
    handle = device.handle
    capability = handle.compute_capability_major_nv, handle.compute_capability_minor_nv
    kinds = [kind for kind, cards in _TENSOR_CORES.items() if not cards or capability in cards]
    if capability < _FIRST_WITH_TENSOR_CORES or refusals >= len(kinds):
        return None
    return kinds[refusals]._replace(tf32=allow_tf32)


def _attribute_text(attributes: list[str]) -> str:
    return f"__attribute__(({', '.join(attributes)}))" if attributes else ""
