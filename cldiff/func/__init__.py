"""Transforms of whole functions, which compose in any order."""

from cldiff import paths
from cldiff.func.derivatives import grad, grad_and_value, jvp, vjp
from cldiff.func.jacobians import hessian, jacfwd, jacrev
from cldiff.func.mapping import vmap
from cldiff.func.modules import functional_call, stack_module_state

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]

paths.complete(__name__)
