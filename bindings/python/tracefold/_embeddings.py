"""OpenAI's `/v1/embeddings`, on a module that gives one vector for each text."""

from __future__ import annotations

import base64
import threading
from typing import Any

import torch

from tracefold import _native
from tracefold._native import Error
from tracefold._openai import Json, field, refuse_unsupported, require_text

MOST_TEXTS = 2048
TEXTS_AT_ONCE = 32


class Embeddings:
    """`output` names the module's vectors, if it has several outputs. Any number of threads may call it."""

    def __init__(self, service: _native.Service, tokenizer: Any, name: str, output: str | None) -> None:
        self._service, self._tokenizer, self._name, self._output = service, tokenizer, name, output
        self._tokenizing = threading.Lock()

    def __call__(self, body: Json) -> Json:
        refuse_unsupported(body, {"input", "encoding_format"}, {})
        if (form := field(body, "encoding_format", str, "float")) not in ("float", "base64"):
            raise Error('encoding_format must be "float" or "base64"')
        texts = field(body, "input", (str, list), [])
        texts = [texts] if isinstance(texts, str) else texts
        if not 1 <= len(texts) <= MOST_TEXTS:
            raise Error(f"input must have from 1 to {MOST_TEXTS} texts")
        encoded = [self._encode(text, f"input[{number}]") for number, text in enumerate(texts)]
        data = [
            {
                "object": "embedding",
                "index": number,
                "embedding": vector.tolist() if form == "float" else base64.b64encode(vector.numpy()).decode(),
            }
            for number, vector in enumerate(self._vectors(encoded))
        ]
        tokens = sum(len(one["input_ids"]) for one in encoded)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": self._name, "usage": usage}

    def _encode(self, text: Any, name: str) -> dict[str, list[int]]:
        with self._tokenizing:
            encoded = dict(self._tokenizer(require_text(text, name), verbose=False))
        if (count := len(encoded["input_ids"])) > self._tokenizer.model_max_length:
            raise Error(f"{name} has {count} tokens, and the model takes {self._tokenizer.model_max_length}")
        return encoded

    def _vectors(self, encoded: list[dict[str, list[int]]]) -> list[torch.Tensor]:
        """Each text is a call of its own, without padding. Sorted by length, more of them are joined."""
        taken = self._service.input_names()
        order = sorted(range(len(encoded)), key=lambda number: len(encoded[number]["input_ids"]))
        vectors = {}
        for first in range(0, len(order), TEXTS_AT_ONCE):
            numbers = order[first : first + TEXTS_AT_ONCE]
            calls = [[(key, torch.tensor([x])) for key, x in encoded[n].items() if key in taken] for n in numbers]
            for number, outcome in zip(numbers, self._service.infer(calls), strict=True):
                if isinstance(outcome, str):
                    raise Error(f"input[{number}]: {outcome}")
                vectors[number] = self._vector_in(dict(outcome))
        return [vectors[number] for number in range(len(encoded))]

    def _vector_in(self, outputs: dict[str, torch.Tensor]) -> torch.Tensor:
        name = self._output or (next(iter(outputs)) if len(outputs) == 1 else "")
        if name not in outputs or outputs[name].dim() != 2:
            shapes = ", ".join(f"{key} {list(x.shape)}" for key, x in outputs.items())
            raise Error(f"the model gives {shapes}; pool to one vector inside it, or name that with output=NAME")
        if not outputs[name].isfinite().all():
            raise Error("the model's vector is not finite")
        return outputs[name][0].float().contiguous()
