"""What a recording of a model's call holds. Two recordings are equal where the model did the same."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch


@dataclass(frozen=True, slots=True)
class Input:
    """A tensor or a number among the arguments."""

    index: int


@dataclass(frozen=True, slots=True)
class Attribute:
    """A tensor or a number that the model holds, as it is when the call begins."""

    path: str
    first: Any = field(compare=False)
    is_assigned: bool = False


@dataclass(frozen=True, slots=True)
class Constant:
    key: Any  # Unlike the value, it tells 1 from 1.0, and equals itself if that is a NaN.
    value: Any = field(compare=False)

    @staticmethod
    def of(value: Any) -> Constant:
        is_plain = isinstance(value, int | float | complex | str | torch.device | None)
        return Constant((type(value), repr(value) if is_plain else id(value)), value)


@dataclass(frozen=True, slots=True)
class Result:
    """One of the tensors and numbers that steps and their blocks make, in their order."""

    number: int


@dataclass(frozen=True, slots=True)
class Formula:
    """A number that is read from a tensor's shape, as by `aten::size.int`, or computed from others, as by `add`."""

    function: str
    operands: tuple[Term, ...]


OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}

Term: TypeAlias = Input | Attribute | Constant | Result | Formula
Operand: TypeAlias = Term | tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Place:
    module: str = ""
    is_leaf: bool = False
    line: str = ""


@dataclass(frozen=True, slots=True)
class Op:
    name: str
    operands: tuple[tuple[str, Operand], ...]
    results: tuple[Operand, ...]  # A list of tensors is a tuple.
    place: Place = field(compare=False)
    # Those of its first operand and its first result, if they are tensors.
    input_type: tuple[torch.dtype, int] | None = field(default=None, compare=False)
    result_dtype: torch.dtype | None = field(default=None, compare=False)
    writes: bool = field(default=False, compare=False)
    is_on_values: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class Guard:
    """Python has learned that the condition has this outcome."""

    condition: Term
    outcome: bool
    place: Place = field(compare=False)
    # The instruction that compared. None if Python took a number itself, so no other outcome can be tried.
    site: Any = field(compare=False)
    is_on_values: bool = field(compare=False)
    is_models_own: bool = field(default=False, compare=False)  # With the other outcome, the model raises.


@dataclass(frozen=True, slots=True)
class Read:
    """These sizes are read now, since their tensor is about to be reshaped in place."""

    sizes: tuple[Formula, ...]


@dataclass(frozen=True, slots=True)
class Block:
    inputs: tuple[Result, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class Cond:
    condition: Term
    branches: tuple[Block, Block]
    results: tuple[Result, ...]


@dataclass(frozen=True, slots=True)
class While:
    condition: Term  # Before the first round. The body's first output is that after each.
    carried: tuple[Term, ...]
    body: Block
    results: tuple[Result, ...]


@dataclass(frozen=True, slots=True)
class Script:
    """A call of a scripted function, or of a method of the scripted module at this place."""

    function: Any = field(compare=False)
    operands: tuple[Operand, ...]
    result: Operand
    place: Place


@dataclass(frozen=True, slots=True)
class Python:
    """A call of a pure function that takes and returns flat tuples, which stays in Python."""

    name: str
    function: Callable[..., Any] = field(compare=False)
    operands: tuple[Term, ...]
    results: tuple[Result, ...]
    place: Place = field(compare=False)


@dataclass(frozen=True, slots=True)
class Return:
    leaves: tuple[Term, ...]
    structure: Any  # Of the tuples, lists and dicts around them.
    type: Any = field(compare=False)
    assignments: tuple[tuple[Attribute, Term], ...] = ()


@dataclass(frozen=True, slots=True)
class Fork:
    """Examples went both ways. Each way ends in a Return or in another Fork."""

    guard: Guard
    if_held: tuple[Step, ...]
    otherwise: tuple[Step, ...]


Step: TypeAlias = Op | Guard | Read | Cond | While | Script | Python | Return | Fork
Steps: TypeAlias = tuple[Step, ...]


def all_steps(steps: Steps) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Fork):
            yield from all_steps(step.if_held + step.otherwise)
        elif isinstance(step, Cond | While):
            for block in step.branches if isinstance(step, Cond) else [step.body]:
                yield from all_steps(block.steps)


def ends_of(steps: Steps) -> list[Return]:
    last = steps[-1]
    return ends_of(last.if_held) + ends_of(last.otherwise) if isinstance(last, Fork) else [last]  # type: ignore[list-item]
