"""The Tensor class: the core's state, with every family's operations as methods."""

from __future__ import annotations

from cldiff.ops.gradients import GradientMethods
from cldiff.ops.methods_interop import InteropMethods
from cldiff.ops.methods_math import MathMethods
from cldiff.ops.methods_structure import StructureMethods
from cldiff.tensors.core import TensorCore


class Tensor(MathMethods, StructureMethods, GradientMethods, InteropMethods, TensorCore):
    """An array on an OpenCL device. Operations on it run when their result is needed."""

    __slots__ = ()
    __hash__ = object.__hash__


TensorCore._public_class = Tensor
