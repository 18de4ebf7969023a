"""Streams of calls whose shapes keep changing, as a server sees them. Each is timed as a whole."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import nn

from bench import zoo
from bench.networks.network import Inputs, Transformer, padded_tokens, tokens
from bench.networks.text import SMALL_BERT_LAYERS, SMALL_LLAMA, SMALL_LLAMA_LAYERS, CachedLlama
from bench.workload import Call, Loaded, Workload, made_once, tensors


class Stream(Workload):
    def traced(self) -> Path:
        return made_once(self.file(".pt"), lambda path: zoo.save_trace(self.module(), self.inputs, path))


class Texts(Stream):
    """The embeddings of 160 texts of 4 to 96 tokens. Each batch is padded to its longest text."""

    @property
    def inputs(self) -> Inputs:
        with zoo.seeded_inputs():
            return padded_tokens(16)(self.batch)

    @property
    def free_axes(self) -> list[dict[int, str]]:
        return [{1: "tokens"}, {1: "tokens"}]

    @property
    def transformer(self) -> Transformer:
        return SMALL_BERT_LAYERS

    def module(self) -> nn.Module:
        return zoo.seeded("query_embedding")

    @zoo.seeded_inputs()
    def batches(self) -> list[Inputs]:
        lengths = torch.empty(160).log_normal_(mean=3, std=0.7).clamp(4, 96).long()
        masks = [(torch.arange(group.max()) < group[:, None]).long() for group in lengths.split(self.batch)]
        return [(tokens(mask.size(1))(self.batch)[0] * mask, mask) for mask in masks]

    def call(self, loaded: Loaded) -> Call:
        calls = [loaded(batch) for batch in self.batches()]
        # An engine may write its next output over the last.
        return lambda: torch.cat([tensors(call())[0].clone() for call in calls])


class Decoding(Stream):
    """24 tokens, one a call, after a prompt of 256. The model takes and returns its keys and values."""

    PROMPT = 256
    STEPS = 24
    CACHES = 2 * SMALL_LLAMA["num_hidden_layers"]

    @property
    def inputs(self) -> Inputs:
        shape = (self.batch, SMALL_LLAMA["num_key_value_heads"], self.PROMPT, SMALL_LLAMA["head_dim"])
        with zoo.seeded_inputs():
            past = tuple(torch.randn(shape) for _ in range(self.CACHES))
            return self.step_inputs(tokens(1)(self.batch)[0], past)

    @property
    def free_axes(self) -> list[dict[int, str]]:
        return [{}, {1: "tokens"}, *[{2: "past"}] * self.CACHES]

    @property
    def transformer(self) -> Transformer:
        return SMALL_LLAMA_LAYERS

    def module(self) -> nn.Module:
        torch.manual_seed(0)
        return CachedLlama().eval()

    def step_inputs(self, token: torch.Tensor, past: Inputs) -> Inputs:
        return token, torch.ones(self.batch, past[0].size(2) + 1, dtype=torch.long), *past

    def call(self, loaded: Loaded) -> Call:
        prompt = self.inputs[2:]
        with zoo.seeded_inputs():
            text = [tokens(1)(self.batch)[0] for _ in range(self.STEPS)]

        def decode() -> torch.Tensor:
            past = prompt
            for token in text:
                outputs = tensors(loaded(self.step_inputs(token, past))())
                past = outputs[1:]
            return outputs[0]

        return decode


# Each takes the number of threads.
STREAMS: dict[str, Callable[[int], Stream]] = {
    "lengths": partial(Texts, "lengths", 1),
    "padded": partial(Texts, "padded", 16),
    "decode": partial(Decoding, "decode", 1),
}
