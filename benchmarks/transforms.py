"""Time per-sample gradients and a Hessian beside torch.func: `python -m benchmarks.transforms`."""

from typing import Any

import numpy as np

from benchmarks import models
from benchmarks.turns import Call, compare

BATCH = 64
# 21 * 37 + 37 + 37 * 5 + 5 = 1,004 parameters.
INPUTS, HIDDEN, OUTPUTS = 21, 37, 5


def per_sample_gradients(library: Any, place: Any) -> Call:
    """Return the call that gives each image's gradient of the cnn."""
    random, model, func = np.random.default_rng(0), models.cnn(library), library.func
    parameters = {
        name: library.tensor(0.05 * random.standard_normal(x.shape, np.float32), device=place)
        for name, x in model.named_parameters()
    }
    images = library.tensor(random.standard_normal((BATCH, 1, 28, 28), np.float32), device=place)
    labels = library.tensor(random.integers(10, size=BATCH), device=place)

    def loss(parameters: Any, image: Any, label: Any) -> Any:
        logits = func.functional_call(model, parameters, image[None])
        return library.nn.functional.cross_entropy(logits, label[None])

    gradients = func.vmap(func.grad(loss), (None, 0, 0))
    return lambda: list(gradients(parameters, images, labels).values())


def hessian(library: Any, place: Any) -> Call:
    """Return the call that gives the Hessian of a tanh network's loss on one batch."""
    random, functional = np.random.default_rng(0), library.nn.functional
    sizes = [HIDDEN * INPUTS, HIDDEN, OUTPUTS * HIDDEN, OUTPUTS]
    point = library.tensor(0.3 * random.standard_normal(sum(sizes), np.float32), device=place)
    x = library.tensor(random.standard_normal((BATCH, INPUTS), np.float32), device=place)
    labels = library.tensor(random.integers(OUTPUTS, size=BATCH), device=place)

    def loss(flat: Any) -> Any:
        first, first_bias, second, second_bias = flat.split(sizes)
        hidden = functional.linear(x, first.view(HIDDEN, INPUTS), first_bias).tanh()
        logits = functional.linear(hidden, second.view(OUTPUTS, HIDDEN), second_bias)
        return functional.cross_entropy(logits, labels)

    second_derivatives = library.func.hessian(loss)
    return lambda: [second_derivatives(point)]


CASES = {
    f"Per-sample gradients of the cnn, batch {BATCH}": per_sample_gradients,
    "Hessian of an MLP with 1,004 parameters": hessian,
}


if __name__ == "__main__":
    compare(__doc__, CASES, rtol=1e-3, atol=1e-4)
