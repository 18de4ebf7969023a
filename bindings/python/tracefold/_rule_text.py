"""A function of tensors in graph text, as short as a person would write it in a config."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import torch

from tracefold import _native
from tracefold._calls import Call
from tracefold._capture import captured
from tracefold._native import Error

STRING = r'"(?:\\.|[^"\\])*"'
TOKEN = re.compile(rf"{STRING}|(?P<value>%\w+)|#(?P<stored>\d+)(?: {STRING})?|(?P<origin> @ .*)")
MOST_CONSTANT_ELEMENTS = 4096


class Function(torch.nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function, self.training = function, False

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.function(*tensors)


class Text(NamedTuple):
    """The inputs are named %x0, %x1 and so on."""

    dtypes: list[str]
    body: str


def model_of(function: Callable[..., torch.Tensor], call: Call) -> _native.Model:
    with captured(Function(function), call) as found:
        model: _native.Model = found.model
        return model


def text_of(function: Callable[..., torch.Tensor], call: Call) -> Text:
    printed, tensors = _native.graph_text(model_of(function, call), call)
    if _native.ASSUMPTION in printed:
        raise Error("its functions must not branch on a tensor, or turn a size into a plain number")
    _, header, *lines, _ = printed.splitlines()
    inputs = re.findall(r"(%\w+): (\w+)", header)
    names = {name: f"%x{number}" for number, (name, _) in enumerate(inputs)}

    def respelled(token: re.Match[str]) -> str:
        if token["value"]:
            return names[token["value"]]
        if token["stored"]:
            return elements_of(tensors[int(token["stored"])])
        return "" if token["origin"] else token[0]

    statements: list[str] = []
    for line in map(str.strip, lines):
        definitions, _, expression = line.partition(" = ") if line.startswith("%") else ("", "", line)
        results, expression = re.findall(r"%\w+", definitions), TOKEN.sub(respelled, expression)
        if expression.startswith("own("):  # It marks a module's results.
            names[results[0]] = expression.removeprefix("own(").removesuffix(")")
            continue
        names |= {result: f"%t{len(names) - len(inputs) + number}" for number, result in enumerate(results)}
        statements.append(f"{', '.join(map(names.__getitem__, results))} = {expression}" if results else expression)
    return Text([dtype for _, dtype in inputs], f"{{ {' '.join(statements)} }}")


def elements_of(tensor: torch.Tensor) -> str:
    if tensor.numel() > MOST_CONSTANT_ELEMENTS or tensor.is_complex():
        raise Error(f"a constant must be real, with at most {MOST_CONSTANT_ELEMENTS} elements; make it an argument")
    numbers = (tensor if tensor.is_floating_point() else tensor.long()).flatten().tolist()
    return f"{{{', '.join(map(repr, numbers))}}}"
