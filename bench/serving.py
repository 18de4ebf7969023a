"""What a server puts a module through: many threads, many shapes, and loads without end."""

from __future__ import annotations

import argparse
import gc
import itertools
import random
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import tracefold
from bench import http_serving, zoo
from bench.engines import ONNX_RUNTIME, OURS, fast_file, from_module, onnx_runtime
from bench.isolation import in_new_process
from bench.memory import resident_megabytes
from bench.networks.network import Inputs
from bench.streams import Decoding
from bench.workload import Call, Workload

Shape = tuple[int, ...]


def small_shapes(model: str, count: int) -> list[Shape]:
    """The cheapest distinct shapes, in an order that is random, as a server would meet them."""
    if model == "minilm":
        shapes: list[Shape] = list(itertools.product(range(1, 700), range(2, 513)))
    else:
        shapes = list(itertools.product((1, 2), (3,), range(16, 90), range(16, 90)))
    shapes = sorted(shapes, key=lambda shape: torch.Size(shape).numel())[:count]
    random.Random(0).shuffle(shapes)
    return shapes


def inputs_of(shape: Shape) -> Inputs:
    if len(shape) == 2:
        return torch.randint(zoo.VOCABULARY, shape), torch.ones(shape, dtype=torch.long)
    return (torch.randn(shape),)


def file_for(model: str, precision: str) -> Path:
    if precision == "fp32":
        return fast_file(Workload(model, 1, 1))
    path = zoo.folder() / f"{model}.serving-int8.pt"
    fast = tracefold.optimize(
        tracefold.load(zoo.traced(model)), zoo.inputs_for(model), precision="int8", verify=False
    )
    tracefold.save(fast, path)
    return path


