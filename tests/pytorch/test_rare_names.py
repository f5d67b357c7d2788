"""Less common operations and layers: one expression, in both libraries."""

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")

EXPRESSIONS = """
T.stack([(7 * x).lgamma(), (7 * x).digamma(), (30 * x.abs()).lgamma(), (x / 3).erfinv()])
T.linalg.solve(x, x.T[0]) + x.inverse()[0] + x.det() + T.linalg.matrix_power(x, -3)[1]
T.linalg.solve_triangular(T.linalg.cholesky(x @ x.T), x, upper=False, left=False)
T.corrcoef(x) + x.renorm(2, 1, 0.9) + T.trapezoid(x, x[0])
T.cat([x.detach().histc(3, -1, 1), *T.tensor([1, 1, 2, 1]).unique_consecutive(False, True)])
x.detach().clone().resize_(2, 2).apply_(abs) + x[1:, 1].storage_offset()
F.grid_sample(image, F.affine_grid(x[None, :2], (1, 1, 2, 4), False), align_corners=False)
F.grid_sample(image, 3 * x[None, None, :, :2], "bilinear", "reflection", True)
F.local_response_norm(x[None], 2, 0.5) + F.bilinear(x, x, x[:, None] * x)
F.max_unpool2d(*F.max_pool2d(image, 2, 1, return_indices=True), 2, 1).detach()
T.nn.MaxUnpool1d(2)(*F.max_pool1d(x[None], 2, return_indices=True), output_size=(1, 3, 3))
T.nn.MaxUnpool3d((1, 2, 2))(*F.max_pool3d(image, (1, 2, 2), return_indices=True))
T.vander(x[0].detach(), 4) + T.constant_pad_nd(T.abs_(T.threshold(x, 0.1, -3) * 2), (1, 0), 2.0)
T.cat([T.hann_window(5, dtype=x.dtype), T.hamming_window(4, False, dtype=x.dtype)])
T.pca_lowrank(x.detach(), 2)[1] + T.poisson(0 * x[0, :2].detach()) + T.hann_window(1)
T.cat(T.nn.utils.rnn.unpack_sequence(T.nn.utils.rnn.pack_sequence([x[:1], 2 * x], False)))
T.quasirandom.SobolEngine(3).fast_forward(2).draw(9)
F.embedding_bag(T.tensor([2, 0, 1, 2]), x, T.tensor([0, 1, 1]), padding_idx=1)
T.nn.GaussianNLLLoss(full=True)(x, x.T, x[0].abs()) + T.nn.MultiLabelSoftMarginLoss()(x, x * x)
"""
VALUES = np.random.default_rng(3).uniform(-1.4, 1.4, (3, 3))


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_values_and_gradients(expression):
    def results(T):
        x = T.tensor(VALUES, requires_grad=True)
        names = {"T": T, "F": T.nn.functional}
        result = eval(expression, names | {"x": x, "image": x[None, None]})
        if result.requires_grad:
            result.square().sum().backward()
        return result.tolist(), [] if x.grad is None else x.grad.tolist()

    for found, expected in zip(results(cldiff), results(torch), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "expression",
    [
        'F.interpolate(x, scale_factor=2, mode="bilinear")',
        "F.interpolate(x, (13, 5))",
        'F.pad(x, (3, 2, 1, 3), "reflect")',
        "F.adaptive_avg_pool2d(x, (4, 7)) + F.adaptive_max_pool2d(x, (4, 7))",
    ],
)
def test_pixels_are_taken_from_images_of_many_channels(expression):
    def results(T):
        x = T.tensor(np.random.default_rng(0).normal(size=(2, 19, 9, 10)), requires_grad=True)
        result = eval(expression, {"F": T.nn.functional, "x": x})
        result.square().sum().backward()
        return result.tolist(), x.grad.tolist()

    for found, expected in zip(results(cldiff), results(torch), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
