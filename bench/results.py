"""The comparison's results, and their tables."""

from __future__ import annotations

import os
import platform
import statistics
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import torch

from bench import zoo
from bench.engines import ONNX_RUNTIME, OPEN_VINO, OUR_PRECISIONS, OURS, REDUCED
from bench.streams import STREAMS

EITHER = f"{ONNX_RUNTIME} or {OPEN_VINO}"
FASTEST = "fastest peer"

Row = list[str]


@dataclass
class Result:
    model: str
    batch: int
    threads: int
    milliseconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    aten_share: float | None = None

    def ratios(self) -> dict[str, float]:
        """Each peer's time over ours in float32, at its best settings. There are none if tracefold failed."""
        if OURS not in self.milliseconds:
            return {}
        ratios: dict[str, float] = {}
        for name, milliseconds in self.milliseconds.items():
            if name in REDUCED:
                continue
            peer, ratio = name.partition(",")[0], milliseconds / self.milliseconds[OURS]
            ratios[peer] = min(ratio, ratios.get(peer, ratio))
        del ratios[OURS]
        if rivals := [ratio for peer, ratio in ratios.items() if peer.startswith((ONNX_RUNTIME, OPEN_VINO))]:
            ratios[EITHER] = min(rivals)
        return {**ratios, FASTEST: min(ratios.values())} if ratios else {}

    def lead_of(self, ours: str) -> float | None:
        """The fastest peer's time, in any precision, over that of one of ours."""
        peers = [time for name, time in self.milliseconds.items() if name not in OUR_PRECISIONS]
        return min(peers) / self.milliseconds[ours] if peers and ours in self.milliseconds else None


def processor() -> str:
    """Its name, and the widest instruction set that PyTorch uses on it."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    widest = os.environ.get("ATEN_CPU_CAPABILITY") or torch.backends.cpu.get_cpu_capability()
    return f"{next(names, platform.processor())} with {widest.upper()}"


def peers_in(results: list[Result]) -> list[str]:
    names = dict.fromkeys(name for result in results for name in result.ratios())
    return [name for name in names if name not in (EITHER, FASTEST)]


def by_threads(results: list[Result]) -> list[list[Result]]:
    return [list(group) for _, group in groupby(results, lambda result: result.threads)]


def title(result: Result) -> str:
    calls = "Streams" if result.model in STREAMS else f"Batch {result.batch}"
    return f"{calls}, {result.threads} thread{'s' if result.threads > 1 else ''}"


def cell(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def model_row(result: Result, peers: list[str]) -> Row:
    milliseconds = result.milliseconds.get(OURS)
    time = cell(milliseconds, ".1f" if milliseconds and milliseconds >= 1 else ".3g")
    return [
        result.model,
        time,
        cell(result.aten_share, ".1%"),
        *(cell(result.ratios().get(peer)) for peer in peers),
    ]


def mean_row(label: str, results: list[Result], peers: list[str]) -> Row:
    """A mean that lacks some of the models says how many it has."""

    def mean(peer: str) -> str:
        ratios = [result.ratios()[peer] for result in results if peer in result.ratios()]
        count = f" (of {len(ratios)})" if len(ratios) < len(results) else ""
        return f"**{statistics.geometric_mean(ratios):.2f}**{count}" if ratios else "-"

    return [f"**{label}**", "", "", *map(mean, peers)]


def worst_row(results: list[Result], peers: list[str]) -> Row:
    def worst(peer: str) -> str:
        cases = [(result.ratios()[peer], result.model) for result in results if peer in result.ratios()]
        return "{:.2f}, {}".format(*min(cases)) if cases else "-"

    shares = [result.aten_share for result in results if result.aten_share is not None]
    return ["**Worst**", "", cell(max(shares, default=None), ".1%"), *map(worst, peers)]


def summary_rows(results: list[Result], peers: list[str]) -> list[Row]:
    rows = [mean_row(f"Geometric mean of {len(results)}", results, peers)]
    first_ten = [result for result in results if result.model in zoo.FIRST_TEN]
    if len(first_ten) == len(zoo.FIRST_TEN) < len(results):
        rows.append(mean_row("Geometric mean of the first ten", first_ten, peers))
    return [*rows, worst_row(results, peers)]


def table(results: list[Result]) -> str:
    peers = [*peers_in(results), EITHER, FASTEST]
    rows = [
        ["Model", "tracefold, ms", "on ATen", *peers],
        ["---", *["---:"] * (len(peers) + 2)],
        *(model_row(result, peers) for result in results),
        *summary_rows(results, peers),
    ]
    notes = [f"- {name} on {result.model}: {why}" for result in results for name, why in result.failures.items()]
    return "\n".join([f"{title(results[0])}:", "", *markdown(rows), "", *notes]).rstrip() + "\n"


def markdown(rows: list[Row]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in rows]


def precision_table(results: list[Result]) -> str:
    names = list(dict.fromkeys(name for result in results for name in result.milliseconds))

    def time_and_error(result: Result, name: str) -> str:
        return (
            f"{result.milliseconds[name]:.3g} ({result.errors[name]:.0e})" if name in result.milliseconds else "-"
        )

    def mean_lead(name: str) -> str:
        leads = [lead for result in results if name in OUR_PRECISIONS and (lead := result.lead_of(name))]
        return f"**{statistics.geometric_mean(leads):.2f}**" if leads else ""

    rows = [
        ["Model", *names],
        ["---", *["---:"] * len(names)],
        *([result.model, *(time_and_error(result, name) for name in names)] for result in results),
        ["**The fastest peer's time over ours, geometric mean**", *map(mean_lead, names)],
    ]
    return "\n".join([f"{title(results[0])}, in milliseconds, with each error:", "", *markdown(rows)]) + "\n"


def tables(results: list[Result]) -> str:
    heading = (
        f"Each peer's time over tracefold's, on {processor()}. {EITHER} is the faster of the two on each model.\n"
    )
    return "\n".join(
        [heading, *(make(group) for group in by_threads(results) for make in (table, precision_table))]
    )
