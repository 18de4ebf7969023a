"""Finding where the trace of an nn.Module stops being the model.

A trace records the ops of one call, whether torch.jit or torch.export makes it. Whatever Python computed on the
way is a constant in it, and whatever Python assigned may be lost. So the trace and the model run side by side: on
the examples, at other sizes, and call after call.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from tracefold._agreement import difference, failure, leaves_of
from tracefold._calls import Call, at_other_sizes, copy_of, shapes_of, with_other_values
from tracefold._examples import Arguments
from tracefold._flat import USE_COMPILE, plain
from tracefold._snapshot import Snapshot, is_dense_with_values

KEEP_THE_CODE = f"{USE_COMPILE}, torch.export.export or torch.jit.script"
CALLS_IN_A_ROW = 4
# A counter may show in the results only once it reaches some limit.
CALLS_IN_A_ROW_WITH_A_COUNTER = 16


class Findings(NamedTuple):
    fault: str | None  # The trace is wrong on calls that the user will make.
    doubts: list[str]

    def sentences(self) -> list[str]:
        return [self.fault, *self.doubts] if self.fault else self.doubts


class Twins:
    """A model, and a trace of it to examine. Every run starts from their first state."""

    def __init__(self, model: torch.nn.Module, arguments: Arguments) -> None:
        self.model, self.arguments, self.example = model, arguments, arguments.calls[0]
        self.snapshot = Snapshot(model)
        with self.snapshot.undone():
            self.result = plain(self.call_model(self.example))
            self.expected = leaves_of(self.result)
            #: What the first call assigns.
            self.assigned = self.snapshot.assigned()

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with self.snapshot.undone(watch=False):
            # A tensor that is no buffer would become a constant of the trace, and be written to by all its copies.
            registered = {id(tensor) for tensor in (*self.model.parameters(), *self.model.buffers())}
            for path, tensor in self.snapshot.written().items():
                if id(tensor) not in registered:
                    self.model._buffers["state_" + "".join(c if c.isalnum() else "_" for c in path)] = tensor
            yield

    def examine(self, trace: torch.jit.ScriptModule, *, is_exported: bool, verify: bool) -> Findings:
        """Without `verify`, only the first example is run. An export has its own copy of the weights."""
        self._trace, self._own_state = trace, Snapshot(trace) if is_exported else None
        with warnings.catch_warnings():
            # The model's own were issued while tracing, or are about made-up inputs.
            warnings.simplefilter("ignore")
            fault = missed_branch(self) if verify else None
            doubts = [wrong_at_once(self)]
            if not any(doubts):
                fault = fault or missed_state(self)
            if not fault and not any(doubts):
                doubts = [lost_buffer(self), fixed_size(self)]
        return Findings(fault, [doubt for doubt in doubts if doubt])

    def updates(self, buffer: str) -> bool:
        """Whether the trace has written to its own copy of it. An export does for those that the root assigns."""
        return self._own_state is not None and buffer in self._own_state.written()

    def call_model(self, call: Call) -> Any:
        return self.arguments.call(self.model, copy_of(call))

    def run_model(self, calls: list[Call]) -> list[list[Any]]:
        with self.snapshot.undone():
            return [leaves_of(plain(self.call_model(call))) for call in calls]

    def try_model(self, calls: list[Call]) -> list[list[Any]] | None:
        """For calls that we made up. If the model rejects them, for any reason, the trace need not take them."""
        try:
            return self.run_model(calls)
        except Exception:
            return None

    def miss(self, calls: list[Call], expected: list[list[Any]]) -> str | None:
        """How the trace first departs from these results, on these calls in a row."""
        with self._own_state.undone() if self._own_state else self.snapshot.undone(watch=False):
            for number, (call, wanted) in enumerate(zip(calls, expected, strict=True), start=1):
                try:
                    how = difference(leaves_of(self._trace(*copy_of(call))), wanted)
                except (RuntimeError, torch.jit.Error) as error:
                    how = failure(error)
                if how:
                    return how if len(calls) == 1 else f"in call {number}, {how}"
        return None


def missed_branch(twins: Twins) -> str | None:
    for number, call in enumerate(twins.arguments.calls[1:], start=2):
        if how := twins.miss([call], twins.run_model([call])):
            return (
                f"the trace of example 1 does not agree with the model on example {number} ({how}); "
                f"{KEEP_THE_CODE}, which keep its branches"
            )
    return None


def wrong_at_once(twins: Twins) -> str | None:
    how = twins.miss([twins.example], [twins.expected])
    return how and (
        f"the trace does not agree with the model on the example that it was made from ({how}); the model may draw "
        "random numbers outside PyTorch, write to a tensor that it makes from Python data, or act differently "
        f"while it is traced; {KEEP_THE_CODE}"
    )


def missed_state(twins: Twins) -> str | None:
    if not twins.assigned and not twins.snapshot.written():
        return None
    has_counter = any(type(value) in (int, float) for value in twins.assigned.values())
    # A model that remembers its last input shows that only when the next one differs.
    other = with_other_values(twins.example)
    expected = twins.try_model([other])
    calls = [twins.example, other if expected and not twins.miss([other], expected) else twins.example]
    calls *= (CALLS_IN_A_ROW_WITH_A_COUNTER if has_counter else CALLS_IN_A_ROW) // 2
    expected = twins.try_model(calls)
    how = expected and twins.miss(calls, expected)
    if not how:
        return None
    cause = f"forward assigns {', '.join(list(twins.assigned)[:3])}" if twins.assigned else "it misses some state"
    return (
        f"the trace does not agree with the model on calls in a row ({how}): {cause}, and a trace keeps only "
        f"writes in place to the model's tensors; update a buffer with copy_, or {KEEP_THE_CODE}"
    )


def lost_buffer(twins: Twins) -> str | None:
    """A buffer that drifts slowly, such as a moving average, does not show in a few calls."""
    names = [name for name, x in twins.model.named_buffers() if name in twins.assigned and is_dense_with_values(x)]
    names = [name for name in names if not twins.updates(name)]
    if not names:
        return None
    with twins.snapshot.undone():
        twins.call_model(twins.example)
        first = {name: buffer.clone() for name, buffer in twins.model.named_buffers() if name in names}
        twins.call_model(twins.example)
        second = dict(twins.model.named_buffers())
    for name, buffer in first.items():
        if name in second and not torch.equal(buffer, second[name]):
            return (
                f"forward assigns a new value to the buffer {name} at every call, which a trace cannot do, so the "
                f"result keeps the present one; update it with copy_, or {KEEP_THE_CODE}"
            )
    return None


def fixed_size(twins: Twins) -> str | None:
    misses: list[str] = []

    def accepts(call: Call) -> bool:
        if misses:
            return True
        expected = twins.try_model([call])
        if expected and (how := twins.miss([call], expected)):
            misses.append(f"at {shapes_of(call)} it does not agree with the model ({how})")
        return bool(expected)

    at_other_sizes(twins.example, accepts)
    if not misses:
        return None
    return (
        f"the trace holds something that was computed for inputs of {shapes_of(twins.example)}, such as a size, a "
        f"branch or a cached grid: {misses[0]}; call the result only at the example's sizes, or {KEEP_THE_CODE}"
    )
