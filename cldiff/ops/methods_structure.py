"""The methods of Tensor that make, convert, rearrange and index."""

from cldiff import dtypes
from cldiff.ops import (
    construction,
    conversion,
    creation,
    diagonals,
    gathering,
    indexing,
    inspection,
    multinomial,
    options,
    random,
    rearranging,
    scattering,
    splitting,
    views,
)
from cldiff.ops.arguments import in_place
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
    squeeze_ = views.squeeze_
    unsqueeze_ = views.unsqueeze_
    transpose_ = views.transpose_
    t_ = views.t_

    narrow = splitting.narrow
    split_with_sizes = splitting.split_with_sizes
    chunk = splitting.chunk
    tensor_split = splitting.tensor_split
    hsplit = splitting.hsplit
    vsplit = splitting.vsplit
    dsplit = splitting.dsplit
    unbind = splitting.unbind
    split = splitting.split_method
    unfold = splitting.unfold

    flip = rearranging.flip
    flipud = rearranging.flipud
    fliplr = rearranging.fliplr
    rot90 = rearranging.rot90
    roll = rearranging.roll
    tile = rearranging.tile
    repeat_interleave = rearranging.repeat_interleave
    repeat = rearranging.repeat

    diagonal = diagonals.diagonal
    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    diagflat = diagonals.diagflat
    tril = diagonals.tril
    triu = diagonals.triu
    fill_diagonal_ = diagonals.fill_diagonal_
    tril_ = in_place(diagonals.tril)
    triu_ = in_place(diagonals.triu)

    index_put = indexing.index_put
    index_put_ = indexing.index_put_
    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item

    gather = gathering.gather
    index_select = gathering.index_select
    take = gathering.take
    take_along_dim = gathering.take_along_dim
    masked_select = gathering.masked_select
    nonzero = gathering.nonzero
    argwhere = gathering.argwhere

    scatter = scattering.scatter
    scatter_add = scattering.scatter_add
    scatter_reduce = scattering.scatter_reduce
    index_add = scattering.index_add
    index_copy = scattering.index_copy
    index_fill = scattering.index_fill
    put = scattering.put
    masked_scatter = scattering.masked_scatter
    select_scatter = scattering.select_scatter
    slice_scatter = scattering.slice_scatter
    diagonal_scatter = scattering.diagonal_scatter
    scatter_ = in_place(scattering.scatter)
    scatter_add_ = in_place(scattering.scatter_add)
    scatter_reduce_ = in_place(scattering.scatter_reduce)
    index_add_ = in_place(scattering.index_add)
    index_copy_ = in_place(scattering.index_copy)
    index_fill_ = in_place(scattering.index_fill)
    put_ = in_place(scattering.put)
    masked_scatter_ = in_place(scattering.masked_scatter)

    bernoulli = random.bernoulli
    uniform_ = random.uniform_
    normal_ = random.normal_
    bernoulli_ = random.bernoulli_
    exponential_ = random.exponential_
    random_ = random.random_

    multinomial = multinomial.multinomial
