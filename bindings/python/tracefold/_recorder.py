"""The record of one call of a model, as it grows: which term each tensor stands for, the steps, and the guards."""

from __future__ import annotations

import contextlib
import enum
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import torch

from tracefold import _numbers
from tracefold._native import Error
from tracefold._numbers import Number, is_symbolic
from tracefold._private import is_transformed, memory_of, reserve_memory_of
from tracefold._terms import Attribute, Constant, Formula, Guard, Operand, Place, Result, Step, Term
from tracefold._warnings import calling_frame, users_line

USE_COMPILE = 'use torch.compile(model, backend="tracefold"), which leaves such code to Python'


class Level(enum.IntEnum):
    """What a tensor or a number may change with, from call to call."""

    NOTHING = 0
    SIZES = 1
    VALUES = 2


@dataclass(frozen=True)
class Known:
    """What a tensor stands for."""

    term: Term
    level: Level
    sizes: tuple[int | None, ...] | None = None  # Those that are the same at every call.
    ranks: frozenset[tuple[Term, int]] = frozenset()  # Its rank holds if these results of squeezes keep theirs.


@dataclass
class Setting:
    """What a recorder is told."""

    held: Callable[[torch.Tensor], Known] = lambda tensor: Known(Constant.of(tensor), Level.NOTHING)
    before_write: Callable[[torch.Tensor], None] = lambda tensor: None
    on_step: Callable[[Step], None] = lambda step: None
    paths: Mapping[int, str] = field(default_factory=dict)  # Of the modules, by their ids.
    reversed_sites: frozenset[Any] = frozenset()  # Comparisons there get the outcome that they do not have.
    may_stay_in_python: bool = False


