"""Serves an optimized module from several Ray Serve replicas: serve run app:build model=fast.pt replicas=2"""

from __future__ import annotations

from typing import Any

import ray
import torch
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import tracefold


class Replica:
    """Gets the module as a pickle, and packs its weights for the CPU that it lands on."""

    def __init__(self, module: ray.ObjectRef, threads: int, warm_up: list[str]) -> None:
        torch.set_num_threads(threads)
        self.module = ray.get(module)
        tracefold.warm_up(self.module, warm_up)

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            inputs = [torch.tensor(nested) for nested in (await request.json())["inputs"]]
            with torch.inference_mode():
                output = self.module(*inputs)
        except (KeyError, TypeError, ValueError, RuntimeError, torch.jit.Error) as error:
            return JSONResponse({"error": str(error).strip().splitlines()[-1]}, status_code=400)
        return JSONResponse({"output": output.tolist(), "replica": serve.get_replica_context().replica_tag})


def build(arguments: dict[str, str]) -> Any:
    """Only this process reads the file. The module reaches other machines through Ray's object store."""
    threads = int(arguments.get("threads", 1))
    replicas = int(arguments.get("replicas", 2))
    deployment = serve.deployment(Replica).options(num_replicas=replicas, ray_actor_options={"num_cpus": threads})
    module = ray.put(tracefold.load(arguments["model"]))
    return deployment.bind(module, threads, arguments.get("warm_up", "").split())
