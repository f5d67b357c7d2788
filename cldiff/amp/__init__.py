"""Mixed precision: `autocast` chooses dtypes, and `GradScaler` keeps float16 gradients in range."""

from cldiff import paths
from cldiff.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from cldiff.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

paths.complete(__name__)
