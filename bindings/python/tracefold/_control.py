"""Records the calls that hold code of their own: `cond`, `while_loop`, other higher-order ops, and TorchScript."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tracefold import _flex, _numbers, _scans
from tracefold._numbers import is_symbolic, value_of
from tracefold._ops import Ops, mapped, tensors_in
from tracefold._private import tree_flatten, tree_unflatten, without_dispatch_modes, without_top_mode
from tracefold._recorder import Level
from tracefold._terms import Block, Cond, Operand, Place, Python, Script, Term, While
from tracefold._warnings import cause_of

Run = Callable[..., Any]  # Calls a function of the model's under the recorder.

SCRIPT_ALL = "script the whole model, or none of it"


def call_higher_order(ops: Ops, run: Run, op: Any, *args: Any, **kwargs: Any) -> Any:
    recorder, name = ops.recorder, op.name()
    try:
        if name not in HANDLERS:
            recorder.refuse(f"the higher-order op {name} is not supported")
        return HANDLERS[name](ops, run, *args, **kwargs)
    except Exception as error:
        if error is not recorder.refusal or not recorder.setting.may_stay_in_python:
            raise
    recorder.refusal = recorder.failed_op = None
    return call_in_python(ops, name, op, args, kwargs)


def truth_of(ops: Ops, condition: Any) -> tuple[Term, bool]:
    if isinstance(condition, Tensor):
        with ops.unseen():
            value = bool(condition)
        condition = ops.item(condition, value)
    return ops.recorder.term(condition), bool(value_of(condition))


def run_part(ops: Ops, run: Run, what: str, function: Any, operands: Sequence[Any]) -> tuple[list[Tensor], Any]:
    """It runs on the example even where the model would not run it."""
    try:
        leaves, structure = tree_flatten(run(function, *operands))
    except Exception as error:
        if error is ops.recorder.refusal:
            raise
        ops.recorder.refuse(f"{what} fails on the example: {cause_of(error)}")
    if not all(isinstance(leaf, Tensor) for leaf in leaves):
        ops.recorder.refuse(f"{what} returns something other than tensors")
    return leaves, structure


def renamed(ops: Ops, tensors: Sequence[Tensor]) -> tuple[list[Tensor], Any]:
    with ops.unseen():
        aliases = [tensor.detach() for tensor in tensors]
    return aliases, tuple(map(ops.recorder.define, aliases))


def cond(ops: Ops, run: Run, condition: Any, if_true: Any, if_false: Any, operands: Sequence[Any] = ()) -> Any:
    recorder, blocks, outcomes = ops.recorder, [], []
    term, is_true = truth_of(ops, condition)
    for branch in (if_true, if_false):
        with recorder.block() as steps:
            outcomes.append(run_part(ops, run, "a branch of cond", branch, operands))
        blocks.append(Block((), tuple(steps), tuple(map(recorder.term, outcomes[-1][0]))))
    if len({tuple((x.dtype, x.dim()) for x in leaves) for leaves, _ in outcomes}) > 1:
        recorder.refuse("the branches of cond return tensors of different dtypes or ranks")
    leaves, structure = outcomes[0 if is_true else 1]
    aliases, results = renamed(ops, leaves)
    recorder.add(Cond(term, (blocks[0], blocks[1]), results))
    return tree_unflatten(aliases, structure)


def while_loop(
    ops: Ops, run: Run, goes_on: Any, body: Any, carried: Sequence[Any], others: Sequence[Any] = ()
) -> Any:
    recorder = ops.recorder
    if not all(isinstance(value, Tensor) for value in carried):
        recorder.refuse("while_loop carries a plain number", "carry it in a tensor")

    def truth_for(state: Sequence[Any]) -> Term:
        with recorder.comparing_lazily():
            return truth_of(ops, run(goes_on, *state, *others))[0]

    condition = truth_for(carried)
    inputs, placeholders = renamed(ops, carried)
    with recorder.block() as steps:
        outputs, _ = run_part(ops, run, "the body of while_loop", body, [*inputs, *others])
        again = truth_for(outputs)
    block = Block(placeholders, tuple(steps), (again, *map(recorder.term, outputs)))
    with recorder.block(), ops.unseen(), recorder.closed():
        state = carried
        while goes_on(*state, *others):
            state = tree_flatten(body(*state, *others))[0]
    aliases, results = renamed(ops, state)
    recorder.add(While(condition, tuple(map(recorder.term, carried)), block, results))
    return tuple(aliases)


def scan(function: Any, ops: Ops, run: Run, *args: Any, **kwargs: Any) -> Any:
    def loop(goes_on: Any, body: Any, carried: Sequence[Tensor]) -> Any:
        with without_top_mode():
            return while_loop(ops, run, goes_on, body, carried)

    return run(function, loop, *args, **kwargs)


def flex_attention(ops: Ops, run: Run, *args: Any) -> Any:
    score_mod, block_mask, _, _, *buffers = args[3:]
    with without_dispatch_modes():
        obstacle = _flex.obstacle_in(score_mod, block_mask[-1], *mapped(value_of, buffers))
    if obstacle:
        ops.recorder.refuse(obstacle)
    return run(_flex.flex_attention, *args)


HANDLERS: dict[str, Callable[..., Any]] = {
    "cond": cond,
    "while_loop": while_loop,
    "scan": functools.partial(scan, _scans.scan),
    "associative_scan": functools.partial(scan, _scans.associative_scan),
    "flex_attention": flex_attention,
}


def call_in_python(ops: Ops, name: str, function: Any, args: Any, kwargs: Any) -> Any:
    recorder = ops.recorder
    leaves, structure = tree_flatten((args, kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor) or is_symbolic(leaf)]
    operands = [leaves[place] for place in places]
    fixed = [None if place in places else leaf for place, leaf in enumerate(leaves)]

    def call(*values: Any) -> Any:
        given = dict(zip(places, values, strict=True))
        args, kwargs = tree_unflatten([given.get(place, leaf) for place, leaf in enumerate(fixed)], structure)
        return function(*args, **kwargs)

    with ops.unseen(), without_dispatch_modes():
        outputs, result_structure = tree_flatten(call(*map(value_of, operands)))
    if not all(isinstance(output, Tensor | None) for output in outputs):
        recorder.refuse(f"{name} returns something other than tensors")
    aliases, results = renamed(ops, tensors_in(outputs))
    terms = tuple(map(recorder.term, operands))
    recorder.add(
        Python(name, lambda *values: tensors_in(tree_flatten(call(*values))[0]), terms, results, recorder.place())
    )
    unread = iter(aliases)
    return tree_unflatten([output if output is None else next(unread) for output in outputs], result_structure)


def call_script(
    ops: Ops, function: Any, call: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """The graph gets the function's code, with its branches and loops."""
    recorder = ops.recorder
    is_method = isinstance(function, torch.ScriptMethod)
    parameters = function.schema.arguments[int(is_method) :]
    with ops.unseen():
        returned = call(function, *mapped(value_of, args), **mapped(value_of, kwargs))
        returned = mapped(lambda x: x.detach() if isinstance(x, Tensor) else x, returned)
    values = [
        *args,
        *(kwargs.get(parameter.name, parameter.default_value) for parameter in parameters[len(args) :]),
    ]
    for parameter, value in zip(parameters, values, strict=True):
        if any(word in str(parameter.type) for word in ("Dict[", "__torch__.")):
            recorder.refuse(f"the scripted {function.name} takes a {parameter.type}", SCRIPT_ALL)
        for tensor in tensors_in(value):
            recorder.note_write(tensor, Level.VALUES)

    def define(value: Any) -> tuple[Any, Operand]:
        if isinstance(value, list | tuple):
            parts = [define(part) for part in value]
            kind = list if isinstance(value, list) else tuple
            return kind(part for part, _ in parts), tuple(term for _, term in parts)
        if isinstance(value, Tensor):
            return value, recorder.define(value)
        if type(value) not in (bool, int, float, type(None)):
            recorder.refuse(f"the scripted {function.name} returns a {type(value).__name__}", SCRIPT_ALL)
        result = recorder.new_result()
        return value if value is None else _numbers.make(recorder, result, value, Level.VALUES), result

    if "Optional[" in str(function.schema.returns[0].type):
        recorder.refuse(f"the scripted {function.name} may return None", SCRIPT_ALL)
    operands = tuple(map(recorder.operand, values))
    returned, result = define(returned)
    place = recorder.place()
    if is_method:
        place = Place(recorder.setting.paths.get(hash(function.owner), place.module), True, place.line)
    recorder.add(Script(function, operands, result, place))
    return mapped(lambda x: bool(x) if is_symbolic(x) and isinstance(x, bool) else x, returned)
