"""Layers against PyTorch's, from equal weights: results, gradients and the state afterwards."""

import inspect
import operator
from typing import NamedTuple

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def unit(*shape):
    return random.uniform(0.05, 0.95, shape).astype(np.float32)


def signs(*shape):
    return random.choice([-1, 1], shape)


class Fixed(NamedTuple):
    """An input that needs no gradient."""

    array: np.ndarray


def each(nn, *layers):
    """Return a module that gives its arguments to every layer, so that they share kernels."""

    class Each(nn.ModuleList):
        def forward(self, *inputs):
            return [layer(*inputs) for layer in self]

    return Each(layers)


def packed(nn, layer, lengths):
    class Packed(nn.Sequential):
        def forward(self, x):
            rnn = nn.utils.rnn
            output, state = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
            return rnn.pad_packed_sequence(output, True, 0.5, total_length=len(x) + 1), state

    return Packed(layer)


EDGES = np.array([[-200, -6, -3, -1, -0.5, -0.2, 0], [0.3, 0.5, 1, 2, 6, 25, 200]], np.float32)
LABELS = np.array([0, 3, -100, 1, 3, 2])
FUTURE = np.triu(np.ones((3, 3), bool), 1)
PADDING = np.array([[False, False, False, True], [False, False, False, False]])

