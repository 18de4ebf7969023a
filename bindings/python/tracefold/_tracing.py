"""Tracing an nn.Module, and finding where the trace stops being the model.

A trace records the ops of one call. Whatever Python computed on the way is a constant in it, and whatever Python
assigned is lost. So the trace and the model run side by side: on the examples, at other sizes, and call after call.
"""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch.jit import _trace  # Newer versions of PyTorch have `trace` only here.

from tracefold._agreement import difference, failure, leaves_of
from tracefold._calls import Call, at_other_sizes, copy_of, shapes_of, with_other_values
from tracefold._native import Error, VerificationError
from tracefold._snapshot import Snapshot, is_dense_with_values

KEEP_THE_CODE = "pass the model through torch.export.export or torch.jit.script"
CALLS_IN_A_ROW = 4
# A counter may show in the results only once it reaches some limit.
CALLS_IN_A_ROW_WITH_A_COUNTER = 16


def trace(model: torch.nn.Module, calls: list[Call], *, verify: bool) -> tuple[torch.jit.ScriptModule, list[str]]:
    """Returns the trace, and warnings. Without `verify`, nothing is refused, and only the first example is run."""
    if model.training:
        raise Error("the module is in training mode; call eval() on it first")
    if not calls:
        raise Error("an nn.Module is traced, which needs example_inputs")
    twins = Twins(model, calls[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The model's own were issued while tracing, or are about made-up inputs.
        fault = missed_branch(twins, calls) if verify else None
        doubt = wrong_at_once(twins)
        if not doubt:
            fault = fault or missed_state(twins)
        if fault and verify:
            raise VerificationError(fault)
        found = [fault, doubt] if fault or doubt else [lost_buffer(twins), fixed_size(twins)]
    return twins.trace, [sentence for sentence in found if sentence]


class Twins:
    """A model and its trace, which share their weights. Every run starts from the model's first state."""

    def __init__(self, model: torch.nn.Module, example: Call) -> None:
        self.model, self.example = model, example
        self.snapshot = Snapshot(model)
        with self.snapshot.undone():
            self.expected = leaves_of(model(*copy_of(example)))
            #: What the first call assigns.
            self.assigned = self.snapshot.assigned()
        with self.snapshot.undone(watch=False):
            # A tensor that is no buffer would become a constant of the trace, and be written to by all its copies.
            registered = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
            for path, tensor in self.snapshot.written().items():
                if id(tensor) not in registered:
                    model._buffers["state_" + "".join(c if c.isalnum() else "_" for c in path)] = tensor
            self.trace = _trace.trace(model, copy_of(example), strict=False, check_trace=False)

    def run_model(self, calls: list[Call]) -> list[list[Any]]:
        with self.snapshot.undone():
            return [leaves_of(self.model(*copy_of(call))) for call in calls]

    def try_model(self, calls: list[Call]) -> list[list[Any]] | None:
        """For calls that we made up. If the model rejects them, for any reason, the trace need not take them."""
        try:
            return self.run_model(calls)
        except Exception:
            return None

    def miss(self, calls: list[Call], expected: list[list[Any]]) -> str | None:
        """How the trace first departs from these results, on these calls in a row."""
        with self.snapshot.undone(watch=False):
            for number, (call, wanted) in enumerate(zip(calls, expected, strict=True), start=1):
                try:
                    how = difference(leaves_of(self.trace(*copy_of(call))), wanted)
                except (RuntimeError, torch.jit.Error) as error:
                    how = failure(error)
                if how:
                    return how if len(calls) == 1 else f"in call {number}, {how}"
        return None


def missed_branch(twins: Twins, calls: list[Call]) -> str | None:
    for number, call in enumerate(calls[1:], start=2):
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
    if not names:
        return None
    with twins.snapshot.undone():
        twins.model(*copy_of(twins.example))
        first = {name: buffer.clone() for name, buffer in twins.model.named_buffers() if name in names}
        twins.model(*copy_of(twins.example))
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
