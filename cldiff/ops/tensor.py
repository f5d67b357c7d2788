"""The Tensor class: the core's state, with every family's operations as methods."""

from cldiff.ops.methods.arranging import ArrangingMethods
from cldiff.ops.methods.combining import CombiningMethods
from cldiff.ops.methods.elementwise import ElementwiseMethods
from cldiff.ops.methods.gradients import GradientMethods
from cldiff.ops.methods.making import MakingMethods
from cldiff.ops.methods.operators import Operators
from cldiff.ops.methods.reading import ReadingMethods
from cldiff.tensors.core import TensorCore


class Tensor(
    Operators,
    ElementwiseMethods,
    CombiningMethods,
    ArrangingMethods,
    MakingMethods,
    ReadingMethods,
    GradientMethods,
):
    """An array on an OpenCL device. Operations on it run when their result is needed."""

    __slots__ = ()
    __hash__ = object.__hash__


TensorCore._public_class = Tensor
