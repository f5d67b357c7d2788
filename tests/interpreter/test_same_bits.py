"""The interpreter gives the very bits that built kernels give."""

import sys
from pathlib import Path

import numpy as np
import pytest
from operation_table import FAMILIES

import cldiff
from cldiff import nn
from cldiff.execution.submission import interpreting

sys.path.append(str(Path(__file__).parents[1] / "properties"))

import program_checks

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -7.5, 255.0, 256.0, 1e-40, 3e38, -3e38, 2.0**31, 2.0**63]
SPECIAL += [np.inf, -np.inf, np.nan, 1e-310, 88.7, -104.0]
WHOLE = [0, 1, -1, 2, 7, 8, -8, 31, 32, 33, 64, 127, 255, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]
FOR_ALL = ["add", "sub", "mul", "maximum", "minimum", "eq", "ne", "lt", "le", "logical_xor"]
FOR_WHOLE = ["bitwise_and", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"]
FOR_FLOATS = ["div", "fmod", "remainder", "pow", "atan2", "copysign"]
UNARY = [
    "floor",
    "ceil",
    "trunc",
    "round",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "tanh",
    "erf",
    "sin",
    "lgamma",
]
DTYPES = ["bool", "uint8", "int32", "int64", "float32", "float64"]


def assert_same_bits(compute):
    outcomes = []
    for when in ("always", "never"):
        cldiff.manual_seed(0)
        with interpreting(when), cldiff.profile() as profile:
            results = compute()
            cldiff.synchronize()
            outcomes.append([x.detach().numpy() for x in results])
        assert {run.is_interpreted for run in profile.kernels} == {when == "always"}
    for at, (interpreted, built) in enumerate(zip(*outcomes, strict=True)):
        np.testing.assert_array_equal(interpreted, built, f"result {at}")
        if built.dtype.kind == "f":
            signs = [np.signbit(x) & ~np.isnan(x) for x in (interpreted, built)]
            np.testing.assert_array_equal(*signs, f"the signs of result {at}")


@pytest.mark.parametrize("name", DTYPES)
def test_every_instruction_on_the_edges_of_its_type(name):
    dtype, is_float = np.dtype(name), name.startswith("float")
    with np.errstate(all="ignore"):
        edges = np.array(SPECIAL if is_float else WHOLE).astype(dtype)

    def compute():
        x, y = (cldiff.tensor(grid.ravel()) for grid in np.meshgrid(edges, edges))
        results = [x.to(getattr(cldiff, other)) for other in DTYPES if other != name]
        results.append(cldiff.where(x > y, x, y))
        if name == "bool":
            return [*results, x & y, x | y, x ^ y, ~x, x.sum()]
        binary = FOR_ALL + (FOR_FLOATS if is_float else FOR_WHOLE)
        results += [getattr(cldiff, op)(x, y) for op in binary] + [-x, abs(x), x * 3]
        if is_float:
            return results + [getattr(cldiff, op)(x) for op in UNARY]
        return [*results, ~x, x // (y | 1), x % (y | 1)]

    assert_same_bits(compute)


@pytest.mark.parametrize("name", ["uint8", "float32", "float64"])
def test_elements_that_lie_apart(name):
    def compute():
        x = (cldiff.rand(32, 48) * 200).to(getattr(cldiff, name)).compute()
        picked = x.flatten()[cldiff.randint(x.numel(), (50,))]
        results = [
            x[:, ::3] + 1,
            (x.T + 1).contiguous(),
            picked,
            x.amax(1),
            x + x.T.reshape(32, 48),
        ]
        return results if name == "uint8" else [*results, x @ x.T, x.T @ x]

    assert_same_bits(compute)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(11, 6), nn.LSTM(6, 9)

    def forward(self, x):
        return self.lstm(self.embedding(x[0, 0].argsort(1)))[0].cumsum(0)


MODELS = {
    "convolution": lambda: nn.Sequential(nn.Conv2d(3, 5, 3, 2, 1), nn.MaxPool2d(2), nn.Dropout()),
    "recurrent": Recurrent,
    "attention": lambda: nn.Sequential(nn.Flatten(0, 1), nn.TransformerEncoderLayer(10, 2, 7, 0)),
}


@pytest.mark.parametrize(
    "name", [*MODELS][:1] + [pytest.param(x, marks=pytest.mark.slow) for x in [*MODELS][1:]]
)
def test_a_training_step(name):
    def compute():
        model = MODELS[name]()
        optimizer = cldiff.optim.Adam(model.parameters())
        output = model(cldiff.randn(2, 3, 9, 10))
        output.square().mean().backward()
        optimizer.step()
        return [output, *model.parameters(), *(x.grad for x in model.parameters())]

    assert_same_bits(compute)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_table_of_operations(family):
    def compute():
        results = [row.ours(*map(cldiff.tensor, row.inputs)) for row in FAMILIES[family]]
        return [x for x in results if isinstance(x, cldiff.Tensor)]

    assert_same_bits(compute)


@pytest.mark.slow
@pytest.mark.parametrize("form", range(12))
def test_random_programs(form):
    program = program_checks.program_for(form * program_checks.PROGRAMS_IN_A_FORM)
    inputs = program_checks.draw_arrays(program, np.random.default_rng(form))
    function = program_checks.as_function(program, program_checks.read_now)

    def compute():
        return [cldiff.tensor(x) for group in program_checks.run(function, inputs) for x in group]

    assert_same_bits(compute)
