"""The methods of Tensor that compute each element by itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from cldiff.ops.arguments import Operand, in_place
from cldiff.ops.elementwise import arithmetic, choosing, comparison, digits, unary
from cldiff.ops.elementwise import real as reals
from cldiff.ops.neural import network
from cldiff.ops.special import bessel, gamma, incomplete, normal
from cldiff.tensors.core import TensorCore

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


class ElementwiseMethods(TensorCore):
    """Functions of one element, arithmetic, comparisons and choices."""

    __slots__ = ()

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        """Return this tensor where `condition` holds, else `other`."""
        return choosing.where(condition, cast("Tensor", self), other)

    def polygamma(self, n: int) -> Tensor:
        """Return the `n`th derivative of `digamma`."""
        return gamma.polygamma(n, cast("Tensor", self))

    polygamma_ = in_place(cast("Any", polygamma))
    lgamma, lgamma_ = gamma.lgamma, in_place(gamma.lgamma)
    digamma, digamma_ = gamma.digamma, in_place(gamma.digamma)
    mvlgamma, mvlgamma_ = gamma.mvlgamma, in_place(gamma.mvlgamma)
    igamma, igamma_ = incomplete.igamma, in_place(incomplete.igamma)
    igammac, igammac_ = incomplete.igammac, in_place(incomplete.igammac)
    erfinv, erfinv_ = normal.erfinv, in_place(normal.erfinv)
    i0, i0_ = bessel.i0, in_place(bessel.i0)

    sqrt, sqrt_ = unary.sqrt, in_place(unary.sqrt)
    rsqrt, rsqrt_ = unary.rsqrt, in_place(unary.rsqrt)
    reciprocal, reciprocal_ = unary.reciprocal, in_place(unary.reciprocal)
    square, square_ = unary.square, in_place(unary.square)
    exp, exp_ = unary.exp, in_place(unary.exp)
    exp2, exp2_ = unary.exp2, in_place(unary.exp2)
    expm1, expm1_ = unary.expm1, in_place(unary.expm1)
    log, log_ = unary.log, in_place(unary.log)
    log2, log2_ = unary.log2, in_place(unary.log2)
    log10, log10_ = unary.log10, in_place(unary.log10)
    log1p, log1p_ = unary.log1p, in_place(unary.log1p)
    sin, sin_ = unary.sin, in_place(unary.sin)
    cos, cos_ = unary.cos, in_place(unary.cos)
    tan, tan_ = unary.tan, in_place(unary.tan)
    asin, asin_ = unary.asin, in_place(unary.asin)
    acos, acos_ = unary.acos, in_place(unary.acos)
    atan, atan_ = unary.atan, in_place(unary.atan)
    sinh, sinh_ = unary.sinh, in_place(unary.sinh)
    cosh, cosh_ = unary.cosh, in_place(unary.cosh)
    tanh, tanh_ = unary.tanh, in_place(unary.tanh)
    asinh, asinh_ = unary.asinh, in_place(unary.asinh)
    acosh, acosh_ = unary.acosh, in_place(unary.acosh)
    atanh, atanh_ = unary.atanh, in_place(unary.atanh)
    arcsin = unary.asin
    arccos = unary.acos
    arctan = unary.atan
    arcsinh = unary.asinh
    arccosh = unary.acosh
    arctanh = unary.atanh
    erf, erf_ = unary.erf, in_place(unary.erf)
    erfc, erfc_ = unary.erfc, in_place(unary.erfc)
    sigmoid, sigmoid_ = unary.sigmoid, in_place(unary.sigmoid)
    logit, logit_ = unary.logit, in_place(unary.logit)
    sinc, sinc_ = unary.sinc, in_place(unary.sinc)
    deg2rad = unary.deg2rad
    rad2deg = unary.rad2deg
    neg, neg_ = unary.neg, in_place(unary.neg)
    negative = unary.neg
    positive = unary.positive
    abs, abs_ = unary.absolute, in_place(unary.absolute)
    absolute = unary.absolute
    sign, sign_ = unary.sign, in_place(unary.sign)
    sgn = unary.sign
    signbit = unary.signbit
    floor, floor_ = unary.floor, in_place(unary.floor)
    ceil, ceil_ = unary.ceil, in_place(unary.ceil)
    trunc, trunc_ = unary.trunc, in_place(unary.trunc)
    fix = unary.trunc
    frac, frac_ = unary.frac, in_place(unary.frac)
    round, round_ = unary.round, in_place(unary.round)
    isnan = unary.isnan
    isinf = unary.isinf
    isposinf = unary.isposinf
    isneginf = unary.isneginf
    isfinite = unary.isfinite

    add, add_ = arithmetic.add, in_place(arithmetic.add)
    sub, sub_ = arithmetic.sub, in_place(arithmetic.sub)
    subtract = arithmetic.sub
    mul, mul_ = arithmetic.mul, in_place(arithmetic.mul)
    multiply = arithmetic.mul
    div, div_ = arithmetic.div, in_place(arithmetic.div)
    divide = arithmetic.div
    true_divide, true_divide_ = arithmetic.true_divide, in_place(arithmetic.true_divide)
    floor_divide, floor_divide_ = arithmetic.floor_divide, in_place(arithmetic.floor_divide)
    fmod, fmod_ = arithmetic.fmod, in_place(arithmetic.fmod)
    remainder, remainder_ = arithmetic.remainder, in_place(arithmetic.remainder)
    pow, pow_ = arithmetic.pow, in_place(arithmetic.pow)
    addcmul, addcmul_ = arithmetic.addcmul, in_place(arithmetic.addcmul)
    addcdiv, addcdiv_ = arithmetic.addcdiv, in_place(arithmetic.addcdiv)
    lerp, lerp_ = arithmetic.lerp, in_place(arithmetic.lerp)
    atan2, atan2_ = arithmetic.atan2, in_place(arithmetic.atan2)
    arctan2 = arithmetic.atan2
    copysign, copysign_ = arithmetic.copysign, in_place(arithmetic.copysign)
    hypot = arithmetic.hypot
    logaddexp = arithmetic.logaddexp
    xlogy, xlogy_ = arithmetic.xlogy, in_place(arithmetic.xlogy)
    logaddexp2 = arithmetic.logaddexp2
    float_power = arithmetic.float_power

    frexp = digits.frexp
    ldexp, ldexp_ = digits.ldexp, in_place(digits.ldexp)
    nextafter, nextafter_ = digits.nextafter, in_place(digits.nextafter)
    gcd, gcd_ = digits.gcd, in_place(digits.gcd)
    lcm, lcm_ = digits.lcm, in_place(digits.lcm)
    angle = reals.angle
    conj = reals.conj
    isreal = reals.isreal
    real = property(reals.real)

    eq, eq_ = comparison.eq, in_place(comparison.eq)
    ne, ne_ = comparison.ne, in_place(comparison.ne)
    lt, lt_ = comparison.lt, in_place(comparison.lt)
    le, le_ = comparison.le, in_place(comparison.le)
    gt, gt_ = comparison.gt, in_place(comparison.gt)
    ge, ge_ = comparison.ge, in_place(comparison.ge)
    not_equal = comparison.ne
    less = comparison.lt
    less_equal = comparison.le
    greater = comparison.gt
    greater_equal = comparison.ge
    isclose = comparison.isclose
    allclose = comparison.allclose
    equal = comparison.equal
    logical_and, logical_and_ = comparison.logical_and, in_place(comparison.logical_and)
    logical_or, logical_or_ = comparison.logical_or, in_place(comparison.logical_or)
    logical_xor, logical_xor_ = comparison.logical_xor, in_place(comparison.logical_xor)
    logical_not, logical_not_ = comparison.logical_not, in_place(comparison.logical_not)
    bitwise_and, bitwise_and_ = comparison.bitwise_and, in_place(comparison.bitwise_and)
    bitwise_or, bitwise_or_ = comparison.bitwise_or, in_place(comparison.bitwise_or)
    bitwise_xor, bitwise_xor_ = comparison.bitwise_xor, in_place(comparison.bitwise_xor)
    bitwise_not, bitwise_not_ = comparison.bitwise_not, in_place(comparison.bitwise_not)
    bitwise_left_shift, bitwise_left_shift_ = (
        comparison.bitwise_left_shift,
        in_place(comparison.bitwise_left_shift),
    )
    bitwise_right_shift, bitwise_right_shift_ = (
        comparison.bitwise_right_shift,
        in_place(comparison.bitwise_right_shift),
    )

    masked_fill, masked_fill_ = choosing.masked_fill, in_place(choosing.masked_fill)
    maximum = choosing.maximum
    minimum = choosing.minimum
    fmax = choosing.fmax
    fmin = choosing.fmin
    clamp, clamp_ = choosing.clamp, in_place(choosing.clamp)
    clip, clip_ = choosing.clamp, in_place(choosing.clamp)
    clamp_min, clamp_min_ = choosing.clamp_min, in_place(choosing.clamp_min)
    clamp_max, clamp_max_ = choosing.clamp_max, in_place(choosing.clamp_max)
    nan_to_num, nan_to_num_ = choosing.nan_to_num, in_place(choosing.nan_to_num)
    heaviside = choosing.heaviside

    relu, relu_ = network.relu, network.relu_
