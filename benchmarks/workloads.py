"""What is timed. Inputs and weights come from NumPy, so that every contestant gets the same."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks import models
from benchmarks.models import Library, Module, Tensor

LEARNING_RATE = 1e-3
MILLION = 1_000_000


def weight_source() -> Callable[[tuple[int, ...]], np.ndarray]:
    """Return a function that draws a network's weights, given their shapes in PyTorch's order.

    It serves matrices and filters. Biases start at zero, and the gains of norms at one.
    """
    random = np.random.default_rng(0)

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        bound = math.prod(shape[1:]) ** -0.5
        return random.uniform(-bound, bound, shape).astype(np.float32)

    return draw


@dataclass(frozen=True)
class Training:
    """A step of zero_grad, forward, cross-entropy, backward and Adam. Its result is the loss."""

    name: str
    build: Callable[..., Module]  # of the library
    batch: int
    sample_shape: tuple[int, ...]
    classes: int
    reads_tokens: bool = False
    tolerance: float = 1e-3
    optimizer: str = "Adam"
    learning_rate: float = LEARNING_RATE
    precision: str = "float32"  # or "tf32", or "bfloat16" for autocast

    @property
    def reads_images(self) -> bool:
        """Whether the layout of images matters."""
        return len(self.sample_shape) == 3

    def arrays(self) -> list[np.ndarray]:
        """Return a batch and its labels."""
        random, shape = np.random.default_rng(1), (self.batch, *self.sample_shape)
        if self.reads_tokens:
            tokens, labels = random.integers(self.classes, size=(2, *shape))
            return [tokens, labels.ravel()]
        labels = random.integers(self.classes, size=self.batch)
        return [random.standard_normal(shape, np.float32), labels]


@dataclass(frozen=True)
class Chain:
    """The value and both gradients of `models.chain`."""

    size: int
    name: str = "chain"
    tolerance: float = 1e-4

    def arrays(self) -> list[np.ndarray]:
        """Return x and y, both between 0.1 and 1.1."""
        return list(np.random.default_rng(1).random((2, self.size), np.float32) + 0.1)


@dataclass(frozen=True)
class Matmul:
    """A product of square matrices. `order` marks with "t" an operand that is stored transposed."""

    size: int
    order: str
    precision: str = "float32"  # or "tf32", or "bfloat16" for operands of that type

    @property
    def name(self) -> str:
        """A name such as matmul-512-nt."""
        return f"matmul-{self.size}-{self.order}" + f"-{self.precision}".removesuffix("-float32")

    @property
    def tolerance(self) -> float:
        """A bound that a TF32 product fails unless TF32 was asked for."""
        return {"float32": 2e-5, "tf32": 2e-3, "bfloat16": 8e-3}[self.precision]

    def arrays(self) -> list[np.ndarray]:
        """Return the operands as they are stored."""
        return list(np.random.default_rng(1).standard_normal((2, self.size, self.size), np.float32))

    def multiply(self, a: Tensor, b: Tensor) -> list[Tensor]:
        """Compute the product in whichever library holds the operands."""
        return [(a.T if self.order[0] == "t" else a) @ (b.T if self.order[1] == "t" else b)]


@dataclass(frozen=True)
class Operation:
    """One operation for which a simple kernel would take quadratic time."""

    name: str
    function: Callable[..., list[Tensor]]  # of the library, then the arrays as tensors
    arrays: Callable[[], list[np.ndarray]]
    tolerance: float = 0.0


Workload = Training | Chain | Matmul | Operation


def _distinct_values() -> list[np.ndarray]:
    return [(np.random.default_rng(1).permutation(MILLION) / MILLION).astype(np.float32)]


def _lookups() -> list[np.ndarray]:
    random = np.random.default_rng(1)
    table, incoming = random.standard_normal((2, 50_000, 64), np.float32)
    return [table, random.integers(len(table), size=len(incoming)), incoming]


def _embedding_gradient(library: Library, table: Tensor, rows: Tensor, incoming: Tensor) -> Tensor:
    table = table.detach().requires_grad_()
    return library.autograd.grad(library.nn.functional.embedding(rows, table), table, incoming)


NETWORKS = {
    network.name: network
    for network in (
        Training("mlp", models.mlp, 128, (784,), 10),
        Training("cnn", models.cnn, 128, (1, 28, 28), 10),
        Training("gpt", models.gpt, 16, (128,), 96, reads_tokens=True),
        Training("odd-mlp", models.odd_mlp, 100, (311,), 37),
        Training("strided-cnn", models.strided_cnn, 50, (3, 37, 37), 13),
        Training("mixer", models.mixer, 23, (49, 27), 11),
    )
}
# These are sized for a GPU, so a CPU runs them only when they are asked for.
LARGE_NETWORKS = {
    network.name + ending: replace(
        network,
        name=network.name + ending,
        optimizer="AdamW",
        # Any faster, resnet18 learns its one batch by heart, and the checked losses are noise.
        learning_rate=1e-4,
        precision=precision,
        tolerance=tolerance,
    )
    for network in (
        Training("gpt-10m", models.gpt_10m, 64, (256,), 65, reads_tokens=True),
        Training("resnet18", models.resnet18, 256, (3, 32, 32), 10),
    )
    for ending, precision, tolerance in (
        ("", "float32", 1e-2),
        ("-tf32", "tf32", 1e-2),
        ("-bfloat16", "bfloat16", 3e-2),
    )
}
OPERATIONS = (
    Operation("cumsum", lambda _, x: [x.cumsum(0)], _distinct_values, tolerance=1e-4),
    Operation("sort", lambda _, x: list(x.sort()), _distinct_values),
    Operation("topk", lambda _, x: list(x.topk(100)), _distinct_values),
    Operation("mask", lambda _, x: [x[x > 0.5]], _distinct_values),
    Operation("embedding-gradient", _embedding_gradient, _lookups, tolerance=1e-5),
)


def workloads(device: str) -> list[Workload]:
    """List the workloads for "cpu" or "gpu"."""
    sizes = [128, 256, 512, 1024, 2048] + [4096] * (device == "gpu")
    matmuls = [Matmul(size, order) for size in sizes for order in ("nn", "tn", "nt")]
    if device == "gpu":
        matmuls += [Matmul(4096, order, x) for x in ("tf32", "bfloat16") for order in ("nn", "nt")]
    chain = Chain(2**26 if device == "gpu" else 2**24)
    large = [x for x in LARGE_NETWORKS.values() if device == "gpu" or x.precision != "tf32"]
    return [*NETWORKS.values(), *large, chain, *matmuls, *OPERATIONS]
