"""Methods of Tensor."""

from cldiff.tensors.core import TensorCore


class MathMethods(TensorCore):
    """Methods of Tensor."""

    __slots__ = ()
