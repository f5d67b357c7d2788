"""The names of the primitive operations, shared by kernel terms and graph nodes."""

from enum import IntEnum, auto


class Op(IntEnum):
    """A primitive. The elementwise ones mean the same in a term and in a graph."""

    # Elementwise, with one operand.
    IDENTITY = auto()
    CAST = auto()
    BITCAST = auto()
    NEG = auto()
    ABS = auto()
    NOT = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    RINT = auto()
    SQRT = auto()
    EXP = auto()
    EXP2 = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG2 = auto()
    LOG10 = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    ERF = auto()
    ERFC = auto()
    LGAMMA = auto()

    # Elementwise, with several operands.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # Integers round toward zero; the divisor must be neither 0 nor -1.
    FMOD = auto()  # The remainder of DIV, with the sign of the dividend.
    POW = auto()
    ATAN2 = auto()
    COPYSIGN = auto()
    MAX = auto()  # MAX and MIN pass NaN on.
    MIN = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    SELECT = auto()
    FMA = auto()
    RANDOM = auto()  # 32 random bits from a 64-bit key and a counter.
    REQUIRE = auto()  # A condition, which reports a fault where it is false.
    RAW = auto()  # OpenCL text, in which {0}, {1}, ... stand for the operands.

    # Leaves.
    CONSTANT = auto()  # A number that is written into the kernel.
    SCALAR = auto()  # A number that is passed to the kernel.
    SIZE = auto()  # A whole number in the kernel's table of sizes.
    IOTA = auto()
    BUFFER = auto()
    HOST = auto()

    # Views.
    RESHAPE = auto()
    PERMUTE = auto()
    EXPAND = auto()
    SLICE = auto()
    PAD = auto()
    AFFINE = auto()

    # The rest of the graph.
    GATHER = auto()
    REDUCE = auto()
    CONTRACT = auto()
    LOOP = auto()
    ATTEND = auto()
    SCAN = auto()
    MERGE = auto()
    SCATTER = auto()
    BARRIER = auto()
    HOST_STEP = auto()
    SUBGRAPH = auto()
    RESULT = auto()

    # Only in terms.
    NAME = auto()
    VARIABLE = auto()
    INDEX = auto()
    LOAD = auto()
    VECTOR = auto()
    SWIZZLE = auto()
    CALL = auto()


def _span(first: Op, last: Op) -> frozenset[Op]:
    return frozenset(op for op in Op if first <= op <= last)


ELEMENTWISE = _span(Op.IDENTITY, Op.RAW)
VIEWS = _span(Op.RESHAPE, Op.AFFINE)
COSTLY = _span(Op.REDUCE, Op.HOST_STEP)
PRODUCTS = _span(Op.CONTRACT, Op.ATTEND)
COMPARISONS = _span(Op.LESS, Op.NOT_EQUAL)
BITWISE = _span(Op.AND, Op.SHIFT_RIGHT) | {Op.NOT}
TRANSCENDENTAL = _span(Op.EXP, Op.LGAMMA) | {Op.POW, Op.ATAN2}
FLOAT_ONLY = TRANSCENDENTAL | _span(Op.FLOOR, Op.SQRT) | {Op.COPYSIGN, Op.FMA}
