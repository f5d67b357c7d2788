"""Fit a Gaussian process to noisy points by its marginal likelihood, and plot its predictions."""

import argparse
import math

from matplotlib.figure import Figure

import cldiff
from cldiff import Tensor, linalg, nn, optim

POINTS, NOISE = 80, 0.2
# Covariance matrices are close to singular, which float32 may not survive.
DTYPE = cldiff.float64


class GaussianProcess(nn.Module):
    """A process with a Gaussian kernel, given the observations `y` at `x`.

    Its parameters are logarithms, so that any step keeps the scales positive.
    """

    def __init__(self, x: Tensor, y: Tensor) -> None:
        super().__init__()
        self.x, self.y = x, y[:, None]
        self.log_length, self.log_amplitude, self.log_noise = (
            nn.Parameter(x.new_zeros(())) for _ in range(3)
        )

    def covariance(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the prior covariance between each pair of places."""
        distances = (first[:, None] - second) / self.log_length.exp()
        return (2 * self.log_amplitude - distances.square() / 2).exp()

    def whiten(self) -> tuple[Tensor, Tensor]:
        """Return the Cholesky factor of the observations' covariance, and them divided by it."""
        noise = (2 * self.log_noise).exp() * cldiff.eye(len(self.x), dtype=self.x.dtype)
        lower = linalg.cholesky(self.covariance(self.x, self.x) + noise)
        return lower, linalg.solve_triangular(lower, self.y, upper=False)

    def log_marginal_likelihood(self) -> Tensor:
        """Return the log density of the observations, with the function integrated out."""
        lower, whitened = self.whiten()
        constant = len(self.x) * math.log(2 * math.pi)
        return -(whitened.square().sum() + constant) / 2 - lower.diagonal().log().sum()

    def forward(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation of the function at new places."""
        lower, whitened = self.whiten()
        shared = linalg.solve_triangular(lower, self.covariance(self.x, places), upper=False)
        variance = (2 * self.log_amplitude).exp() - shared.square().sum(0)
        return (shared * whitened).sum(0), variance.clamp_min(0).sqrt()


def truth(x: Tensor) -> Tensor:
    """Return the function behind the observations."""
    return (2 * x).sin() + 0.5 * (0.7 * x).cos()


def observations() -> tuple[Tensor, Tensor]:
    """Return noisy points, with a gap in which the process should be unsure."""
    x = 8 * cldiff.rand(POINTS, dtype=DTYPE) - 5
    x = cldiff.where(x > 0, x + 2, x)
    return x, truth(x) + NOISE * cldiff.randn_like(x)


def fit(process: GaussianProcess) -> None:
    """Maximise the marginal likelihood."""
    optimizer = optim.LBFGS(process.parameters(), max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = -process.log_marginal_likelihood() / len(process.x)
        value.backward()
        return value

    optimizer.step(loss)


@cldiff.no_grad()
def plot(process: GaussianProcess, path: str) -> None:
    """Save a picture of the predictions."""
    places = cldiff.linspace(-6, 6, 300, dtype=DTYPE)
    mean, deviation = (x.numpy() for x in process(places))
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes, across = figure.subplots(), places.numpy()
    axes.plot(process.x.numpy(), process.y.numpy(), ".", color="black", label="Observations")
    axes.plot(across, truth(places).numpy(), "--", color="tab:orange", label="True function")
    axes.plot(across, mean, color="tab:blue", label="Posterior mean")
    band = mean - 2 * deviation, mean + 2 * deviation
    axes.fill_between(across, *band, color="tab:blue", alpha=0.2, lw=0, label="±2 deviations")
    axes.set(xlabel="x", ylabel="y", xlim=(-6, 6))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    """Fit the process, print what it learned, and plot it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="gaussian_process.png", help="where to save the picture")
    path = parser.parse_args().plot

    cldiff.manual_seed(0)
    process = GaussianProcess(*observations())
    before = process.log_marginal_likelihood().item()
    fit(process)
    after = process.log_marginal_likelihood().item()
    print(f"log marginal likelihood: from {before:.2f} to {after:.2f}")
    for name, logarithm in process.named_parameters():
        print(f"{name.removeprefix('log_')}: {math.exp(logarithm.item()):.3f}")
    plot(process, path)
    print(f"the true noise is {NOISE}; saved {path}")


if __name__ == "__main__":
    main()
