"""Public names."""

from cldiff import kernel as kernel
from cldiff.autograd.debugging import debug_mode as debug_mode
from cldiff.autograd.debugging import is_anomaly_enabled as is_anomaly_enabled
from cldiff.ops.affine import affine_view as affine_view
from cldiff.ops.affine import scale as scale
from cldiff.ops.affine import translate as translate
from cldiff.ops.interop import from_pyopencl as from_pyopencl
from cldiff.ops.interop import fusion_barrier as fusion_barrier
from cldiff.runtime.exchange import DeviceBuffer as DeviceBuffer
from cldiff.runtime.exchange import command_queue as command_queue
from cldiff.runtime.memory import empty_cache as empty_cache
from cldiff.runtime.memory import max_memory_allocated as max_memory_allocated
from cldiff.runtime.memory import memory_allocated as memory_allocated
from cldiff.runtime.memory import reset_peak_memory_stats as reset_peak_memory_stats
