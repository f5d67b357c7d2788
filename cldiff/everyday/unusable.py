"""Names that libraries import for features of PyTorch's that cldiff lacks.

Most are classes with no instances, so `isinstance` says no, and a call raises.
"""

from __future__ import annotations

from typing import Any, NoReturn

from cldiff.paths import absence

_NAMES = """
    AuxRequest BasePruningMethod BlockMask CPUOffloadPolicy CUDAGraph DTensor DeviceMesh FSDPModule
    FullyShardedDataParallel Future GraphModule Join LnStructured MixedPrecisionPolicy ProcessGroup
    Proxy PyTorchFileReader RandomStructured StreamContext SymInt TorchFunctionMode
    TransformGetItemToIndex _MultiProcessingDataLoaderIter _StridedShard _TensorMeta
    all_gather_into_tensor all_to_all_single all_to_all_single_autograd collect_all
    compute_local_shape_and_global_offset create_block_mask distribute_tensor emit_nvtx fft fft2
    fftn fftshift flex_attention fully_shard get_process_group_ranks graph ifft ifft2 ifftn
    ifftshift implicit_replication irfft irfft2 irfftn rfft rfft2 rfftn save_on_cpu scatter
    wait_tensor
"""


class _Unusable:
    def __new__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(absence(cls.__name__))

    def __class_getitem__(cls, item: Any) -> type:
        return cls


globals().update({name: type(name, (_Unusable,), {}) for name in _NAMES.split()})


class _Description:
    """Libraries make these as they start, in case the feature is used."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...


Partial, Replicate, Shard = (
    type(name, (_Description,), {}) for name in ("Partial", "Replicate", "Shard")
)


class FlopCounterMode(_Description):
    """It cannot be entered, and so has counted nothing."""

    def __enter__(self) -> NoReturn:
        raise NotImplementedError(absence("counting with FlopCounterMode"))

    def __exit__(self, *exception: object) -> None: ...

    def get_flop_counts(self) -> dict[str, Any]:
        """Return no counts."""
        return {}

    def get_total_flops(self) -> int:
        """Return their sum."""
        return 0
