"""One sample, in one host, by one route, against PyTorch."""

from __future__ import annotations

import enum
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.jit import _trace

import tracefold
from op_suite.hosts import Host
from op_suite.subjects import Sample, seed_everything

ROUTES: dict[str, Callable[[Host, tuple[torch.Tensor, ...]], Any]] = {
    "recorded": lambda host, _: host,
    "traced": lambda host, inputs: _trace.trace(host, inputs, check_trace=False),
    "exported": lambda host, inputs: torch.export.export(host, inputs),
    "decomposed": lambda host, inputs: torch.export.export(host, inputs).run_decompositions(),
}
TOLERANCE = 1e-3
# Sums that cancel leave noise in proportion to their terms, and the samples' terms are not much smaller than this.
LEAST_SCALE = 0.1


class Verdict(enum.Enum):
    RIGHT = "right"
    SKIPPED = "skipped"  # PyTorch itself cannot run or capture it.
    REFUSED = "refused"  # With a tracefold.Error, or by a guard.
    FALLBACK = "fallback"  # Right, but on the reference interpreter.
    WRONG = "wrong"
    CRASHED = "crashed"  # Or hung.


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    reason: str = ""


@dataclass(frozen=True)
class Reference:
    """What a call gives in eager mode, and in PyTorch's own run of the captured model. Either one is right."""

    inputs: list[torch.Tensor]
    eager: list[Any]
    captured: list[Any]


@dataclass(frozen=True)
class Trial:
    label: str
    host_class: type[Host]
    route: str
    samples: tuple[Sample, Sample]
    has_defined_values: bool

    def prepare(self) -> tuple[Any, list[Reference]]:
        """PyTorch's part: the captured model, and what it should give."""
        seed_everything(0)
        host = self.host_class(self.samples[0]).eval()
        example, other = (host.inputs_for(sample) for sample in self.samples)
        captured = ROUTES[self.route](host, tuple(map(copy_of, example)))
        module = captured if isinstance(captured, torch.nn.Module) else captured.module()
        references = [Reference(example, results_of(host, example), results_of(module, example))]
        try:
            return captured, [*references, Reference(other, results_of(host, other), results_of(module, other))]
        except Exception:  # The other values need not suit the first sample's constants.
            return captured, references

    def judge(self, captured: Any, references: list[Reference], config: Path | None) -> Outcome:
        example = tuple(map(copy_of, references[0].inputs))
        try:
            fast = tracefold.optimize(captured, example, config=config, verify=False)
        except Exception as error:
            # tracefold reads a program from its archive, which PyTorch cannot always write.
            if not isinstance(captured, torch.nn.Module) and not can_be_saved(captured):
                return Outcome(Verdict.SKIPPED, cause_of(error))
            return Outcome(
                Verdict.REFUSED if isinstance(error, tracefold.Error) else Verdict.CRASHED, cause_of(error)
            )
        for number, reference in enumerate(references, start=1):
            try:
                actual = results_of(fast, reference.inputs)
            except Exception as error:
                is_guard = number > 1 and tracefold._native.ASSUMPTION in str(error)
                return Outcome(
                    Verdict.REFUSED if is_guard else Verdict.WRONG, f"call {number} raises {cause_of(error)}"
                )
            miss = self.difference(actual, reference.eager)
            if miss and self.difference(actual, reference.captured):
                return Outcome(Verdict.WRONG, f"call {number}: {miss}")
        fallbacks = tracefold.counters(fast)["fallbacks"]
        return Outcome(Verdict.FALLBACK, f"{fallbacks} of its calls") if fallbacks else Outcome(Verdict.RIGHT)

    def difference(self, actual: list[Any], expected: list[Any]) -> str | None:
        if (got := list(map(kind_of, actual))) != (wanted := list(map(kind_of, expected))):
            return f"gives {got}, not {wanted}"
        for number, pair in enumerate(zip(actual, expected, strict=True) if self.has_defined_values else []):
            try:
                assert_close(*(tensor.to_dense() for tensor in pair))
            except AssertionError as error:
                return f"result {number}: {' '.join(str(error).split())}"
        return None


def results_of(module: Callable[..., Any], inputs: list[torch.Tensor]) -> list[Any]:
    """The outputs, then the inputs, which the call may have written to."""
    copies = list(map(copy_of, inputs))
    seed_everything(42)  # OpInfo's wrappers of random ops set this seed, which a captured model does not.
    with torch.jit.optimized_execution(False):
        return [*module(*copies), *copies]


def copy_of(x: torch.Tensor) -> torch.Tensor:
    """With the same strides, unless elements overlap."""
    if x.layout == torch.strided and all(x.stride()):
        return x.new_empty_strided(x.shape, x.stride()).copy_(x)
    return x.clone()


def kind_of(x: Any) -> str:
    return f"{x.layout} {x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else type(x).__name__


def assert_close(actual: torch.Tensor, expected: torch.Tensor) -> None:
    if not (expected.is_floating_point() or expected.is_complex()):
        torch.testing.assert_close(actual, expected)
        return
    actual, expected = (x.to(torch.complex128 if x.is_complex() else torch.float64) for x in (actual, expected))
    scale = max(LEAST_SCALE, float(expected[expected.isfinite()].abs().median().nan_to_num()))
    torch.testing.assert_close(actual, expected, rtol=TOLERANCE, atol=TOLERANCE * scale, equal_nan=True)


def can_be_saved(program: Any) -> bool:
    try:
        torch.export.save(program, io.BytesIO())
    except Exception:
        return False
    return True


def cause_of(error: Exception) -> str:
    """The TorchScript interpreter puts the cause last, after its tracebacks. Others put it first."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1] if 'TorchScript interpreter' in lines[0] else lines[0]}"
