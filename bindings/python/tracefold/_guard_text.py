"""Guards in words."""

from __future__ import annotations

from collections.abc import Sequence

from tracefold._terms import OPPOSITES, Attribute, Constant, Formula, Guard, Input, Steps, Term, all_steps

SYMBOLS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "add": "+", "sub": "-", "mul": "*"}
SYMBOLS |= {"truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}


def text_of(term: Term, names: Sequence[str], depth: int = 4) -> str:
    """As a reader of the model would say it."""
    match term:
        case Input():
            return names[term.index]
        case Attribute():
            return term.path
        case Constant():
            return repr(term.value)
    if not isinstance(term, Formula) or not depth:
        return "..."
    parts = [text_of(operand, names, depth - 1) for operand in term.operands]
    if "::" in term.function:
        owner = "tensor" if parts[0] == "..." else parts[0]
        return f"{owner}.{term.function.partition('::')[2].partition('.')[0]}({', '.join(parts[1:])})"
    if term.function not in SYMBOLS:
        return f"{term.function}({', '.join(parts)})"
    text = f" {SYMBOLS[term.function]} ".join(parts)
    return text if depth == 4 else f"({text})"


def assumption_of(guard: Guard, names: Sequence[str]) -> str:
    condition = guard.condition
    if not isinstance(condition, Formula):
        return f"a condition on a tensor's values is {guard.outcome}"
    if not guard.outcome and condition.function in OPPOSITES:
        condition = Formula(OPPOSITES[condition.function], condition.operands)
    elif not guard.outcome:
        return f"not {text_of(condition, names)}"
    return text_of(condition, names).replace("...", "a value from a tensor", int(guard.is_on_values))


def guards_of(steps: Steps, names: Sequence[str]) -> list[tuple[Guard, str]]:
    """Those that a user must know of, once for each line: the model takes calls that they refuse."""
    guards = (step for step in all_steps(steps) if isinstance(step, Guard) and not step.is_models_own)
    by_line: dict[str, Guard] = {}
    for guard in guards:
        is_between_layers = isinstance(guard.condition, Formula) and any(
            map(is_comparison, guard.condition.operands)
        )
        if not is_between_layers and (guard.place.line not in by_line or guard.is_on_values):
            by_line[guard.place.line] = guard
    return [(guard, assumption_of(guard, names)) for guard in by_line.values()]


def is_comparison(term: Term) -> bool:
    return isinstance(term, Formula) and term.function in OPPOSITES
