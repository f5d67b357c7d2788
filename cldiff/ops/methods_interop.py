"""The methods of Tensor that concern its device memory."""

from cldiff.ops import interop
from cldiff.tensors.core import TensorCore


class InteropMethods(TensorCore):
    """The methods of Tensor that concern its device memory."""

    __slots__ = ()
    compute = interop.compute
    device_buffer = interop.device_buffer
    fusion_barrier = interop.fusion_barrier
    to_pyopencl = interop.to_pyopencl
