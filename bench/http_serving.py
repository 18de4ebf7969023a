"""`tracefold serve` under load, on an embedding model with texts of 4 to 12 tokens."""

from __future__ import annotations

import contextlib
import http.client
import json
import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

import tracefold
from bench import command, zoo
from bench.memory import resident_megabytes

MODEL = "query_embedding"
CLIENTS = 16
ROUNDS = 5
SETTLE_SECONDS = 0.25  # Idle threads spin for a while, and would slow the other process.


class Text(NamedTuple):
    inputs: tuple[torch.Tensor, torch.Tensor]
    body: bytes


class Server(NamedTuple):
    pid: int
    port: int

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port)


def send(connection: http.client.HTTPConnection, text: Text) -> tuple[int, bytes, float]:
    start = time.perf_counter()
    connection.request("POST", "/v2/models/model/infer", text.body)
    reply = connection.getresponse()
    return reply.status, reply.read(), time.perf_counter() - start


@contextlib.contextmanager
def served(path: Path, *options: str) -> Iterator[Server]:
    arguments = [str(command.COMMAND), "serve", str(path), "--port=0", *options]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        try:
            yield Server(process.pid, int(process.stdout.readline().split(":")[2].partition("/")[0]))
        finally:
            process.terminate()


def texts_for(module: torch.jit.ScriptModule, count: int) -> list[Text]:
    names, lengths = [argument.name for argument in module.forward.schema.arguments[1:]], random.Random(0)
    texts = []
    for _ in range(count):
        ids = torch.randint(zoo.VOCABULARY, (1, lengths.randint(4, 12)))
        inputs = ids, torch.ones_like(ids)
        tensors = [
            {"name": name, "shape": x.shape, "datatype": "INT64", "data": x[0].tolist()}
            for name, x in zip(names, inputs, strict=True)
        ]
        texts.append(Text(inputs, json.dumps({"inputs": tensors}).encode()))
    return texts


def under_load(server: Server, texts: list[Text], clients: int) -> list[tuple[Text, tuple[int, bytes, float]]]:
    def client(number: int) -> list[tuple[Text, tuple[int, bytes, float]]]:
        with contextlib.closing(server.connect()) as connection:
            return [(text, send(connection, text)) for text in texts[number::clients]]

    with ThreadPoolExecutor(clients) as pool:
        return [answer for answers in pool.map(client, range(clients)) for answer in answers]


def joining(path: Path) -> str:
    """Both servers have their default threads, and take turns. The first round warms up."""
    texts = texts_for(tracefold.load(path), 40 * CLIENTS)
    with served(path) as joined, served(path, "--max-rows=1") as apart:
        rates: dict[Server, list[float]] = {joined: [], apart: []}
        for server in [joined, apart] * (1 + ROUNDS):
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            if any(status != 200 for _, (status, _, _) in under_load(server, texts, CLIENTS)):
                raise RuntimeError("a request failed")
            rates[server].append(len(texts) / (time.perf_counter() - start))
    on, off = (statistics.median(rates[server][1:]) for server in (joined, apart))
    return f"{CLIENTS} clients get {on:.0f} answers a second, {on / off:.2f} times the {off:.0f} without joining"


def one_client(path: Path) -> str:
    texts = texts_for(module := tracefold.load(path), 100)
    ratios = []
    with served(path, "--threads=1") as server:
        for _ in range(1 + ROUNDS):
            waited = sum(seconds for _, (_, _, seconds) in under_load(server, texts, 1))
            start = time.perf_counter()
            for text in texts:
                module(*text.inputs)
            ratios.append(waited / (time.perf_counter() - start))
    return f"one client waits {statistics.median(ratios[1:]):.2f} times the call itself"


def overload(path: Path, queue: int = 16) -> str:
    texts = texts_for(module := tracefold.load(path), 200 * queue)
    answers, sizes = [], []
    with served(path, f"--queue={queue}") as server:
        for _ in range(3 * ROUNDS):
            answers += under_load(server, texts, 10 * queue)
            sizes.append(resident_megabytes(server.pid))
    taken = [(text, json.loads(body)["outputs"][0]["data"]) for text, (status, body, _) in answers if status == 200]
    wrong = sum(not torch.allclose(torch.tensor(data), module(*text.inputs)[0], atol=1e-4) for text, data in taken)
    refusals, waits = ([t for _, (status, _, t) in answers if status == wanted] for wanted in (503, 200))
    return (
        f"of {len(answers)} requests at ten times the queue's bound, "
        f"{len(refusals)} are refused, in a median of {1e3 * statistics.median(refusals):.1f} ms; "
        f"{len(taken)} are answered, in {1e3 * statistics.median(waits):.0f} ms, and {wrong} wrongly; "
        f"memory goes from {sizes[ROUNDS]:.0f} MB after the first third to {sizes[-1]:.0f} MB"
    )


CHECKS = {check.__name__: check for check in (joining, one_client, overload)}
