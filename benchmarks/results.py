"""The output folder: a log of results that outlives any crash, and the values to agree on."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.contestants import Case


@dataclass(frozen=True)
class Result:
    """What became of a case: a time, or the reason why it has none."""

    case: str
    workload: str
    contestant: str
    seconds: float | None = None
    description: str = ""
    problem: str = ""
    skipped: bool = False

    def __str__(self) -> str:
        if self.seconds is None:
            return f"{self.case:40} {'skipped' if self.skipped else 'FAILED'}: {self.problem}"
        return f"{self.case:40} {self.seconds * 1e3:10.4g} ms"


class Results:
    """The results in one folder."""

    def __init__(self, folder: Path) -> None:
        self.log, self.references = folder / "results.jsonl", folder / "references"
        self.references.mkdir(parents=True, exist_ok=True)
        self.log.touch()

    def record(self, case: Case, **fields: object) -> None:
        """Log what became of a case, in place of anything logged for it before."""
        entry = {"case": case.name, "workload": case.workload.name, **fields}
        entry["contestant"] = case.contestant.name
        with self.log.open("a") as log:
            print(json.dumps(entry), file=log)

    def read(self) -> dict[str, Result]:
        """Return the latest result of each case, by the case's name."""
        results = (Result(**json.loads(line)) for line in self.log.read_text().splitlines())
        return {result.case: result for result in results}

    def forget(self, names: Iterable[str]) -> None:
        """Drop the results of some cases, and the references that no result then stands behind."""
        dropped = set(names)
        kept = [result for name, result in self.read().items() if name not in dropped]
        self.log.write_text("".join(json.dumps(dataclasses.asdict(each)) + "\n" for each in kept))
        for path in self.references.glob("*.npz"):
            if not any(result.workload == path.stem and result.seconds for result in kept):
                path.unlink()

    def check_agreement(self, case: Case, outputs: list[np.ndarray]) -> None:
        """Raise unless `outputs` match those of the first case that ran this workload.

        Shapes and integers must be equal. Floats may differ by the workload's tolerance times the
        largest magnitude. A large output is compared at 4,096 fixed random places.
        """
        samples = []
        for output in outputs:
            if not np.isfinite(output).all():
                raise AssertionError("its results are not finite")
            count = min(output.size, 4096)
            places = np.random.default_rng(0).choice(output.size, count, replace=False)
            samples += [np.array(output.shape, np.int64), output.flat[places]]
        path = self.references / f"{case.workload.name}.npz"
        if not path.exists():
            np.savez(path, case.name, *samples)
            return
        with np.load(path) as archive:
            source, *reference = archive.values()
        for found, expected in zip(samples, reference, strict=True):
            tolerance = case.workload.tolerance if expected.dtype.kind == "f" else 0
            bound = tolerance * np.abs(expected).max(initial=0)
            if found.shape != expected.shape or (np.abs(found - expected) > bound).any():
                raise AssertionError(f"disagrees with {source}: {found[:4]} against {expected[:4]}")
