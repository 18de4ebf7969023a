"""The calls on which a decoder is recorded and verified: some texts, first as prompts and then token by token."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
import transformers
from torch import Tensor

from tracefold._calls import Call
from tracefold._flat_model import FlatModel, cache_keyword
from tracefold._native import PAGE_TOKENS, Error

OWN_LENGTH = PAGE_TOKENS + 5


class Piece(NamedTuple):
    row: int
    positions: range


class Rehearsal:
    def __init__(self, model: torch.nn.Module, capacity: int, texts: list[list[int]] | None) -> None:
        if not isinstance(model, transformers.GenerationMixin) or model.config.is_encoder_decoder:
            raise Error(f"expected a causal language model from transformers, not {type(model).__name__}")
        if model.training:
            raise Error("the module is in training mode; call eval() on it first")
        if model.device.type != "cpu":
            raise Error(f"the model is on {model.device}; move it to the CPU")
        self.capacity = min(capacity, getattr(model.config.get_text_config(), "max_position_embeddings", capacity))
        self.vocabulary: int = model.get_input_embeddings().weight.size(0)
        if texts is None:
            whole = written_by(model, min(OWN_LENGTH, self.capacity))
            texts = [whole, whole[: 1 + len(whole) // 4]]
        if not texts or not all(text and min(text) >= 0 and max(text) < self.vocabulary for text in texts):
            raise Error(f"prompts must be lists of at least one id from 0 to {self.vocabulary - 1}")
        self._texts = [text[: self.capacity] for text in texts]
        self._own = [
            model(input_ids=torch.tensor([text]), use_cache=False).logits[0].float() for text in self._texts
        ]
        self._has_halves = model.dtype != torch.float32

    def checked_calls(self, flat: FlatModel, cache_dtype: torch.dtype) -> list[Call]:
        """Each has the cache as the calls before it left it. Raises unless their logits are the model's own."""
        calls = []
        for first in range(0, len(self._texts), 2):
            texts, own = self._texts[first : first + 2], self._own[first : first + 2]
            pages = -(-max(map(len, texts)) // PAGE_TOKENS)
            table = torch.arange(len(texts) * pages).view(-1, pages)
            cache = torch.zeros(table.numel(), flat.cache_channels, PAGE_TOKENS)
            for pieces in steps_of(texts):
                places = [(piece.row, position) for piece in pieces for position in piece.positions]
                rows, positions = torch.tensor(places).T.contiguous()
                ids = torch.tensor([texts[row][position] for row, position in places])
                call = ids, positions.clone(), rows.clone(), table, torch.arange(len(places))
                calls.append((*call, cache.to(cache_dtype, copy=True)))
                expected = torch.stack([own[row][position] for row, position in places]).log_softmax(1)
                self._compare(flat, flat(*call, cache), expected)
        return calls

    def _compare(self, flat: FlatModel, actual: Tensor, expected: Tensor) -> None:
        is_finite = expected.isfinite()  # A model may rule out some tokens.
        actual, expected = actual[is_finite], expected[is_finite]
        error = float((actual - expected).norm())
        size = float((expected - expected.mean()).norm())
        if not error <= (0.2 if self._has_halves else 1e-3) * size:
            raise flat.refusal(
                f"token by token, its logits differ from those for a whole text by {error / size:.1%}"
            )


def steps_of(texts: list[list[int]]) -> Iterator[list[Piece]]:
    """The prompts together; a token of each; and the first text's last token alone."""
    borders = [[0, max(len(text) - 2, 0), len(text) - 1, len(text)] for text in texts[:1]]
    borders += [[0, len(text) - 1, len(text), len(text)] for text in texts[1:]]
    for step in range(3):
        pieces = [Piece(row, range(ends[step], ends[step + 1])) for row, ends in enumerate(borders)]
        if any(piece.positions for piece in pieces):
            yield pieces


def written_by(model: torch.nn.Module, length: int) -> list[int]:
    """A seeded text of the model's own. On random ids, fewer bits would seem far worse than they are."""
    random, past, keyword = torch.Generator().manual_seed(0), None, cache_keyword(model)
    text = [(model.generation_config.bos_token_id or 1) % model.get_input_embeddings().weight.size(0)]
    while len(text) < length:
        ids = torch.tensor([text[-1:] if past is not None else text])
        result = model(input_ids=ids, use_cache=True, **{keyword: past})
        past, logits = result.get(keyword), result.logits[0, -1].float().nan_to_num()
        likeliest = logits.topk(min(8, len(logits)))
        text.append(int(likeliest.indices[likeliest.values.softmax(0).multinomial(1, generator=random)]))
    return text
