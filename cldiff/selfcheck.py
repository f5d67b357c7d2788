"""`python -m cldiff check`: each kernel template on each device, against NumPy."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import cldiff
from cldiff import errors
from cldiff.compiler.target import target_for
from cldiff.execution.renting import renting_for
from cldiff.execution.submission import interpreting
from cldiff.graph.host import Array, limits
from cldiff.nn import functional
from cldiff.runtime import advice
from cldiff.runtime.building import build_problem
from cldiff.runtime.cores import allowed_cores
from cldiff.runtime.devices import Device, devices

_TOLERANCE = 1e-5
# On a processor, attention has its own kernel only with a head for each core.
_HEADS = max(len(allowed_cores()), 2)
_NARROW = (cldiff.float16, cldiff.bfloat16, cldiff.int8, cldiff.int16)
_SETTINGS = ("CLDIFF_", "POCL_", "OCL_ICD_", "RUSTICL_")


class Case(NamedTuple):
    """A computation on inputs of these shapes. NumPy runs `reference`, or else the same code."""

    name: str
    shapes: Sequence[tuple[int, ...]]
    compute: Callable[..., Any]
    reference: Callable[..., Any] | None = None


def _softmax(x: Array) -> Any:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _convolve(images: Array, weight: Array) -> Any:
    windows = sliding_window_view(np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight)


def _rows_of(keys: Any) -> Any:
    """Return positions below 6 that repeat."""
    return (keys > 0) * 3 + (keys > 1) * 2 + (keys < -1)


def _add_at(base: Array, keys: Array, source: Array) -> Array:
    np.add.at(base, _rows_of(keys), source)
    return base


def _replayed(x: Any) -> Any:
    function = cldiff.compile(lambda x, scale: x * scale + 1)
    return function(function(x, 2.0), 3.0)


def _stored_narrow(x: Any) -> Any:
    return sum(cldiff.fusion_barrier((x * 16).to(dtype)).float() for dtype in _NARROW)


CASES = (
    Case(
        "elementwise",
        [(7, 37), (37,)],
        lambda x, y: (x.exp() + y.sin()).tanh() / (x * x + 1).sqrt(),
        lambda x, y: np.tanh(np.exp(x) + np.sin(y)) / np.sqrt(x * x + 1),
    ),
    Case("views", [(9, 37), (17, 4)], lambda x, y: x.T[3::2, 1:5] + y),
    Case("row sums", [(5, 301)], lambda x: x.sum(1)),
    Case("column sums", [(301, 19)], lambda x: x.sum(0)),
    Case("split sum", [(70_001,)], lambda x: (x * x).sum()),
    Case("softmax", [(6, 45)], lambda x: x.softmax(-1), _softmax),
    Case("argmax", [(4, 77)], lambda x: x.argmax(1)),
    Case("matmul", [(37, 29), (29, 41)], lambda x, y: x @ y),
    Case("batched matmul", [(2, 9, 19), (2, 21, 19)], lambda x, y: x @ y.swapaxes(1, 2)),
    Case("split matmul", [(4100, 3), (4100, 5)], lambda x, y: x.T @ y),
    Case(
        "convolution",
        [(2, 3, 6, 7), (5, 3, 3, 3)],
        lambda images, weight: functional.conv2d(images, weight, padding=1),
        _convolve,
    ),
    Case(
        "attention",
        [(_HEADS, 19, 5), (_HEADS, 21, 5), (_HEADS, 21, 3)],
        functional.scaled_dot_product_attention,
        lambda query, key, value: _softmax(query @ key.swapaxes(1, 2) / 5**0.5) @ value,
    ),
    Case("scan", [(3, 300)], lambda x: x.cumsum(1)),
    Case("sort", [(2, 13)], lambda x: x.sort(1).values, lambda x: np.sort(x, 1)),
    Case("gather", [(6, 19), (23,)], lambda x, keys: x[_rows_of(keys)]),
    Case(
        "scatter",
        [(6, 19), (23,), (23, 19)],
        lambda base, keys, source: base.index_add(0, _rows_of(keys), source),
        _add_at,
    ),
    Case(
        "narrow types",
        [(7, 37)],
        _stored_narrow,
        lambda x: sum((x * 16).astype(dtype.numpy).astype(x.dtype) for dtype in _NARROW),
    ),
    Case("replay", [(35,)], _replayed, lambda x: (x * 2 + 1) * 3 + 1),
)


@limits.zeroed()
def problems(device: Device, cases: Sequence[Case] = CASES) -> dict[str, str | None]:
    """Run the cases on a device. Return, by name, what went wrong with each, or None."""
    generator = np.random.default_rng(0)
    found: dict[str, str | None] = {case.name: None for case in cases}
    started = []
    for case in cases:
        arrays = [generator.standard_normal(shape, np.float32) for shape in case.shapes]
        expected = (case.reference or case.compute)(*(x.astype(np.float64) for x in arrays))
        with _noting_errors(found, case):
            result = case.compute(*(cldiff.tensor(x, device=device) for x in arrays))
            started.append((case, result, expected))
    # One program builds quickest. If it fails, the reads below find which kernel is to blame.
    with contextlib.suppress(errors.OpenCLError):
        cldiff.synchronize()
    while started:
        case, result, expected = started.pop()
        with _noting_errors(found, case):
            error = np.abs(result.numpy() - expected).max() / np.abs(expected).max()
            if not error <= _TOLERANCE:
                found[case.name] = f"wrong values (relative error {error:.3g})"
    return found


@contextlib.contextmanager
def _noting_errors(found: dict[str, str | None], case: Case) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        found[case.name] = f"{type(error).__name__}: {error}"


def _tensor_core_problem(device: Device) -> str | None:
    """Multiply matrices that are large enough for tensor cores, and whose product is exact."""
    numbers = np.random.default_rng(0).integers(-1, 2, (512, 256)).astype(np.float32)
    x = cldiff.tensor(numbers, dtype=cldiff.bfloat16, device=device)
    is_right = np.array_equal((x @ x.T).float().numpy(), numbers @ numbers.T)
    return None if is_right else "a product is wrong"


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} (not installed)"


def _check_device(device: Device) -> bool:
    handle, start = device.handle, time.perf_counter()
    print(f"\n{device}: {device.name}")
    print(f"  platform: {handle.platform.version.strip()}")
    print(f"  driver: {device.driver_version}, {handle.version.strip()}")
    print(
        f"  limits: {device.memory >> 20} MiB, buffers of {handle.max_mem_alloc_size >> 20} MiB, "
        f"{handle.local_mem_size >> 10} KiB local, groups of {device.max_work_group_size}",
        flush=True,  # A driver that ends the process must not take these lines with it.
    )
    with interpreting("never"):
        found = problems(device)
    if renting_for(device.queue, target_for(device)):
        with interpreting("always"):
            wrong = [f"{name}: {problem}" for name, problem in problems(device).items() if problem]
        found["interpreter"] = "; ".join(wrong) or None
    if target_for(device).tensor_cores:
        found["tensor cores"] = _tensor_core_problem(device)
    for name, problem in found.items():
        print(f"  {name:<16}{'ok' if problem is None else f'FAILED: {problem}'}")
    templates = "GPU" if target_for(device).is_gpu else "CPU"
    if cores := target_for(device).tensor_cores:
        templates = f"{cores.instruction} and {templates}"
    print(f"  {templates} templates, {time.perf_counter() - start:.1f} s")
    return not any(found.values())


def _devices_that_build() -> list[Device]:
    working = []
    for device in devices():
        if problem := build_problem(device.handle, try_again=True):
            print(f"\nSkipping {problem}")
        else:
            working.append(device)
    if not working:
        raise errors.DeviceNotFound(f"No usable OpenCL device was found. {advice.driver()}")
    return working


def main() -> int:
    """Print a report fit for a bug ticket. Return 0 if every device passed, and else 1."""
    print(", ".join(map(_version, ("cldiff", "pyopencl", "numpy"))))
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for name in sorted(name for name in os.environ if name.startswith(_SETTINGS)):
        print(f"{name}={os.environ[name]}")
    try:
        failed = [str(device) for device in _devices_that_build() if not _check_device(device)]
    except (errors.OpenCLError, ValueError) as error:
        print(f"\n{error}")
        return 1
    print(f"\nFailed on {', '.join(failed)}." if failed else "\nEvery device passed.")
    return int(bool(failed))
