"""Turns a causal language model from transformers into a module that a `Generator` runs."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import torch

from tracefold import _native
from tracefold._capture import captured
from tracefold._generator import Ids, ids_of
from tracefold._modules import OptimizedModule, wrap
from tracefold._native import Error
from tracefold._passes import Config, config_text, run_passes
from tracefold._progress import show_progress
from tracefold._warnings import warn

FORMAT_VERSION = 1
CACHE_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def decoder(
    model: torch.nn.Module,
    conversations: int = 8,
    capacity: int = 2048,
    *,
    cache_dtype: torch.dtype = torch.float32,
    prompts: Iterable[Ids] | None = None,
    config: Config = None,
    verify: bool = True,
    **settings: Any,
) -> OptimizedModule:
    """The result advances up to `conversations` at once, each of up to `capacity` tokens, or the model's own limit.

    It is checked against the model on `prompts`, or else on its own text. Other arguments are as for `optimize`.
    """
    from tracefold._flat_model import flattened  # These two import transformers.
    from tracefold._rehearsal import Rehearsal

    for name, count in (("conversations", conversations), ("capacity", capacity)):
        if not isinstance(count, int) or not 1 <= count <= 2**24:
            raise Error(f"{name} must be a whole number from 1 to {2**24}, not {count!r}")
    if cache_dtype not in CACHE_DTYPES:
        raise Error(f"cache_dtype must be one of {CACHE_DTYPES}, not {cache_dtype!r}")
    keys = json.loads(config_text(config, settings))
    if cache_dtype != torch.float32:  # A key whose last bit differs may round to another of the cache's numbers.
        keys.setdefault("tolerance", 16 * torch.finfo(cache_dtype).eps)
    if prompts is None and any(keys.get(budget) is not None for budget in ("min_sqnr", "min_agreement")):
        raise Error("a budget needs real text to judge by; give prompts")
    manager = _native.PassManager(json.dumps(keys), show_progress)

    with torch.no_grad():
        rehearsal = Rehearsal(model, capacity, None if prompts is None else [ids_of(ids) for ids in prompts])
        with flattened(model, rehearsal.capacity) as flat:
            calls = rehearsal.checked_calls(flat, cache_dtype)
            with captured(flat, calls) as found:
                if found.warnings:
                    raise flat.refusal(f"its Python code decides by the values of tensors: {found.warnings[0]}")
                description = {
                    "version": FORMAT_VERSION,
                    "conversations": conversations,
                    "capacity": rehearsal.capacity,
                    "vocabulary": rehearsal.vocabulary,
                    "cache_channels": flat.cache_channels,
                    "cache_dtype": str(cache_dtype).removeprefix("torch."),
                    "stop": end_tokens(model),
                }
                found.model.add_attribute("tracefold_decoder", json.dumps(description))
                optimized, report = run_passes(manager, found, verify=verify)
    warn(report["warnings"])
    return wrap(optimized, {})


def end_tokens(model: torch.nn.Module) -> list[int]:
    tokens = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    return [tokens] if isinstance(tokens, int) else ids_of(tokens or ())