def bits(model: str, path: Path, calls: int = 50_000) -> str:
    inputs = [inputs_of(shape) for shape in small_shapes(model, 50)]
    alone, shared = tracefold.load(path), tracefold.load(path)
    expected = [alone(*call).view(torch.int32) for call in inputs]

    def count_wrong(seed: int) -> int:
        picks = random.Random(seed).choices(range(len(inputs)), k=calls // 8)
        return sum(not torch.equal(shared(*inputs[pick]).view(torch.int32), expected[pick]) for pick in picks)

    with ThreadPoolExecutor(8) as threads:
        if wrong := sum(threads.map(count_wrong, range(8))):
            raise RuntimeError(f"{wrong} of {calls} calls had a wrong bit")
    return f"0 wrong in {calls} calls from 8 threads over 50 shapes; {tracefold.counters(shared)}"


def growth(steps: Iterable[object], count: int) -> str:
    """From after the first tenth of the steps to after the last."""
    sizes = [resident_megabytes() for _ in steps]
    first, last = sizes[count // 10 - 1], sizes[count - 1]
    return f"{first:.1f} MB to {last:.1f} MB over {count}: {100 * (last / first - 1):+.1f}%"


def shapes(model: str, path: Path) -> str:
    module = tracefold.load(path)
    return growth((module(*inputs_of(shape)) is None for shape in small_shapes(model, 5000)), 5000)


def threads(model: str, path: Path) -> str:
    torch.set_num_threads(2)  # So that each thread also starts a team of its own.
    module, inputs = tracefold.load(path), zoo.inputs_for(model, size=32)

    def visit() -> None:
        thread = threading.Thread(target=module, args=inputs)
        thread.start()
        thread.join()

    return growth((visit() for _ in range(1000)), 1000)  # type: ignore[func-returns-value]


def loads(model: str, path: Path) -> str:
    def load_and_drop() -> int:
        tracefold.load(path)(*zoo.inputs_for(model, size=32))
        return gc.collect()

    return growth((load_and_drop() for _ in range(200)), 200)


def first_calls(model: str, path: Path) -> str:
    """The usual shape is new to a module that was just loaded, and to one that has served a nearby shape."""
    inputs, nearby = zoo.inputs_for(model), zoo.inputs_for(model, size=120 if model == "minilm" else 192)
    findings = []
    for label, earlier_calls in {"after another shape": 3, "after loading": 0}.items():
        rounds = []
        for _ in range(15):
            module = tracefold.load(path)
            for _ in range(earlier_calls):
                module(*nearby)
            stamps = [time.perf_counter()]
            for _ in range(9):
                module(*inputs)
                stamps.append(time.perf_counter())
            rounds.append([end - start for start, end in itertools.pairwise(stamps)])
        first, second = (statistics.median(r[i] / statistics.median(r[3:]) for r in rounds) for i in (0, 1))
        findings.append(f"{label}, the first call takes {first:.2f} times a warm one and the second {second:.2f}")
    return "; ".join(findings)


def new_shapes(model: str, path: Path) -> str:
    """Small inputs, on which making a plan weighs most. Each shape is called once, and then four times more."""
    module = tracefold.load(path)
    sizes = range(12, 21) if model == "minilm" else range(60, 69)
    ratios = []
    for _ in range(20):
        for other in range(22, 42) if model == "minilm" else range(70, 90):  # These push the plans out.
            module(*zoo.inputs_for(model, size=other))
        for size in sizes:
            inputs, stamps = zoo.inputs_for(model, size=size), [time.perf_counter()]
            for _ in range(5):
                module(*inputs)
                stamps.append(time.perf_counter())
            first, *warm = (end - start for start, end in itertools.pairwise(stamps))
            ratios.append(first / statistics.median(warm))
    ratio = statistics.median(ratios)
    return f"at sizes {sizes[0]} to {sizes[-1]}, a call with no plan takes {ratio:.2f} times a warm one"


def new_cache_lengths() -> str:
    """Each token gives a decoder a shape that it has never seen. The call is then made again."""
    work = Decoding("decode", 1, 1)
    module, (token, _, *past) = tracefold.load(fast_file(work)), work.inputs
    ratios = []
    for _ in range(100):
        inputs, stamps = work.step_inputs(token, tuple(past)), [time.perf_counter()]
        for _ in range(2):
            _, *past = module(*inputs)
            stamps.append(time.perf_counter())
        first, warm = (end - start for start, end in itertools.pairwise(stamps))
        ratios.append(first / warm)
    return f"a call with no plan takes {statistics.median(ratios):.2f} times a warm one"


def calls_per_second(call: Call, clients: int) -> float:
    def rate(_: int) -> float:
        torch.set_grad_enabled(False)  # Each thread has its own mode.
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < 1:
            call()
            count += 1
        return count / (time.perf_counter() - start)

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(rate, range(clients)))


def clients(model: str, path: Path) -> str:
    work = Workload(model, 1, 1)
    engines = {OURS: work.call(from_module(tracefold.load(path))), ONNX_RUNTIME: work.call(onnx_runtime(work))}
    rounds = [
        {name: calls_per_second(call, 2) / calls_per_second(call, 1) for name, call in engines.items()}
        for _ in range(7)
    ]
    gains = (f"{name} {statistics.median(gains[name] for gains in rounds):.2f}" for name in engines)
    return f"two clients over one: {', '.join(gains)}"


CHECKS: dict[str, Callable[[str, Path], str]] = {
    check.__name__: check for check in (bits, shapes, threads, loads, first_calls, new_shapes, clients)
}


def run_check(check: Callable[..., str], *arguments: object) -> str:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with torch.no_grad():
        return check(*arguments)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev serving", description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet18", "minilm"])
    names = [*CHECKS, *http_serving.CHECKS]
    parser.add_argument("--checks", nargs="+", choices=names, default=names)
    parser.add_argument("--precision", choices=["fp32", "int8"], default="fp32")
    options = parser.parse_args()
    for model in options.models:
        for name in filter(CHECKS.__contains__, options.checks):
            path = file_for(model, options.precision)
            print(f"{model}, {name}: {in_new_process(run_check, CHECKS[name], model, path)}", flush=True)
    if new_shapes.__name__ in options.checks and options.precision == "fp32":
        print(f"decoder, new_shapes: {in_new_process(run_check, new_cache_lengths)}")
    for name in filter(http_serving.CHECKS.__contains__, options.checks):
        path = file_for(http_serving.MODEL, options.precision)
        print(f"tracefold serve, {name}: {in_new_process(run_check, http_serving.CHECKS[name], path)}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
