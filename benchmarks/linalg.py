"""Time Cholesky and solve on many small matrices beside PyTorch: `python -m benchmarks.linalg`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.turns import Call, compare

COUNT, ORDER = 4096, 16
CALLS = {
    "cholesky": lambda library, x: library.linalg.cholesky(x["definite"]),
    "cholesky, cholesky_solve": lambda library, x: library.cholesky_solve(
        x["right"], library.linalg.cholesky(x["definite"])
    ),
    "solve": lambda library, x: library.linalg.solve(x["general"], x["right"]),
}


def problem() -> dict[str, np.ndarray]:
    """Return well-conditioned matrices, of which the general ones need pivoting."""
    generator = np.random.default_rng(0)
    normal = generator.standard_normal((COUNT, ORDER, ORDER))
    definite = normal @ normal.swapaxes(1, 2) + ORDER * np.eye(ORDER)
    general = np.linalg.qr(normal)[0] @ definite
    right = generator.standard_normal((COUNT, ORDER, 1))
    arrays = {"definite": definite, "general": general, "right": right}
    return {name: np.ascontiguousarray(x, np.float32) for name, x in arrays.items()}


def case(call: Callable[[Any, Any], Any], library: Any, place: Any) -> Call:
    """Return one of the calls, on the problem's matrices."""
    data = {name: library.tensor(x, device=place) for name, x in problem().items()}
    return lambda: [call(library, data)]


if __name__ == "__main__":
    size = f"{COUNT:,} matrices of {ORDER}x{ORDER}"
    cases = {f"{name}; {size}": functools.partial(case, call) for name, call in CALLS.items()}
    compare(__doc__, cases, rtol=1e-4, atol=1e-5)
