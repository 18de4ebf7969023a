"""Running the passes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from tracefold import _native
from tracefold._capture import Captured, Model, captured
from tracefold._examples import Inputs, Kwargs
from tracefold._modules import OptimizedModule, PathLike, extra_files_of, wrap
from tracefold._progress import show_progress
from tracefold._warnings import warn

Config = Mapping[str, Any] | PathLike | None


def config_text(config: Config, settings: Mapping[str, Any]) -> str:
    if config is None or isinstance(config, Mapping):
        keys = dict(config or {})
    else:
        keys = json.loads(_native.read_config(str(config)))
    return json.dumps({**keys, **settings})


class PassManager:
    """Optimizes models. `config` is a dict or the path of a JSON file, and `settings` override its keys."""

    def __init__(self, config: Config = None, **settings: Any) -> None:
        self._native = _native.PassManager(config_text(config, settings), show_progress)

    def run(
        self, model: Model, example_inputs: Inputs = None, *, example_kwargs: Kwargs = None, verify: bool = True
    ) -> OptimizedModule:
        """Returns a new module, which was checked against the model on the examples.

        `example_inputs` is a tensor, a tuple of arguments, a tokenizer's output, or a list of such calls.
        `example_kwargs` is a mapping of keyword arguments, or a list of them. The model is left as it is.
        """
        optimized, report = self._run(model, example_inputs, example_kwargs, verify=verify)
        warn(report["warnings"])
        return wrap(optimized, extra_files_of(model))

    def explain(
        self, model: Model, example_inputs: Inputs = None, *, example_kwargs: Kwargs = None
    ) -> dict[str, Any]:
        """Returns the report: what each pass rewrote, what it declined, and why."""
        return self._run(model, example_inputs, example_kwargs, verify=False)[1]

    def _run(self, model: Model, inputs: Inputs, kwargs: Kwargs, *, verify: bool) -> tuple[Any, dict[str, Any]]:
        with captured(model, inputs, kwargs) as found:
            return run_passes(self._native, found, verify=verify)


def run_passes(manager: _native.PassManager, found: Captured, *, verify: bool) -> tuple[Any, dict[str, Any]]:
    """Gives a TorchScript module's own object, and the report."""
    optimized, text = manager.run(found.model, found.calls, verify, found.reference)
    report = json.loads(text)
    report["warnings"][:0] = found.warnings
    return optimized, report


def optimize(
    model: Model,
    example_inputs: Inputs = None,
    *,
    example_kwargs: Kwargs = None,
    config: Config = None,
    verify: bool = True,
    **settings: Any,
) -> OptimizedModule:
    """Short for `PassManager(config, **settings).run(model, example_inputs, ...)`."""
    return PassManager(config, **settings).run(model, example_inputs, example_kwargs=example_kwargs, verify=verify)


def explain(
    model: Model,
    example_inputs: Inputs = None,
    *,
    example_kwargs: Kwargs = None,
    config: Config = None,
    **settings: Any,
) -> dict[str, Any]:
    """Short for `PassManager(config, **settings).explain(model, example_inputs, ...)`."""
    return PassManager(config, **settings).explain(model, example_inputs, example_kwargs=example_kwargs)
