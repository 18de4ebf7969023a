"""Continuing prompts with a decoder."""

from __future__ import annotations

import operator
from collections.abc import Iterable

import torch

from tracefold import _native
from tracefold._native import Error

FINISHES = (None, "stop", "length", "cancelled", "failed")  # In the order of C++'s `Finish`.

Ids = Iterable[int]


class TokenStream:
    """An iterator over the new ids of one prompt. Dropping it cancels it."""

    def __init__(self, native: _native.TokenStream) -> None:
        self._native = native

    def __iter__(self) -> TokenStream:
        return self

    def __next__(self) -> int:
        if (token := self._native.next()) is None:
            raise StopIteration
        return token

    def take(self) -> list[int]:
        """The ids that are ready now, for a caller who runs `Generator.step` itself."""
        return self._native.take()

    def cancel(self) -> None:
        """Any thread may call it. Ids that are ready can still be read."""
        self._native.cancel()

    @property
    def finish(self) -> str | None:
        """None until the last id has been read; then `"stop"`, `"length"`, `"cancelled"` or `"failed"`."""
        return FINISHES[self._native.finish()]


class Generator:
    """Runs a module from `tracefold.decoder`, and owns its cache. Any number of threads may use one.

    A step takes at most `step_tokens`. Up to `prefix_bytes` of the cache are kept for prompts that begin alike.
    """

    def __init__(
        self, module: torch.jit.ScriptModule, *, step_tokens: int | None = None, prefix_bytes: int | None = None
    ) -> None:
        if not isinstance(module, torch.jit.ScriptModule):
            raise TypeError(f"expected the result of tracefold.decoder, not {type(module).__name__}")
        options = _native.GeneratorOptions()
        options.step_tokens = options.step_tokens if step_tokens is None else step_tokens
        options.prefix_bytes = options.prefix_bytes if prefix_bytes is None else prefix_bytes
        self._native = _native.Generator(module._c, options)

    def generate(
        self,
        prompts: Iterable[Ids],
        max_new_tokens: int | None = None,
        *,
        temperature: float = 0,
        top_p: float = 1,
        stop: Ids | int | None = None,
        seed: int | None = None,
    ) -> list[list[int]]:
        """Returns the new ids of each prompt. An id in `stop`, by default the model's own, ends its list."""
        streams = self._streams(prompts, sampling(max_new_tokens, temperature, top_p, stop, seed))
        try:
            return [list(stream) for stream in streams]
        finally:  # A traceback would keep them running.
            for stream in streams:
                stream.cancel()

    def stream(
        self,
        prompt: Ids,
        max_new_tokens: int | None = None,
        *,
        temperature: float = 0,
        top_p: float = 1,
        stop: Ids | int | None = None,
        seed: int | None = None,
    ) -> TokenStream:
        """Queues one prompt, and returns at once. Reading any stream advances all of them."""
        return self._streams([prompt], sampling(max_new_tokens, temperature, top_p, stop, seed))[0]

    def step(self) -> bool:
        """Advances all conversations by one call of the module. False if there were none."""
        return self._native.step()

    def counters(self) -> dict[str, int]:
        """Its `steps`, `computed_tokens` and `reused_tokens` so far; `running`, `waiting` and `cache_bytes` now."""
        return self._native.counters()

    def _streams(self, prompts: Iterable[Ids], how: _native.Sampling) -> list[TokenStream]:
        return [TokenStream(one) for one in self._native.streams([ids_of(prompt) for prompt in prompts], how)]


def sampling(
    max_new_tokens: int | None, temperature: float, top_p: float, stop: Ids | int | None, seed: int | None
) -> _native.Sampling:
    return _native.Sampling(
        None if max_new_tokens is None else in_64_bits(max_new_tokens),
        temperature,
        top_p,
        None if stop is None else ids_of([stop] if isinstance(stop, int) else stop),
        None if seed is None else operator.index(seed) % 2**64,
    )


def ids_of(ids: Ids) -> list[int]:
    try:
        return [in_64_bits(one) for one in ids]
    except TypeError as error:
        raise Error(f"expected a list of token ids: {error}") from None


def in_64_bits(number: int) -> int:
    if abs(whole := operator.index(number)) >= 2**63:
        raise Error(f"{whole} is out of range")
    return whole
