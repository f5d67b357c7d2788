"""Layers, losses and initialisers against NumPy, and the values that others have got wrong."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import cldiff
from cldiff import nn
from cldiff.nn import functional as F

random = np.random.default_rng(0)


def normal(*shape):
    return cldiff.tensor(random.standard_normal(shape), dtype=cldiff.float32)


def arrays(*tensors):
    cldiff.synchronize()
    return [tensor.detach().numpy().astype(np.float64) for tensor in tensors]


def close(actual, expected):
    assert_allclose(*arrays(actual), expected, rtol=1e-5, atol=1e-5)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_activations():
    x = np.linspace(-30, 30, 41) ** 3 / 900
    softplus = np.logaddexp(0, x)
    expected = {
        F.gelu: x * special.ndtr(x),
        nn.GELU("tanh"): x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        F.silu: x * special.expit(x),
        F.mish: x * np.tanh(softplus),
        F.softplus: softplus,
        F.logsigmoid: special.log_expit(x),
        F.elu: np.where(x > 0, x, np.expm1(x)),
        F.leaky_relu: np.maximum(x, x / 100),
        F.hardswish: x * np.clip(x / 6 + 0.5, 0, 1),
    }
    given = cldiff.tensor(x, dtype=cldiff.float32)
    actual = arrays(*[function(given) for function in expected])
    assert_allclose(actual, list(expected.values()), rtol=1e-5, atol=1e-6)


def test_saturated_activations_have_finite_gradients():
    inputs = [cldiff.tensor([-200.0, 200.0], requires_grad=True) for _ in range(4)]
    for function, x in zip((F.softplus, F.elu, F.silu, F.mish), inputs, strict=True):
        function(x).backward(cldiff.ones(2))
    assert_allclose(arrays(*[x.grad for x in inputs]), [[0, 1]] * 4, atol=1e-30)


def test_cross_entropy_with_masked_logits_and_an_ignored_label():
    logits = cldiff.tensor([[0, -math.inf, 0], [1, 2, 3]], requires_grad=True)
    loss = F.cross_entropy(logits, cldiff.tensor([0, -100]))
    loss.backward()
    close(loss, 0.693147)
    close(logits.grad, [[-0.5, 0, 0.5], [0, 0, 0]])


@pytest.mark.parametrize("label", [3, -1, 2**32])
def test_a_bad_label_raises_at_once_on_the_host_and_else_at_the_read(label):
    with pytest.raises(IndexError, match=f"target {label} is out of bounds for 3 classes"):
        F.cross_entropy(normal(2, 3), cldiff.tensor([0, label]))
    loss = F.cross_entropy(normal(2, 3), cldiff.tensor([0, label]).compute() * 1)
    with pytest.raises(IndexError, match=f"target {label} is out of bounds"):
        loss.item()


def test_binary_cross_entropy_is_bounded_and_checks_its_range():
    targets = cldiff.tensor([1.0, 0.0, 1.0])
    close(F.binary_cross_entropy(cldiff.tensor([0, 1, 0.5]), targets), (200 + math.log(2)) / 3)
    with pytest.raises(RuntimeError, match="not between 0 and 1"):
        F.binary_cross_entropy(cldiff.tensor([0, 1.5, 0.5]), targets).item()


def test_batch_norm_stores_the_unbiased_variance_and_does_not_cancel():
    layer = nn.BatchNorm1d(1)
    close(layer(cldiff.tensor([[0.0], [4.0]])), [[-1], [1]])
    assert_allclose(arrays(layer.running_mean, layer.running_var), [[0.2], [1.7]], rtol=1e-6)
    assert layer.num_batches_tracked.item() == 1
    close(layer.eval()(cldiff.tensor([[0.2], [1.9]])), [[0], [math.sqrt(1.7)]])
    close(nn.BatchNorm1d(1)(cldiff.tensor([[10000.0], [10002.0]])), [[-1], [1]])


@pytest.mark.parametrize("apart", [0, 1e-2, 50])
def test_batch_norm_of_images_with_a_small_spread_about_a_large_mean(apart):
    random = np.random.default_rng(0)
    x = 1000 + 1e-2 * random.standard_normal((6, 3, 9, 9)) + apart * random.random((6, 3, 1, 1))
    x = x.astype(np.float32)
    result = nn.BatchNorm2d(3)(cldiff.tensor(x)).detach().numpy()
    assert_allclose(result, standardized(x.astype(np.float64), (0, 2, 3)), atol=2e-6)


def test_norms():
    given = normal(2, 4, 5)
    results = [layer(given) for layer in (nn.GroupNorm(2, 4), nn.InstanceNorm1d(4), nn.RMSNorm(5))]
    (x,) = arrays(given)
    close(results[0], standardized(x.reshape(2, 2, 10), 2).reshape(x.shape))
    close(results[1], standardized(x, 2))
    close(results[2], x / np.sqrt((x * x).mean(2, keepdims=True)))


def test_a_lstm_and_its_cell():
    layer, cell, given = nn.LSTM(3, 4), nn.LSTMCell(3, 4), normal(3, 3)
    cell.load_state_dict({key[:-3]: x for key, x in layer.state_dict().items()})
    steps, from_input, from_state, *biases = arrays(given, *layer.parameters())
    hidden, memory, expected = np.zeros(4), np.zeros(4), []
    for step in steps:
        gates = (from_input @ step + from_state @ hidden + sum(biases)).reshape(4, 4)
        remember, keep, _, show = special.expit(gates)
        memory = keep * memory + remember * np.tanh(gates[2])
        hidden = show * np.tanh(memory)
        expected.append(hidden)
    output, (_, last_memory) = layer(given)
    close(output, expected)
    close(last_memory, [memory])
    close(cell(given[0])[0], expected[0])


def test_an_embedding_sums_repeated_rows_and_spares_the_padding():
    table = nn.Embedding(3, 2, padding_idx=0)
    table(cldiff.tensor([2, 0, 2, 1])).sum().backward()
    close(table.weight.grad, [[0, 0], [1, 1], [2, 2]])
    assert table.weight.tolist()[0] == [0, 0]
    with pytest.raises(IndexError, match="-1 is out of bounds"):
        table(cldiff.tensor([-1]))


def test_resampling():
    x = cldiff.tensor([[[0.0, 3.0, 9.0]]])
    close(F.interpolate(x, scale_factor=2), [[[0, 0, 3, 3, 9, 9]]])
    close(F.interpolate(x, 5, mode="linear", align_corners=True), [[[0, 1.5, 3, 6, 9]]])
    close(F.adaptive_avg_pool1d(x, 2), [[[1.5, 6]]])
    close(
        F.pixel_shuffle(cldiff.tensor(np.arange(8.0)).view(4, 1, 2), 2),
        [[[0, 2, 1, 3], [4, 6, 5, 7]]],
    )


def test_dropout_keeps_the_mean_and_its_gradient_uses_the_same_mask():
    cldiff.manual_seed(0)
    layer, x = nn.Dropout(0.75), cldiff.ones(4000, requires_grad=True)
    result = layer(x)
    (first,) = arrays(result)
    result.sum().backward()
    gradient, second = arrays(x.grad, layer(x))
    assert set(first) == {0, 4} and abs(first.mean() - 1) < 0.1
    assert (gradient == first).all() and (second != first).any()
    assert layer.eval()(x) is x


@pytest.mark.parametrize(
    ("fill", "distribution"),
    [
        (lambda _: nn.Linear(100, 50).weight, stats.uniform(-0.1, 0.2)),
        (nn.init.xavier_uniform_, stats.uniform(-0.2, 0.4)),
        (lambda x: nn.init.kaiming_normal_(x, mode="fan_out"), stats.norm(0, 0.2)),
        (lambda x: nn.init.trunc_normal_(x, 1, 2, -1, 6), stats.truncnorm(-1, 2.5, 1, 2)),
    ],
)
def test_an_initialiser_draws_from_its_distribution(fill, distribution):
    cldiff.manual_seed(0)
    (drawn,) = arrays(fill(nn.Parameter(cldiff.empty(50, 100))))
    assert stats.kstest(drawn.ravel(), distribution.cdf).pvalue > 1e-3


def test_orthogonal_columns():
    (matrix,) = arrays(nn.init.orthogonal_(cldiff.empty(9, 8), gain=2))
    assert_allclose(matrix.T @ matrix, 4 * np.eye(8), atol=1e-5)


def test_parameters_as_one_vector():
    weights = [nn.Parameter(cldiff.zeros(shape)) for shape in ((1, 2), (1,))]
    nn.utils.vector_to_parameters(cldiff.tensor([1.0, 2.0, 3.0]), weights)
    close(nn.utils.parameters_to_vector(weights), [1, 2, 3])
    weights[0].grad, weights[1].grad = cldiff.tensor([[3.0, -4.0]]), cldiff.tensor([12.0])
    close(nn.utils.clip_grad_norm_(weights, 6.5), 13)
    nn.utils.clip_grad_value_(weights, 1.75)
    close(weights[0].grad, [[1.5, -1.75]])


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (
            lambda: F.cross_entropy(normal(2, 3), cldiff.tensor([0])),
            ValueError,
            r"target of shape \(2,\)",
        ),
        (lambda: F.cross_entropy(normal(2, 3), normal(2)), RuntimeError, "labels must be int64"),
        (lambda: F.mse_loss(normal(2), normal(2), reduction="all"), ValueError, "'all' is not"),
        (lambda: F.gelu([1.0]), TypeError, "gelu: expected a Tensor"),
        (lambda: F.softplus([1.0]), TypeError, "expected a Tensor"),
        (lambda: F.silu(cldiff.tensor([1])), RuntimeError, "silu: expected a floating tensor"),
        (lambda: nn.BatchNorm1d(3)(normal(1, 3)), ValueError, "more than 1 value per channel"),
        (lambda: nn.BatchNorm1d(3)(normal(2, 4)), RuntimeError, "has 4 channels"),
        (lambda: nn.GRU(3, 4)(normal(5, 2, 3), normal(1, 3, 4)), RuntimeError, "state of shapes"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ValueError, "cannot form 2 groups"),
        (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1"),
    ],
)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
