"""Public names."""

from cldiff.autograd.debugging import debug_mode as debug_mode
from cldiff.autograd.debugging import is_anomaly_enabled as is_anomaly_enabled
from cldiff.runtime.memory import empty_cache as empty_cache
from cldiff.runtime.memory import max_memory_allocated as max_memory_allocated
from cldiff.runtime.memory import memory_allocated as memory_allocated
from cldiff.runtime.memory import reset_peak_memory_stats as reset_peak_memory_stats
