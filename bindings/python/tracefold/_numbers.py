"""The numbers that Python gets for a tensor's sizes and values while a model is recorded.

Arithmetic on them is recorded. A comparison gives a plain bool and leaves a guard, so the guard says no more than
the model asked. Whatever needs the number itself, such as `range` or `int`, leaves a guard that it stays the same.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from tracefold._messages import makes_message
from tracefold._terms import Constant, Formula, Term
from tracefold._warnings import calling_frame

if TYPE_CHECKING:
    from tracefold._recorder import Level, Recorder


class Kind(type):
    """Models ask `type(size) == int`, or look that type up in a table."""

    builtin: type | None = None

    def __eq__(cls, other: object) -> bool:
        return other is cls or (other is cls.builtin and other is not None)

    def __hash__(cls) -> int:
        return hash(cls.builtin or id(cls))


class Number(metaclass=Kind):
    def __init__(self, recorder: Recorder, term: Term, value: Any, level: Level) -> None:
        self.recorder, self.term, self.value, self.level = recorder, term, value, level
        self.node = Node(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Models ask `isinstance(size, int)`."""
        return type(self.value)

    def pinned(self) -> Any:
        return self.recorder.pin(self)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __int__(self) -> int:
        return int(plain(math.trunc(self)))

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        import numpy as np  # Only NumPy calls this.

        return np.asarray(self.pinned(), *args, **kwargs)

    def __deepcopy__(self, memo: Any) -> Number:
        return self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __format__(self, spec: str) -> str:
        return format(self.value if makes_message(calling_frame()) else self.pinned(), spec)

    def __repr__(self) -> str:
        return format(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(name)
        return getattr(self.pinned(), name)


# PyTorch's functions take these as numbers, since they are its own kind of symbolic number.
class Int(Number, torch.SymInt):
    builtin = int

    def __index__(self) -> int:
        return int(self.pinned())

    def is_integer(self) -> bool:
        return True


class Float(Number, torch.SymFloat):
    builtin = float

    def is_integer(self) -> bool:
        return bool(operator.mod(self, 1) == 0)


class Truth(Number):
    """A comparison that no one has looked at yet."""

    def __bool__(self) -> bool:
        return self.recorder.decide(self)


class Node:
    """What PyTorch's C++ asks of a symbolic number, in the few places that no mode sees."""

    def __init__(self, number: Number) -> None:
        self.number = number

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("is_"):
            return lambda: name == f"is_{type(self.number.value).__name__}"
        if name in ("guard_int", "guard_float", "int_", "maybe_as_int", "constant_int"):
            return lambda *_: self.number.pinned()
        raise AttributeError(name)


def is_symbolic(value: Any) -> bool:
    return issubclass(type(value), Number)


def make(recorder: Recorder, term: Term, value: Any, level: Level) -> Number:
    return {bool: Truth, int: Int, float: Float}[type(value)](recorder, term, value, level)


def value_of(number: Any) -> Any:
    """Without a guard."""
    return number.value if is_symbolic(number) else number


def plain(number: Any) -> Any:
    """With one."""
    return number.pinned() if is_symbolic(number) else number


def compute(name: str, function: Callable[..., Any], *numbers: Any) -> Any:
    """`name` is the function's in the graph."""
    value = function(*map(value_of, numbers))
    free = [number for number in numbers if is_symbolic(number) and number.recorder.is_free(number)]
    if not free:
        return value
    # In the graph, the type of a result follows from the types of the operands alone.
    kinds = {type(value_of(number)) for number in numbers}
    if isinstance(value, complex) or (
        name in ("pow", "max", "min") and type(value) is not (float if float in kinds else int)
    ):
        if name == "pow":
            return function(*map(plain, numbers))
        value = float(value)
    terms = (
        number.term if any(number is one for one in free) else Constant.of(value_of(number)) for number in numbers
    )
    return make(free[0].recorder, Formula(name, tuple(terms)), value, max(number.level for number in free))


def method_for(name: str, function: Callable[..., Any], *, is_reflected: bool = False, asks: bool = False) -> Any:
    def method(number: Number, *others: Any) -> Any:
        if not all(isinstance(other, int | float) for other in others):
            return NotImplemented
        others = tuple(x if is_symbolic(x) else float(x) if isinstance(x, float) else int(x) for x in others)
        result = compute(name, function, *((*others, number) if is_reflected else (number, *others)))
        return bool(result) if asks and not number.recorder.compares_lazily else result

    return method


def define_operators() -> None:
    for name in "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift".split():  # noqa: SIM905
        setattr(Number, f"__{name.rstrip('_')}__", method_for(name, getattr(operator, name)))
        setattr(Number, f"__r{name.rstrip('_')}__", method_for(name, getattr(operator, name), is_reflected=True))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(Number, f"__{name}__", method_for(name, getattr(operator, name), asks=True))
    for function in (operator.neg, operator.pos, abs, round, math.floor, math.ceil, math.trunc):
        setattr(Number, f"__{function.__name__}__", method_for(function.__name__, function))
    for hook in (max, min, float, math.sqrt):
        setattr(Number, f"__sym_{hook.__name__}__", method_for(hook.__name__, hook))


define_operators()
