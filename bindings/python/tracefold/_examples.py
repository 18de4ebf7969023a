"""Examples as users give them, by position and by keyword, and as calls with every argument in its place."""

from __future__ import annotations

import inspect
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from tracefold._calls import Call
from tracefold._native import Error

Keywords: TypeAlias = Mapping[str, Any]
Inputs: TypeAlias = torch.Tensor | Call | Keywords | list[Any] | None
Kwargs: TypeAlias = Keywords | Sequence[Keywords] | None

REQUIRED: Any = inspect.Parameter.empty


class Example(NamedTuple):
    args: Call
    kwargs: dict[str, Any]


class Parameters(NamedTuple):
    """Those of a `forward`."""

    defaults: dict[str, Any]
    positional: int  # How many of them can be given by position.
    takes_other_keywords: bool = False

    @staticmethod
    def of(model: torch.nn.Module) -> Parameters:
        if isinstance(model, torch.jit.ScriptModule):
            return (
                Parameters.of_schema(model.forward.schema) if model._c._has_method("forward") else Parameters({}, 0)
            )
        found = inspect.signature(model.forward).parameters.values()
        named = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        positional = sum(p.kind != p.KEYWORD_ONLY for p in named)
        defaults = {p.name: p.default for p in named}
        return Parameters(defaults, positional, any(p.kind == p.VAR_KEYWORD for p in found))

    @staticmethod
    def of_schema(schema: Any) -> Parameters:
        listed = schema.arguments[1:]
        return Parameters(
            {a.name: a.default_value if a.has_default_value() else REQUIRED for a in listed}, len(listed)
        )

    def names_for(self, count: int) -> list[str]:
        """Those of this many positional arguments."""
        return [
            *list(self.defaults)[: min(count, self.positional)],
            *(f"args_{i}" for i in range(self.positional, count)),
        ]


class Arguments(NamedTuple):
    """The examples, in the order of `forward`'s parameters. One that they skip has its default."""

    names: list[str]
    calls: list[Call]
    positional: int  # How many the model gets by position,
    keywords: set[str]  # and which by keyword.

    def call(self, model: Callable[..., Any], call: Call) -> Any:
        """After `without_skipped`."""
        named = dict(zip(self.names[self.positional :], call[self.positional :], strict=False))
        return model(*call[: self.positional], **named)

    def without_skipped(self) -> Arguments:
        if not self.keywords:
            return self
        kept = [place for place, name in enumerate(self.names) if place < self.positional or name in self.keywords]
        calls = [tuple(call[place] for place in kept) for call in self.calls]
        return self._replace(names=[self.names[place] for place in kept], calls=calls)


def read_examples(inputs: Inputs, kwargs: Kwargs, are_keywords: Callable[[Keywords], bool]) -> list[Example]:
    """`are_keywords` decides whether a mapping among `inputs` is a whole call, or one argument."""
    examples = []
    for given in [] if inputs is None else inputs if isinstance(inputs, list) else [inputs]:
        if isinstance(given, Mapping) and are_keywords(given):
            examples.append(Example((), dict(given)))
        else:
            args = given if isinstance(given, tuple) else (given,)
            examples.append(Example(tuple(dict(arg) if isinstance(arg, UserDict) else arg for arg in args), {}))
    mappings = [] if kwargs is None else list(kwargs) if isinstance(kwargs, list | tuple) else [kwargs]
    if strays := [type(mapping).__name__ for mapping in mappings if not isinstance(mapping, Mapping)]:
        raise TypeError(f"example_kwargs must be a mapping or a list of mappings, not {strays[0]}")
    if not mappings:
        return examples
    examples = examples or [Example((), {})]
    if len(examples) == 1 or len(mappings) == 1:
        examples, mappings = examples * len(mappings), mappings * len(examples)
    if len(examples) != len(mappings):
        raise Error(f"there are {len(examples)} example_inputs, but {len(mappings)} example_kwargs")
    return [Example(args, {**own, **more}) for (args, own), more in zip(examples, mappings, strict=True)]  # type: ignore[dict-item]


def arrange(parameters: Parameters, examples: list[Example]) -> Arguments:
    count = max((len(example.args) for example in examples), default=0)
    names = parameters.names_for(count)
    keywords = [name for example in examples for name in example.kwargs]
    if not keywords:
        return Arguments(names, [example.args for example in examples], count, set())
    names = list(dict.fromkeys([*names, *parameters.defaults, *keywords]))
    while len(names) > count and names[-1] not in keywords:
        names.pop()
    calls = []
    for number, example in enumerate(examples, start=1):
        if misfit := misfit_of(example, names, parameters):
            raise Error(f"example {number} does not fit forward: {misfit}")
        given = {**parameters.defaults, **example.kwargs}
        calls.append((*example.args, *(given[name] for name in names[len(example.args) :])))
    return Arguments(names, calls, count, set(keywords))


def misfit_of(example: Example, names: list[str], parameters: Parameters) -> str | None:
    for name in example.kwargs:
        if name in names[: len(example.args)]:
            return f"it gives {name} twice"
        if name not in parameters.defaults and not parameters.takes_other_keywords:
            return f"there is no argument {name!r}, only {', '.join(parameters.defaults) or 'positional ones'}"
    left_out = (name for name in names[len(example.args) :] if name not in example.kwargs)
    return next(
        (f"it lacks {name}" for name in left_out if parameters.defaults.get(name, REQUIRED) is REQUIRED), None
    )