class Recorder:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.steps: list[Step] = []
        self.is_open = True
        self.compares_lazily = False
        self.modules: list[Place] = [Place()]
        self.refusal: Error | None = None  # The model may catch it.
        self.failed_op: Exception | None = None  # The same.
        self.strangers: list[tuple[torch.Tensor, str]] = []  # Neither the model's nor an op's; each with its line.
        self.on_later_use: Callable[[Number], None] = lambda number: None
        self._tensors: dict[int, tuple[weakref.ref[torch.Tensor], Known]] = {}
        self._written: dict[int, Level] = {}  # By their memory.
        self._reservations: list[object] = []  # Of those keys, so that a new tensor inherits no write.
        self._outcomes: dict[Term, bool] = {}
        self._pinned: set[Term] = set()
        self._results = itertools.count()

    # Tensors

    def bind(self, tensor: torch.Tensor, known: Known) -> None:
        self._tensors[id(tensor)] = weakref.ref(tensor), known

    def find(self, tensor: torch.Tensor) -> Known | None:
        reference, known = self._tensors.get(id(tensor), (None, None))
        return known if reference is not None and reference() is tensor else None

    def known(self, tensor: torch.Tensor) -> Known:
        if (known := self.find(tensor)) is None:
            if is_transformed(tensor):
                self.refuse("it uses vmap or another transform of torch.func")
            known = self.setting.held(tensor)
            if not isinstance(known.term, Attribute):
                self._require_own_memory(tensor)
                self.strangers.append((tensor, self.place().line))
            self.bind(tensor, known)
        return known

    def _require_own_memory(self, stranger: torch.Tensor) -> None:
        if stranger.layout != torch.strided or stranger.is_meta or not stranger.numel():
            return
        for reference, known in self._tensors.values():
            tensor = reference() if known.level else None
            if tensor is not None and tensor.layout == torch.strided and tensor.data_ptr() == stranger.data_ptr():
                self.refuse("a tensor leaves PyTorch and comes back as another")

    def level_of(self, value: Any) -> Level:
        if isinstance(value, torch.Tensor):
            return max(self.known(value).level, self._written.get(memory_of(value), Level.NOTHING))
        return value.level if is_symbolic(value) and self.is_free(value) else Level.NOTHING

    def note_write(self, tensor: torch.Tensor, level: Level) -> None:
        self._written[memory_of(tensor)] = max(self.level_of(tensor), level)
        self._reservations.append(reserve_memory_of(tensor))

    def new_result(self) -> Result:
        return Result(next(self._results))

    def define(self, tensor: torch.Tensor, level: Level = Level.VALUES) -> Result:
        self.bind(tensor, Known(result := self.new_result(), level))
        return result

    def operand(self, value: Any) -> Operand:
        return tuple(map(self.operand, value)) if isinstance(value, list | tuple) else self.term(value)

    def term(self, value: Any) -> Term:
        if isinstance(value, torch.Tensor):
            return self.known(value).term
        return value.term if is_symbolic(value) and self.is_free(value) else Constant.of(_numbers.value_of(value))

    # What Python learns

    def size(self, tensor: torch.Tensor, axis: int) -> Any:
        known, size = self.known(tensor), tensor.size(axis)
        if not known.level or (known.sizes is not None and known.sizes[axis] is not None):
            return size
        return self.query("aten::size.int", tensor, size, axis if known.ranks else axis % tensor.dim())

    def query(self, function: str, tensor: torch.Tensor, value: Any, *arguments: Any) -> Number:
        formula = Formula(function, (self.term(tensor), *map(Constant.of, arguments)))
        return _numbers.make(self, formula, value, Level.SIZES)

    def rank(self, tensor: torch.Tensor) -> int:
        known = self.known(tensor)
        for term, rank in sorted(known.ranks, key=repr):
            self.pin(_numbers.make(self, Formula("aten::dim", (term,)), rank, Level.SIZES))
        if known.ranks:
            self.bind(tensor, replace(known, ranks=frozenset()))
        return int(tensor.dim())

    def pin_sizes(self, tensor: torch.Tensor) -> None:
        for axis in range(self.rank(tensor)):
            _numbers.plain(self.size(tensor, axis))

    def pin_dtype(self, tensor: torch.Tensor) -> None:
        condition = Formula("eq", (Formula("prim::dtype", (self.term(tensor),)), Constant.of(tensor.dtype)))
        self.add(Guard(condition, True, self.place(), None, False))

    def is_free(self, number: Number) -> bool:
        """False once it is pinned, and after the call that it belongs to."""
        if not number.recorder.is_open:
            number.recorder.on_later_use(number)
        return number.recorder is self and self.is_open and number.term not in self._pinned

    def decide(self, truth: Number) -> bool:
        if not self.is_free(truth):
            return bool(truth.value)
        if truth.term not in self._outcomes:
            frame = calling_frame()
            site = frame.f_code, frame.f_lasti
            self._outcomes[truth.term] = outcome = truth.value != (site in self.setting.reversed_sites)
            self.add(Guard(truth.term, outcome, self.place(), site, truth.level is Level.VALUES))
        return self._outcomes[truth.term]

    def pin(self, number: Number) -> Any:
        if isinstance(number.value, bool):
            return self.decide(number)
        if self.is_free(number):
            condition = Formula("eq", (number.term, Constant.of(number.value)))
            if number.value != number.value:
                self.refuse("Python reads a NaN from a tensor")
            self.add(Guard(condition, True, self.place(), None, number.level is Level.VALUES))
            self._pinned.add(number.term)
        return number.value

    # Steps

    def place(self) -> Place:
        innermost = self.modules[-1]
        return (
            innermost if innermost.line else Place(innermost.module, innermost.is_leaf, users_line(sys._getframe()))
        )

    def add(self, step: Step) -> None:
        self.setting.on_step(step)
        self.steps.append(step)

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Step]]:
        """Collects the steps of a branch or of a loop's body. What their guards prove holds only inside."""
        outer = self.steps, self._outcomes, self._pinned
        self.steps, self._outcomes, self._pinned = [], dict(self._outcomes), set(self._pinned)
        try:
            yield self.steps
        finally:
            self.steps, self._outcomes, self._pinned = outer

    @contextlib.contextmanager
    def comparing_lazily(self) -> Iterator[None]:
        """For the condition of a loop, whose outcome is for the graph to find."""
        outer, self.compares_lazily = self.compares_lazily, True
        try:
            yield
        finally:
            self.compares_lazily = outer

    @contextlib.contextmanager
    def closed(self) -> Iterator[None]:
        """Its numbers act as plain ones meanwhile."""
        self.is_open = False
        try:
            yield
        finally:
            self.is_open = True

    def close(self) -> None:
        self.is_open = False

    def refuse(self, what: str, remedy: str = USE_COMPILE) -> NoReturn:
        cause = f"{what} (at {self.place().line})"
        self.refusal = Error(
            cause if self.setting.may_stay_in_python else f"cannot capture the model: {cause}; {remedy}"
        )
        raise self.refusal
