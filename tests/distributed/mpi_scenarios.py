"""What each of two processes does for test_distributed.py. It saves its results by rank."""

import math
import sys
import warnings
from pathlib import Path
from unittest import mock

import cldiff
from cldiff import distributed as dist
from cldiff import nn, optim
from cldiff.distributed.messages import Exchange
from cldiff.nn.parallel import DistributedDataParallel
from cldiff.utils.data.distributed import DistributedSampler


class Affine(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.weight = nn.Parameter(cldiff.tensor([start, 2 * start]))
        self.bias = nn.Parameter(cldiff.tensor([0.0, 0.0]))
        self.spare = nn.Parameter(cldiff.tensor([0.0, 0.0]))

    def forward(self, x, biased=True):
        return (x * self.weight + (self.bias if biased else 0)).sum()


def collectives(rank):
    results = {}
    for op in dist.ReduceOp:
        dist.all_reduce(x := cldiff.tensor([2.0, 5.0] if rank else [3.0, 4.0]), op)
        results[op.name] = x.tolist()
    dist.all_reduce(large := cldiff.tensor([2**60 + rank]))
    dist.all_reduce(flags := cldiff.tensor([bool(rank), False]), dist.ReduceOp.MAX)
    matrix = cldiff.tensor([[rank, rank], [rank, rank]])
    dist.broadcast(matrix[:, 0], 1)
    dist.barrier()
    return results | {"large": large.item(), "flags": flags.tolist(), "view": matrix.tolist()}


def narrow(rank):
    results = {}
    for dtype in (cldiff.float16, cldiff.bfloat16):
        large = cldiff.tensor(60000, dtype=dtype)
        dist.all_reduce(mean := large.clone(), dist.ReduceOp.AVG)
        dist.all_reduce(
            most := cldiff.tensor([-1 - rank, math.nan if rank else 1], dtype=dtype),
            dist.ReduceOp.MAX,
        )
        model = DistributedDataParallel(Affine(1.5 + rank).to(dtype))
        model(cldiff.tensor([rank, 3], dtype=dtype)).backward()
        weight = model.module.weight
        assert mean.dtype is most.dtype is weight.grad.dtype is dtype
        results[dtype.name] = [
            mean.item() / large.item(),
            str(most.tolist()),
            weight.tolist(),
            weight.grad.tolist(),
        ]
    for dtype in (cldiff.int8, cldiff.int16):
        dist.all_reduce(total := cldiff.tensor([dtype.highest, -rank], dtype=dtype))
        dist.broadcast(copy := cldiff.tensor([-rank], dtype=dtype), 1)
        results[dtype.name] = total.tolist() + copy.tolist()
    return results


def extremes(rank):
    results = []
    for op in (dist.ReduceOp.MAX, dist.ReduceOp.MIN):
        rows = [[math.nan, 1, -3, 0.0, -math.inf], [1, math.nan, -2, -0.0, math.inf]]
        dist.all_reduce(x := cldiff.tensor(rows[rank]), op)
        results.append(str(x.tolist()))
    return results


def parts(rank):
    """A gradient of 8 bytes goes in messages of 4."""
    model, sizes, send = (
        DistributedDataParallel(Affine(1.0), bucket_cap_mb=2**-18),
        [],
        Exchange._send,
    )
    with mock.patch.object(Exchange, "_send", lambda *x: sizes.append(x[1].nbytes) or send(*x)):
        model(cldiff.tensor([1.0, 2.0 * rank]), biased=False).backward()
        return model.module.weight.grad.tolist(), sizes


def training(rank, wrap=lambda step: step, **settings):
    model = DistributedDataParallel(Affine(1.0 + rank), **settings)
    optimizer = optim.SGD(model.parameters(), lr=1.0)

    @wrap
    def step(x):
        optimizer.zero_grad()
        model(x).backward()
        optimizer.step()

    sent.clear()
    for size in (1.0, 2.0, 3.0):
        step(cldiff.tensor([size, 2 * size * rank]))
    return [x.tolist() for x in model.parameters()], len(sent)


def accumulation(rank):
    model, x = DistributedDataParallel(Affine(1.0)), cldiff.tensor([1.0, 2.0 * rank])
    with model.no_sync():
        model(x).backward()
    own = model.module.weight.grad.tolist()
    model(x).backward()
    return own, model.module.weight.grad.tolist()


def unused(rank):
    model = DistributedDataParallel(Affine(1.0), find_unused_parameters=True)
    model(cldiff.tensor([1.0, 1.0]), biased=rank == 0).backward()
    return model.module.bias.grad.tolist(), model.module.spare.grad


def buffers(rank):
    module = Affine(1.0)
    module.register_buffer("seen", cldiff.tensor([5.0 + rank]))
    model = DistributedDataParallel(module)
    first = module.seen.item()
    module.seen += 1 + rank
    model(cldiff.tensor([1.0, 1.0])).backward()
    return first, module.seen.item()


def order(rank):
    """The ranks read two models' gradients in opposite orders, and one ignores a reduction."""
    models = [DistributedDataParallel(Affine(1.0)) for _ in range(2)]
    x = cldiff.tensor([1.0, 2.0 * rank])
    for scale, model in enumerate(models, 1):
        model(x * scale).backward()
    grads = {at: models[at].module.weight.grad.tolist() for at in (rank, 1 - rank)}

    @cldiff.compile
    def total(x):
        dist.all_reduce(result := x + 1)
        return result if rank == 0 else x

    return grads[0], grads[1], [total(x * scale).tolist() for scale in (1, 2)]


if __name__ == "__main__":
    warnings.simplefilter("error")
    sent, send = [], Exchange.__call__
    Exchange.__call__ = lambda *arguments: sent.append(None) or send(*arguments)
    dist.init_process_group()
    rank = dist.get_rank()
    results = {
        each.__name__: each(rank)
        for each in (collectives, accumulation, unused, buffers, order, extremes, parts, narrow)
    }
    results["plain"] = training(rank)
    results["compiled"] = training(rank, cldiff.compile)
    results["small messages"] = training(rank, cldiff.compile, bucket_cap_mb=1e-5)
    results["share"] = list(DistributedSampler(range(5), shuffle=False))
    cldiff.save(results, Path(sys.argv[1], str(rank)))
