"""Special functions. Integers are taken as floats of the default dtype."""

# The lists are packed, as in the top-level package.
# ruff: noqa: I001
# fmt: off

from cldiff.ops.destinations import accept_out as _accept_out
from cldiff.ops.elementwise.arithmetic import xlogy
from cldiff.ops.elementwise.unary import (
    erf, erfc, exp2, expm1, log1p, logit, round as round, sigmoid as expit, sinc,
)
from cldiff.ops.neural.network import log_softmax, softmax
from cldiff.ops.reducing.reductions import logsumexp
from cldiff.ops.special.bessel import (
    bessel_j0, bessel_j1, bessel_y0, bessel_y1, i0, i0e, i1, i1e, modified_bessel_k0,
    modified_bessel_k1, scaled_modified_bessel_k0, scaled_modified_bessel_k1, spherical_bessel_j0,
)
from cldiff.ops.special.entropy import entr, xlog1py
from cldiff.ops.special.gamma import (
    digamma, lgamma as gammaln, mvlgamma as multigammaln, polygamma, zeta,
)
from cldiff.ops.special.incomplete import igamma as gammainc, igammac as gammaincc
from cldiff.ops.special.normal import erfcx, erfinv, log_ndtr, ndtr, ndtri
from cldiff.ops.special.polynomials import (
    chebyshev_polynomial_t, chebyshev_polynomial_u, chebyshev_polynomial_v, chebyshev_polynomial_w,
    hermite_polynomial_h, hermite_polynomial_he, laguerre_polynomial_l, legendre_polynomial_p,
    shifted_chebyshev_polynomial_t, shifted_chebyshev_polynomial_u, shifted_chebyshev_polynomial_v,
    shifted_chebyshev_polynomial_w,
)

psi, modified_bessel_i0, modified_bessel_i1 = digamma, i0, i1

__all__ = [
    "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "chebyshev_polynomial_t",
    "chebyshev_polynomial_u", "chebyshev_polynomial_v", "chebyshev_polynomial_w", "digamma", "entr",
    "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc", "gammaincc", "gammaln",
    "hermite_polynomial_h", "hermite_polynomial_he", "i0", "i0e", "i1", "i1e",
    "laguerre_polynomial_l", "legendre_polynomial_p", "log1p", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "modified_bessel_i0", "modified_bessel_i1", "modified_bessel_k0",
    "modified_bessel_k1", "multigammaln", "ndtr", "ndtri", "polygamma", "psi",
    "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u", "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w", "sinc", "softmax", "spherical_bessel_j0", "xlog1py", "xlogy",
    "zeta",
]

_accept_out(globals(), " ".join(["round", *__all__]))
