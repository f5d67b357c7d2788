"""Every offered operation with NumPy and tensor integers, and with operands in other orders."""

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")

import torch
from op_db_forms import channels_last, integer_faults, reversed_axes, stride_faults
from op_db_judge import counterpart, offered

# These read values, which would build kernels.
READERS = {"allclose", "argwhere", "bincount", "equal", "masked_select", "nonzero", "unique"}
READERS |= {"gcd", "histc", "histogram", "lcm", "nn.functional.ctc_loss", "unique_consecutive"}
READERS |= {entry.name for entry in offered().values() if "_polynomial_" in entry.name}
READERS |= {
    entry.name
    for entry in offered().values()
    if str(getattr(counterpart(entry.name), "__module__", "")).startswith("cldiff.linalg")
    and entry.name
    not in ("linalg.cross", "linalg.matrix_norm", "linalg.norm", "linalg.vector_norm")
}
NAMES = [name for name, entry in offered().items() if entry.name not in READERS]
# PyTorch's strides here are a by-product of how it composes the operation.
COMPOSED = {
    *("__getitem__", "__rmod__", "__rpow__", "__rsub__", "einsum", "kron", "lerp", "put"),
    *("nanquantile", "quantile", "rsub", "unravel_index"),
}


@pytest.mark.parametrize("integer", [np.int64, torch.tensor])
def test_any_integer_serves_and_stays_out_of_the_graph(integer):
    assert {name: x for name in NAMES if (x := next(integer_faults(name, integer), None))} == {}


@pytest.mark.parametrize("order", [reversed_axes, channels_last])
def test_results_have_pytorchs_strides(order):
    names = [name for name in NAMES if name not in COMPOSED]
    assert {name: x for name in names if (x := next(stride_faults(name, order), None))} == {}
