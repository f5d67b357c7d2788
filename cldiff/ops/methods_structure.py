"""Methods of Tensor."""

from cldiff.tensors.core import TensorCore


class StructureMethods(TensorCore):
    """Methods of Tensor."""

    __slots__ = ()
