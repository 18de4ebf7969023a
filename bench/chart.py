"""The comparison's results as a chart."""

from __future__ import annotations

from pathlib import Path

from bench.results import Result, by_threads, peers_in, title

TICKS = (0.5, 0.8, 1, 1.5, 2, 3, 5)


def draw_chart(results: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tracefold", "font.family": "sans-serif"})
    groups = by_threads(results)
    figure = Figure(figsize=(5 * len(groups) + 1, 0.35 * len(groups[0]) + 1.6), layout="constrained")
    models = list(dict.fromkeys(result.model for result in results))
    panels = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    for panel, group in zip(panels, groups, strict=True):
        for peer, marker in zip(peers_in(results), "x+soD^", strict=False):
            points = [(r.ratios()[peer], models.index(r.model)) for r in group if peer in r.ratios()]
            if points:
                panel.scatter(*zip(*points, strict=True), marker=marker, label=peer)
        panel.axvline(1, color="black", linewidth=1)
        panel.grid(axis="y", alpha=0.3)
        panel.set(
            title=title(group[0]),
            xlabel="Peer's time over tracefold's (right of the line: tracefold is faster)",
            xscale="log",
        )
        panel.set_xticks(TICKS, [str(tick) for tick in TICKS])
        panel.minorticks_off()
        panel.set_yticks(range(len(models)), models)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
