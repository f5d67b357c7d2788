"""Recover a diffusion coefficient by differentiating through a stencil that has no backward."""

import numpy as np

import cldiff
from cldiff import kernel as k
from cldiff import optim

SHAPE = (16, 16)
STEPS = 8
TRUE_COEFFICIENT = 0.18


def diffusion_step() -> k.Kernel:
    """Build one explicit step of the heat equation on a plate whose edges stay at zero."""
    plate = k.array(k.float32).parameter("plate", padding=0.0, shape=SHAPE)
    coefficient = k.float32.parameter("coefficient")

    def at(down: int, right: int) -> k.Term:
        return plate.transform([[1, 0, down], [0, 1, right]]).extract()

    laplacian = at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1) - 4 * at(0, 0)
    return k.build([plate, coefficient], [at(0, 0) + coefficient * laplacian], SHAPE)


def main() -> None:
    """Fit the coefficient to a noisy picture of the plate after a few steps."""
    step, random = diffusion_step(), np.random.default_rng(0)
    start = cldiff.tensor(random.random(SHAPE), dtype=cldiff.float32)
    noise = cldiff.tensor(random.normal(0, 0.002, SHAPE), dtype=cldiff.float32)

    def simulate(coefficient: cldiff.Tensor) -> cldiff.Tensor:
        plate = start
        for _ in range(STEPS):
            (plate,) = step(plate, coefficient)
        return plate

    observed = simulate(cldiff.tensor(TRUE_COEFFICIENT)) + noise

    def misfit(coefficient: cldiff.Tensor) -> cldiff.Tensor:
        return (simulate(coefficient) - observed).square().mean()

    estimate = cldiff.tensor(0.05, requires_grad=True)
    print("gradcheck passed:", cldiff.autograd.gradcheck(misfit, estimate))
    optimizer = optim.SGD([estimate], lr=0.2, momentum=0.5)
    for _ in range(100):
        optimizer.zero_grad()
        misfit(estimate).backward()
        optimizer.step()
    print(f"recovered {estimate.item():.4f}; the true coefficient is {TRUE_COEFFICIENT}")


if __name__ == "__main__":
    main()
