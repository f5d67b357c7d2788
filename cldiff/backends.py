"""Settings that PyTorch scripts make for its own back ends. All but TF32's are only hints here."""

from __future__ import annotations

import contextlib
from types import SimpleNamespace

from cldiff.compiler.target import get_float32_matmul_precision, set_float32_matmul_precision
from cldiff.runtime.cores import allowed_cores

__all__ = ["cuda", "cudnn", "mps"]


def _absent() -> bool:
    return False


def _hint(*arguments: object, **keywords: object) -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


class _Matmul(SimpleNamespace):
    """Two other names for `set_float32_matmul_precision`."""

    @property
    def allow_tf32(self) -> bool:
        return get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        set_float32_matmul_precision("high" if allowed else "highest")

    @property
    def fp32_precision(self) -> str:
        return "tf32" if self.allow_tf32 else "none"

    @fp32_precision.setter
    def fp32_precision(self, name: str) -> None:
        self.allow_tf32 = name == "tf32"


cudnn = SimpleNamespace(
    enabled=True,
    benchmark=False,
    deterministic=False,
    allow_tf32=True,
    conv=SimpleNamespace(fp32_precision="none"),
    flags=_hint,
    is_available=_absent,
    version=lambda: None,
)
cuda = SimpleNamespace(
    matmul=_Matmul(),
    is_built=_absent,
    enable_flash_sdp=_hint,
    enable_math_sdp=_hint,
    enable_mem_efficient_sdp=_hint,
    sdp_kernel=_hint,
)
mps = SimpleNamespace(is_available=_absent, is_built=_absent)
mkl = SimpleNamespace(is_available=_absent)
mkldnn = SimpleNamespace(enabled=False, is_available=_absent)

_hints = SimpleNamespace(threads=len(allowed_cores()), deterministic=False)


def set_num_threads(num: int) -> None:
    """Note a number of threads. It is only a hint: the driver decides how many it uses."""
    if num <= 0:
        raise RuntimeError(f"set_num_threads: expects a positive integer, not {num}")
    _hints.threads = num


def get_num_threads() -> int:
    """Return what `set_num_threads` was given, or else the number of cores allowed."""
    return _hints.threads


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Note the wish. Every operation is deterministic anyway."""
    _hints.deterministic = mode


def are_deterministic_algorithms_enabled() -> bool:
    """Return what `use_deterministic_algorithms` was given."""
    return _hints.deterministic
