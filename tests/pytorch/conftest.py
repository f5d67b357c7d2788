import importlib.util

import pytest


@pytest.fixture(autouse=True, scope="session")
def pytorch_on_one_thread():
    """On a busy machine PyTorch's threads spin, and small models run many times slower."""
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch").set_num_threads(1)
