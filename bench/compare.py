"""Times tracefold beside the other engines, checks every output, and writes JSON, a table and a chart."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
import warnings
from dataclasses import asdict
from pathlib import Path

import torch

from bench import int8_engines, memory, zoo
from bench.command import BUILD
from bench.engines import ENGINES, OURS, Call, Workload
from bench.isolation import in_new_process
from bench.results import Result, draw_chart, processor, tables

TOLERANCE = 1e-3
# Seeded networks amplify noise. This tells int8 from garbage; ./dev accuracy measures it on trained ones.
INT8_TOLERANCE = 0.75
WARM_UP_CALLS = 3
# An engine's idle threads spin for a while, and would slow the next engine. OpenMP's do so for 0.2 s.
SETTLE_SECONDS = 0.25


def time_round(call: Call, seconds: float) -> list[float]:
    call()  # The engine before it has emptied the caches.
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def measure(work: Workload, options: argparse.Namespace) -> Result:
    warnings.simplefilter("ignore")
    torch.set_num_threads(work.threads)
    result = Result(work.model, work.batch, work.threads)
    expected = ENGINES["eager"](work)()
    calls = {}
    engines = int8_engines.ENGINES if options.int8 else {name: ENGINES[name] for name in options.engines}
    for name, engine in engines.items():
        try:
            call = engine(work)
            outputs = [call() for _ in range(WARM_UP_CALLS)]
            result.errors[name] = float(
                (outputs[-1].reshape(expected.shape) - expected).abs().max() / expected.abs().max()
            )
        except Exception as error:  # Each engine has its own kinds, and one that fails must not stop the others.
            result.failures[name] = str(error).strip().split("\n")[0]
            continue
        if result.errors[name] <= (INT8_TOLERANCE if options.int8 else TOLERANCE):
            calls[name] = call
        else:
            result.failures[name] = f"its output is off by {result.errors[name]:.1e}"
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(options.rounds):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS if work.threads > 1 else 0)
            times[name] += time_round(call, options.seconds)
    result.milliseconds = {name: 1000 * statistics.median(values) for name, values in times.items()}
    return result


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--int8", action="store_true", help="compare int8 engines, on four models")
    parser.add_argument("--held-out", action="store_true", help="time five models that played no part in tuning")
    parser.add_argument("--memory", action="store_true", help="compare resident memory with ONNX Runtime instead")
    parser.add_argument("--engines", nargs="+", choices=list(ENGINES), default=list(ENGINES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each engine in each round")
    parser.add_argument("--output", type=Path, default=BUILD / "comparison")
    options = parser.parse_args()
    if not options.models:
        options.models = (
            zoo.HELD_OUT if options.held_out else int8_engines.MODELS if options.int8 else zoo.BENCHMARK
        )
    return options


def main() -> int:
    options = parse_arguments()
    if options.memory:
        for model in options.models:
            print(memory.report(Workload(model, options.batch, options.threads[0])))
        return 0
    results = []
    for threads in options.threads:
        for model in options.models:
            work = Workload(model, options.batch, threads)
            results.append(in_new_process(measure, work, options))
            print(
                f"{model}, {threads} threads:",
                {name: round(ms, 2) for name, ms in results[-1].milliseconds.items()},
                file=sys.stderr,
            )
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "results.json").write_text(
        json.dumps({"cpu": processor(), "results": [asdict(r) for r in results]}, indent=2)
    )
    if broken := [result for result in results if OURS not in result.milliseconds]:
        print(
            *(f"tracefold failed on {result.model}: {result.failures.get(OURS)}" for result in broken),
            sep="\n",
            file=sys.stderr,
        )
        return 1
    text = tables(results)
    (options.output / "table.md").write_text(text)
    draw_chart(results, options.output / "chart.svg")
    print(text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
