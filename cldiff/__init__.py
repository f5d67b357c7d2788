"""Arrays with automatic differentiation, spelled like PyTorch, on any OpenCL device."""

from cldiff import autograd as autograd
from cldiff import errors as errors
from cldiff.autograd.modes import enable_grad as enable_grad
from cldiff.autograd.modes import inference_mode as inference_mode
from cldiff.autograd.modes import is_grad_enabled as is_grad_enabled
from cldiff.autograd.modes import no_grad as no_grad
from cldiff.autograd.modes import set_grad_enabled as set_grad_enabled
from cldiff.capture import compile as compile
from cldiff.compiler.target import get_float32_matmul_precision as get_float32_matmul_precision
from cldiff.compiler.target import set_float32_matmul_precision as set_float32_matmul_precision
from cldiff.ops.tensor import Tensor as Tensor
from cldiff.runtime.devices import devices as devices
from cldiff.runtime.devices import get_default_device as get_default_device
from cldiff.runtime.devices import set_default_device as set_default_device
from cldiff.runtime.profiling import profile as profile
from cldiff.tensors.storage import synchronize as synchronize
from cldiff._api_math import *
from cldiff._api_structure import *
from cldiff._api_nn import *
from cldiff._api_kernel import *
from cldiff._api_saving import *
