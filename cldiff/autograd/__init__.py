"""Gradients of tensors, and checking them."""

from typing import TYPE_CHECKING

from cldiff.autograd import forward_ad, functional
from cldiff.autograd.checking import GradcheckError, gradcheck, gradgradcheck
from cldiff.autograd.debugging import detect_anomaly, set_detect_anomaly
from cldiff.autograd.function import Function
from cldiff.autograd.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from cldiff.ops.gradients import backward, grad

if TYPE_CHECKING:  # `cldiff.paths` imports it at its first use.
    from cldiff.autograd.variable import Variable

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
