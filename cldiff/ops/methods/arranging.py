"""The methods of Tensor that move or select elements."""

from cldiff.ops.arguments import in_place
from cldiff.ops.indexing import brackets as indexing
from cldiff.ops.indexing import gathering, scattering
from cldiff.ops.shaping import diagonals, rearranging, splitting, views
from cldiff.tensors.core import TensorCore


class ArrangingMethods(TensorCore):
    """Views, rearrangements, indexing, gathers and scatters."""

    __slots__ = ()

    T = property(views.reversed_dimensions)
    H = property(views.t)
    mT = mH = property(views.adjoint)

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
    index_reduce, index_reduce_ = scattering.index_reduce, in_place(scattering.index_reduce)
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
