"""Public names."""

from cldiff import accelerator as accelerator
from cldiff import backends as backends
from cldiff import cuda as cuda
from cldiff import distributions as distributions
from cldiff import dtypes as _dtypes
from cldiff import utils as utils
from cldiff.backends import (
    are_deterministic_algorithms_enabled as are_deterministic_algorithms_enabled,
)
from cldiff.backends import get_num_threads as get_num_threads
from cldiff.backends import set_num_threads as set_num_threads
from cldiff.backends import use_deterministic_algorithms as use_deterministic_algorithms
from cldiff.dtypes import float32 as float32
from cldiff.dtypes import float64 as float64
from cldiff.dtypes import int32 as int32
from cldiff.dtypes import int64 as int64
from cldiff.dtypes import uint8 as uint8
from cldiff.ops import options as _options
from cldiff.ops.arguments import get_default_dtype as get_default_dtype
from cldiff.ops.arguments import set_default_dtype as set_default_dtype
from cldiff.ops.construction import BoolTensor as BoolTensor
from cldiff.ops.construction import ByteTensor as ByteTensor
from cldiff.ops.construction import DoubleTensor as DoubleTensor
from cldiff.ops.construction import FloatTensor as FloatTensor
from cldiff.ops.construction import IntTensor as IntTensor
from cldiff.ops.construction import LongTensor as LongTensor
from cldiff.ops.construction import as_tensor as as_tensor
from cldiff.ops.construction import from_numpy as from_numpy
from cldiff.ops.construction import tensor as tensor
from cldiff.ops.conversion import clone as clone
from cldiff.ops.conversion import fill as fill
from cldiff.ops.creation import arange as arange
from cldiff.ops.creation import empty as empty
from cldiff.ops.creation import empty_like as empty_like
from cldiff.ops.creation import eye as eye
from cldiff.ops.creation import full as full
from cldiff.ops.creation import full_like as full_like
from cldiff.ops.creation import linspace as linspace
from cldiff.ops.creation import logspace as logspace
from cldiff.ops.creation import ones as ones
from cldiff.ops.creation import ones_like as ones_like
from cldiff.ops.creation import scalar_tensor as scalar_tensor
from cldiff.ops.creation import zeros as zeros
from cldiff.ops.creation import zeros_like as zeros_like
from cldiff.ops.diagonals import diag as diag
from cldiff.ops.diagonals import diag_embed as diag_embed
from cldiff.ops.diagonals import diagflat as diagflat
from cldiff.ops.diagonals import diagonal as diagonal
from cldiff.ops.diagonals import tril as tril
from cldiff.ops.diagonals import tril_indices as tril_indices
from cldiff.ops.diagonals import triu as triu
from cldiff.ops.diagonals import triu_indices as triu_indices
from cldiff.ops.gathering import argwhere as argwhere
from cldiff.ops.gathering import gather as gather
from cldiff.ops.gathering import index_select as index_select
from cldiff.ops.gathering import masked_select as masked_select
from cldiff.ops.gathering import nonzero as nonzero
from cldiff.ops.gathering import take as take
from cldiff.ops.gathering import take_along_dim as take_along_dim
from cldiff.ops.gathering import unravel_index as unravel_index
from cldiff.ops.generators import Generator as Generator
from cldiff.ops.generators import default_generator as default_generator
from cldiff.ops.generators import get_rng_state as get_rng_state
from cldiff.ops.generators import initial_seed as initial_seed
from cldiff.ops.generators import manual_seed as manual_seed
from cldiff.ops.generators import seed as seed
from cldiff.ops.generators import set_rng_state as set_rng_state
from cldiff.ops.indexing import index_put as index_put
from cldiff.ops.indexing import index_put_ as index_put_
from cldiff.ops.inspection import is_complex as is_complex
from cldiff.ops.inspection import is_floating_point as is_floating_point
from cldiff.ops.inspection import is_nonzero as is_nonzero
from cldiff.ops.inspection import is_tensor as is_tensor
from cldiff.ops.inspection import numel as numel
from cldiff.ops.inspection import set_printoptions as set_printoptions
from cldiff.ops.joining import block_diag as block_diag
from cldiff.ops.joining import cartesian_prod as cartesian_prod
from cldiff.ops.joining import cat as cat
from cldiff.ops.joining import column_stack as column_stack
from cldiff.ops.joining import dstack as dstack
from cldiff.ops.joining import hstack as hstack
from cldiff.ops.joining import meshgrid as meshgrid
from cldiff.ops.joining import stack as stack
from cldiff.ops.joining import vstack as vstack
from cldiff.ops.multinomial import multinomial as multinomial
from cldiff.ops.options import bfloat16 as bfloat16
from cldiff.ops.options import float16 as float16
from cldiff.ops.options import int8 as int8
from cldiff.ops.options import int16 as int16
from cldiff.ops.random import bernoulli as bernoulli
from cldiff.ops.random import normal as normal
from cldiff.ops.random import rand as rand
from cldiff.ops.random import rand_like as rand_like
from cldiff.ops.random import randint as randint
from cldiff.ops.random import randint_like as randint_like
from cldiff.ops.random import randn as randn
from cldiff.ops.random import randn_like as randn_like
from cldiff.ops.random import randperm as randperm
from cldiff.ops.rearranging import flip as flip
from cldiff.ops.rearranging import fliplr as fliplr
from cldiff.ops.rearranging import flipud as flipud
from cldiff.ops.rearranging import repeat_interleave as repeat_interleave
from cldiff.ops.rearranging import roll as roll
from cldiff.ops.rearranging import rot90 as rot90
from cldiff.ops.rearranging import tile as tile
from cldiff.ops.scattering import diagonal_scatter as diagonal_scatter
from cldiff.ops.scattering import index_add as index_add
from cldiff.ops.scattering import index_copy as index_copy
from cldiff.ops.scattering import index_fill as index_fill
from cldiff.ops.scattering import masked_scatter as masked_scatter
from cldiff.ops.scattering import put as put
from cldiff.ops.scattering import scatter as scatter
from cldiff.ops.scattering import scatter_add as scatter_add
from cldiff.ops.scattering import scatter_reduce as scatter_reduce
from cldiff.ops.scattering import select_scatter as select_scatter
from cldiff.ops.scattering import slice_scatter as slice_scatter
from cldiff.ops.splitting import chunk as chunk
from cldiff.ops.splitting import dsplit as dsplit
from cldiff.ops.splitting import hsplit as hsplit
from cldiff.ops.splitting import narrow as narrow
from cldiff.ops.splitting import split as split
from cldiff.ops.splitting import split_with_sizes as split_with_sizes
from cldiff.ops.splitting import tensor_split as tensor_split
from cldiff.ops.splitting import unbind as unbind
from cldiff.ops.splitting import vsplit as vsplit
from cldiff.ops.views import adjoint as adjoint
from cldiff.ops.views import atleast_1d as atleast_1d
from cldiff.ops.views import atleast_2d as atleast_2d
from cldiff.ops.views import atleast_3d as atleast_3d
from cldiff.ops.views import broadcast_shapes as broadcast_shapes
from cldiff.ops.views import broadcast_tensors as broadcast_tensors
from cldiff.ops.views import broadcast_to as broadcast_to
from cldiff.ops.views import flatten as flatten
from cldiff.ops.views import movedim as movedim
from cldiff.ops.views import permute as permute
from cldiff.ops.views import ravel as ravel
from cldiff.ops.views import reshape as reshape
from cldiff.ops.views import select as select
from cldiff.ops.views import squeeze as squeeze
from cldiff.ops.views import swapaxes as swapaxes
from cldiff.ops.views import t as t
from cldiff.ops.views import transpose as transpose
from cldiff.ops.views import unflatten as unflatten
from cldiff.ops.views import unsqueeze as unsqueeze
from cldiff.runtime.devices import Device as _Device
from cldiff.tensors.core import Size as Size

device = _Device
dtype = _dtypes.DType
bool, int, long, float, double = _dtypes.bool_, int32, int64, float32, float64
half, short = float16, int16
contiguous_format = _options.MemoryFormat.contiguous_format
preserve_format = _options.MemoryFormat.preserve_format
channels_last = _options.MemoryFormat.channels_last
swapdims = transpose
moveaxis = movedim
concat = cat
concatenate = cat
row_stack = vstack
