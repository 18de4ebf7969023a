"""A causal language model from transformers, made to take tokens of many conversations side by side.

The model sees an ordinary step of batched decoding, with one token in each row, so its own code keeps the rows
apart. They meet only in our attention, which takes the place of the model's through transformers' interface.
"""

from __future__ import annotations

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import masking_utils

from tracefold._native import PAGE_TOKENS, Error
from tracefold._warnings import cause_of

IMPLEMENTATION = "tracefold"
# What layers pass to their attention besides, and which changes nothing. The mask has the window.
IGNORED_ARGUMENTS = {"dropout", "sliding_window", "position_ids", "use_cache", "output_attentions", "is_causal"}


class UnservedError(Exception):
    """Says what the model does."""


@dataclass
class Step:
    """A call of the flat model, as its attention layers need it."""

    positions: Tensor
    conversations: Tensor
    table: Tensor
    cache: Tensor | None  # Without one, the layers only add up their channels.
    caps_scores: bool
    channels: int = 0


STEP: contextvars.ContextVar[Step] = contextvars.ContextVar("step")


@dataclass(frozen=True)
class Mask:
    earliest: Tensor  # The first position that each token sees.


def earliest_under(function: Callable[..., Any], positions: Tensor) -> Tensor:
    """Reads a mask from how its function was put together, so the result holds at every position."""

    def is_made_by(factory: Callable[..., Any], *arguments: Any) -> bool:
        return getattr(function, "__code__", None) is factory(*arguments).__code__

    if function is masking_utils.causal_mask_function:
        return torch.zeros_like(positions)
    parts = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
    if is_made_by(masking_utils.and_masks):
        others = [part for part in parts["mask_functions"] if part is not masking_utils.causal_mask_function]
        if len(others) == 1 and len(parts["mask_functions"]) == 2:
            return earliest_under(others[0], positions)
    if is_made_by(masking_utils.sliding_window_overlay, 1):
        return (positions - (parts["sliding_window"] - 1)).clamp(min=0)
    if is_made_by(masking_utils.chunked_overlay, 1, None):
        return positions - positions % parts["chunk_size"]
    raise UnservedError(f"its attention has the mask {getattr(function, '__qualname__', function)}")


def make_mask(*, mask_function: Callable[..., Any], **_: Any) -> Mask:
    return Mask(earliest_under(mask_function, STEP.get().positions))


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """It takes [tokens, heads, 1, width], and gives [tokens, 1, heads, width]."""
    step, layer = STEP.get(), type(module).__name__
    for name, given in others.items():
        if name not in IGNORED_ARGUMENTS and given is not None and given is not False:
            raise UnservedError(f"the attention of {layer} takes {name}")
    if not isinstance(attention_mask, Mask):
        raise UnservedError(f"{layer} makes its own attention mask, or has none")
    offset = step.channels
    step.channels += int(key.size(1) * (key.size(3) + value.size(3)))
    if step.cache is None:
        if key.size(2) != 1 or query.size(2) != 1:
            raise UnservedError(f"{layer} attends to more than the tokens of its text")
        return query.new_zeros(query.size(0), 1, query.size(1), value.size(3)), None
    result = torch.ops.tracefold.cached_attention(
        *(x[:, :, 0].float() for x in (query, key, value)),
        step.cache,
        step.positions,
        attention_mask.earliest,
        step.conversations,
        step.table,
        None if s_aux is None else s_aux.float(),
        offset,
        float(int(query.size(3)) ** -0.5 if scaling is None else scaling),
        float(softcap if softcap and step.caps_scores else 0),
    )
    return result.to(query.dtype)[:, None], None


transformers.AttentionInterface.register(IMPLEMENTATION, attend)
transformers.AttentionMaskInterface.register(IMPLEMENTATION, make_mask)


class NoPast(transformers.Cache):
    """Stands in for the model's cache, and shows up a model that wants more of it than keys and values."""

    def __init__(self, length: int = 0) -> None:
        super().__init__(layers=[])
        self.length = length

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return keys, values

    def get_seq_length(self, *_: Any, **__: Any) -> int:
        return self.length