# Each builds a layer from the library's `nn` and `tensor`. The layer's inputs follow.
CASES = {
    "rectifiers": (
        lambda nn, _: each(
            nn,
            nn.ReLU(),
            nn.ReLU6(),
            nn.LeakyReLU(0.2),
            nn.PReLU(7),
            nn.Hardtanh(),
            nn.Threshold(0.5, 2),
            nn.Hardshrink(),
            nn.Softshrink(),
            nn.Hardsigmoid(),
            nn.Hardswish(),
            nn.Softsign(),
        ),
        EDGES,
    ),
    "smooth activations": (
        lambda nn, _: each(
            nn,
            nn.GELU(),
            nn.GELU("tanh"),
            nn.SiLU(),
            nn.Mish(),
            nn.ELU(0.5),
            nn.CELU(2),
            nn.SELU(),
            nn.Softplus(2, 3),
            nn.LogSigmoid(),
            nn.Sigmoid(),
            nn.Tanh(),
            nn.Tanhshrink(),
        ),
        EDGES,
    ),
    "row activations": (
        lambda nn, _: each(nn, nn.Softmax(1), nn.Softmin(1), nn.LogSoftmax(1), nn.GLU()),
        normal(3, 4),
    ),
    "linear": (
        lambda nn, _: nn.Sequential(
            nn.Linear(4, 6), nn.Unflatten(0, (2, 3)), nn.Linear(3, 2, bias=False)
        ),
        normal(4),
    ),
    "embedding": (
        lambda nn, _: nn.Embedding(6, 4, -2, max_norm=1.5, scale_grad_by_freq=True),
        np.array([[4, 1, 1], [0, 1, 5]]),
    ),
    "conv1d": (
        lambda nn, _: nn.Conv1d(4, 2, 4, padding="same", groups=2, padding_mode="circular"),
        normal(4, 7),
    ),
    "conv2d": (
        lambda nn, _: nn.Conv2d(2, 3, (3, 2), (2, 1), (1, 2), (1, 2), padding_mode="reflect"),
        normal(2, 2, 5, 6),
    ),
    "transposed conv": (
        lambda nn, _: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
        normal(2, 4, 3, 4),
    ),
    "transposed conv to a size": (
        lambda nn, _: nn.ConvTranspose1d(2, 3, 3, 2, 1),
        normal(2, 4),
        [8],
    ),
    "pooling": (
        lambda nn, _: each(
            nn,
            nn.MaxPool2d(2, return_indices=True, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        ),
        normal(2, 5, 6),
    ),
    "adaptive mean": (
        lambda nn, _: each(
            nn,
            nn.AdaptiveAvgPool2d(1),
            nn.AdaptiveAvgPool2d((3, 4)),
            nn.AdaptiveAvgPool2d((7, None)),
            nn.AdaptiveAvgPool1d(4),
        ),
        normal(2, 5, 6),
    ),
    "adaptive max": (
        lambda nn, _: each(nn, nn.AdaptiveMaxPool2d((3, 2), True), nn.AdaptiveMaxPool1d(4)),
        normal(2, 5, 6).round(),
    ),
    "nearest": (
        lambda nn, _: each(
            nn,
            nn.Upsample(scale_factor=2),
            nn.Upsample(scale_factor=1.7),
            nn.Upsample((2, 5), mode="nearest-exact"),
            nn.Upsample(2, mode="area"),
        ),
        normal(1, 2, 3, 4),
    ),
    "bilinear": (
        lambda nn, _: each(
            nn, nn.Upsample(scale_factor=1.7, mode="bilinear"), nn.UpsamplingBilinear2d((5, 2))
        ),
        normal(1, 2, 3, 4),
    ),
    "bicubic": (lambda nn, _: nn.Upsample((3, 7), mode="bicubic"), normal(1, 2, 3, 4)),
    "rearranging": (
        lambda nn, _: each(
            nn,
            nn.PixelShuffle(2),
            nn.PixelUnshuffle(2),
            nn.Flatten(),
            nn.ConstantPad2d(1, 3.0),
            nn.ReplicationPad2d((1, 0, 2, 1)),
        ),
        normal(2, 4, 2, 4),
    ),
    "patches": (
        lambda nn, _: nn.Sequential(nn.Unfold((2, 3), 1, 1, 2), nn.Fold((4, 5), (2, 3), 1, 1, 2)),
        normal(2, 2, 4, 5),
    ),
    "batch norm": (
        lambda nn, _: each(
            nn, nn.BatchNorm2d(4), nn.BatchNorm2d(4, momentum=None), nn.BatchNorm2d(4).eval()
        ),
        normal(3, 4, 2, 3) + 2,
    ),
    "batch norm without state": (
        lambda nn, _: nn.BatchNorm1d(4, affine=False, track_running_stats=False).eval(),
        normal(5, 4),
    ),
    "instance norm": (
        lambda nn, _: each(
            nn, nn.InstanceNorm1d(4, affine=True, track_running_stats=True), nn.InstanceNorm2d(3)
        ),
        normal(3, 4, 5),
    ),
    "other norms": (
        lambda nn, _: each(nn, nn.GroupNorm(2, 4), nn.LayerNorm((4, 5), bias=False), nn.RMSNorm(5)),
        normal(3, 4, 5),
    ),
    "lstm": (
        lambda nn, _: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        normal(2, 3, 3),
        (normal(4, 2, 4), normal(4, 2, 4)),
    ),
    "projected lstm": (lambda nn, _: nn.LSTM(3, 4, proj_size=2, bias=False), normal(2, 3)),
    "packed gru": (
        lambda nn, _: packed(nn, nn.GRU(3, 4, bidirectional=True), [1, 3, 2]),
        normal(3, 3, 3),
    ),
    "rnn": (lambda nn, _: nn.RNN(3, 4, 1, "relu"), normal(2, 3), normal(1, 4)),
    "cells": (
        lambda nn, _: each(nn, nn.LSTMCell(3, 4), nn.GRUCell(3, 4), nn.RNNCell(3, 4)),
        normal(3),
    ),
    "attention": (
        lambda nn, _: nn.MultiheadAttention(
            4, 2, add_bias_kv=True, add_zero_attn=True, kdim=3, vdim=5
        ),
        normal(3, 2, 4),
        normal(4, 2, 3),
        normal(4, 2, 5),
        PADDING,
        True,
        Fixed(normal(4, 3, 4)),
    ),
    "unbatched encoder": (
        lambda nn, _: nn.TransformerEncoderLayer(4, 2, 4, 0, "gelu", norm_first=True),
        normal(3, 4),
        FUTURE,
        None,
        True,
    ),
    "transformer": (
        lambda nn, _: nn.Transformer(4, 2, 1, 1, 4, 0, batch_first=True),
        normal(2, 4, 4),
        normal(2, 3, 4),
        None,
        FUTURE,
        None,
        PADDING,
        None,
        PADDING,
    ),
    "labels": (
        lambda nn, tensor: each(
            nn,
            nn.CrossEntropyLoss(),
            nn.CrossEntropyLoss(tensor([1, 2, 0.5, 3]), label_smoothing=0.1),
            nn.NLLLoss(reduction="none"),
        ),
        normal(6, 4),
        LABELS,
    ),
    "labels of pixels": (
        lambda nn, _: nn.CrossEntropyLoss(ignore_index=1, reduction="none"),
        normal(2, 4, 3),
        LABELS.reshape(2, 3) % 4,
    ),
    "one label": (lambda nn, _: nn.CrossEntropyLoss(), normal(4), np.array(2)),
    "probabilities": (
        lambda nn, tensor: each(
            nn,
            nn.CrossEntropyLoss(tensor([1, 2, 0.5, 3]), label_smoothing=0.1),
            nn.KLDivLoss(reduction="batchmean"),
            nn.PoissonNLLLoss(),
        ),
        normal(3, 4),
        unit(3, 4),
    ),
    "errors": (
        lambda nn, _: each(
            nn,
            nn.MSELoss(),
            nn.L1Loss(reduction="sum"),
            nn.SmoothL1Loss(beta=0.5),
            nn.HuberLoss("none", 0.7),
        ),
        normal(3, 4),
        normal(3, 4),
    ),
    "binary": (
        lambda nn, tensor: each(
            nn,
            nn.BCELoss(tensor([1, 2, 0.5, 3])),
            nn.BCEWithLogitsLoss(pos_weight=tensor([1, 2, 0.5, 3])),
        ),
        unit(3, 4),
        unit(3, 4),
    ),
    "margins": (
        lambda nn, _: each(nn, nn.SoftMarginLoss(), nn.HingeEmbeddingLoss(0.5)),
        normal(3, 4),
        Fixed(signs(3, 4).astype(np.float32)),
    ),
    "ranking": (lambda nn, _: nn.MarginRankingLoss(0.5), normal(6), normal(6), signs(6)),
    "cosine loss": (
        lambda nn, _: nn.CosineEmbeddingLoss(-0.5),
        normal(6, 4),
        normal(6, 4),
        signs(6),
    ),
    "triplets": (
        lambda nn, _: nn.TripletMarginLoss(swap=True),
        normal(6, 4),
        normal(6, 4),
        normal(6, 4),
    ),
    "distances": (
        lambda nn, _: each(nn, nn.CosineSimilarity(), nn.PairwiseDistance()),
        normal(6, 4),
        normal(6, 4),
    ),
}


def converted(library, given):
    if isinstance(given, Fixed):
        return library.tensor(given.array)
    if isinstance(given, np.ndarray):
        return library.tensor(given, requires_grad=given.dtype.kind == "f")
    return tuple(converted(library, x) for x in given) if isinstance(given, tuple) else given


def tensors_in(nested):
    if isinstance(nested, (tuple, list)):
        return [tensor for item in nested for tensor in tensors_in(item)]
    return [nested] if isinstance(nested, (cldiff.Tensor, torch.Tensor)) else []


def outcome(library, layer, given):
    inputs = converted(library, given)
    outputs = tensors_in(layer(*inputs))
    seeds, flowing = np.random.default_rng(1), [x for x in outputs if x.requires_grad]
    library.autograd.backward(
        flowing,
        [library.tensor(seeds.standard_normal(tuple(x.shape)), dtype=x.dtype) for x in flowing],
    )
    found = {f"output {number}": x for number, x in enumerate(outputs)} | layer.state_dict()
    for name, x in (*enumerate(tensors_in(inputs)), *layer.named_parameters()):
        if x.grad is not None:
            found[f"gradient of {name}"] = x.grad
    cldiff.synchronize()
    return {name: x.detach().numpy() for name, x in found.items()}


MANY_KERNELS = ("lstm", "packed gru", "transformer")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in MANY_KERNELS)) for x in CASES]
)
def test_a_layer_agrees(name):
    build, *inputs = CASES[name]
    torch.manual_seed(0)
    theirs, ours = build(torch.nn, torch.tensor), build(cldiff.nn, cldiff.tensor)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.2)
    ours.load_state_dict({key: cldiff.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    expected, actual = outcome(torch, theirs, tuple(inputs)), outcome(cldiff, ours, tuple(inputs))
    assert list(actual) == list(expected)
    for key, array in expected.items():
        assert (actual[key].shape, actual[key].dtype) == (array.shape, array.dtype), key
        np.testing.assert_allclose(actual[key], array, rtol=1e-4, atol=2e-5, err_msg=key)


def arguments(function):
    left_out = ("out", "_stacklevel", "min_value", "max_value")
    return [
        (x.name, x.default.__name__ if inspect.isfunction(x.default) else x.default)
        for x in inspect.signature(function).parameters.values()
        if x.name not in left_out
    ]


@pytest.mark.parametrize(
    "path", ["nn", "nn.functional", "nn.init", "nn.utils", "optim.lr_scheduler"]
)
@pytest.mark.skipif(torch.__version__ < "2.13", reason="older releases take fewer arguments")
def test_public_names_and_their_arguments_are_pytorchs(path):
    ours, theirs = (operator.attrgetter(path)(library) for library in (cldiff, torch))
    names = getattr(ours, "__all__", [x for x in dir(ours) if callable(getattr(ours, x))])
    differing = []
    for name in [name for name in names if not name.startswith("_")]:
        pair = getattr(ours, name), getattr(theirs, name)
        if inspect.isbuiltin(pair[1]) or all(map(inspect.ismodule, pair)):
            continue
        if inspect.isclass(pair[1]) and not issubclass(pair[1], torch.Tensor):
            pair = [kind.__init__ for kind in pair]
        ours_listed, theirs_listed = map(arguments, pair)
        if ours_listed != theirs_listed and "kwargs" not in dict(theirs_listed):
            differing.append((name, ours_listed, theirs_listed))
    assert not differing
