"""Records the ATen ops of a call, with the symbolic numbers among their arguments.

PyTorch's Python functions take plain numbers. So each symbolic one is passed as a marker, a number that no model
uses, and is given its value again when the op that the function calls arrives at the dispatcher.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from tracefold import _numbers
from tracefold._numbers import Number, is_symbolic, value_of
from tracefold._private import DispatchMode, bits_of, is_transformed, schema_of, whole_ops, written_arguments
from tracefold._recorder import Known, Level, Recorder
from tracefold._terms import Constant, Formula, Op, Operand, Read

FIRST_MARKER = 3_141_592_653_589_000
READERS = {bool: "aten::Bool.Tensor", int: "aten::Int.Tensor", float: "aten::Float.Tensor"}
READ_ONLY_THEIR_FIRST = {"to", "type_as", "expand_as", "view_as", "reshape_as"}


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        parts = [mapped(function, part) for part in value]
        if all(a is b for a, b in zip(parts, value, strict=True)):
            return value  # It may be a named tuple.
        return tuple(parts) if isinstance(value, tuple) else parts
    if isinstance(value, dict):
        return {key: mapped(function, part) for key, part in value.items()}
    return function(value)


def flat(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(lambda leaf: found.append(leaf) or leaf, value)  # type: ignore[func-returns-value]
    return found


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in flat(value) if isinstance(leaf, torch.Tensor)]


class Markers:
    """Those of one call of a function."""

    def __init__(self) -> None:
        self.numbers: dict[int | float, Number] = {}
        self.unseen: set[int | float] = set()
        self.ops = 0

    def hide(self, value: Any) -> Any:
        if not is_symbolic(value):
            return value
        if isinstance(value.value, bool) or not value.recorder.is_free(value):
            return value.pinned()
        marker = type(value.value)(FIRST_MARKER + len(self.numbers))
        self.numbers[marker] = value
        self.unseen.add(marker)
        return marker

    def reveal(self, value: Any) -> Any:
        if type(value) in (int, float) and value in self.numbers:
            self.unseen.discard(value)
            return self.numbers[value]
        return value


class Ops(DispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self._markers: Markers | None = None
        self._is_in_function = False

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls a function of PyTorch's that looks at its tensors only through ops."""
        for tensor in filter(is_transformed, tensors_in((args, kwargs))):
            self.recorder.known(tensor)  # It refuses. The ops would come with this call's sizes in them.
        outer = self._markers, self._is_in_function
        self._markers, self._is_in_function = (markers := Markers()), True
        try:
            with whole_ops():
                try:
                    result = markers.reveal(function(*mapped(markers.hide, args), **mapped(markers.hide, kwargs)))
                    if not markers.unseen:
                        return result
                except Exception:
                    if markers.ops or not markers.numbers:
                        raise
                if markers.ops:
                    self.recorder.refuse(f"{function.__name__} uses a size or a value that cannot be followed")
                self._markers = None  # The function wants the numbers themselves.
                return function(*mapped(_numbers.plain, args), **mapped(_numbers.plain, kwargs))
        finally:
            self._markers, self._is_in_function = outer

    def item(self, tensor: torch.Tensor, value: Any) -> Any:
        recorder = self.recorder
        if not (level := recorder.level_of(tensor)):
            return value
        if type(value) not in READERS:
            recorder.refuse("Python reads a complex number from a tensor")
        result = recorder.new_result()
        recorder.add(Op(READERS[type(value)], (("a", recorder.term(tensor)),), (result,), recorder.place()))
        return _numbers.make(recorder, result, value, level)

    def __torch_dispatch__(self, op: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        with self.unseen():
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        recorder, markers, schema = self.recorder, self._markers, schema_of(op)
        if schema.name in ("aten::item", "aten::_local_scalar_dense"):
            number = self.item(args[0], op(*args))
            return markers.hide(number) if markers else _numbers.plain(number)
        if schema.name == "aten::lift_fresh":
            return self._lift(args[0])
        if schema.name.startswith("profiler::"):
            return op(*args, **kwargs)
        given = dict(zip((parameter.name for parameter in schema.arguments), args, strict=False), **kwargs)
        given = mapped(self._reveal, given)
        if not self._is_in_function and schema.name != "aten::detach":  # Compiled code may have read any size.
            for tensor in tensors_in(given):
                recorder.pin_sizes(tensor)
        if markers:
            markers.ops += 1
        return self._record(op, given, len(args))

    def _reveal(self, value: Any) -> Any:
        if isinstance(value, torch.SymInt | torch.SymFloat):
            return value.node.number
        return self._markers.reveal(value) if self._markers else value

    def _lift(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor that was made of Python's data is new at every call."""
        if self._markers:
            self._markers.ops += 1
        digest = hashlib.sha256(bytes(bits_of(tensor).cpu().untyped_storage())).digest()
        data = Constant((tensor.device, tensor.dtype, tensor.shape, digest), tensor.clone())
        result = self.recorder.define(tensor, Level.NOTHING)
        self.recorder.add(Op("aten::clone", (("self", data),), (result,), self.recorder.place()))
        return tensor

    def _record(self, op: Any, given: dict[str, Any], positional: int) -> Any:
        recorder, schema = self.recorder, schema_of(op)
        operands = tuple((name, recorder.operand(value)) for name, value in given.items())
        tensors, level = tensors_in(given), self._level_of(op, given)
        values = list(mapped(value_of, given).items())
        args, kwargs = [value for _, value in values[:positional]], dict(values[positional:])
        written = tensors_in(written_arguments(op, args, kwargs))
        reshapes = torch.Tag.inplace_view in op.tags or any(parameter.is_out for parameter in schema.arguments)
        for tensor in written:
            recorder.setting.before_write(tensor)
            recorder.note_write(tensor, level)
            if reshapes:
                term = recorder.term(tensor)
                sizes = (
                    Formula("aten::size.int", (term, Constant.of(axis))) for axis in range(recorder.rank(tensor))
                )
                recorder.add(Read((*sizes, Formula("aten::numel", (term,)))))
        first = (tensors[0].dtype, tensors[0].dim()) if tensors else None
        ranks = frozenset().union(*(recorder.known(tensor).ranks for tensor in tensors))
        returned = self._run(op, args, kwargs)

        def own(value: Any) -> Any:
            """An op such as `contiguous` returns its operand in this call, and a copy in another."""
            is_operand = any(value is x for x in tensors) and not any(value is x for x in written)
            return value.detach() if is_operand else value

        def define(value: Any) -> Operand:
            if isinstance(value, list | tuple):
                return tuple(map(define, value))
            result = recorder.new_result()
            if isinstance(value, torch.Tensor) and (reshapes or not any(value is x for x in written)):
                squeezes = {(result, value.dim())} if schema.name.startswith("aten::squeeze") and level else set()
                recorder.bind(
                    value, Known(result, max(level, Level.SIZES) if reshapes else level, None, ranks | squeezes)
                )
            elif type(value) in READERS and level:
                numbers.append(_numbers.make(recorder, result, value, level))
            return result

        numbers: list[Number] = []
        returned = mapped(own, returned)
        parts = [returned] if len(schema.returns) == 1 else list(returned or ())
        name = f"{schema.name}.{schema.overload_name}".removesuffix(".")
        step = Op(name, operands, tuple(map(define, parts)), recorder.place(), first, writes=bool(written))
        step = replace(step, is_on_values=level is Level.VALUES)
        self._guard_count(schema.name, given, returned)
        recorder.add(replace(step, result_dtype=returned.dtype) if isinstance(returned, torch.Tensor) else step)
        outcomes = [number.pinned() for number in numbers]
        return outcomes[0] if isinstance(returned, bool) and outcomes else returned

    def _run(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        try:
            if self.recorder.setting.reversed_sites and schema_of(op).name == "aten::index":
                # The example does not fit this way through the model, but only the steps are wanted.
                args = [args[0], [x * 0 if x is not None and x.dtype == torch.long else x for x in args[1]]]
            return op(*args, **kwargs)
        except Exception as error:
            self.recorder.failed_op = error
            raise

    def _level_of(self, op: Any, given: dict[str, Any]) -> Level:
        name = schema_of(op).name.partition("::")[2]
        if torch.Tag.nondeterministic_seeded in op.tags or op.namespace != "aten":
            return Level.VALUES
        levels = list(map(self.recorder.level_of, flat(given)))
        # Those that take nothing but a shape or a dtype from a tensor.
        first_unread = 0 if name.startswith("new_") or name.endswith("_like") else 1
        if first_unread == 0 or name in READ_ONLY_THEIR_FIRST:
            for place, value in enumerate(flat(given)[first_unread:], start=first_unread):
                levels[place] = (
                    min(levels[place], Level.SIZES) if isinstance(value, torch.Tensor) else levels[place]
                )
        return max(levels, default=Level.NOTHING)

    def _guard_count(self, name: str, given: dict[str, Any], pieces: Any) -> None:
        """The graph checks the number of pieces in any case. A guard can name the line."""
        if name not in ("aten::unbind", "aten::split", "aten::chunk") or not pieces:
            return
        size = self.recorder.size(given["self"], value_of(given.get("dim", 0)))
        length = -(-size // given["chunks"]) if name == "aten::chunk" else given.get("split_size", 1)
        if value_of(size) > 0:
            _numbers.plain(size if name == "aten::unbind" else -(-size // length))
