"""Turns recorded steps into a graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import torch

from tracefold._guard_text import assumption_of
from tracefold._native import Emitter, Error, Value
from tracefold._private import tree_unflatten
from tracefold._recorder import USE_COMPILE
from tracefold._signature import emit_result
from tracefold._terms import (
    Attribute,
    Block,
    Cond,
    Constant,
    Fork,
    Formula,
    Guard,
    Input,
    Op,
    Operand,
    Place,
    Python,
    Read,
    Return,
    Script,
    Step,
    Steps,
    Term,
    While,
    ends_of,
)

REMEDY = f"add a call like this one to the examples, or {USE_COMPILE}"


class Scope:
    """The values of the terms in one block of the graph, and in those around it."""

    def __init__(self, emitter: Emitter, values: ChainMap[Term, Value], names: Sequence[str]) -> None:
        self._emitter, self._values, self._names = emitter, values, names

    @staticmethod
    def of_inputs(emitter: Emitter, inputs: Sequence[tuple[str, Value | None]]) -> Scope:
        values: dict[Term, Value] = {
            Input(index): value for index, (_, value) in enumerate(inputs) if value is not None
        }
        return Scope(emitter, ChainMap(values), [name for name, _ in inputs])

    def emit(self, steps: Steps) -> Value:
        """They end in a Return or a Fork. Returns the model's result."""
        *others, last = steps
        for step in others:
            self._emit(step)
        if isinstance(last, Return):
            return self._return(last)
        assert isinstance(last, Fork)
        kinds = {str(end.type): end.type for end in ends_of(steps)}
        if len(kinds) > 1:
            raise Error(
                f"the examples give results of different types, from {last.guard.place.line} on; {USE_COMPILE}"
            )
        ways = (last.if_held, last.otherwise) if last.guard.outcome else (last.otherwise, last.if_held)
        fills = [lambda inner, way=way: [self._inside(inner).emit(way)] for way in ways]
        return self._emitter.branch(self._value(last.guard.condition), list(kinds.values()), *fills)[0]

    def _inside(self, emitter: Emitter) -> Scope:
        return Scope(emitter, self._values.new_child(), self._names)

    def _value(self, term: Term) -> Value:
        if isinstance(term, Constant):
            return self._emitter.constant(term.value)
        if term not in self._values:
            if isinstance(term, Attribute):
                self._values[term] = self._emitter.attribute(term.path, term.first, term.is_assigned)
            else:
                assert isinstance(term, Formula)
                self._values[term] = self._emitter.compute(term.function, list(map(self._value, term.operands)))
        return self._values[term]

    def _operand(self, operand: Operand) -> Any:
        """What is no tensor gets its type from the parameter that it is for."""
        if isinstance(operand, tuple):
            return list(map(self._operand, operand))
        return operand.value if isinstance(operand, Constant) else self._value(operand)

    def _define(self, terms: Operand, value: Value) -> None:
        if not isinstance(terms, tuple):
            self._values[terms] = value
            return
        for term, part in zip(terms, self._emitter.unpack(value, len(terms)), strict=True):
            self._define(term, part)

    def _define_all(self, terms: Sequence[Operand], values: Sequence[Value]) -> None:
        for term, value in zip(terms, values, strict=True):
            self._define(term, value)

    def _at(self, place: Place, op: str) -> Emitter:
        return self._emitter.at(place.module, "" if place.is_leaf and place.module else op, place.line)

    def _emit(self, step: Step) -> None:
        match step:
            case Op():
                emitter = self._at(step.place, step.name.partition("::")[2].partition(".")[0])
                named = {name: self._operand(operand) for name, operand in step.operands}
                self._define_all(step.results, emitter.call(step.name, named, step.input_type, step.result_dtype))
            case Guard():
                remedy = "the model itself refuses such a call" if step.is_models_own else REMEDY
                where = f"{assumption_of(step, self._names)} (at {step.place.line})"
                self._emitter.assume(self._value(step.condition), step.outcome, where, remedy)
            case Read():
                for size in step.sizes:
                    self._value(size)
            case Cond():
                ways = [lambda inner, block=block: self._inside(inner)._block(block, []) for block in step.branches]
                kinds = [torch.TensorType.get()] * len(step.results)
                self._define_all(step.results, self._emitter.branch(self._value(step.condition), kinds, *ways))
            case While():
                condition, *carried = map(self._value, (step.condition, *step.carried))
                results = self._emitter.loop(
                    condition, carried, lambda inner, inputs: self._inside(inner)._block(step.body, inputs)
                )
                self._define_all(step.results, results)
            case Script():
                operands = list(map(self._operand, step.operands))
                self._define(step.result, self._emitter.call_script(step.function, step.place.module, operands))
            case Python():
                emitter, operands = self._at(step.place, step.name), list(map(self._value, step.operands))
                self._define_all(
                    step.results, emitter.call_python(step.name, step.function, operands, len(step.results))
                )

    def _block(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        self._define_all(block.inputs, inputs)
        for step in block.steps:
            self._emit(step)
        return list(map(self._value, block.outputs))

    def _return(self, step: Return) -> Value:
        leaves = list(map(self._value, step.leaves))
        assigned = [(self._value(attribute), self._value(term)) for attribute, term in step.assignments]
        for attribute, value in assigned:
            self._emitter.assign(attribute, value)
        return emit_result(self._emitter, tree_unflatten(leaves, step.structure))
