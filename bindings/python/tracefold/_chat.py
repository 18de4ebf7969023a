"""OpenAI's `/v1/chat/completions`, on a generator."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tracefold._generator import Generator, TokenStream
from tracefold._native import Error
from tracefold._openai import Json, field, refuse_unsupported, require_text
from tracefold._warnings import cause_of

KNOWN = {
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_p",
    "seed",
    "stop",
    "stream",
    "stream_options",
}
NEUTRAL = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "logit_bias": {}, "tools": []}
NEUTRAL |= {"response_format": {"type": "text"}, "store": False}
MOST_STOPS = 16
MOST_STOP_LETTERS = 256


class Chat:
    """It belongs to one event loop. One thread runs all the steps, since each would bring its own OpenMP team."""

    def __init__(self, generator: Generator, tokenizer: Any, name: str) -> None:
        self.tokenizer, self.name, self._generator = tokenizer, name, generator
        self._stepper = ThreadPoolExecutor(1)
        self._step: asyncio.Future[bool] | None = None

    async def begin(self, body: Json) -> Completion:
        """Raises an Error for a bad request, before anything is sent."""
        refuse_unsupported(body, KNOWN, NEUTRAL)
        stops = field(body, "stop", (str, list), [])
        stops = [require_text(stop, "stop") for stop in ([stops] if isinstance(stops, str) else stops)]
        if len(stops) > MOST_STOPS or not all(0 < len(stop) <= MOST_STOP_LETTERS for stop in stops):
            raise Error(f"stop must have at most {MOST_STOPS} strings, each of 1 to {MOST_STOP_LETTERS} letters")
        prompt = await asyncio.to_thread(self._prompt, [message_in(x) for x in field(body, "messages", list, [])])
        stream = self._generator.stream(
            prompt,
            field(body, "max_completion_tokens", int, field(body, "max_tokens", int)),
            temperature=field(body, "temperature", (int, float), 1),
            top_p=field(body, "top_p", (int, float), 1),
            seed=field(body, "seed", int),
        )
        return Completion(self, stream, len(prompt), stops)

    async def advance(self) -> None:
        """All who wait share one step, and one who leaves does not cancel it."""
        if self._step is None or self._step.done():
            self._step = asyncio.wrap_future(self._stepper.submit(self._generator.step))
        await asyncio.shield(self._step)

    def _prompt(self, messages: list[Json]) -> list[int]:
        try:
            return list(self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False))
        except Exception as error:  # A template raises what it likes.
            raise Error(f"the chat template does not take these messages: {cause_of(error)}") from error


class Completion:
    """The answer to one request."""

    def __init__(self, chat: Chat, stream: TokenStream, prompt_tokens: int, stops: list[str]) -> None:
        self._chat, self._stream, self._prompt_tokens, self._stops = chat, stream, prompt_tokens, stops
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": chat.name}
        self._ids: list[int] = []
        self._finish: str | None = None

    async def whole(self) -> Json:
        message = {"role": "assistant", "content": "".join([piece async for piece in self._pieces()])}
        choice = {"index": 0, "message": message, "finish_reason": self._finish}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": self._usage()}

    async def chunks(self, *, with_usage: bool) -> AsyncGenerator[Json]:
        head = {**self._head, "object": "chat.completion.chunk"}

        def chunk(delta: Json, finish: str | None = None) -> Json:
            return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        try:
            yield chunk({"role": "assistant", "content": ""})
            async for piece in self._pieces():
                yield chunk({"content": piece})
        finally:
            self._stream.cancel()
        yield chunk({}, self._finish)
        if with_usage:
            yield {**head, "choices": [], "usage": self._usage()}

    async def _pieces(self) -> AsyncGenerator[str]:
        sent = 0
        try:
            while self._finish is None:
                if not (new := self._stream.take()) and self._stream.finish is None:
                    await self._chat.advance()
                    continue
                self._ids += new
                if len(text := self._settled_text()) > sent:
                    yield text[sent:]
                    sent = len(text)
        finally:
            self._stream.cancel()

    def _settled_text(self) -> str:
        """Without what later tokens may change: half of a letter's bytes, or the beginning of a stop string."""
        text: str = self._chat.tokenizer.decode(
            self._ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        if ends := [text.index(stop) for stop in self._stops if stop in text]:
            self._finish = "stop"
            return text[: min(ends)]
        if self._stream.finish in ("stop", "length", "cancelled"):
            self._finish = self._stream.finish
            return text
        text = text.rstrip("\N{REPLACEMENT CHARACTER}")
        begun = (n for stop in self._stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
        return text[: len(text) - max(begun, default=0)]

    def _usage(self) -> Json:
        read, written = self._prompt_tokens, len(self._ids)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def message_in(given: Any) -> Json:
    if not isinstance(given, dict):
        raise Error("each of the messages must be an object")
    content = given.get("content")
    if isinstance(content, list):
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            raise Error("the parts of a message's content must be of the type text")
        content = "".join(require_text(part.get("text"), "a part's text") for part in content)
    return {
        "role": require_text(given.get("role"), "a message's role"),
        "content": require_text(content, "a message's content"),
    }
