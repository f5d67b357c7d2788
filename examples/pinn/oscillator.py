"""Solve a damped oscillator with a physics-informed network: Adam, then SciPy's L-BFGS.

The equation is u'' + 2 DAMPING u' + (FREQUENCY^2 + DAMPING^2) u = 0, with u(0) = 1 and u'(0) = 0.
The network never sees the solution, only how far it is from obeying the equation.
"""

import numpy as np
from scipy.optimize import minimize

import cldiff
from cldiff import nn, optim
from cldiff.autograd import grad
from cldiff.nn.utils import parameters_to_vector, vector_to_parameters

DAMPING, FREQUENCY = 1.0, 6.0


def solution(network: nn.Module, time: cldiff.Tensor) -> cldiff.Tensor:
    """Return the network's answer, in a form that meets both initial conditions."""
    return 1 + time * time * network(2 * time - 1) * 10


def residual_loss(network: nn.Module, time: cldiff.Tensor) -> cldiff.Tensor:
    """Return the mean square of what is left of the equation."""
    position = solution(network, time)
    (velocity,) = grad(position.sum(), time, create_graph=True)
    (acceleration,) = grad(velocity.sum(), time, create_graph=True)
    stiffness = FREQUENCY**2 + DAMPING**2
    return ((acceleration + 2 * DAMPING * velocity) / stiffness + position).square().mean()


def largest_error(network: nn.Module, time: cldiff.Tensor) -> float:
    """Compare the network with the exact solution."""
    phase = FREQUENCY * time
    exact = (-DAMPING * time).exp() * (phase.cos() + DAMPING / FREQUENCY * phase.sin())
    return (solution(network, time) - exact).abs().max().item()


def main() -> None:
    """Fit the network, and print its error after each optimizer."""
    cldiff.manual_seed(0)
    network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
    parameters = list(network.parameters())
    time = cldiff.linspace(0, 1, 64).unsqueeze(1).requires_grad_()

    optimizer = optim.Adam(parameters, lr=0.02)
    for _ in range(300):
        optimizer.zero_grad()
        residual_loss(network, time).backward(inputs=parameters)
        optimizer.step()
    print(f"largest error after Adam: {largest_error(network, time):.5f}")

    def loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        vector_to_parameters(cldiff.tensor(vector, dtype=cldiff.float32), parameters)
        loss = residual_loss(network, time)
        gradient = parameters_to_vector(grad(loss, parameters))
        return loss.item(), gradient.numpy().astype(np.float64)

    start = parameters_to_vector(parameters).detach().numpy().astype(np.float64)
    options = {"maxiter": 300, "maxcor": 50, "ftol": 0}
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    vector_to_parameters(cldiff.tensor(result.x, dtype=cldiff.float32), parameters)
    print(f"largest error after L-BFGS: {largest_error(network, time):.5f}")


if __name__ == "__main__":
    main()
