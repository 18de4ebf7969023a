"""Recording an nn.Module: by a trace, which is quick, or else by torch.export, which can hold more."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.jit import _trace  # Newer versions of PyTorch have `trace` only here.
from torch.utils._pytree import tree_leaves

from tracefold._calls import copy_of
from tracefold._examples import Arguments
from tracefold._flat import USE_COMPILE, Flattening, tensors_of
from tracefold._native import Error, VerificationError
from tracefold._programs import export_at_any_size, read_program
from tracefold._tracing import Findings, Twins
from tracefold._warnings import cause_of


def record(
    model: torch.nn.Module, arguments: Arguments, *, verify: bool
) -> tuple[torch.jit.ScriptModule, list[str]]:
    """Returns the module, and warnings. Without `verify`, one that disagrees with the model is not refused."""
    if model.training:
        raise Error("the module is in training mode; call eval() on it first")
    if not arguments.calls:
        raise Error("an nn.Module is traced, which needs example_inputs or example_kwargs")
    twins = Twins(model, arguments)
    imperfect: list[tuple[torch.jit.ScriptModule, Findings]] = []
    failures: dict[str, Exception] = {}
    for way, make in (("torch.jit.trace", traced), ("torch.export", exported)):
        try:
            module = make(twins)
        except Exception as error:
            if isinstance(error, Error) and make is traced:  # It is about the arguments or the results.
                raise
            failures[way] = error
            continue
        findings = twins.examine(module, is_exported=make is exported, verify=verify)
        if not findings.sentences():
            return module, []
        imperfect.append((module, findings))

    if not imperfect:
        causes = "".join(f"\n  {way}: {cause_of(error)}" for way, error in failures.items())
        raise Error(
            f"cannot capture the model as one graph.{causes}\nOptimize its submodules, or {USE_COMPILE}, "
            "which leaves such code to Python"
        ) from failures["torch.export"]
    module, findings = imperfect[0]
    if findings.fault and verify:
        raise VerificationError(findings.fault) from failures.get("torch.export")
    return module, findings.sentences()


def traced(twins: Twins) -> torch.jit.ScriptModule:
    def trace(module: torch.nn.Module, call: tuple[object, ...]) -> torch.jit.ScriptModule:
        with twins.tracing():
            return _trace.trace(module, copy_of(call), strict=False, check_trace=False)

    # Traced by itself, a model keeps its other exported methods. What else stops that also stops the second trace.
    if not twins.arguments.keywords and all(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(twins.example)):
        with contextlib.suppress(RuntimeError):
            return trace(twins.model, twins.example)
    flattening = Flattening(twins.model, twins.arguments)
    has_values = not all(isinstance(leaf, torch.Tensor | None) for leaf in twins.expected)
    with refusing_conversions() if has_values else contextlib.nullcontext():
        recording = trace(flattening.module(), tensors_of(twins.example))
    return flattening.restore(recording, twins.result)


@contextlib.contextmanager
def refusing_conversions() -> Iterator[None]:
    """A number or a string among the results may follow from `item()`, and would then stay the example's."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("ignore")  # The model issued its own when it first ran.
        warnings.filterwarnings("always", "Converting a tensor to a", torch.jit.TracerWarning)
        yield
    if seen:
        place = f"{Path(seen[0].filename).name}:{seen[0].lineno}"
        raise RuntimeError(f"the results may depend on a value that Python reads from a tensor (at {place})")


def exported(twins: Twins) -> torch.jit.ScriptModule:
    flattening = Flattening(twins.model, twins.arguments)
    with twins.tracing():
        program = export_at_any_size(flattening.module(), tensors_of(copy_of(twins.example)))
    return flattening.restore(read_program(program), twins.result)
