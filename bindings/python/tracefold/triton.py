"""The model that `tracefold triton` gives to Triton's Python backend."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
import triton_python_backend_utils as backend

from tracefold import _native
from tracefold._modules import load


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        settings = {key: value["string_value"] for key, value in config["parameters"].items()}
        if "threads" in settings:
            torch.set_num_threads(int(settings["threads"]))
        module = load(Path(arguments["model_repository"], arguments["model_version"], "module.pt"))
        batching = _native.BatchOptions()
        batching.max_waiting = max(config["max_batch_size"], 1)
        options = _native.ServiceOptions("model", batching, settings.get("warm_up", "").split())
        self._service = _native.Service(module._c, options)

    def execute(self, requests: list[Any]) -> list[Any]:
        # Triton owns the inputs' memory, and a model may keep or write what it is given.
        calls = [[(x.name(), torch.from_dlpack(x.to_dlpack()).clone()) for x in one.inputs()] for one in requests]
        return [self._response(outcome) for outcome in self._service.infer(calls)]

    def _response(self, outcome: list[tuple[str, torch.Tensor]] | str) -> Any:
        if isinstance(outcome, str):
            return backend.InferenceResponse(error=backend.TritonError(outcome, backend.TritonError.INVALID_ARG))
        # A backend that was built for another NumPy would return empty arrays.
        return backend.InferenceResponse(
            [backend.Tensor.from_dlpack(name, torch.atleast_1d(x).contiguous()) for name, x in outcome]
        )
