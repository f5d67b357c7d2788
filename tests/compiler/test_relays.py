"""A processor runs a replay's short kernels as the stages of one launch."""

import pytest
from relays import assert_one_launch_gives_the_same_bits

import cldiff
from benchmarks.kernels import given, request_of
from cldiff import nn
from cldiff.builder import relay
from cldiff.compiler.planning import make_plan
from cldiff.compiler.relaying import relayed
from cldiff.compiler.target import target_for
from cldiff.execution.submission import interpreting
from cldiff.runtime.kernels import program_text

pytestmark = pytest.mark.skipif(
    not target_for(cldiff.get_default_device()).outlines, reason="this relay is for PoCL on a CPU"
)


def softened(x):
    """Each stage reads all that the one before it wrote, on many work groups."""
    for _ in range(3):
        x = nn.functional.softmax(x, 1).t()
    return x.contiguous()


@pytest.mark.parametrize("patience", [20000, 1], ids=["waiting", "leaving at once"])
def test_a_relay_gives_the_bits_of_its_stages(patience, monkeypatch):
    monkeypatch.setattr(relay, "_WAITING", relay._WAITING.replace("20000", str(patience)))
    with interpreting("never"):
        assert_one_launch_gives_the_same_bits(softened, side=400, calls=100)


@pytest.mark.parametrize("core", ["0", "get_global_id(0) + 1", "4095 - get_global_id(0)"])
def test_a_relay_does_each_piece_once_wherever_its_items_run(core, monkeypatch):
    monkeypatch.setattr(relay, "_LOOP", relay._LOOP.replace("FIND_CORE", f"core = {core}"))
    with interpreting("never"):
        assert_one_launch_gives_the_same_bits(softened, side=400, calls=20)


def test_one_program_may_hold_a_kernel_both_alone_and_as_a_stage():
    device = cldiff.get_default_device()
    request = request_of(lambda: [softened(given(40, 40))])
    plan = make_plan(request, target_for(device)).specialised()
    sources = [x.steps[0].assembly.source for x in (plan, relayed(plan))]
    assert sources[0].name in sources[1].definition
    assert device.queue.programs.binary(program_text(sources))


def test_only_the_first_few_plans_around_a_compiled_module_are_relayed_at_once():
    model = cldiff.compile(nn.Sequential(nn.Linear(400, 400), nn.Tanh(), nn.Linear(400, 8)))
    x, counts = cldiff.randn(400, 400), []
    cldiff.synchronize()
    for ending in (cldiff.sum, cldiff.mean, cldiff.amax, cldiff.amin):
        with interpreting("never"), cldiff.profile() as profile:
            ending(model(x)).item()
        counts.append(profile.launches)
    assert max(counts[:3]) < counts[3]
