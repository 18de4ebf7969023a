"""The comparison's results, as tables and as a chart."""

from __future__ import annotations

import platform
import statistics
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from bench.engines import OURS

FASTEST = "fastest peer"


@dataclass
class Result:
    model: str
    batch: int
    threads: int
    milliseconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def ratios(self) -> dict[str, float]:
        """Each peer's time over ours."""
        ratios = {name: ms / self.milliseconds[OURS] for name, ms in self.milliseconds.items() if name != OURS}
        return {**ratios, FASTEST: min(ratios.values())} if ratios else {}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next(
        (line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor()
    )


def peers_in(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.milliseconds if name != OURS))


def by_threads(results: list[Result]) -> list[list[Result]]:
    return [list(group) for _, group in groupby(results, lambda result: result.threads)]


def title(result: Result) -> str:
    return f"Batch {result.batch}, {result.threads} thread{'s' if result.threads > 1 else ''}"


def table(results: list[Result]) -> str:
    peers = [*peers_in(results), FASTEST]
    rows = [["Model", "tracefold, ms", *peers], ["---", *["---:"] * (len(peers) + 1)]]
    for result in results:
        ratios = result.ratios()
        rows.append(
            [
                result.model,
                f"{result.milliseconds[OURS]:.1f}",
                *(f"{ratios[name]:.2f}" if name in ratios else "-" for name in peers),
            ]
        )
    means = [statistics.geometric_mean(r.ratios()[name] for r in results if name in r.ratios()) for name in peers]
    rows.append(["**Geometric mean**", "", *(f"**{mean:.2f}**" for mean in means)])
    notes = [f"- {name} on {result.model}: {why}" for result in results for name, why in result.failures.items()]
    return (
        "\n".join([f"{title(results[0])}:\n", *(f"| {' | '.join(row)} |" for row in rows), "", *notes]).rstrip()
        + "\n"
    )


def tables(results: list[Result]) -> str:
    return f"Each peer's time over tracefold's, on {processor()}.\n\n" + "\n".join(map(table, by_threads(results)))


def draw_chart(results: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tracefold", "font.family": "sans-serif"})
    groups = by_threads(results)
    figure = Figure(figsize=(5 * len(groups) + 1, 0.35 * len(groups[0]) + 1.6), layout="constrained")
    panels = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    for panel, group in zip(panels, groups, strict=True):
        for peer, marker in zip(peers_in(results), "xsoD^", strict=False):
            points = [(result.ratios()[peer], row) for row, result in enumerate(group) if peer in result.ratios()]
            if points:
                panel.scatter(*zip(*points, strict=True), marker=marker, label=peer)
        panel.axvline(1, color="black", linewidth=1)
        panel.grid(axis="y", alpha=0.3)
        panel.set(
            title=title(group[0]),
            xlabel="Peer's time over tracefold's (right of the line: tracefold is faster)",
            xscale="log",
        )
        panel.set_xticks([0.8, 1, 1.5, 2, 3, 5], ["0.8", "1", "1.5", "2", "3", "5"])
        panel.minorticks_off()
        panel.set_yticks(range(len(group)), [result.model for result in group])
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
