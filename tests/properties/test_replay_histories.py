"""Whatever happens between its calls, a compiled training step does what the plain one does."""

import copy
import warnings

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from test_programs import COUNT, SEED

import cldiff
from cldiff import optim

# Each is run with the names that `train` defines. Whatever is put in `kept` is read at the end.
EVENTS = [
    *["kept.append(step(batch(), 1.0))", "step(batch(), 0.5)", "step(fixed, 1.0)"] * 4,
    "for _ in range(3): step(fixed, 1.0)",
    "step(weight.detach(), 1.0)",
    "step(weight.grad if weight.grad is not None else fixed, 1.0)",
    "step(fixed.T.T[:], 1.0)",
    "kept.append(weight.detach())",
    "kept.append(weight.detach()[1])",
    "kept.append(weight.detach().clone())",
    "kept.append(weight * 2)",
    "kept.append(total * 2)",
    "kept.append(weight.grad)",
    "kept.append(weight.grad is not None and weight.grad.detach())",
    "kept.append(weight.grad is not None and weight.grad * 2)",
    "kept.append(optimizer.state[weight].get('momentum_buffer'))",
    "kept.append(weight.tolist())",
    "kept[-1:] = []",
    "kept.clear()",
    "cldiff.synchronize()",
    "cldiff.empty_cache()",
    "weight.data.mul_(0.5)",
    "weight.data = batch()",
    "weight.data = fixed.clone()",
    "with cldiff.no_grad(): weight.copy_(fixed)",
    "with cldiff.no_grad(): fixed.copy_(weight)",
    "fixed.mul_(0.5)",
    "total.zero_()",
    "weight.grad = None",
    "weight.grad = batch()",
    "weight.grad = bias.grad",
    "(weight * fixed).sum().backward()",
    "optimizer.zero_grad()",
    "optimizer.step()",
    "optimizer.param_groups[0]['lr'] *= 0.5",
    "optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))",
    "bias.requires_grad_(not bias.requires_grad)",
]


def train(events, accumulate, compiled):
    generator = np.random.default_rng(0)

    def batch():
        return cldiff.tensor(generator.standard_normal((2, 3), np.float32))

    weight, bias = batch().requires_grad_(), batch().requires_grad_()
    fixed, total, kept = batch(), batch(), []
    optimizer = optim.SGD([weight, bias], lr=0.1, momentum=0.5)

    def step(x, scale):
        if not accumulate:
            optimizer.zero_grad()
        result = (weight * x + bias) * scale
        result.backward(x.detach())
        optimizer.step()
        total.add_(result.detach())
        return result.detach()

    names = locals() | {"step": cldiff.compile(step, disable=not compiled)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cldiff.compile runs")
        exec("\n".join(events), globals() | {"copy": copy} | names)
    outcome = [weight, bias, weight.grad, bias.grad, fixed, total, *kept]
    return [x.tolist() if cldiff.is_tensor(x) else x for x in outcome]


@seed(SEED)
@settings(max_examples=COUNT, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(EVENTS), min_size=12, max_size=30), st.booleans())
def test_replay_matches_plain_python(events, accumulate):
    # There are no sums, so the two agree to the last bit.
    np.testing.assert_equal(train(events, accumulate, True), train(events, accumulate, False))


def test_replay_notices_that_two_tensors_share_a_gradient():
    events = ["step(fixed, 1.0)"] * 2 + ["weight.grad = bias.grad", "step(fixed, 1.0)"]
    events += ["optimizer.zero_grad()"] + ["step(fixed, 1.0)"] * 2
    np.testing.assert_equal(train(events, True, True), train(events, True, False))
