"""Gradients of tensors, and checking them."""

from cldiff.autograd.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from cldiff.ops.gradients import backward, grad

__all__ = ["backward", "enable_grad", "grad", "inference_mode", "no_grad", "set_grad_enabled"]
