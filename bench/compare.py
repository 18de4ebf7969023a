"""Times tracefold beside the other engines, checks every output, and writes JSON, a table and a chart."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict
from pathlib import Path

from bench import avx2, int8_engines, memory, zoo
from bench.aten_share import aten_share
from bench.chart import draw_chart
from bench.command import BUILD
from bench.engines import ENGINES, OUR_PRECISIONS, OURS, engines_for
from bench.isolation import in_new_process
from bench.measurement import Method, first_line, measure
from bench.results import Result, processor, tables
from bench.streams import STREAMS, Stream
from bench.workload import Workload

TOLERANCE = 1e-3
# Seeded networks amplify noise. This tells int8 from garbage; ./dev accuracy measures it on trained ones.
INT8_TOLERANCE = 0.75


def default_models(options: argparse.Namespace) -> Sequence[str]:
    if options.streams:
        return list(STREAMS)
    if options.held_out:
        return zoo.HELD_OUT
    return int8_engines.MODELS if options.int8 else zoo.BENCHMARK


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        help=f"the benchmark's {len(zoo.BENCHMARK)} by default; also torchvision's, or timm/NAME",
    )
    parser.add_argument(
        "--streams", action="store_true", help=f"time calls of changing shapes: {', '.join(STREAMS)}"
    )
    parser.add_argument("--held-out", action="store_true", help="time eight models that played no part in tuning")
    parser.add_argument("--int8", action="store_true", help="compare int8 engines, on four models")
    parser.add_argument("--avx2", action="store_true", help=f"time {', '.join(avx2.ENGINES)}, all held to AVX2")
    parser.add_argument("--memory", action="store_true", help="compare resident memory with ONNX Runtime instead")
    parser.add_argument("--prepare", action="store_true", help="only convert the models and check the outputs")
    parser.add_argument(
        "--no-profile", action="store_true", help="skip the share on ATen, which is taken at 1 thread"
    )
    parser.add_argument("--engines", nargs="+", choices=list(ENGINES), default=list(ENGINES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--batch", type=int, default=1, help="a stream has its own")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each engine in each round")
    parser.add_argument("--output", type=Path, default=BUILD / "comparison")
    options = parser.parse_args()
    options.models = options.models or default_models(options)
    if len({model in STREAMS for model in options.models}) > 1:
        parser.error("streams and models share no table: time them in two runs")
    if options.avx2 and (options.int8 or options.memory):
        parser.error("--int8 and --memory need ONNX Runtime, which cannot be held to AVX2")
    if options.avx2:
        options.engines = [name for name in options.engines if name in avx2.ENGINES]
        options.no_profile = True  # It is taken by the command, which is not held.
    if OURS not in options.engines and not options.prepare:
        parser.error(f"the ratios need {OURS} among the engines")
    return options


def workload(model: str, batch: int, threads: int) -> Workload:
    return STREAMS[model](threads) if model in STREAMS else Workload(model, batch, threads)


def compare(work: Workload, options: argparse.Namespace) -> Result:
    engines = int8_engines.ENGINES if options.int8 else engines_for(work, options.engines)
    tolerance = INT8_TOLERANCE if options.int8 else TOLERANCE
    method = Method(tolerance, 0 if options.prepare else options.rounds, options.seconds)
    try:
        result = in_new_process(measure, work, engines, method)
    except BrokenProcessPool:
        failures = dict.fromkeys(engines, "one of the engines ended the process")
        return Result(work.model, work.batch, work.threads, failures=failures)
    wants_profile = work.threads == 1 and not (options.no_profile or options.int8 or isinstance(work, Stream))
    if wants_profile and OURS in result.milliseconds:
        try:
            result.aten_share = aten_share(work)
        except RuntimeError as error:
            result.failures["The profile"] = first_line(error)
    return result


def progress(result: Result) -> str:
    times = [f"{name} {milliseconds:.4g} ms" for name, milliseconds in result.milliseconds.items()]
    failures = [f"{name} failed: {why}" for name, why in result.failures.items()]
    return f"{result.model}, {result.threads} threads: {'; '.join(times + failures) or 'ready'}"


def write_report(results: list[Result], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    report = {"cpu": processor(), "results": [asdict(result) for result in results]}
    (folder / "results.json").write_text(json.dumps(report, indent=2))
    (folder / "table.md").write_text(tables(results))


def main() -> int:
    options = parse_arguments()
    if options.avx2:
        avx2.hold_new_processes()
    if options.memory:
        for model in options.models:
            print(memory.report(workload(model, options.batch, options.threads[0])))
        return 0
    results = []
    for threads in options.threads:
        for model in options.models:
            results.append(compare(workload(model, options.batch, threads), options))
            print(progress(results[-1]), file=sys.stderr)
            if not options.prepare:
                write_report(results, options.output)  # A run is long, and may be cut short.
    if not options.prepare:
        draw_chart(results, options.output / "chart.svg")
        print(tables(results))
    return 1 if any(name in result.failures for result in results for name in OUR_PRECISIONS) else 0


if __name__ == "__main__":
    sys.exit(main())
