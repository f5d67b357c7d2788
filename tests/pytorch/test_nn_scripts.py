"""Ordinary PyTorch scripts run and learn when only their imports change."""

import importlib
import re
from pathlib import Path

import pytest

pytest.importorskip("torch")

# Each script reports a cost `before` and `after` training, which must cross this level.
LEARNED = {"vae": 9.0, "gan": 0.2, "language_model": 0.5, "reinforce": 0.15, "transformer": 0.1}


@pytest.mark.parametrize("library", ["cldiff", "torch"])
@pytest.mark.parametrize("name", LEARNED)
def test_a_script_learns(name, library):
    path = Path(__file__).parent / "scripts" / f"{name}.py"
    source = re.sub(r"^import torch$", f"import {library} as torch", path.read_text(), flags=re.M)
    source = re.sub(r"^from torch\b", f"from {library}", source, flags=re.M)
    script = {"__name__": "__main__"}
    exec(compile(source, path, "exec"), script)
    assert script["nn"] is importlib.import_module(f"{library}.nn")
    assert script["before"] > LEARNED[name] > script["after"]
