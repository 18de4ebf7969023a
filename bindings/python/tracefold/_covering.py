"""Shows that one recording is right for all the calls of another."""

from __future__ import annotations

import dataclasses
from typing import Any

from tracefold._terms import OPPOSITES, Attribute, Constant, Formula, Guard, Op, Result, Return, Step, Steps, Term

Fact = tuple[Term, bool]

# Models skip these where they would change nothing.
SKIPPABLE = ("aten::expand", "aten::slice.Tensor", "aten::pad")
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
ZERO = Constant.of(0)


def is_work(step: Step) -> bool:
    """If one recording covers another, they have the same such steps."""
    return not isinstance(step, Guard) and not (isinstance(step, Op) and step.name in SKIPPABLE)


def covers(general: Steps, special: Steps, sites: frozenset[Any]) -> bool:
    """The comparisons at these sites had other outcomes in the two. `special` may ask less, but not more."""
    own = Normal(special, set())
    other = Normal(general, own.facts)
    allowed = {(guard.condition, guard.outcome != (guard.site in sites)) for guard in other.guards}
    return own.steps == other.steps and all((guard.condition, guard.outcome) in allowed for guard in own.guards)


class Normal:
    """A recording without the ops that change nothing, given the facts, or else its own guards."""

    def __init__(self, steps: Steps, facts: set[Fact]) -> None:
        self.steps: list[Step] = []
        self.guards: list[Guard] = []
        self.facts = set(facts)
        self._names: dict[Result, Term] = {}
        self._count = 0
        self._last_write = max((i for i, step in enumerate(steps) if may_write(step)), default=-1)
        for place, step in enumerate(steps):
            if isinstance(step, Guard):
                self.guards.append(guard := self._renamed(step))
                self.facts |= set() if facts else {(guard.condition, guard.outcome)}
            elif not is_work(step) and isinstance(step, Op) and self._changes_nothing(step, place):
                self._names[step.results[0]] = self._renamed(step.operands[0][1])  # type: ignore[index]
            else:
                self.steps.append(self._renamed(step))

    def _renamed(self, part: Any) -> Any:
        if isinstance(part, Result):
            if part not in self._names:
                self._names[part], self._count = Result(self._count), self._count + 1
            return self._names[part]
        if isinstance(part, tuple):
            return tuple(map(self._renamed, part))
        if type(part).__module__ != Result.__module__ or isinstance(part, Constant | Attribute):
            return part
        compared = (field.name for field in dataclasses.fields(part) if field.compare)
        return dataclasses.replace(part, **{name: self._renamed(getattr(part, name)) for name in compared})

    def _changes_nothing(self, op: Op, place: int) -> bool:
        given = dict(self._renamed(op.operands))
        rank = op.input_type[1] if op.input_type else 0

        def size(axis: int) -> Term:
            return Formula("aten::size.int", (given["self"], Constant.of(axis % rank)))

        if op.name == "aten::expand":
            return len(given["size"]) == rank and all(
                wanted == Constant.of(-1) or self._holds("eq", wanted, size(axis))
                for axis, wanted in enumerate(given["size"])
            )
        if op.name == "aten::pad":  # It copies, which only a later write can tell.
            return place > self._last_write and all(map(self._is_zero, given["pad"]))
        starts = given.get("start", ZERO) == ZERO and given.get("step", Constant.of(1)) == Constant.of(1)
        axis = given.get("dim", ZERO)
        return starts and isinstance(axis, Constant) and self._holds("le", size(axis.value), given.get("end", ZERO))

    def _is_zero(self, number: Term) -> bool:
        """A remainder has its divisor's sign."""
        divisor = number.operands[1] if isinstance(number, Formula) and number.function == "mod" else None
        is_natural = isinstance(divisor, Constant) and divisor.value > 0
        return self._holds("eq", number, ZERO) or (is_natural and self._holds("le", number, ZERO))

    def _holds(self, relation: str, a: Term, b: Term) -> bool:
        """For `eq` and `le`."""
        return a == b or any(
            (Formula(name, operands), True) in self.facts
            or (Formula(OPPOSITES[name], operands), False) in self.facts
            for enough in {"eq", relation, "lt" if relation == "le" else "eq"}
            for name, operands in ((enough, (a, b)), (MIRRORED[enough], (b, a)))
        )


def may_write(step: Step) -> bool:
    return step.writes if isinstance(step, Op) else not isinstance(step, Guard | Return)
