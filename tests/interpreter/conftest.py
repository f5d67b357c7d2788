import pytest

import cldiff
from cldiff.compiler.target import target_for
from cldiff.execution.renting import renting_for


@pytest.fixture(autouse=True)
def needs_the_interpreter(monkeypatch):
    monkeypatch.delenv("CLDIFF_INTERPRET", raising=False)
    device = cldiff.get_default_device()
    if not renting_for(device.queue, target_for(device)):
        pytest.skip("this driver builds every kernel")
