"""The command, which the package holds too."""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

import torch

from tracefold import _native
from tracefold._calls import copy_of
from tracefold._capture import Model, captured
from tracefold._examples import Inputs, Kwargs
from tracefold._modules import PathLike
from tracefold._native import Error, VerificationError, version
from tracefold._passes import Config, config_text
from tracefold._warnings import warn

COMMAND = Path(__file__).parent / "bin" / "tracefold"

# The installation that holds the command: the package in a wheel, or the build folder.
cmake_prefix_path = str(COMMAND.resolve().parents[1])

plugins: list[Path] = []


def load_plugin(path: PathLike) -> None:
    """Loads a library with passes or custom ops."""
    library = Path(path).resolve()
    try:
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    except OSError as error:
        advice = f"; if it was built for another release than {version}, build it again"
        raise Error(f"{path}: cannot load the plug-in: {error}{advice if library.exists() else ''}") from None
    plugins.append(library)


def bench(
    model: Model,
    example_inputs: Inputs = None,
    *,
    example_kwargs: Kwargs = None,
    config: Config = None,
    threads: int | None = None,
    clients: int = 1,
    seconds: float = 1,
    profile: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Returns what `tracefold bench --json` prints. It runs in a process of its own, with threads of its own."""
    with captured(model, example_inputs, example_kwargs) as (original, calls, _, warnings):
        module = _native.to_module(original) if isinstance(original, _native.Model) else original
    warn(warnings)
    options = [f"--threads={threads or torch.get_num_threads()}", f"--clients={clients}", f"--seconds={seconds}"]
    options += [f"--plugin={plugin}" for plugin in plugins] + ["--profile"] * profile
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _native.save(module, str(folder / "model.pt"), {})
        (folder / "config.json").write_text(config_text(config, settings))
        if calls:
            torch.save([copy_of(call) for call in calls], folder / "examples.pt")
            options.append("--examples=examples.pt")
        command = [str(COMMAND), "bench", "model.pt", "--config=config.json", "--json", *options]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise (VerificationError if done.returncode == 1 else Error)(done.stderr.strip())
    results: dict[str, Any] = json.loads(done.stdout)
    return results


def main() -> NoReturn:
    os.execv(COMMAND, ["tracefold", *sys.argv[1:]])
