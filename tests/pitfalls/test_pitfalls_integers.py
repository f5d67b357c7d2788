"""NumPy and tensor integers serve wherever a size does, and never reach a graph or a cache.

The operations of PyTorch's database get the same test in tests/pytorch; here are the layers and
the rest. Nothing is computed.
"""

import numpy as np
import pytest

import cldiff
from cldiff import distributions, nn
from cldiff.graph.structure import Subgraph, walk
from cldiff.nn import functional as F
from cldiff.tensors.core import unwrap

LABELS = cldiff.tensor([1, 0])


def x(*shape):
    return cldiff.zeros(shape)


# No other test uses these sizes, so a cache cannot hide a fault.
CASES = {
    "Linear": lambda i: nn.Linear(i(23), i(200))(x(2, 23)),
    "Embedding": lambda i: nn.Embedding(i(23), i(200), padding_idx=i(1))(LABELS),
    "Conv2d": lambda i: nn.Conv2d(i(46), i(2), i(3), i(2), i(1), i(2), i(2))(x(1, 46, 9, 9)),
    "Conv1d": lambda i: nn.Conv1d(1, 1, (i(131),), padding="same", dilation=i(2))(x(1, 1, 23)),
    "reflecting": lambda i: nn.Conv1d(1, 1, 3, padding=i(130), padding_mode="reflect")(x(1, 233)),
    "ConvTranspose1d": lambda i: nn.ConvTranspose1d(i(1), i(1), i(3), i(23), i(1), i(1))(
        x(1, 1, 9), output_size=[i(186)]
    ),
    "MaxPool2d": lambda i: nn.MaxPool2d(i(3), i(2), i(1), i(2))(x(1, 23, 23)),
    "AvgPool2d": lambda i: nn.AvgPool2d((i(3), 2), i(2), divisor_override=i(5))(x(1, 23, 23)),
    "AdaptiveAvgPool1d": lambda i: nn.AdaptiveAvgPool1d(i(23))(x(1, 47)),
    "AdaptiveMaxPool2d": lambda i: nn.AdaptiveMaxPool2d((i(23), None))(x(1, 47, 2)),
    "LayerNorm": lambda i: nn.LayerNorm(i(23))(x(7, 23)),
    "RMSNorm": lambda i: nn.RMSNorm([i(23)])(x(7, 23)),
    "GroupNorm": lambda i: nn.GroupNorm(i(23), i(46))(x(2, 46, 3)),
    "BatchNorm1d": lambda i: nn.BatchNorm1d(i(23))(x(7, 23)),
    "PReLU": lambda i: nn.PReLU(i(23))(x(7, 23)),
    "GLU": lambda i: nn.GLU(i(0))(x(46, 7)),
    "Softmax": lambda i: nn.Softmax(i(0))(x(46, 7)),
    "Flatten": lambda i: nn.Flatten(i(0), i(1))(x(46, 7, 2)),
    "Unflatten": lambda i: nn.Unflatten(i(0), (i(23), i(2)))(x(46, 7)),
    "PixelShuffle": lambda i: nn.PixelShuffle(i(23))(x(529, 1, 1)),
    "Upsample": lambda i: nn.Upsample(i(23), mode="bilinear")(x(1, 1, 7, 7)),
    "Upsample by a factor": lambda i: nn.Upsample(scale_factor=i(23))(x(1, 1, 17)),
    "ZeroPad2d": lambda i: nn.ZeroPad2d(i(230))(x(1, 7, 7)),
    "Unfold": lambda i: nn.Unfold(i(23), i(1), i(1), i(2))(x(1, 1, 23, 23)),
    "Fold": lambda i: nn.Fold(i(23), i(23))(x(1, 529, 1)),
    "MultiheadAttention": lambda i: nn.MultiheadAttention(i(92), i(23))(*[x(2, 92)] * 3)[0],
    "Transformer": lambda i: nn.Transformer(i(23), i(1), i(1), i(1), i(7))(x(2, 23), x(2, 23)),
    "LSTM": lambda i: nn.LSTM(i(23), i(71), i(2), proj_size=i(3))(x(2, 23))[0],
    "GRUCell": lambda i: nn.GRUCell(i(23), i(101))(x(2, 23)),
    "CrossEntropyLoss": lambda i: nn.CrossEntropyLoss(ignore_index=i(1))(x(2, 23), LABELS),
    "ModuleList": lambda i: nn.ModuleList([nn.Identity(), nn.ReLU()])[i(1)](x(23)),
    "one_hot": lambda i: F.one_hot(LABELS, i(23)),
    "chunk": lambda i: x(460).chunk(i(23))[i(1)],
    "max": lambda i: x(23, 2).max(dim=i(1)).values,
    "tensordot": lambda i: cldiff.tensordot(x(2, 23), x(23, 2), i(1)),
    "unravel_index": lambda i: cldiff.unravel_index(LABELS, (i(23), i(200)))[0],
    "randint": lambda i: cldiff.randint(i(1), i(23), (i(23),)),
    "randperm": lambda i: cldiff.randperm(i(23)),
    "multinomial": lambda i: cldiff.multinomial(x(23) + 1, i(200), True),
    "sample": lambda i: distributions.Categorical(logits=x(23)).sample((i(23), i(200))),
}


def is_plain(item):
    if isinstance(item, Subgraph):
        return is_plain(item.structure.entries)
    if isinstance(item, tuple):
        return all(map(is_plain, item))
    return not isinstance(item, (np.integer, cldiff.Tensor))


@pytest.mark.parametrize("name", CASES)
def test_any_integer_serves(name):
    results = [CASES[name](integer) for integer in (np.uint8, np.int64, cldiff.tensor, int)]
    for result in results:
        assert is_plain(tuple((node.shape, node.arg) for node in walk([unwrap(result)])[0]))
    assert len({result.shape for result in results}) == 1


def test_an_array_may_list_a_layers_sizes():
    layer = nn.Conv2d(1, 1, np.array([3, 2]), stride=cldiff.tensor([2, 1]))
    assert layer(x(1, 5, 5)).shape == (1, 2, 4)
