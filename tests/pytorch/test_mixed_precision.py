"""Autocast's dtypes on a CPU, and a few steps of mixed-precision training, beside PyTorch's."""

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")

LINES = """
    x @ x; x.mm(h); x.addmm(x, x); x[None].bmm(x[None]); x.mv(x[0]); x[0].dot(x[0]); x.inner(x)
    L.einsum("ij,jk", x, h); L.einsum("i,j", x[0], x[0]); L.tensordot(x, x, 1); F.linear(x, x, x[0])
    F.conv1d(x, x[..., None], x[0]); F.conv_transpose1d(x, x[..., None]); F.prelu(x, x[0])
    F.scaled_dot_product_attention(x[None], x[None], h[None], x); L.cat([x, h]); L.stack([x, h])
    h.exp(); h.sum(); h.prod(); h.trace(); h.softmax(0); h ** 2; L.cdist(h, h); L.linalg.inv(h)
    F.layer_norm(h, [4], x[0], x[0]); F.batch_norm(h, x[0], x[1], x[2], x[3]); F.gelu(h)
    F.mse_loss(h, h); F.cross_entropy(h, x); F.kl_div(h, h, reduction="sum"); L.linalg.vecdot(x, x)
    F.binary_cross_entropy(h.sigmoid(), x.sigmoid()); F.max_pool3d(h[None, None], 1)
    F.pad(h, [1, 1], "reflect"); F.pad(h, [1, 1]); x.double() @ x.double()
    L.nn.LSTM(4, 4)(x[:, None])[0]; L.nn.MultiheadAttention(4, 2)(x, x, x)[0]
    L.nn.TransformerEncoderLayer(4, 2, 4)(x); L.nn.Bilinear(4, 4, 4)(x, x)
    L.nn.LSTMCell(4, 4)(x)[0]
"""


@pytest.fixture(autouse=True)
def on_a_cpu():
    if cldiff.cuda.is_available():
        pytest.skip("these are the lists for a CPU")


def dtype_of(library, line):
    x = library.tensor(np.random.default_rng(0).random((4, 4), np.float32))
    names = {"L": library, "F": library.nn.functional, "x": x, "h": x.bfloat16()}
    with library.autocast("cpu"):
        return str(eval(line, names).dtype).rpartition(".")[2]


def test_each_operation_has_pytorchs_dtype():
    lines = [line.strip() for line in LINES.strip().replace("\n", ";").split(";")]
    ours, theirs = ({x: dtype_of(library, x) for x in lines} for library in (cldiff, torch))
    assert ours == theirs


def train(library, dtype):
    random, nn = np.random.default_rng(0), library.nn
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.LayerNorm(8), nn.Linear(8, 4))
    for parameter in model.parameters():
        parameter.data = library.tensor(random.standard_normal(parameter.shape, np.float32) / 2)
    x, labels = library.tensor(random.random((8, 8), np.float32)), library.arange(8) % 4
    optimizer = library.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    scaler, losses, scales = library.GradScaler("cpu", 2.0**20, 4.0, 0.125, 3), [], []
    for _ in range(8):
        optimizer.zero_grad()
        with library.autocast("cpu", getattr(library, dtype)):
            loss = nn.functional.cross_entropy(model(x), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
        scales.append(scaler.get_scale())
    return losses, scales


@pytest.mark.parametrize(("dtype", "spacing"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_training_follows_pytorch(dtype, spacing):
    (losses, scales), (expected, their_scales) = train(cldiff, dtype), train(torch, dtype)
    assert scales == their_scales
    assert (scales[0] < 2.0**20) == (dtype == "float16")
    np.testing.assert_allclose(losses, expected, rtol=spacing)
