"""Turn the cases into tests. `python -m benchmarks` passes its plan in BENCHMARK_PLAN."""

import json
import os
from pathlib import Path

import pytest

from benchmarks.contestants import cases
from benchmarks.plan import PEER_ENVIRONMENT, Plan
from benchmarks.results import Results

PLAN = Plan(**json.loads(os.environ.get("BENCHMARK_PLAN", "{}")))
# These time steady work, which no kernel that is still to be built should be part of.
os.environ.update(PEER_ENVIRONMENT | {"CLDIFF_INTERPRET": "never"} | os.environ)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Give the test each planned case, or with no plan the default cases on the CPU."""
    chosen = [
        case
        for case in cases(PLAN.device)
        if (case.is_default if PLAN.cases is None else case.name in PLAN.cases)
    ]
    metafunc.parametrize("case", chosen, ids=lambda case: case.name)


@pytest.fixture
def plan() -> Plan:
    """Return how long to measure."""
    return PLAN


@pytest.fixture(scope="session")
def results(tmp_path_factory: pytest.TempPathFactory) -> Results:
    """Open the output folder."""
    return Results(Path(PLAN.output) if PLAN.output else tmp_path_factory.mktemp("results"))
