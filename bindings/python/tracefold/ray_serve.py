"""A Ray Serve application: serve run tracefold.ray_serve:build model=fast.pt replicas=2"""

from __future__ import annotations

import asyncio
import dataclasses
import json
import typing
from collections.abc import AsyncGenerator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from tracefold import _native
from tracefold._chat import Chat
from tracefold._embeddings import Embeddings
from tracefold._generator import Generator
from tracefold._modules import load
from tracefold._native import Error, QueueFull
from tracefold._openai import Json, error_body, field
from tracefold._warnings import warn


@dataclasses.dataclass(frozen=True)
class Settings:
    """docs/serving.md explains them."""

    model: str = ""
    name: str = "model"
    tokenizer: str = ""
    output: str = ""
    warm_up: str = ""
    replicas: int = 2
    threads: int = 1
    max_rows: int = 32
    queue: int = 256
    max_request_bytes: int = 64 << 20


def build(arguments: Mapping[str, Any]) -> Any:
    """It hands on only the file's path, and each replica reads the file. Under `serve deploy` it runs in a task
    that soon ends, and what that task put into Ray's object store would be lost with it."""
    kinds = typing.get_type_hints(Settings)
    if "model" not in arguments or not arguments.keys() <= kinds.keys():
        raise Error(
            f"the arguments must be model and any of {', '.join(list(kinds)[1:])}, not {', '.join(arguments)}"
        )
    given: dict[str, Any] = {name: kinds[name](value) for name, value in arguments.items()}
    settings = Settings(**given)
    deployment = serve.deployment(Replica).options(
        num_replicas=settings.replicas,
        max_ongoing_requests=2 * settings.max_rows,
        max_queued_requests=settings.queue,
        ray_actor_options={"num_cpus": settings.threads},
    )
    return deployment.bind(settings)


class RefusedError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Replica:
    def __init__(self, settings: Settings) -> None:
        torch.set_num_threads(settings.threads)
        self._settings, module, tokenizer = settings, load(settings.model), tokenizer_named(settings.tokenizer)
        self._waiters = ThreadPoolExecutor(2 * settings.max_rows)
        self._service = self._embeddings = self._chat = None
        if hasattr(module, "tracefold_decoder"):
            if getattr(tokenizer, "chat_template", None) is None:
                raise Error("a decoder needs tokenizer=NAME, of a tokenizer with a chat template")
            self._chat = Chat(Generator(module), tokenizer, settings.name)
            return
        batching = _native.BatchOptions()
        batching.max_rows, batching.max_waiting = settings.max_rows, 2**31  # Ray bounds the requests.
        options = _native.ServiceOptions(settings.name, batching, settings.warm_up.split())
        self._service = _native.Service(module._c, options)
        if reason := self._service.why_apart():
            warn([f"calls are not joined, since {reason}"])
        if tokenizer is not None:
            self._embeddings = Embeddings(self._service, tokenizer, settings.name, settings.output or None)

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))
        try:
            body = await self._body_of(request)
            if self._service is None or path.startswith("/v1/"):
                return await self._as_openai(request.method, path, body)
            length = request.headers.get(_native.HEADER_LENGTH)
            status, content, kind, json_length = await self._wait_for(
                self._service.handle, request.method, path, body, length
            )
            return Response(content, status, {_native.HEADER_LENGTH: str(json_length)} if json_length else {}, kind)
        except (RefusedError, Error) as error:
            status = (
                error.status if isinstance(error, RefusedError) else 503 if isinstance(error, QueueFull) else 400
            )
            answer = error_body(str(error), status) if path.startswith("/v1/") else {"error": str(error)}
            return Response(json.dumps(answer), status, media_type="application/json")

    async def _wait_for(self, function: Any, *arguments: Any) -> Any:
        return await asyncio.wrap_future(self._waiters.submit(function, *arguments))

    async def _body_of(self, request: Request) -> bytes:
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > self._settings.max_request_bytes:
                raise RefusedError(413, f"a request may have at most {self._settings.max_request_bytes} bytes")
        return bytes(body)

    async def _as_openai(self, method: str, path: str, body: bytes) -> Response:
        if (method, path) == ("GET", "/v1/models"):
            model = {"id": self._settings.name, "object": "model", "created": 0, "owned_by": "tracefold"}
            return JSONResponse({"object": "list", "data": [model]})
        if (method, path) == ("POST", "/v1/embeddings") and self._embeddings is not None:
            return JSONResponse(await self._wait_for(self._embeddings, self._parsed(body)))
        if (method, path) != ("POST", "/v1/chat/completions") or self._chat is None:
            raise RefusedError(
                404, f"there is no {method} {path}; embeddings need a tokenizer, and a chat a decoder"
            )
        request = self._parsed(body)
        streams = field(request, "stream", bool, False)
        with_usage = field(field(request, "stream_options", dict, {}), "include_usage", bool, False)
        completion = await self._chat.begin(request)
        if streams:
            return StreamingResponse(
                as_events(completion.chunks(with_usage=with_usage)), media_type="text/event-stream"
            )
        return JSONResponse(await completion.whole())

    def _parsed(self, body: bytes) -> Json:
        try:
            request = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise Error(f"the request is not valid JSON: {error}") from None
        if not isinstance(request, dict):
            raise Error("the request must be a JSON object")
        if (name := field(request, "model", str, self._settings.name)) != self._settings.name:
            raise RefusedError(404, f"there is no model {name}, only {self._settings.name}")
        return request


async def as_events(chunks: AsyncGenerator[Json]) -> AsyncGenerator[str]:
    try:
        async for chunk in chunks:
            yield f"data: {json.dumps(chunk)}\n\n"
    except Error as error:  # The status has been sent.
        yield f"data: {json.dumps(error_body(str(error), 500))}\n\n"
    finally:
        await chunks.aclose()
    yield "data: [DONE]\n\n"


def tokenizer_named(name: str) -> Any:
    if not name:
        return None
    import transformers

    return transformers.AutoTokenizer.from_pretrained(name)
