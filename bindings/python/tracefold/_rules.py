"""Rules written as two functions of tensors."""

from __future__ import annotations

import contextlib
import json
import re
import warnings
from collections.abc import Callable, Mapping

import torch

from tracefold import _native
from tracefold._calls import Call, copy_of
from tracefold._native import Error, VerificationError, difference
from tracefold._progress import show_progress
from tracefold._rule_text import model_of, text_of
from tracefold._warnings import cause_of

Side = Callable[..., torch.Tensor]
# An axis and its size in the example. Tensors that have both in common are resized together.
Axis = tuple[int, int]


def rule(name: str, pattern: Side, replacement: Side, *example_inputs: torch.Tensor) -> dict[str, str]:
    """Returns an entry for a config's `passes`, which replaces what `pattern` computes by `replacement`.

    Both must give the same tensor on the examples. The rule is for the examples' dtypes. Their ranks and sizes
    stay free, except where the two functions are seen to disagree at others.
    """
    if not example_inputs or not all(isinstance(x, torch.Tensor) for x in example_inputs):
        raise TypeError("a rule needs an example tensor for each argument of its functions")
    try:
        with warnings.catch_warnings(), torch.no_grad(), torch.random.fork_rng([]):
            warnings.simplefilter("ignore")  # They are about made-up inputs, or about what `_holds_for` checks.
            sides = Sides(pattern, replacement, example_inputs)
            # Nothing proves the sizes of a function's own arguments, so it is tried without them.
            any_shapes = [["..."] for _ in example_inputs]
            require_match(sides.entry(name, any_shapes), model_of(pattern, example_inputs), example_inputs)
            return sides.entry(name, sides.shapes())
    except Error as error:
        raise type(error)(f"the rule {name}: {str(error).removeprefix(f'{name}: ')}") from error.__cause__


def require_match(entry: dict[str, str], pattern: _native.Model, call: Call) -> None:
    """Runs the rule on its own pattern, so that what is wrong with its text shows now."""
    manager = _native.PassManager(json.dumps({"target": "portable", "passes": [entry]}), show_progress)
    report = json.loads(manager.run(pattern, [call], True, None)[1])["passes"][-1]
    if not report["rewrites"]:
        reason = report["declined"][0]["reason"] if report["declined"] else "it is not found there"
        raise Error(f"it does not apply to its own pattern: {reason}")


class Sides:
    def __init__(self, pattern: Side, replacement: Side, call: Call) -> None:
        self._functions, self._call = (pattern, replacement), call
        expected, actual = self._run(pattern, "pattern"), self._run(replacement, "replacement")
        if how := difference(expected, actual):
            raise VerificationError(f"the replacement disagrees with the pattern on the examples: {how}")
        self._texts = [text_of(function, call) for function in self._functions]

    def entry(self, name: str, shapes: list[list[str]]) -> dict[str, str]:
        before, after = self._texts
        inputs = [f"%x{number}" for number in range(len(self._call))]
        typed = [
            f"{x}: {dtype}[{', '.join(shape)}]"
            for x, dtype, shape in zip(inputs, before.dtypes, shapes, strict=True)
        ]
        read = [x for x in inputs if re.search(rf"{x}\b", after.body)]
        return {
            "name": name,
            "pattern": f"graph({', '.join(typed)}) {before.body}",
            "replacement": f"graph({', '.join(read)}) {after.body}",
        }

    def _run(self, function: Side, side: str) -> torch.Tensor:
        try:
            result = function(*copy_of(self._call))
        except Exception as error:
            raise Error(f"the {side} fails on the examples: {cause_of(error)}") from error
        if not isinstance(result, torch.Tensor):
            raise Error(f"the {side} must return one tensor, not {type(result).__name__}")
        return result

    def _holds_for(self, call: Call) -> bool | None:
        """Whether both sides keep their text, and agree. None if the pattern rejects the call, for any reason."""
        pattern, replacement = self._functions
        outcome = None
        with contextlib.suppress(Exception):
            expected, outcome = pattern(*copy_of(call)), False
            agrees = not difference(expected, replacement(*copy_of(call)))
            outcome = agrees and [text_of(function, call) for function in self._functions] == self._texts
        return outcome

    def shapes(self) -> list[list[str]]:
        """Those for which the rule was seen to hold, as graph text spells them."""
        fixed = self._fixed_axes()
        shapes = [
            [str(size) if (axis, size) in fixed else "?" for axis, size in enumerate(x.shape)] for x in self._call
        ]
        # The ranks of all inputs may be free together, or that of the first beside weights.
        for count in dict.fromkeys((len(shapes), 1)):
            free, rest = self._call[:count], self._call[count:]
            if not self._holds_for((*(torch.stack([x, x.flatten().roll(1).view_as(x)]) for x in free), *rest)):
                continue
            while all(x.dim() > 1 and len(x) and shape[0] == "?" for x, shape in zip(free, shapes, strict=False)):
                free = tuple(x[0] for x in free)
                if not self._holds_for((*free, *rest)):
                    break
                shapes[:count] = [shape[1:] for shape in shapes[:count]]
            shapes[:count] = [["...", *shape] for shape in shapes[:count]]
            break
        return shapes

    def _fixed_axes(self) -> set[Axis]:
        """Axes of one size may be free only together, as the inner ones of a matrix product are."""
        axes = {axis for x in self._call for axis in enumerate(x.shape) if axis[1] > 0}
        fixed: set[Axis] = set()
        for axis in sorted(axes):
            size = axis[1]
            for group in ([axis], [other for other in axes if other[1] == size]):
                outcomes = {
                    self._holds_for(resized(self._call, dict.fromkeys(group, n))) for n in (size + 1, 2 * size)
                }
                if False in outcomes:
                    fixed.add(axis)
                if outcomes != {None}:
                    break
        return fixed


def resized(call: Call, sizes: Mapping[Axis, int]) -> Call:
    """Elements are repeated or cut off, and keep their order, so that indices and masks stay valid."""

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        for axis, old in enumerate(tensor.shape if tensor.numel() else ()):
            if (axis, old) in sizes:
                places = torch.arange(new := sizes[axis, old], device=tensor.device)
                tensor = tensor.index_select(axis, places * min(old, new) // new)
        return tensor

    return tuple(map(resize, call))
