"""Public names."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from cldiff import linalg as linalg
from cldiff import testing as testing
from cldiff.dtypes import promote_types as promote_types
from cldiff.ops.arguments import result_type as result_type
from cldiff.ops.arithmetic import add as add
from cldiff.ops.arithmetic import addcdiv as addcdiv
from cldiff.ops.arithmetic import addcmul as addcmul
from cldiff.ops.arithmetic import atan2 as atan2
from cldiff.ops.arithmetic import copysign as copysign
from cldiff.ops.arithmetic import div as div
from cldiff.ops.arithmetic import floor_divide as floor_divide
from cldiff.ops.arithmetic import fmod as fmod
from cldiff.ops.arithmetic import hypot as hypot
from cldiff.ops.arithmetic import lerp as lerp
from cldiff.ops.arithmetic import logaddexp as logaddexp
from cldiff.ops.arithmetic import mul as mul
from cldiff.ops.arithmetic import pow as pow
from cldiff.ops.arithmetic import remainder as remainder
from cldiff.ops.arithmetic import rsub as rsub
from cldiff.ops.arithmetic import sub as sub
from cldiff.ops.arithmetic import true_divide as true_divide
from cldiff.ops.arithmetic import xlogy as xlogy
from cldiff.ops.choosing import clamp as clamp
from cldiff.ops.choosing import clamp_max as clamp_max
from cldiff.ops.choosing import clamp_min as clamp_min
from cldiff.ops.choosing import fmax as fmax
from cldiff.ops.choosing import fmin as fmin
from cldiff.ops.choosing import heaviside as heaviside
from cldiff.ops.choosing import masked_fill as masked_fill
from cldiff.ops.choosing import maximum as maximum
from cldiff.ops.choosing import minimum as minimum
from cldiff.ops.choosing import nan_to_num as nan_to_num
from cldiff.ops.choosing import where as where
from cldiff.ops.comparison import allclose as allclose
from cldiff.ops.comparison import bitwise_and as bitwise_and
from cldiff.ops.comparison import bitwise_left_shift as bitwise_left_shift
from cldiff.ops.comparison import bitwise_not as bitwise_not
from cldiff.ops.comparison import bitwise_or as bitwise_or
from cldiff.ops.comparison import bitwise_right_shift as bitwise_right_shift
from cldiff.ops.comparison import bitwise_xor as bitwise_xor
from cldiff.ops.comparison import eq as eq
from cldiff.ops.comparison import equal as equal
from cldiff.ops.comparison import ge as ge
from cldiff.ops.comparison import gt as gt
from cldiff.ops.comparison import isclose as isclose
from cldiff.ops.comparison import le as le
from cldiff.ops.comparison import logical_and as logical_and
from cldiff.ops.comparison import logical_not as logical_not
from cldiff.ops.comparison import logical_or as logical_or
from cldiff.ops.comparison import logical_xor as logical_xor
from cldiff.ops.comparison import lt as lt
from cldiff.ops.comparison import ne as ne
from cldiff.ops.convolution import conv1d as conv1d
from cldiff.ops.convolution import conv2d as conv2d
from cldiff.ops.convolution import conv_transpose1d as conv_transpose1d
from cldiff.ops.convolution import conv_transpose2d as conv_transpose2d
from cldiff.ops.counting import bincount as bincount
from cldiff.ops.counting import isin as isin
from cldiff.ops.counting import quantile as quantile
from cldiff.ops.counting import unique as unique
from cldiff.ops.einsum import einsum as einsum
from cldiff.ops.extremes import amax as amax
from cldiff.ops.extremes import amin as amin
from cldiff.ops.extremes import aminmax as aminmax
from cldiff.ops.extremes import argmax as argmax
from cldiff.ops.extremes import argmin as argmin
from cldiff.ops.extremes import max as max
from cldiff.ops.extremes import min as min
from cldiff.ops.limits import finfo as finfo
from cldiff.ops.limits import iinfo as iinfo
from cldiff.ops.matrix import matmul as matmul
from cldiff.ops.network import log_softmax as log_softmax
from cldiff.ops.network import relu as relu
from cldiff.ops.network import softmax as softmax
from cldiff.ops.products import addmm as addmm
from cldiff.ops.products import addmv as addmv
from cldiff.ops.products import baddbmm as baddbmm
from cldiff.ops.products import bmm as bmm
from cldiff.ops.products import cdist as cdist
from cldiff.ops.products import cross as cross
from cldiff.ops.products import dot as dot
from cldiff.ops.products import inner as inner
from cldiff.ops.products import kron as kron
from cldiff.ops.products import mm as mm
from cldiff.ops.products import mv as mv
from cldiff.ops.products import outer as outer
from cldiff.ops.products import tensordot as tensordot
from cldiff.ops.products import trace as trace
from cldiff.ops.reductions import all as all
from cldiff.ops.reductions import any as any
from cldiff.ops.reductions import count_nonzero as count_nonzero
from cldiff.ops.reductions import logsumexp as logsumexp
from cldiff.ops.reductions import mean as mean
from cldiff.ops.reductions import nanmean as nanmean
from cldiff.ops.reductions import nansum as nansum
from cldiff.ops.reductions import prod as prod
from cldiff.ops.reductions import sum as sum
from cldiff.ops.scans import cummax as cummax
from cldiff.ops.scans import cummin as cummin
from cldiff.ops.scans import cumprod as cumprod
from cldiff.ops.scans import cumsum as cumsum
from cldiff.ops.scans import diff as diff
from cldiff.ops.sorting import argsort as argsort
from cldiff.ops.sorting import bucketize as bucketize
from cldiff.ops.sorting import kthvalue as kthvalue
from cldiff.ops.sorting import median as median
from cldiff.ops.sorting import searchsorted as searchsorted
from cldiff.ops.sorting import sort as sort
from cldiff.ops.sorting import topk as topk
from cldiff.ops.statistics import dist as dist
from cldiff.ops.statistics import norm as norm
from cldiff.ops.statistics import std as std
from cldiff.ops.statistics import std_mean as std_mean
from cldiff.ops.statistics import var as var
from cldiff.ops.statistics import var_mean as var_mean
from cldiff.ops.unary import absolute as absolute
from cldiff.ops.unary import acos as acos
from cldiff.ops.unary import acosh as acosh
from cldiff.ops.unary import asin as asin
from cldiff.ops.unary import asinh as asinh
from cldiff.ops.unary import atan as atan
from cldiff.ops.unary import atanh as atanh
from cldiff.ops.unary import ceil as ceil
from cldiff.ops.unary import cos as cos
from cldiff.ops.unary import cosh as cosh
from cldiff.ops.unary import deg2rad as deg2rad
from cldiff.ops.unary import erf as erf
from cldiff.ops.unary import erfc as erfc
from cldiff.ops.unary import exp as exp
from cldiff.ops.unary import exp2 as exp2
from cldiff.ops.unary import expm1 as expm1
from cldiff.ops.unary import floor as floor
from cldiff.ops.unary import frac as frac
from cldiff.ops.unary import isfinite as isfinite
from cldiff.ops.unary import isinf as isinf
from cldiff.ops.unary import isnan as isnan
from cldiff.ops.unary import isneginf as isneginf
from cldiff.ops.unary import isposinf as isposinf
from cldiff.ops.unary import log as log
from cldiff.ops.unary import log1p as log1p
from cldiff.ops.unary import log2 as log2
from cldiff.ops.unary import log10 as log10
from cldiff.ops.unary import logit as logit
from cldiff.ops.unary import neg as neg
from cldiff.ops.unary import positive as positive
from cldiff.ops.unary import rad2deg as rad2deg
from cldiff.ops.unary import reciprocal as reciprocal
from cldiff.ops.unary import round as round
from cldiff.ops.unary import rsqrt as rsqrt
from cldiff.ops.unary import sigmoid as sigmoid
from cldiff.ops.unary import sign as sign
from cldiff.ops.unary import signbit as signbit
from cldiff.ops.unary import sin as sin
from cldiff.ops.unary import sinc as sinc
from cldiff.ops.unary import sinh as sinh
from cldiff.ops.unary import sqrt as sqrt
from cldiff.ops.unary import square as square
from cldiff.ops.unary import tan as tan
from cldiff.ops.unary import tanh as tanh
from cldiff.ops.unary import trunc as trunc

abs = absolute
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
clip = clamp
divide = div
fix = trunc
greater = gt
greater_equal = ge
less = lt
less_equal = le
multiply = mul
negative = neg
not_equal = ne
sgn = sign
subtract = sub
