"""The methods of Tensor that make, convert, rearrange and index."""

from cldiff import dtypes
from cldiff.ops import construction, conversion, creation, inspection, options, views
from cldiff.tensors.core import TensorCore


class StructureMethods(TensorCore):
    """The methods of Tensor that make, convert, rearrange and index."""

    __slots__ = ()
    # NumPy's operators then leave `array * tensor` to the tensor.
    __array_priority__ = 1000

    T = property(views.reversed_dimensions)
    H = property(views.t)
    mT = mH = property(views.adjoint)
    is_cpu = property(inspection.is_cpu)
    is_cuda = property(inspection.is_cuda)
    itemsize = property(inspection.element_size)
    nbytes = property(inspection.nbytes)

    bool = conversion.converter(dtypes.bool_)
    byte = conversion.converter(dtypes.uint8)
    int = conversion.converter(dtypes.int32)
    long = conversion.converter(dtypes.int64)
    float = conversion.converter(dtypes.float32)
    double = conversion.converter(dtypes.float64)
    char = conversion.converter(options.int8)
    short = conversion.converter(options.int16)
    half = conversion.converter(options.float16)
    bfloat16 = conversion.converter(options.bfloat16)

    __init__ = construction.initialize
    new = construction.new
    new_tensor = construction.new_tensor_like
    type = construction.type_

    new_zeros = creation.new_zeros
    new_ones = creation.new_ones
    new_empty = creation.new_zeros
    new_full = creation.new_full

    clone = conversion.clone
    to = conversion.to
    type_as = conversion.type_as
    cpu = conversion.cpu
    cuda = conversion.cuda
    pin_memory = conversion.pin_memory
    is_contiguous = conversion.is_contiguous
    contiguous = conversion.contiguous
    copy_ = conversion.copy_
    fill_ = conversion.fill_
    zero_ = conversion.zero_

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
    __bool__ = inspection.is_nonzero
    __float__ = inspection.as_float
    __int__ = inspection.as_int
    __index__ = inspection.as_index
    __len__ = inspection.length
    __iter__ = inspection.iterate
    __contains__ = inspection.contains
    __format__ = inspection.formatted
    __repr__ = inspection.describe
    __deepcopy__ = inspection.deep_copy
    __reduce__ = inspection.reduce_for_pickle

    reshape = views.reshape
    flatten = views.flatten
    ravel = views.ravel
    unflatten = views.unflatten
    squeeze = views.squeeze
    unsqueeze = views.unsqueeze
    permute = views.permute
    transpose = views.transpose
    swapaxes = views.swapaxes
    swapdims = views.transpose
    t = views.t
    adjoint = views.adjoint
    movedim = views.movedim
    moveaxis = views.movedim
    broadcast_to = views.broadcast_to
    select = views.select
    view = views.view
    view_as = views.view_as
    reshape_as = views.reshape_as
    expand = views.expand
    expand_as = views.expand_as
