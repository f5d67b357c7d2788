"""Linear algebra on batches of matrices, with gradients. See docs/linalg.md."""

from cldiff.linalg.checks import LinAlgError
from cldiff.linalg.determinants import det, slogdet
from cldiff.linalg.elimination import lu, lu_factor, lu_factor_ex, lu_solve
from cldiff.linalg.least_squares import lstsq, matrix_rank, pinv, qr
from cldiff.linalg.norms import cond, matrix_norm, norm, vector_norm
from cldiff.linalg.powers import matrix_exp, matrix_power
from cldiff.linalg.products import cross, diagonal, householder_product, multi_dot, vander, vecdot
from cldiff.linalg.spectral import eigh, eigvalsh, svd, svdvals
from cldiff.linalg.systems import inv, inv_ex, solve, solve_ex, tensorinv, tensorsolve
from cldiff.linalg.triangular import cholesky, cholesky_ex, solve_triangular
from cldiff.ops.destinations import accept_out as _accept_out
from cldiff.ops.products.matrix import matmul
from cldiff.paths import complete as _complete

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

_accept_out(globals(), " ".join(set(__all__) - {"LinAlgError", "diagonal", "lstsq", "vander"}))
_complete(__name__)
