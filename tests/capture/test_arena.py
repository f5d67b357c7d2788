"""A GPU's replay moves its state into the arena, and launches with null pointers for it."""

import dataclasses

import pytest

import cldiff
from cldiff.compiler.target import target_for
from cldiff.runtime import arena


@pytest.fixture(autouse=True)
def pool(monkeypatch, plan_for):
    """The device's pool, with an empty arena, and plans as for a card that has relays."""
    monkeypatch.setenv("CLDIFF_TARGET", "gpu")
    monkeypatch.setenv("CLDIFF_INTERPRET", "never")
    device = cldiff.get_default_device()
    plain, pool = target_for(device), device.queue.pool
    # A processor keeps the order of its stores.
    plan_for(dataclasses.replace(plain, orders_groups=True))
    monkeypatch.setattr(pool, "arena", arena.Arena(device.queue.context, device.handle))
    monkeypatch.setattr(pool, "_idle_parts", type(pool._idle_parts)(list))
    return pool


def totals_and_step(count=30):
    totals = [cldiff.full((100 + at,), 1.0 * at).compute() for at in range(count)]

    @cldiff.compile
    def step(x):
        for total in totals:
            total.mul_(2).add_(x)

    return totals, step


def moved(pool, tensors):
    return sum(pool.arena.holds(x._storage.value.data.handle) for x in tensors)


def assert_values(totals, factor, added):
    assert [set(x.tolist()) for x in totals] == [{at * factor + added} for at in range(len(totals))]


def test_the_state_moves_once_and_what_was_kept_of_it_stays_as_it_was(pool):
    (totals, step), one = totals_and_step(), cldiff.ones(()).compute()
    step(one)
    assert moved(pool, totals) == len(totals)
    kept = [x.clone() for x in totals]
    for _ in range(3):
        step(one)
    assert_values(kept, 2, 1)
    assert_values(totals, 16, 15)
    assert moved(pool, totals) == len(totals)


def test_state_that_finds_no_room_is_passed_as_before(pool, monkeypatch):
    monkeypatch.setattr(arena, "_MOST_PARTS", 11)
    totals, step = totals_and_step()
    for _ in range(4):
        step(cldiff.ones(()).compute())
    assert_values(totals, 16, 15)
    assert 0 < moved(pool, totals) <= 11


def test_a_part_that_is_lent_to_other_code_is_never_written_again(pool):
    (totals, step), one = totals_and_step(), cldiff.ones(()).compute()
    step(one)
    lent = totals[3].to_pyopencl()
    step(one)
    assert set(lent.get()) == {7}
    assert cldiff.from_pyopencl(lent).sum().item() == 7 * 103
    assert_values(totals, 4, 3)
