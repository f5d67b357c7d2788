"""JAX, with the whole step under jax.jit and its state donated."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import models
from benchmarks.contestants import Case, Job, UnavailableError
from benchmarks.contestants.jax_models import FORWARD, Layers
from benchmarks.workloads import LEARNING_RATE, Training


def adam(gradient: Array, count: Array, value: Array, mean: Array, square: Array) -> list[Array]:
    """Return a parameter and its two moments after a step of PyTorch's Adam."""
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient**2
    scale = jnp.sqrt(square / (1 - 0.999**count)) + 1e-8
    return [value - LEARNING_RATE / (1 - 0.9**count) * mean / scale, mean, square]


def training_step(network: Training, layout: str) -> Callable[[], list[Array]]:
    """Return a step that holds its own parameters and optimizer state."""
    batch, labels = map(jnp.asarray, network.arrays())
    if layout.startswith("nhwc"):
        batch = batch.transpose(0, 2, 3, 1)

    def loss_of(parameters: list, x: Array, labels: Array) -> Array:
        scores = jax.nn.log_softmax(FORWARD[network.name](Layers(parameters, layout), x))
        return -(scores * jax.nn.one_hot(labels, network.classes)).sum(1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: Array, labels: Array) -> tuple[Any, Array]:
        count, slots = state
        loss, gradients = jax.value_and_grad(loss_of)([slot[0] for slot in slots], x, labels)
        slots = [adam(grad, count, *slot) for grad, slot in zip(gradients, slots, strict=True)]
        return (count + 1, slots), loss

    initial: list[np.ndarray] = []
    jax.eval_shape(functools.partial(loss_of, initial), batch, labels)  # fills `initial`
    slots = [[value, np.zeros_like(value), np.zeros_like(value)] for value in initial]
    state = jax.tree.map(jnp.array, (np.float32(1), slots))

    def step() -> list[Array]:
        nonlocal state
        state, loss = update(state, batch, labels)
        return [loss]

    return step


def chain_step(arrays: list[np.ndarray]) -> Callable[[], list[Array]]:
    """Return a step that writes the chain's results over those of the step before."""
    x, y = map(jnp.asarray, arrays)
    results = [jnp.zeros(()), jnp.zeros_like(x), jnp.zeros_like(y)]

    @functools.partial(jax.jit, donate_argnums=0, keep_unused=True)
    def differentiate(_: list[Array], x: Array, y: Array) -> list[Array]:
        return jax.tree.leaves(jax.value_and_grad(models.chain, argnums=(1, 2))(jnp, x, y))

    def step() -> list[Array]:
        nonlocal results
        results = differentiate(results, x, y)
        return results

    return step


def prepare(case: Case) -> Job:
    """Prepare a network or the chain, with TF32 off."""
    try:
        device = jax.devices(case.device)[0]
    except RuntimeError as error:
        raise UnavailableError(f"JAX finds no {case.device}") from error
    jax.config.update("jax_default_device", device)
    jax.config.update("jax_default_matmul_precision", "highest")
    workload = case.workload
    return Job(
        f"JAX {jax.__version__} on {device.device_kind}",
        training_step(workload, case.layout)
        if isinstance(workload, Training)
        else chain_step(workload.arrays()),
        wait=jax.block_until_ready,
        read=np.array,
    )
