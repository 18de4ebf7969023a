"""Writing the TorchScript that gives a function of tensors the arguments and the results of a model."""

from __future__ import annotations

import keyword
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from tracefold._native import Error

FIXED = bool | int | float | str | None


class Code(NamedTuple):
    """An expression, and its type."""

    text: str
    type: str


def literal(value: Any) -> str:
    """A string is spelled in octal escapes, so that nothing in it can be read as code."""
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte:03o}" for byte in value.encode()) + '"'
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'
    return repr(value if isinstance(value, bool | None) else int(value))


def type_of(value: Any) -> str:
    if isinstance(value, tuple | list):
        return sequence_type(value, [type_of(part) for part in value])
    if isinstance(value, Mapping):
        return dict_type(value, [type_of(part) for part in value.values()])
    return next(
        kind.__name__ for kind in (torch.Tensor, bool, int, float, str, type(None)) if isinstance(value, kind)
    )


def sequence_type(sequence: Any, parts: list[str]) -> str:
    """A list of mixed types becomes a tuple."""
    if isinstance(sequence, list) and len(set(parts)) <= 1:
        return f"List[{parts[0] if parts else 'Tensor'}]"
    return f"Tuple[{', '.join(parts) or '()'}]"


def dict_type(mapping: Mapping[Any, Any], parts: list[str]) -> str:
    values = "Any" if len(set(parts)) > 1 else next(iter(parts), "Tensor")
    return f"Dict[{type_of(next(iter(mapping), ''))}, {values}]"


class Forward:
    """The source of a method that calls `self.inner` on the tensors among its arguments."""

    def __init__(self) -> None:
        self._parameters: list[tuple[str, str]] = []  # Each with its default, if that can be left out.
        self._checks: list[str] = []
        self._tensors: list[str] = []
        self._containers: list[str] = []

    def add_argument(self, name: str, example: Any, default: Any) -> None:
        """All of it but the tensors must stay as in the example."""
        if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or name == "self":
            raise Error(f"a TorchScript module cannot have an argument named {name!r}; rename it")
        is_default = isinstance(example, FIXED) and type(example) is type(default) and example == default
        has_default = is_default and not (isinstance(example, float) and math.isinf(example))
        if not has_default:  # TorchScript allows defaults only at the end.
            self._parameters = [(parameter, "") for parameter, _ in self._parameters]
        self._parameters.append((f"{name}: {type_of(example)}", f" = {literal(example)}" if has_default else ""))
        self._take_apart(name, name, example)

    def returning(self, results: Any) -> str:
        """The leaves of `results` are fixed values, or `Code` that reads `inner_results`."""
        returned = self._put_together(results).text
        body = [*self._checks, f"inner_results = self.inner({', '.join(self._tensors)})", *self._containers]
        parameters = "".join(f", {parameter}{default}" for parameter, default in self._parameters)
        return "\n  ".join([f"def forward(self{parameters}):", *body, f"return {returned}\n"])

    def _take_apart(self, code: str, path: str, example: Any) -> None:
        if isinstance(example, torch.Tensor):
            self._tensors.append(code)
        elif isinstance(example, tuple | list | Mapping):
            if type_of(example).endswith(" Any]"):
                raise Error(f"{path} is a dict with values of different types; pass them as separate arguments")
            if not type_of(example).startswith("Tuple"):
                self._require(f"len({code}) == {len(example)}", f"{path} must have {len(example)} entries")
            for key, part in example.items() if isinstance(example, Mapping) else enumerate(example):
                self._take_apart(f"{code}[{literal(key)}]", f"{path}[{key!r}]", part)
        elif example is not None:
            self._require(f"{code} == {literal(example)}", f"{path} must be {example!r}")

    def _require(self, condition: str, message: str) -> None:
        self._checks.append(f"assert {condition}, {literal(f'{message}, as in the example')}")

    def _put_together(self, value: Any) -> Code:
        if isinstance(value, Code):
            return value
        if isinstance(value, FIXED):
            return Code(literal(value), type_of(value))
        parts = [self._put_together(part) for part in (value.values() if isinstance(value, dict) else value)]
        types = [part.type for part in parts]
        if isinstance(value, dict):
            kind = dict_type(value, types)
            text = (
                "{"
                + ", ".join(f"{literal(key)}: {part.text}" for key, part in zip(value, parts, strict=True))
                + "}"
            )
        else:
            kind, text = sequence_type(value, types), "".join(f"{part.text}, " for part in parts)
            text = f"[{text}]" if kind.startswith("List") else f"({text})"
        name = f"container_{len(self._containers)}"
        self._containers.append(f"{name}: {kind} = {text}")
        return Code(name, kind)
