"""What runs under Oclgrind: every template, then a training step with every gradient kernel."""

import contextlib
import sys

import numpy as np

import cldiff
from cldiff import nn, optim, selfcheck
from cldiff.compiler import memory
from cldiff.graph.host import limits
from cldiff.nn import functional as F
from cldiff.runtime import buffers
from cldiff.runtime.queue import Queue


def expose_every_buffer(margin):
    """Stop the pool from hiding overruns by rounding, and stale reads by recycling.

    No buffer is released either: Oclgrind would keep its state for the next at that address.
    """
    buffers.rounded_size = memory.rounded_size = lambda byte_count: max(byte_count, 1)
    buffers.Pool._collect = lambda pool: None
    tables, table = [], Queue.table
    Queue.table = lambda *arguments: tables.append(table(*arguments)) or tables[-1]
    if not margin:
        buffers._MARGIN = 0
        cldiff.get_default_device().queue.pool.has_foreign_buffers = True


def train():
    shapes = [(2, 2, 7, 6), (9, 2, 3, 3), (7, 9), (9,)]
    images, weight, table, scale = (cldiff.randn(shape, requires_grad=True) for shape in shapes)
    optimizer = optim.Adam([images, weight, table, scale])
    pooled = F.max_pool2d(F.conv2d(images, weight, padding=1).relu(), 2)
    tokens = pooled.flatten(2) + F.embedding(cldiff.randint(7, (2, 9)), table)
    tokens = F.dropout(F.layer_norm(tokens, [9], scale), 0.1)
    mixed = F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
    F.cross_entropy(mixed.mean(1), cldiff.tensor([8, 0])).backward()
    optimizer.step()
    assert np.isfinite(weight.detach().numpy()).all()


def pool_wide_images():
    images, weight = (cldiff.randn(x, requires_grad=True) for x in [(2, 16, 9, 8), (3, 16, 3, 3)])
    F.max_pool2d(F.conv2d(images, weight, padding=1), 2).sum().backward()
    assert np.isfinite((images.grad.sum() + weight.grad.sum()).item())


def convolve_to_few_channels():
    for padding in (0, 1):
        lines = F.conv2d(cldiff.randn(2, 2, 4, 21), cldiff.randn(3, 2, 3, 3), padding=padding)
        assert np.isfinite(lines.numpy()).all()


def recur():
    layer, steps = nn.GRU(2, 19), cldiff.randn(3, 5, 2)
    (grad,) = cldiff.autograd.grad(layer(steps)[0].sum(), layer.weight_hh_l0)
    assert np.isfinite(grad.numpy()).all()


@np.errstate(all="ignore")
def convert():
    """Narrow elements, in rows that end inside a vector and a word, across and down."""
    edges = [0, -0.0, 6e-8, 3e-8, 1 + 2**-11, 1 + 2**-8, 65519, 65520, 3.4e38, np.inf, np.nan]
    for dtypes, numbers in (
        ((cldiff.float16, cldiff.bfloat16), edges),
        ((cldiff.int8, cldiff.int16), [-128, -1.5, 0, 0.9, 127]),
    ):
        singles = np.resize(np.float32(numbers), (3, 19))
        for dtype in dtypes:
            narrow, expected = (
                cldiff.tensor(singles).to(dtype).compute(),
                singles.astype(dtype.numpy),
            )
            found = cldiff.cat([narrow.T[1:], narrow.T[cldiff.tensor([0])]]).compute().float()
            np.testing.assert_array_equal(found, np.roll(expected.astype(np.float32).T, -1, 0))


def index_out_of_bounds():
    table, index = cldiff.randn(6, 5), cldiff.tensor([1, 10**6, -(10**6)]) * 1
    for attempt in (lambda: table[index], lambda: table.index_add(0, index, table[:3])):
        with contextlib.suppress(IndexError):
            attempt().numpy()
            raise AssertionError("a bad index went unnoticed")


if __name__ == "__main__":
    expose_every_buffer(margin=sys.argv[1] == "margin")
    assert selfcheck.main() == 0
    with limits.zeroed():
        train()
        pool_wide_images()
        convolve_to_few_channels()
        recur()
        convert()
        index_out_of_bounds()
