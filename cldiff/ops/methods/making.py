"""The methods of Tensor that make, convert or fill one."""

from cldiff import dtypes
from cldiff.ops.making import construction, conversion, creation, multinomial, random
from cldiff.tensors.core import TensorCore


class MakingMethods(TensorCore):
    """Constructors, copies, changes of dtype and device, and random draws."""

    __slots__ = ()

    __init__ = construction.initialize
    new = construction.new
    new_tensor = construction.new_tensor_like
    type = construction.type_

    new_zeros = creation.new_zeros
    new_ones = creation.new_ones
    new_empty = creation.new_zeros
    new_full = creation.new_full

    clone = conversion.clone
    to = conversion.to
    type_as = conversion.type_as
    cpu = conversion.cpu
    cuda = conversion.cuda
    pin_memory = conversion.pin_memory
    is_contiguous = conversion.is_contiguous
    contiguous = conversion.contiguous
    copy_ = conversion.copy_
    fill_ = conversion.fill_
    zero_ = conversion.zero_

    bool = conversion.converter(dtypes.bool_)
    byte = conversion.converter(dtypes.uint8)
    int = conversion.converter(dtypes.int32)
    long = conversion.converter(dtypes.int64)
    float = conversion.converter(dtypes.float32)
    double = conversion.converter(dtypes.float64)
    char = conversion.converter(dtypes.int8)
    short = conversion.converter(dtypes.int16)
    half = conversion.converter(dtypes.float16)
    bfloat16 = conversion.converter(dtypes.bfloat16)

    bernoulli = random.bernoulli
    uniform_ = random.uniform_
    normal_ = random.normal_
    bernoulli_ = random.bernoulli_
    exponential_ = random.exponential_
    random_ = random.random_

    multinomial = multinomial.multinomial
