import dataclasses

import pytest
from imitation import imitated

import cldiff
from cldiff.compiler import target
from cldiff.execution import executor
from cldiff.runtime import building

KINDS = {"wgmma": ("wgmma", 227 << 10), "mma": ("mma", 163 << 10)}


@pytest.fixture
def use_cores(monkeypatch, plan_for):
    """Return a function that gives even the smallest products to tensor cores, real or imitated."""
    monkeypatch.setenv("CLDIFF_TARGET", "gpu")
    monkeypatch.setenv("CLDIFF_INTERPRET", "never")
    plain = target.target_for(cldiff.get_default_device())
    if plain.tensor_cores is None:
        build = building.from_source
        monkeypatch.setattr(building, "from_source", lambda *x: build(*x[:2], imitated(x[2])))

    def use(kind, *, tf32=True, compute_units=2, bulk_after=0):
        if kind == "wgmma" and plain.tensor_cores and plain.tensor_cores.instruction != kind:
            pytest.skip("this card is no Hopper")
        cores = target.TensorCores(
            *KINDS[kind], tf32=tf32, fewest_products=0, bulk_after=bulk_after
        )
        chosen = dataclasses.replace(plain, tensor_cores=cores, compute_units=compute_units)
        plan_for(chosen)
        monkeypatch.setattr(executor, "avoid_tensor_cores", lambda _: pytest.fail("refused"))

    return use
