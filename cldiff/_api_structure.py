"""Public names."""

from cldiff import dtypes as _dtypes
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
from cldiff.ops.inspection import is_complex as is_complex
from cldiff.ops.inspection import is_floating_point as is_floating_point
from cldiff.ops.inspection import is_nonzero as is_nonzero
from cldiff.ops.inspection import is_tensor as is_tensor
from cldiff.ops.inspection import numel as numel
from cldiff.ops.inspection import set_printoptions as set_printoptions
from cldiff.ops.options import bfloat16 as bfloat16
from cldiff.ops.options import float16 as float16
from cldiff.ops.options import int8 as int8
from cldiff.ops.options import int16 as int16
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
