"""Print the kernels of a fixed set of programs, with no driver, to see a change as a diff.

python -m benchmarks.kernels > before.txt
python -m benchmarks.kernels --target cpu --brief gpt encoder
"""

import argparse
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from unittest import mock

import numpy as np

import cldiff
from benchmarks import models
from benchmarks.workloads import NETWORKS, Training
from cldiff import nn
from cldiff.builder.assembly import KernelSource
from cldiff.builder.ops import Op
from cldiff.compiler.plan import Launch, Plan
from cldiff.compiler.planning import Request, make_plan
from cldiff.compiler.target import SMALL_WORK_FOR_A_UNIT, Target, TensorCores
from cldiff.execution import submission
from cldiff.graph.host import limits
from cldiff.graph.structure import creation_order, describe, walk
from cldiff.tensors.core import unwrap

# Two cores with AVX-512 under PoCL, and an H100.
CPU = Target(
    is_gpu=False,
    compute_units=2,
    native_lanes=16,
    local_bytes=512 << 10,
    argument_bytes=1024,
    largest_buffer=8 << 30,
    float64=True,
    attributes="__attribute__((flatten, min_vector_width(512)))",
    clang_builtins=True,
    reads_past_ends=True,
    inline_assembly=True,
)
GPU = Target(
    is_gpu=True,
    compute_units=132,
    native_lanes=1,
    local_bytes=48 << 10,
    argument_bytes=4096,
    largest_buffer=20 << 30,
    float64=True,
    attributes="__attribute__((reqd_work_group_size(256, 1, 1)))",
    clang_builtins=False,
    reads_past_ends=False,
    inline_assembly=False,
    trusted_functions=True,
    takes_ptx=True,
    orders_groups=True,
    small_work=SMALL_WORK_FOR_A_UNIT * 132,
)
TARGETS = {
    "cpu": CPU,
    "avx2": dataclasses.replace(CPU, native_lanes=8, attributes="__attribute__((flatten))"),
    "gpu": GPU,
    "ampere": dataclasses.replace(GPU, tensor_cores=TensorCores("mma", 99 << 10, tf32=True)),
    "hopper": dataclasses.replace(
        GPU, tensor_cores=TensorCores("wgmma", 227 << 10, tf32=True, bulk_after=48)
    ),
}

Tensors = Sequence[cldiff.Tensor]


def given(*shape: int, dtype: type = np.float32) -> cldiff.Tensor:
    """Return an input, whose values do not matter."""
    return cldiff.tensor(np.zeros(shape, dtype))


def training_step(model: nn.Module, batch: cldiff.Tensor) -> Tensors:
    """Return all that a step of Adam on a classifier leaves to be computed."""
    state = [*model.parameters(), *model.buffers()]
    for tensor in state:
        tensor.data = given(*tensor.shape, dtype=tensor.dtype.numpy.type)
    optimizer = cldiff.optim.Adam(model.parameters())
    logits = model(batch).flatten(0, -2)
    loss = nn.functional.cross_entropy(logits, given(len(logits), dtype=np.int64))
    loss.backward()
    optimizer.step()
    moments = [x for kept in optimizer.state.values() for x in kept.values() if cldiff.is_tensor(x)]
    return [loss, *state, *moments]


def network(workload: Training) -> Tensors:
    """Train one of the benchmarks' networks."""
    dtype = np.int64 if workload.reads_tokens else np.float32
    batch = given(workload.batch, *workload.sample_shape, dtype=dtype)
    return training_step(workload.build(cldiff), batch)


def encoder(batch: int = 16, length: int = 37) -> Tensors:
    """Train two transformer layers, with dropout."""
    layers = (nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2))
    model = nn.Sequential(nn.Embedding(100, 64), *layers, nn.Linear(64, 100))
    return training_step(model, given(batch, length, dtype=np.int64))


def chain() -> Tensors:
    """Differentiate a chain of elementwise functions."""
    x, y = (given(1 << 20).requires_grad_() for _ in range(2))
    total = models.chain(cldiff, x, y)
    return [total, *cldiff.autograd.grad(total, [x, y])]


def products() -> Tensors:
    """Multiply square matrices in three layouts, and a matrix by a vector."""
    a, b = given(1024, 1024), given(1024, 1024)
    return [a @ b, a.T @ b, a @ b.T, a @ given(1024)]


def serial() -> Tensors:
    """Scan, sort, select and scatter."""
    x, rows = given(100, 1000), given(300, dtype=np.int64)
    return [x.cumsum(1), *x.sort(1), *x.topk(5), x.index_add(0, rows, x[rows])]


PROGRAMS: dict[str, Callable[[], Tensors]] = {
    **{name: functools.partial(network, workload) for name, workload in NETWORKS.items()},
    **{program.__name__: program for program in (encoder, chain, products, serial)},
}


def request_of(program: Callable[..., Tensors], *sizes: int) -> Request:
    """Describe a program's work, and do none of it."""
    with mock.patch.object(submission, "compute", lambda *_: None):
        return request_for(program(*sizes))


def request_for(tensors: Tensors) -> Request:
    """Describe the work for some tensors, as if the host's arrays had been uploaded."""
    results = [x for x in dict.fromkeys(map(unwrap, tensors)) if x.op is not Op.HOST]
    nodes, links = walk(results)
    structure = describe(nodes, links)
    entries = tuple((Op.BUFFER, *x[1:]) if x[0] is Op.HOST else x for x in structure.entries)
    return Request(structure._replace(entries=entries), creation_order(nodes), range(len(results)))


def listing(plan: Plan, *, brief: bool = False) -> Iterator[str]:
    """Yield a line for each launch, and then, unless `brief`, each kernel's source."""
    sources: dict[str, KernelSource] = {}
    for step in plan.steps:
        if isinstance(step, Launch):
            kernel = step.assembly
            sources[kernel.source.name] = kernel.source
            yield f"{kernel.source.name} {' '.join(step.work.operations)}: {kernel.groups} groups"
            yield from [] if brief else [f"    sizes {kernel.sizes}"]
    total = sum(slot.size for slot in plan.slots)
    yield f"{len(plan.steps)} launches, {len(sources)} kernels, {total:,} bytes"
    if not brief:
        yield from dict.fromkeys(piece for x in sources.values() for piece in x.preamble)
        yield from (source.definition for source in sources.values())


@limits.zeroed()
def main() -> None:
    """Print the chosen programs for the chosen targets."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", nargs="*", help=f"any of {', '.join(PROGRAMS)}; all by default")
    parser.add_argument("--target", action="append", choices=TARGETS, help="cpu and gpu by default")
    parser.add_argument("--brief", action="store_true", help="list launches, with no source")
    options = parser.parse_args()
    if unknown := set(options.programs) - set(PROGRAMS):
        parser.error(f"no program is called {', '.join(sorted(unknown))}")
    for name in options.programs or PROGRAMS:
        request = request_of(PROGRAMS[name])
        for target in options.target or ("cpu", "gpu"):
            print(f"==== {name} on {target}")
            print(*listing(make_plan(request, TARGETS[target]), brief=options.brief), sep="\n")


if __name__ == "__main__":
    main()
