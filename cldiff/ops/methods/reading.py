"""The methods of Tensor that describe it or hand out its elements."""

from cldiff.ops import copying, inspection, interop
from cldiff.ops.making import dlpack
from cldiff.tensors.core import TensorCore


class ReadingMethods(TensorCore):
    """Sizes and properties, Python's conversions, and device memory."""

    __slots__ = ()

    is_cpu = property(inspection.is_cpu)
    is_cuda = property(inspection.is_cuda)
    itemsize = property(inspection.element_size)
    nbytes = property(inspection.nbytes)

    numel = inspection.numel
    is_floating_point = inspection.is_floating_point
    is_complex = inspection.is_complex
    is_nonzero = inspection.is_nonzero
    size = inspection.size
    stride = inspection.stride
    dim = inspection.dim
    ndimension = inspection.dim
    nelement = inspection.numel
    element_size = inspection.element_size
    get_device = inspection.get_device
    numpy = inspection.numpy
    tolist = inspection.tolist
    item = inspection.item
    __array__ = inspection.as_array
    __dlpack__ = dlpack.export
    __dlpack_device__ = dlpack.exported_device
    __bool__ = inspection.is_nonzero
    __float__ = inspection.as_float
    __int__ = inspection.as_int
    __index__ = inspection.as_index
    __len__ = inspection.length
    __iter__ = inspection.iterate
    __contains__ = inspection.contains
    __format__ = inspection.formatted
    __repr__ = inspection.describe
    __copy__ = copying.shallow_copy
    __deepcopy__ = copying.deep_copy
    __reduce__ = copying.reduce_for_pickle

    compute = interop.compute
    device_buffer = interop.device_buffer
    fusion_barrier = interop.fusion_barrier
    to_pyopencl = interop.to_pyopencl
