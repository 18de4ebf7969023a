"""What fewer bits cost on real text: the Python Language Reference, which comes with Python's help."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pydoc_data.topics import topics

import torch
import transformers

from bench.generation.engine import CAPACITY, MODEL, Engine

PROMPT = 256
TOPICS = ("objects", "naming", "assignment", "calls", "import", "comparisons", "try", "function")


def passages(count: int) -> list[list[int]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    return [tokenizer.encode(" ".join(topics[name].split()))[:CAPACITY] for name in TOPICS[:count]]


def perplexity(engine: Engine, texts: Sequence[list[int]]) -> float:
    """Each passage begins with a prompt, and the tokens after it are predicted one at a time."""
    losses = []
    for ids in texts:
        for position in range(PROMPT, len(ids)):
            start = 0 if position == PROMPT else position - 1
            losses.append(-float(engine(ids[start:position], start).log_softmax(0)[ids[position]]))
    return math.exp(sum(losses) / len(losses))


def eager_perplexity(model: torch.nn.Module, texts: Sequence[list[int]]) -> float:
    logits = torch.cat([model(torch.tensor([ids])).logits[0, PROMPT - 1 : -1] for ids in texts])
    targets = torch.tensor([token for ids in texts for token in ids[PROMPT:]])
    return math.exp(torch.nn.functional.cross_entropy(logits, targets))


def tokens_as_eager(engine: Engine, model: torch.nn.Module, prompt: list[int], count: int) -> int:
    """How many of the engine's greedy tokens are those that the model itself finds likeliest."""
    ids, start = list(prompt), 0
    for _ in range(count):
        start, ids = len(ids), [*ids, int(engine(ids[start:], start).argmax())]
    likeliest = model(torch.tensor([ids[:-1]]), logits_to_keep=count).logits[0].argmax(1)
    return int((likeliest == torch.tensor(ids[-count:])).sum())