def cache_keyword(model: torch.nn.Module) -> str:
    """What the model calls its cache, among its arguments and its results. transformers has renamed it."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


class FlatModel(torch.nn.Module):
    """docs/formats.md describes the arguments."""

    def __init__(self, model: torch.nn.Module, *, caps_scores: bool) -> None:
        super().__init__()
        for name, child in model.named_children():  # Reports and `keep` then have the model's own paths.
            self.add_module(name, child)
        self._whole: Callable[[], torch.nn.Module] = lambda: model
        self._cache_keyword = cache_keyword(model)
        self.caps_scores, self.cache_channels, self.training = caps_scores, 0, False

    def forward(
        self, ids: Tensor, positions: Tensor, conversations: Tensor, table: Tensor, wanted: Tensor, cache: Tensor
    ) -> Tensor:
        return self._logits(ids, wanted, Step(positions, conversations, table, cache, self.caps_scores), NoPast())

    def _logits(self, ids: Tensor, wanted: Tensor, step: Step, past: NoPast) -> Tensor:
        head = self._whole().get_output_embeddings()
        outer = STEP.set(step)
        try:
            with head.register_forward_pre_hook(lambda _, given: given[0].index_select(0, wanted)):
                result = self._whole()(
                    input_ids=ids[:, None],
                    position_ids=step.positions[:, None],
                    use_cache=True,
                    return_dict=True,
                    **{self._cache_keyword: past},
                )
        finally:
            STEP.reset(outer)
        # A shift of a whole row changes no token, so verification must not count it as noise.
        return result.logits[:, 0].float().log_softmax(1)

    def examine(self, capacity: int) -> None:
        """Finds the size of the cache, or why the model cannot be served."""
        zero, last = torch.tensor([0]), torch.tensor([capacity - 1])
        self._logits(zero, zero, sizing := Step(last, zero, zero, None, self.caps_scores), NoPast())
        if not sizing.channels:
            raise UnservedError("it does not use transformers' attention interface")
        self.cache_channels = sizing.channels

        def at_the_end(past: NoPast) -> Tensor:
            table = torch.zeros(1, -(-capacity // PAGE_TOKENS), dtype=torch.long)
            cache = torch.linspace(-1, 1, sizing.channels * PAGE_TOKENS).view(1, -1, PAGE_TOKENS)
            return self._logits(zero + 1, zero, Step(last, zero, table, cache, self.caps_scores), past).nan_to_num()

        if not torch.equal(at_the_end(NoPast()), at_the_end(NoPast(capacity - 1))):
            raise UnservedError("it takes a token's position from the length of its cache, not from position_ids")

    def refusal(self, reason: str) -> Error:
        return Error(
            f"cannot make a decoder of {type(self._whole()).__name__}: {reason}; "
            'use model.compile(backend="tracefold") and its own generate'
        )


def require_attention_only(model: torch.nn.Module) -> None:
    kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    if others := kinds - {"full_attention", "sliding_attention", "chunked_attention"}:
        raise UnservedError(f"it has layers of the kind {min(others)}, whose state is no cache of keys and values")
    if model.get_output_embeddings() is None:
        raise UnservedError("it has no head that gives logits")
    if not model._can_set_attn_implementation():
        raise UnservedError("it does not use transformers' attention interface")


@contextlib.contextmanager
def with_fixed_rotations(model: torch.nn.Module, capacity: int) -> Iterator[None]:
    """Some rotary embeddings change past a length, for all of a batch at once. Up to it they are plain."""
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            kind = getattr(module, "rope_type", None)
            if kind == "longrope" and capacity > (
                most := module.config.rope_parameters["original_max_position_embeddings"]
            ):
                raise UnservedError(f"its longrope positions change past {most} tokens, so capacity can be no more")
            if kind in ("longrope", "dynamic"):
                stack.callback(setattr, module, "rope_type", kind)
                module.rope_type = "default"
        yield


@contextlib.contextmanager
def flattened(model: torch.nn.Module, capacity: int) -> Iterator[FlatModel]:
    """After the block, the model has its own attention again."""
    configs = [part.config for part in model.modules() if isinstance(part, transformers.PreTrainedModel)]
    own = [config._attn_implementation for config in configs]
    # transformers' own "sdpa" leaves scores uncapped.
    flat = FlatModel(model, caps_scores=model.config.get_text_config()._attn_implementation != "sdpa")
    with contextlib.ExitStack() as stack:
        for config, name in reversed(list(zip(configs, own, strict=True))):  # Setting one sets those inside it.
            stack.callback(setattr, config, "_attn_implementation", name)
            config._attn_implementation = IMPLEMENTATION
        try:
            require_attention_only(model)
            stack.enter_context(with_fixed_rotations(model, capacity))
            flat.examine(capacity)
        except UnservedError as error:
            raise flat.refusal(str(error)) from None
        except Exception as error:
            raise flat.refusal(f"it fails with another attention and cache: {cause_of(error)}") from error
        yield flat
