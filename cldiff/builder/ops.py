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
    SUM_RUNS = auto()
    PLACE_RUNS = auto()
    BARRIER = auto()
    BY_DEVICE = auto()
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
    CLAIM = auto()  # Whether this work item is the first to put a number at an array's start.


# How terms are typed and written. `tape/primitives` declares what each means in a graph.
COMPARISONS = frozenset({Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL})
BITWISE = frozenset({Op.NOT, Op.AND, Op.OR, Op.XOR, Op.SHIFT_LEFT, Op.SHIFT_RIGHT})
TRANSCENDENTAL = frozenset(
    {Op.EXP, Op.EXP2, Op.EXPM1, Op.LOG, Op.LOG2, Op.LOG10, Op.LOG1P, Op.POW}
    | {Op.SIN, Op.COS, Op.TAN, Op.ASIN, Op.ACOS, Op.ATAN, Op.ATAN2}
    | {Op.SINH, Op.COSH, Op.TANH, Op.ASINH, Op.ACOSH, Op.ATANH, Op.ERF, Op.ERFC, Op.LGAMMA}
)
FLOAT_ONLY = TRANSCENDENTAL | {Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT, Op.SQRT, Op.COPYSIGN, Op.FMA}
