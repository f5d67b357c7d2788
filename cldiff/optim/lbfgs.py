"""Limited-memory BFGS, with its history in two matrices so that each iteration is the same work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cldiff.execution import pending
from cldiff.graph.host import Array
from cldiff.ops.shaping.joining import cat, stack
from cldiff.ops.tensor import Tensor
from cldiff.optim.line_search import Trial, strong_wolfe
from cldiff.optim.optimizer import Optimizer, Parameters, check_settings
from cldiff.tape.value import recording

_LEAST_CURVATURE = 1e-10
_FIRST_CAPACITY = 16


class LBFGS(Optimizer):
    """A quasi-Newton method. One `step` takes many iterations, each of which calls the closure."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe") or history_size < 1:
            raise ValueError(
                "LBFGS: line_search_fn is None or 'strong_wolfe', and history_size at least 1"
            )
        defaults: dict[str, Any] = {"lr": lr, "max_iter": max_iter}
        check_settings(defaults)
        defaults["max_eval"] = max_iter * 5 // 4 if max_eval is None else max_eval
        defaults |= {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        defaults |= {"history_size": history_size, "line_search_fn": line_search_fn}
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS takes only one group of parameters")

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Minimise what `closure` returns, which must compute gradients. Return its first loss."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that computes the loss and its gradients")
        state = self.state[self._params[0]]
        state.setdefault("n_iter", 0)
        earlier_calls = state.setdefault("func_evals", 0)

        def evaluate() -> tuple[Any, Tensor]:
            with recording(True):
                loss = closure()
            state["func_evals"] += 1
            grads = [x.new_zeros(x.shape) if x.grad is None else x.grad for x in self._params]
            return loss, _flattened(grads).compute()

        with recording(False):
            loss, gradient = evaluate()
            last_call = earlier_calls + self.param_groups[0]["max_eval"]
            self._iterate(evaluate, state, Trial(0, float(loss), 0, gradient), last_call)
        pending.submit()
        return loss

    def _iterate(
        self,
        evaluate: Callable[[], tuple[Any, Tensor]],
        state: dict[str, Any],
        here: Trial,
        last_call: int,
    ) -> None:
        (group,) = self.param_groups
        for left in reversed(range(group["max_iter"])):
            if _largest(here.gradient) <= group["tolerance_grad"]:
                return
            distance = float(group["lr"])
            if not state["n_iter"]:
                distance /= max(here.gradient.abs().sum().item(), 1)
            direction = _next_direction(state, here.gradient, group["history_size"])
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=distance)
            slope, reach = stack([direction.dot(here.gradient), direction.abs().max()]).tolist()
            if slope > -group["tolerance_change"]:
                return
            line = _Line(self._params, direction, evaluate)
            start = Trial(0, here.loss, slope, here.gradient)
            if group["line_search_fn"]:
                here = strong_wolfe(
                    line.trial, start, distance, reach, last_call - state["func_evals"]
                )
                state["t"] = here.distance
                line.move_to(here.distance)
            elif left:
                here = line.trial(distance)
            else:
                line.move_to(distance)
            change = group["tolerance_change"]
            stalled = abs(here.distance * reach) <= change or abs(here.loss - start.loss) < change
            if stalled or state["func_evals"] >= last_call:
                return


class _Line:
    """The weights along a direction from where they are now."""

    def __init__(
        self, weights: list[Tensor], direction: Tensor, evaluate: Callable[[], tuple[Any, Tensor]]
    ) -> None:
        self._weights, self._direction, self._evaluate = weights, direction, evaluate
        self._origins = [weight.clone() for weight in weights]

    def move_to(self, distance: float) -> None:
        parts = self._direction.split([weight.numel() for weight in self._weights])
        for weight, origin, part in zip(self._weights, self._origins, parts, strict=True):
            weight.copy_(origin + part.view(weight.shape) * distance)
        pending.submit()

    def trial(self, distance: float) -> Trial:
        self.move_to(distance)
        loss, gradient = self._evaluate()
        return Trial(distance, float(loss), gradient.dot(self._direction).item(), gradient)


def _flattened(tensors: list[Tensor]) -> Tensor:
    return cat([tensor.reshape(-1) for tensor in tensors])


def _largest(x: Tensor) -> float:
    return x.abs().max().item()


def _next_direction(state: dict[str, Any], gradient: Tensor, history_size: int) -> Tensor:
    """Learn from the last move, and return minus the gradient times the inverse Hessian so far.

    The two loops of the usual recursion are two triangular systems in `products`, whose entry
    (i, j) is move i times the gradient's change j, for i <= j.
    """
    if "prev_flat_grad" in state:
        _remember(state, state["d"] * state["t"], gradient - state["prev_flat_grad"], history_size)
    state["prev_flat_grad"] = gradient
    if "rows" not in state:
        return -gradient
    moves, changes, rows, products = (state[x] for x in ("moves", "changes", "rows", "products"))

    def combined(matrix: Tensor, weights: Array) -> Tensor:
        placed = np.zeros(len(matrix))
        placed[rows] = weights
        return matrix.new_tensor(placed) @ matrix

    first = np.linalg.solve(products, -(moves @ gradient).numpy()[rows])
    direction = (gradient + combined(changes, first)) * -state["H_diag"]
    wanted = products.diagonal() * first - (changes @ direction).numpy()[rows]
    return direction + combined(moves, np.linalg.solve(products.T, wanted))


def _remember(state: dict[str, Any], move: Tensor, change: Tensor, history_size: int) -> None:
    """Keep a move and its change of the gradient. `rows` lists where they are, oldest first."""
    curvature, square = stack([move.dot(change), change.dot(change)]).tolist()
    if not (curvature > _LEAST_CURVATURE and square):
        return
    rows, products = state.get("rows", []), state.get("products", np.zeros((0, 0)))
    if len(rows) >= history_size:
        rows, products = [*rows[1:], rows[0]], products[1:, 1:]
    else:
        rows = [*rows, len(rows)]
    for name, vector in (("moves", move), ("changes", change)):
        matrix = state.get(name, vector.new_zeros(0, len(vector)))
        if len(matrix) < len(rows):
            capacity = min(max(2 * len(matrix), _FIRST_CAPACITY), history_size)
            matrix = cat([matrix, vector.new_zeros(capacity - len(matrix), len(vector))])
        matrix[rows[-1]] = vector
        state[name] = matrix
    products = np.pad(products, (0, 1))
    products[:, -1] = (state["moves"] @ change).numpy()[rows]
    products[-1, -1] = curvature
    state.update(rows=rows, products=products, H_diag=curvature / square)
