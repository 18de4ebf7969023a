"""Records an nn.Module on its examples."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from tracefold._caches import require_caches_only
from tracefold._calls import Call, copy_of, tensors_of
from tracefold._encoders import in_general_form
from tracefold._examples import Arguments
from tracefold._interception import COMPILING, TRACING, Claim, recording
from tracefold._native import Error
from tracefold._numbers import make
from tracefold._private import tree_flatten, tree_map_only
from tracefold._recorder import USE_COMPILE, Known, Level, Recorder, Setting
from tracefold._signature import plain, type_of
from tracefold._snapshot import Snapshot
from tracefold._state import State
from tracefold._terms import Formula, Input, Op, Return, Step, Steps, all_steps
from tracefold._variants import Diverged, merged, without_idle_guards
from tracefold._warnings import cause_of


class Recording(NamedTuple):
    steps: Steps
    is_stateful: bool


def record(model: torch.nn.Module, arguments: Arguments, snapshot: Snapshot) -> Recording:
    """The model is left as it was."""
    state = State(snapshot)

    def draws_in_python() -> bool:
        """The model's own errors and warnings come from this call, and it fills the caches outside the model."""
        with snapshot.undone(watch=True):
            before = pythons_random_state()
            plain(arguments.call(model, copy_of(arguments.calls[0])))
            state.learn()
            return bool(pythons_random_state() != before)

    if all(draws_in_python() for _ in range(2)):  # In a first call, it may be an import that draws.
        raise Error("cannot capture the model: it draws random numbers in Python; draw them with PyTorch")
    with warnings.catch_warnings(), in_general_form(model):
        warnings.simplefilter("ignore")
        return best_of(lambda claim: Session(model, arguments, snapshot, state, claim).record())


def best_of(record_with: Callable[[Claim | None], Recording]) -> Recording:
    """A library may take a way for compilers that we cannot follow, or one with ops that a server lacks."""
    found: list[Recording] = []
    for claim in (COMPILING, TRACING):
        with contextlib.suppress(Exception):  # The model's own error comes from the last try.
            found.append(record_with(claim))
            if not custom_ops_in(found[-1]):
                break
    try:
        return min(found, key=lambda one: len(custom_ops_in(one))) if found else record_with(None)
    except Error:
        raise
    except Exception as error:
        raise Error(f"cannot capture the model: {cause_of(error)}; {USE_COMPILE}") from error


def custom_ops_in(found: Recording) -> set[str]:
    names = {step.name for step in all_steps(found.steps) if isinstance(step, Op)}
    return {name for name in names if not name.startswith(("aten::", "tracefold::"))}


def pythons_random_state() -> Any:
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), numpy and [repr(part) for part in numpy.get_state()[1:]]


@dataclass
class Session:
    model: torch.nn.Module
    arguments: Arguments
    snapshot: Snapshot
    state: State
    claim: Claim | None
    has_caches: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        named = list(self.model.named_modules())
        self._paths = {id(module): path for path, module in named}
        self._paths |= {
            hash(module._c): path for path, module in named if isinstance(module, torch.jit.ScriptModule)
        }
        examples = [tensors_of(call) for call in self.arguments.calls]
        self._varying_types = [
            len({(x.dtype, x.dim()) for x in column}) > 1 for column in zip(*examples, strict=True)
        ]

    def record(self) -> Recording:
        while (recordings := self._record_in_a_row()) is None:
            pass
        tree = merged(recordings)
        weakened = [
            without_idle_guards(steps, functools.partial(self._rerun, call)) for steps, call in recordings.items()
        ]
        with contextlib.suppress(Error):  # A guard may be idle in one variant, and not in another.
            tree = merged(weakened)
        return Recording(tree, self.has_caches or self.state.exists())

    def _record_in_a_row(self) -> dict[Steps, Call] | None:
        """Each distinct recording, with its call. None if an attribute has turned out to be state."""
        recordings: dict[Steps, Call] = {}
        with_strangers: dict[Steps, Call] = {}
        calls = self.arguments.calls
        with self.snapshot.undone():
            for call in [*calls, calls[0]] if self.state.exists() else calls:
                recorder = self._run(call, self._setting())
                if self.state.learn():
                    return None
                recordings.setdefault(tuple(recorder.steps), call)
                if recorder.strangers:
                    with_strangers.setdefault(tuple(recorder.steps), call)
                if self.state.caches():
                    self.has_caches = True
                    self.state.forget_caches()
        for call in with_strangers.values():
            self._require_lasting(call)
        for call in recordings.values() if self.has_caches else ():
            with self.snapshot.undone():
                require_caches_only(
                    self.state, lambda call=call, **others: self._run(call, self._setting(**others))
                )
        return recordings

    def _require_lasting(self, call: Call) -> None:
        """A tensor that no op made becomes a constant. One that is new at each call may not be one."""
        runs = []
        for _ in range(2):
            with self.snapshot.undone():
                runs.append(self._run(call, self._setting()).strangers)
        for (first, line), (second, _) in zip(*runs, strict=False):
            if first is not second:
                raise Error(
                    f"cannot capture the model: it reads a tensor that is made anew by something other than an op, "
                    f"or kept in a global (at {line}); {USE_COMPILE}"
                )

    def _rerun(self, call: Call, sites: frozenset[Any], on_step: Callable[[Step], None]) -> Steps:
        with self.snapshot.undone():
            return tuple(self._run(call, self._setting(reversed_sites=sites, on_step=on_step)).steps)

    def _setting(self, **others: Any) -> Setting:
        return Setting(
            **{"held": self.state.held, "before_write": self.snapshot.before_write, "paths": self._paths, **others}
        )

    def _run(self, call: Call, setting: Setting) -> Recorder:
        with contextlib.closing(Recorder(setting)) as recorder:
            self._run_under(recorder, call)
        return recorder

    def _run_under(self, recorder: Recorder, call: Call) -> None:
        # Even a tensor that is passed twice is two.
        call = tree_map_only(torch.Tensor, torch.Tensor.detach, copy_of(call))
        for index, tensor in enumerate(tensors_of(call)):
            recorder.bind(tensor, Known(Input(index), Level.VALUES))
            if self._varying_types[index]:
                recorder.pin(make(recorder, Formula("aten::dim", (Input(index),)), tensor.dim(), Level.SIZES))
                recorder.pin_dtype(tensor)
        self.state.begin(recorder)
        with recording(recorder, self.claim):
            try:
                result = self.arguments.call(self.model, call)
            except Exception:
                if recorder.refusal is not None:
                    raise recorder.refusal from None
                if recorder.setting.reversed_sites and recorder.failed_op is not None:
                    raise Diverged from None
                raise
        if recorder.refusal is not None:
            raise recorder.refusal
        if recorder.failed_op is not None:
            raise Error(
                f"cannot capture the model: it catches an op's error: {cause_of(recorder.failed_op)}; {USE_COMPILE}"
            )
        leaves, structure = tree_flatten(result := plain(result))
        recorder.add(
            Return(tuple(map(recorder.term, leaves)), structure, type_of(result), self.state.assignments(recorder))
        )
