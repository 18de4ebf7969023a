"""Makes one graph of the recordings of a model, with as few guards as can be shown to be enough."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import combinations
from typing import Any

from tracefold._covering import covers, is_work
from tracefold._native import Error
from tracefold._recorder import USE_COMPILE
from tracefold._terms import Constant, Fork, Formula, Guard, Step, Steps

MOST_VARIANTS = 64
# Each is tried in a call of its own, and those that prove idle in all combinations.
MOST_SITES_TO_TRY = 48
MOST_IDLE_SITES = 4

Rerun = Callable[[frozenset[Any], Callable[[Step], None]], Steps]


class Diverged(BaseException):
    """It passes the model's own handlers."""


class Search:
    """Finds the comparisons whose outcomes do not matter.

    Python knows its tensors only through the guards. So if it takes the same steps with the other outcome,
    those steps are right for both. `rerun` records the call again, with the outcomes at some sites reversed.
    """

    def __init__(self, steps: Steps, rerun: Rerun) -> None:
        self.steps, self._rerun = steps, rerun
        self.idle: list[Any] = []
        self.own: set[Any] = set()  # With the other outcome there, the model raises.
        self._reversed: frozenset[Any] = frozenset()  # In `steps`.
        self._work = [getattr(step, "name", type(step)) for step in steps if is_work(step)]
        self._runs: dict[frozenset[Any], Steps | None] = {frozenset(): steps}
        sites = dict.fromkeys(step.site for step in steps if isinstance(step, Guard) and step.site is not None)
        # In `a or b`, the first matters until the second does not.
        for site in reversed(list(sites)[:MOST_SITES_TO_TRY]):
            self._try(site)

    def _try(self, site: Any) -> None:
        try:
            if self._run(self._reversed ^ {site}) is None or len(self.idle) == MOST_IDLE_SITES:
                return
        except Error:  # The other way cannot be captured.
            return
        except Exception:
            self.own.add(site)
            return
        sites = [*self.idle, site]
        subsets = [frozenset(some) for count in range(len(sites)) for some in combinations(sites, count + 1)]
        for base in (self._reversed, self._reversed ^ {site}):
            with contextlib.suppress(Exception):  # The model refuses a combination, so the guard stays.
                general = self._run(base)
                if general and all((x := self._run(base ^ some)) and covers(general, x, some) for some in subsets):
                    self.steps, self._reversed, self.idle = general, base, sites
                    return

    def _run(self, sites: frozenset[Any]) -> Steps | None:
        """None as soon as it does other work."""
        expected = iter(self._work)

        def follow(step: Step) -> None:
            if is_work(step) and getattr(step, "name", type(step)) != next(expected, None):
                raise Diverged

        if sites not in self._runs:
            try:
                self._runs[sites] = self._rerun(sites, follow)
            except Diverged:
                self._runs[sites] = None
        return self._runs[sites]


def without_idle_guards(steps: Steps, rerun: Rerun) -> Steps:
    search = Search(steps, rerun)
    steps, idle, own = search.steps, search.idle, search.own
    first: dict[Any, Guard] = {}
    kept: list[Step] = []
    for step in steps:
        if not isinstance(step, Guard) or step.site not in idle:
            kept.append(replace(step, is_models_own=True) if isinstance(step, Guard) and step.site in own else step)
        elif (leader := first.setdefault(step.site, step)) is not step:
            # One site may ask in each layer. Only all of its outcomes together were reversed.
            condition = Formula("eq", (leader.condition, step.condition))
            kept.append(replace(step, condition=condition, outcome=leader.outcome == step.outcome, site=None))
    return tuple(kept)


def merged(recordings: Iterable[Steps]) -> Steps:
    """They share their steps up to the first guard on which they differ."""
    first, *others = distinct = list(dict.fromkeys(recordings))
    for recording in others:
        first = joined(first, recording)
    if len(distinct) > MOST_VARIANTS:
        line = next(step.guard.place.line for step in first if isinstance(step, Fork))
        raise Error(
            f"the examples take more than {MOST_VARIANTS} ways through the model, from {line} on; {USE_COMPILE}"
        )
    return first


def joined(tree: Steps, new: Steps) -> Steps:
    place = next((i for i, (a, b) in enumerate(zip(tree, new, strict=False)) if a != b), None)
    if place is None:
        return tree
    known, step = tree[place], new[place]
    guard = known.guard if isinstance(known, Fork) else known
    if not (isinstance(guard, Guard) and isinstance(step, Guard) and subject_of(guard) == subject_of(step)):
        where = next((f" (at {s.place.line})" for s in (step, known) if hasattr(s, "place")), "")
        raise Error(
            f"cannot capture the model: two calls took different steps{where}, though no tensor told them apart; "
            f"it may keep state in a global, or draw random numbers in Python; {USE_COMPILE}"
        )
    rest = new[place + 1 :] if guard.condition == step.condition else new[place:]
    if not isinstance(known, Fork):
        fork = Fork(guard, tree[place + 1 :], rest)
    elif guard == step:
        fork = replace(known, if_held=joined(known.if_held, rest))
    else:
        fork = replace(known, otherwise=joined(known.otherwise, rest))
    return (*tree[:place], fork)


def subject_of(guard: Guard) -> Any:
    """Two guards that pin one number at different values exclude each other."""
    condition = guard.condition
    is_pin = guard.site is None and isinstance(condition, Formula) and isinstance(condition.operands[-1], Constant)
    return condition.operands[0] if is_pin and isinstance(condition, Formula) else condition
