"""Gradients of tensors, and checking them."""

from cldiff.autograd import functional
from cldiff.autograd.checking import GradcheckError, gradcheck, gradgradcheck
from cldiff.autograd.debugging import detect_anomaly, set_detect_anomaly
from cldiff.autograd.function import Function
from cldiff.autograd.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from cldiff.ops.gradients import backward, grad

__all__ = [
    "Function",
    "GradcheckError",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
