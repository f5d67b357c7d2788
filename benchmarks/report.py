"""Tables and a chart of ratios: a peer's time over cldiff's, so that above 1 cldiff is faster."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.contestants import CONTESTANTS
from benchmarks.results import Result
from benchmarks.workloads import Chain, Matmul, Operation, Training, Workload, workloads


@dataclass(frozen=True)
class Row:
    """One workload's seconds a step, in each contestant's better layout."""

    workload: Workload
    ours: float | None
    peers: dict[str, float]

    @property
    def ratio(self) -> float | None:
        """The best peer's time over ours."""
        return min(self.peers.values()) / self.ours if self.ours and self.peers else None


# A title, the kinds of workload, and whether the contestants wait for every step.
SECTIONS = (
    ("Compiled steps", (Training, Chain), False),
    ("Plain loops, waiting for every step", (Training, Chain), True),
    ("Matmul", (Matmul,), False),
    ("Single operations", (Operation,), True),
)


def sections(results: Collection[Result], device: str) -> dict[str, list[Row]]:
    """Group the times by section, leaving out whatever was not timed."""
    best: dict[tuple[str, str], float] = {}
    for result in results:
        if result.seconds:
            key = result.workload, result.contestant
            best[key] = min(result.seconds, best.get(key, math.inf))
    grouped: dict[str, list[Row]] = {}
    for title, kinds, plain in SECTIONS:
        names = [contestant.name for contestant in CONTESTANTS if contestant.plain == plain]
        for workload in workloads(device):
            times = {
                name: seconds for name in names if (seconds := best.get((workload.name, name)))
            }
            if times and isinstance(workload, kinds):
                ours = times.pop("cldiff-plain" if plain else "cldiff", None)
                grouped.setdefault(title, []).append(Row(workload, ours, times))
    return grouped


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cells(row: Row, peers: Sequence[str]) -> list[str]:
    """Format our time, the ratio to the best peer, and each peer's ratio and time."""

    def time(seconds: float) -> str:
        text = f"{seconds * 1e3:.4g} ms"
        if isinstance(row.workload, Matmul):
            text += f", {2 * row.workload.size**3 / seconds / 1e9:,.0f} GFLOP/s"
        return text

    def versus(seconds: float) -> str:
        return f"{seconds / row.ours:.2f} ({time(seconds)})" if row.ours else time(seconds)

    return [
        row.workload.name,
        time(row.ours) if row.ours else "",
        f"**{row.ratio:.2f}**" if row.ratio else "",
        *(versus(row.peers[peer]) if peer in row.peers else "" for peer in peers),
    ]


def markdown(results: Collection[Result], device: str) -> str:
    """Format the tables, what they were measured with, and the cases that have no time."""
    parts = ["A ratio is the peer's time over cldiff's. Each time is a step of the best round."]
    for title, rows in sections(results, device).items():
        peers = list(dict.fromkeys(peer for row in rows for peer in row.peers))
        header = ["Workload", "cldiff", "Best peer", *peers]
        parts += [f"## {title}", table(header, (cells(row, peers) for row in rows))]
    lists = {
        "Measured with": sorted({result.description for result in results if result.seconds}),
        "Not timed": [f"{result.case}: {result.problem}" for result in results if result.problem],
    }
    for title, items in lists.items():
        if items:
            parts += [f"## {title}", "\n".join(f"- {item}" for item in items)]
    return "\n\n".join(parts) + "\n"


def save_chart(results: Collection[Result], device: str, path: Path) -> None:
    """Draw each workload's ratio to its best peer, as a bar that starts from parity."""
    panels = {
        title: ratios
        for title, rows in sections(results, device).items()
        if (ratios := {row.workload.name: row.ratio for row in rows if row.ratio})
    }
    if not panels:
        path.unlink(missing_ok=True)
        return
    heights = [len(ratios) + 1 for ratios in panels.values()]
    figure = Figure(figsize=(7, 1 + 0.26 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, (title, ratios) in zip(grid.flat, panels.items(), strict=True):
        lengths = [math.log2(ratio) for ratio in ratios.values()]
        colours = ["tab:blue" if length >= 0 else "tab:orange" for length in lengths]
        bars = axes.barh(list(ratios), lengths, color=colours)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.use_sticky_edges = False
        axes.margins(x=0.15)
        axes.invert_yaxis()
        axes.set_xticks([0], ["1"])
        axes.set_title(title, loc="left")
    figure.supxlabel("Best peer's time over cldiff's, log scale", fontsize="medium")
    figure.savefig(path, dpi=120)
