"""A graph from torch.compile as recorded steps.

The graph calls PyTorch's Python API, so it is recorded as a model is, on the tensors of its first call. Sizes that
torch.compile has fixed, and checks at each call, are plain numbers in it.
"""

from __future__ import annotations

import contextlib
import operator
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Interpreter, Node

from tracefold import _numbers
from tracefold._calls import Call
from tracefold._fx import example_of, number_of, placeholders_of
from tracefold._interception import recording
from tracefold._numbers import Truth, is_symbolic, value_of
from tracefold._ops import mapped, tensors_in
from tracefold._private import (
    HigherOrderOperator,
    functions_off,
    is_dense_with_values,
    is_marked_as_models,
    is_setting_of_module,
    memory_of,
    tree_flatten,
)
from tracefold._recorder import Known, Level, Recorder, Setting
from tracefold._scan_trees import Tree, trees_in
from tracefold._scans import unrolled_associative_scan
from tracefold._snapshot import SavedTensor
from tracefold._terms import Input, Place, Return, Steps
from tracefold._vmap import Vmap, is_of_vmap, makers_of_block_tables

SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool


class Function(NamedTuple):
    """A slot is a place among the graph's arguments."""

    steps: Steps
    sizes: dict[int, tuple[int | None, ...]]  # By the slot of each tensor, those that are fixed.
    slots: list[int]  # Those that the steps read: the others are sizes of these.
    weights: list[int]  # The model's tensors that can become constants.
    is_pure: bool  # It writes to no argument.
    is_random: bool
    results: Any  # Of the call that it was recorded on.


def to_function(graph: GraphModule, arguments: Call) -> Function:
    """What the call writes is put back."""
    symbolic = [example_of(node) for node in placeholders_of(graph)]
    sizes = {
        slot: fixed_sizes(x, arguments[slot])
        for slot, x in enumerate(symbolic)
        if isinstance(arguments[slot], torch.Tensor)
    }
    saved: dict[int, list[SavedTensor]] = {}
    for slot in sizes:
        saved.setdefault(memory_of(arguments[slot]), []).append(SavedTensor("", arguments[slot]))

    def before_write(tensor: torch.Tensor) -> None:
        for one in saved.get(memory_of(tensor), []):
            one.before_write()

    with contextlib.ExitStack() as stack, torch.no_grad(), torch.random.fork_rng([]):
        for group in saved.values():
            for one in group:
                stack.callback(one.restore)
        recorder = stack.enter_context(
            contextlib.closing(Recorder(Setting(before_write=before_write, may_stay_in_python=True)))
        )
        values, slots = bind_arguments(recorder, arguments, symbolic, sizes)
        stack.callback((replay := Replay(graph, recorder)).forget)
        seed = torch.get_rng_state()
        with recording(recorder):
            results = replay.run(*values)
        is_random = not torch.equal(seed, torch.get_rng_state())
        leaves, structure = tree_flatten(tuple(results))
        recorder.add(Return(tuple(map(recorder.term, leaves)), structure, None))

    written = {memory for memory, group in saved.items() if any(one.is_written for one in group)}
    saved.clear()  # A weight that has another holder cannot be watched, so no view of one may stay alive.
    live = written | set(map(memory_of, tensors_in(results)))
    weights = [
        slot
        for slot, fixed in sizes.items()
        if is_marked_as_models(x := arguments[slot])
        and is_dense_with_values(x)
        and None not in fixed
        and memory_of(x) not in live
    ]
    return Function(tuple(recorder.steps), sizes, slots, weights, not written, is_random, mapped(value_of, results))


def fixed_sizes(symbolic: Any, tensor: torch.Tensor) -> tuple[int | None, ...]:
    return tuple(map(number_of, symbolic.shape)) if isinstance(symbolic, torch.Tensor) else tuple(tensor.shape)


def bind_arguments(
    recorder: Recorder, arguments: Call, symbolic: list[Any], sizes: dict[int, tuple[int | None, ...]]
) -> tuple[list[Any], list[int]]:
    """A size that is read from its tensor tells the passes more than one that is passed beside it."""
    values = list(arguments)
    axes: dict[str, tuple[int, int]] = {}
    for slot in reversed(sizes):
        values[slot] = arguments[slot].detach()
        recorder.bind(values[slot], Known(Input(slot), Level.VALUES, sizes[slot]))
        axes |= {
            str(symbolic[slot].size(axis)): (slot, axis) for axis, size in enumerate(sizes[slot]) if size is None
        }
    slots = list(sizes)
    for slot, number in enumerate(symbolic):
        if not isinstance(number, SYMBOLIC) or number_of(number) is not None:
            continue
        if str(number) in axes:
            values[slot] = recorder.size(values[axes[str(number)][0]], axes[str(number)][1])
        else:
            values[slot] = _numbers.make(recorder, Input(slot), arguments[slot], Level.SIZES)
            slots.append(slot)
    return values, slots


