"""Compares int8 and int4 weights with llama.cpp's Q8_0 and Q4_0 in speed, size and perplexity."""

from __future__ import annotations

import argparse
import sys
import time
from typing import NamedTuple

import torch
import transformers

import tracefold
from bench import zoo
from bench.generation import quality, speed
from bench.generation.engine import CONVERSATIONS, MODEL
from bench.generation.ours import Tracefold
from bench.generation.peer import LlamaCpp

FORMATS = {"int8": "Q8_0", "int4": "Q4_0"}
GREEDY_TOKENS = 64
SHORT_PROMPT = 128


class Match(NamedTuple):
    name: str
    ours: Tracefold
    theirs: list[LlamaCpp]  # With flash attention and without. The faster counts.


def print_speed(matches: list[Match], ids: list[int], options: argparse.Namespace) -> None:
    clock = time.process_time if options.cpu_time else time.perf_counter
    print("| Weights | Threads | Prompt, ms | llama.cpp | Ratio | Token, ms | llama.cpp | Ratio | Of bandwidth |")
    print("|---|" + "---:|" * 8)
    for threads in options.threads:
        bandwidth = speed.bytes_per_second(threads, clock)
        for name, ours, theirs in matches:
            mine, *others = speed.time_engines([ours, *theirs], ids, threads, options.rounds, clock)
            prompt, token = min(other.prompt for other in others), min(other.token for other in others)
            share = tracefold.counters(ours.module)["weight_bytes"] / mine.token / bandwidth
            print(
                f"| {name} | {threads} | {1e3 * mine.prompt:.0f} | {1e3 * prompt:.0f} | {prompt / mine.prompt:.2f}",
                f"| {1e3 * mine.token:.2f} | {1e3 * token:.2f} | {token / mine.token:.2f}",
                f"| {share:.0%} of {bandwidth / 1e9:.0f} GB/s |",
                flush=True,
            )


def print_conversations(matches: list[Match], prompts: list[list[int]], options: argparse.Namespace) -> None:
    print(f"\n| Weights | Threads | Tokens a second, {len(prompts)} conversations | llama.cpp | Ratio |")
    print("|---|" + "---:|" * 4)
    for threads in options.threads:
        for name, ours, theirs in matches:
            mine, *others = speed.tokens_per_second([ours, *theirs], prompts, threads, options.rounds)
            print(f"| {name} | {threads} | {mine:.0f} | {max(others):.0f} | {mine / max(others):.2f} |", flush=True)


def print_quality(matches: list[Match], model: torch.nn.Module, texts: list[list[int]]) -> None:
    exact = quality.eager_perplexity(model, texts)
    print(f"\n| Weights | Perplexity over float32's {exact:.2f} | llama.cpp | File, MB | llama.cpp |")
    print("|---|" + "---:|" * 4)
    for name, ours, theirs in matches:
        rises = [f"{quality.perplexity(engine, texts) / exact - 1:+.1%}" for engine in (ours, theirs[0])]
        sizes = [f"{engine.file.stat().st_size / 1e6:.1f}" for engine in (ours, theirs[0])]
        print("|", " | ".join([name, *rises, *sizes]), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev generation", description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    most = len(quality.TOPICS)
    parser.add_argument("--passages", type=int, choices=range(most + 1), default=most, help="0 only times")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a core that others use too")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    folder = zoo.folder() / "generation"
    folder.mkdir(exist_ok=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    matches = [
        Match(
            f"{weights}, {form}",
            Tracefold(folder, model, weights),
            [LlamaCpp(folder, model, form, flash_attention=flash) for flash in (True, False)],
        )
        for weights, form in FORMATS.items()
    ]
    (ids,) = quality.passages(1)
    print_speed(matches, ids, options)
    print_conversations(matches, [text[:SHORT_PROMPT] for text in quality.passages(CONVERSATIONS)], options)
    if not options.passages:
        return 0
    print_quality(matches, model, quality.passages(options.passages))
    equal = quality.tokens_as_eager(Tracefold(folder, model, None), model, ids[: quality.PROMPT], GREEDY_TOKENS)
    print(f"\nIn float32, {equal} of {GREEDY_TOKENS} greedy tokens are eager's.")
    return int(equal != GREEDY_TOKENS)


if __name__ == "__main__":
    sys.exit(main())
