"""Works out the most that more cores could speed up a call, from how its steps are cut into tasks."""

from __future__ import annotations

import argparse
import json
import os
from collections import defaultdict
from typing import Any

from bench import zoo
from bench.command import tracefold

MODELS = ("resnet50", "mobilenet_v2", "query_embedding", "passage_encoder", "llama_prompt", "detector", "vit")
BARRIER_MILLISECONDS = 0.002  # Assumed, for each step that has several tasks.


def steps_of(model: str, threads: int) -> list[dict[str, Any]]:
    os.environ.update(TRACEFOLD_CORES=str(threads), OMP_WAIT_POLICY="passive")  # There may be fewer cores.
    printed = tracefold("bench", zoo.traced(model), "--threads", threads, "--seconds", 0.001, "--profile", "--json")
    return list(json.loads(printed)["profile"]["steps"])


def least_times(alone: list[dict[str, Any]], cut: list[dict[str, Any]]) -> dict[str, float]:
    """By kernel. A module's time on one thread is shared among its steps as their times on many threads are."""
    work: dict[str, float] = defaultdict(float)
    spent: dict[str, float] = defaultdict(float)
    for totals, steps in ((work, alone), (spent, cut)):
        for step in steps:
            totals[step["origin"]] += step["milliseconds"]
    times: dict[str, float] = defaultdict(float)
    for step in cut:
        share = step["milliseconds"] / spent[step["origin"]] if spent[step["origin"]] else 0
        barrier = BARRIER_MILLISECONDS if step["tasks"] > 1 else 0
        times[step["kernel"]] += barrier + share * work[step["origin"]] / (step["tasks"] * step["balance"])
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev cores", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--threads", nargs="+", type=int, default=[4, 16])
    options = parser.parse_args()
    for model in options.models:
        alone = steps_of(model, 1)
        for threads in options.threads:
            times = least_times(alone, steps_of(model, threads))
            total = sum(times.values())
            largest = ", ".join(
                f"{kernel} {time / total:.0%}"
                for kernel, time in sorted(times.items(), key=lambda item: -item[1])[:5]
            )
            bound = sum(step["milliseconds"] for step in alone) / total
            print(f"{model}, {threads} cores: at most {bound:.1f} times as fast ({largest})", flush=True)


if __name__ == "__main__":
    main()
