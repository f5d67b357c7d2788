"""tinygrad on OpenCL, under TinyJit with its default settings."""

import importlib.metadata
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl

from benchmarks.contestants import Case, Job, UnavailableError
from benchmarks.workloads import LEARNING_RATE, weight_source

# tinygrad reads these on import. Only pyopencl's own loader finds the PoCL that pip installs.
os.environ.update(DEV="CL", TRAINING="1")
for loader in Path(pyopencl.__file__).parent.glob(".libs/libOpenCL*"):
    os.environ.setdefault("OPENCL_PATH", str(loader))

from tinygrad import Device, Tensor, TinyJit, nn  # noqa: E402


def layers_of(name: str) -> list[Callable[..., Any]]:
    """List the layers of the mlp or the cnn."""
    relu, pool = Tensor.relu, lambda x: x.max_pool2d(2)
    if name == "mlp":
        return [nn.Linear(784, 256), relu, nn.Linear(256, 128), relu, nn.Linear(128, 10)]
    return [
        *(nn.Conv2d(1, 32, 3), relu, pool, nn.Conv2d(32, 64, 3), relu, pool),
        *(lambda x: x.flatten(1), nn.Linear(1600, 128), relu, nn.Linear(128, 10)),
    ]


def prepare(case: Case) -> Job:
    """Prepare the mlp or the cnn."""
    chosen = pyopencl.get_platforms()[0].get_devices()  # tinygrad looks no further
    if any(device.type & pyopencl.device_type.GPU for device in chosen) != (case.device == "gpu"):
        raise UnavailableError(f"the first OpenCL platform is not the {case.device}")
    layers, draw = layers_of(case.workload.name), weight_source()
    for layer in layers:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.weight = Tensor(draw(tuple(map(int, layer.weight.shape)))).realize()
            layer.bias = Tensor(np.zeros(len(layer.weight), np.float32)).realize()
    optimizer = nn.optim.Adam(nn.state.get_parameters(layers), lr=LEARNING_RATE)
    batch, labels = case.workload.arrays()
    arguments = Tensor(batch).realize(), Tensor(labels.astype(np.int32)).realize()

    @TinyJit
    def train(x: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = x.sequential(layers).sparse_categorical_crossentropy(labels).backward()
        return loss.realize(*optimizer.schedule_step())

    return Job(
        f"tinygrad {importlib.metadata.version('tinygrad')} on {chosen[0].name}",
        lambda: [train(*arguments)],
        wait=lambda _: Device["CL"].synchronize(),
        read=Tensor.numpy,
    )