class Replay(Interpreter):
    def __init__(self, graph: GraphModule, recorder: Recorder) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self._recorder = recorder
        self._vmap = Vmap(recorder.refuse)
        self._unneeded = makers_of_block_tables(graph.graph)
        self._trees = {node: tree for tree in trees_in(graph.graph) for node in tree.nodes}
        self._scanned: dict[Tree, list[torch.Tensor]] = {}
        self._parents = {
            path.rsplit(".", count)[0]
            for path in set(map(path_of, graph.graph.nodes))
            for count in range(1, path.count(".") + 1)
        }

    def run_node(self, node: Node) -> Any:
        if node in self._unneeded:
            return None
        recorder, example, path = self._recorder, example_of(node), path_of(node)
        recorder.modules[-1] = Place(path, path not in self._parents, line_of(node))
        if node in self._trees:
            return self._run_in_tree(self._trees[node], node)
        if node.op == "call_function" and isinstance(example, SYMBOLIC):
            args, kwargs = self.fetch_args_kwargs_from_env(node)
            if not tensors_in(args) and not kwargs:
                return compute(node.target, args)
        if is_of_vmap(node):
            result = self._vmap.run(node, self.fetch_args_kwargs_from_env(node)[0])
        else:
            self._vmap.follow(node)
            result = super().run_node(node)
        if node.op != "placeholder" and node not in self._vmap.mapped:
            with functions_off():
                for tensor, symbolic in zip(tensors_in(result), tensors_in(example), strict=False):
                    recorder.bind(
                        tensor,
                        replace(recorder.known(tensor), sizes=fixed_sizes(symbolic, tensor), ranks=frozenset()),
                    )
        return result

    def _run_in_tree(self, tree: Tree, node: Node) -> Any:
        """The whole scan runs as soon as its inputs are there."""
        if tree not in self._scanned and all(x in self.env for x in tree.inputs):
            self._scanned[tree] = unrolled_associative_scan(tree.combine, [self.env[x] for x in tree.inputs])
        return self._scanned[tree][tree.leaves[node]] if node in tree.leaves else None

    def forget(self) -> None:
        self._scanned.clear()
        self.env.clear()
        self.args_iter = iter(())

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(target, HigherOrderOperator):
            args, kwargs = mapped(lambda x: bool(x) if type(x) is Truth else x, (args, kwargs))
        return target(*args, **kwargs)


def compute(function: Any, numbers: Any) -> Any:
    """A comparison stays symbolic here, since torch.compile has guarded those that Python looked at."""
    if function is torch.sym_sum:
        return sum(numbers[0] if len(numbers) == 1 else numbers)
    name = function.__name__.removeprefix("_").removeprefix("sym_")
    return _numbers.compute(name, function, *numbers) if any(map(is_symbolic, numbers)) else function(*numbers)


def path_of(node: Node) -> str:
    """`L['self']._modules['blocks'][0].conv` becomes `blocks.0.conv`."""
    path, _ = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", None))
    return ".".join(word for word in re.findall(r"\w+", re.sub(r"^[LG]\['\w+'\]", "", path)) if word != "_modules")


def line_of(node: Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return next((f"{Path(file).name}:{line}" for file, line in reversed(frames) if "/torch/" not in file), "?")


def fix_settings(graph: GraphModule) -> None:
    """With dynamic=True, each float comes in a tensor. A module's, such as an eps, becomes a guarded constant.

    It must be called while torch.compile waits for the backend.
    """
    for node in placeholders_of(graph):
        argument = node.meta.get("grapharg")
        for reader in list(node.users) if argument and argument.pass_arg_as_tensor else []:
            number = example_of(reader)
            if isinstance(number, torch.SymFloat) and (
                number_of(number) is not None or is_setting_of_module(argument)
            ):
                reader.target, reader.op, reader.args = operator.pos, "call_function", (float(number),)
    graph.recompile()
