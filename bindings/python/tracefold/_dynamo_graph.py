"""A graph from torch.compile as a TorchScript function of its inputs and weights.

The graph calls PyTorch's Python API. It is traced down to ATen ops on torch.compile's own symbolic tensors, so
whatever that assumes about sizes joins the graph's guards. The result is then read as any exported program is.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.traceback import preserve_node_meta
from torch.utils._pytree import tree_leaves

from tracefold._calls import Call
from tracefold._fx import as_program, graphs_in, lift_tensors, placeholders_of
from tracefold._layouts import Layouts
from tracefold._native import Error
from tracefold._programs import read_program
from tracefold._snapshot import is_dense_with_values, memory_of, written_arguments


class Function(NamedTuple):
    """A slot is a place among the graph's arguments, which are followed by the `constants`."""

    module: torch.jit.ScriptModule
    slots: list[int]  # Those of the module's arguments.
    weights: list[int]  # The model's tensors that can become constants.
    written: list[int]
    constants: Call
    layouts: Layouts


def to_function(graph: GraphModule, examples: Call) -> Function:
    """It must be called while torch.compile waits for the backend."""
    from torch.fx.experimental.proxy_tensor import make_fx

    mode = torch._guards.TracingContext.get().fake_mode
    fakes = [mode.from_tensor(x) if isinstance(x, torch.Tensor) else x for x in examples]
    shapes = {slot: x.shape for slot, x in enumerate(fakes) if isinstance(x, torch.Tensor)}
    owned = {slot for slot in shapes if is_models(examples[slot]) and all(type(n) is int for n in shapes[slot])}
    # A size that is read from its tensor tells the passes more than one that is passed beside it.
    axes = {str(size): (slot, axis) for slot in reversed(shapes) for axis, size in enumerate(shapes[slot])}
    sizes = {slot: axes[str(x)] for slot, x in enumerate(fakes) if slot not in shapes and str(x) in axes}
    slots = sorted((slot for slot in range(len(fakes)) if slot not in sizes), key=owned.__contains__)

    def run(*values: Any) -> Call:
        arguments = dict(zip(slots, values, strict=True))
        arguments |= {slot: arguments[tensor].size(axis) for slot, (tensor, axis) in sizes.items()}
        return tuple(Replay(graph).run(*(arguments[slot] for slot in range(len(fakes)))))

    fix_settings(graph)
    with mode, mode.shape_env.ignore_fresh_unbacked_symbols(), torch.no_grad(), preserve_node_meta():
        aten = make_fx(run, pre_dispatch=True)(*(fakes[slot] for slot in slots))
    for part in graphs_in(aten):
        remove_modes(part)
        spell_out_sums(part)
        shorten_paths(part)
    constants = lift_tensors(aten)
    made = list(range(len(fakes), len(fakes) + len(constants)))
    arguments = dict(zip(slots + made, placeholders_of(aten), strict=True))
    written = slots_among(written_nodes(aten), arguments)
    live = written + slots_among(aten.graph.output_node().all_input_nodes, arguments)
    weights = [slot for slot in sorted(owned) + made if slot not in live]
    results = [x.meta["val"] if isinstance(x, Node) else x for x in aten.graph.output_node().args[0]]
    symbolic = [
        arguments[slot].meta["val"] if slot in arguments else fakes[slot] for slot in range(len(fakes) + len(made))
    ]
    return Function(
        read_program(as_program(aten)), slots + made, weights, written, constants, Layouts(symbolic, results)
    )


class Replay(Interpreter):
    """Unlike a call of the graph, it hands each node's module path and source line to the ops that it leads to."""

    def __init__(self, graph: GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False


def is_models(tensor: torch.Tensor) -> bool:
    """torch.compile marks the tensors that it finds in a module."""
    is_marked = isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")
    return is_marked and is_dense_with_values(tensor)


def fix_settings(graph: GraphModule) -> None:
    """With dynamic=True, each float comes in a tensor. A module's, such as an eps, becomes a guarded constant."""
    for node in placeholders_of(graph):
        argument = node.meta.get("grapharg")
        for reader in list(node.users) if argument and argument.pass_arg_as_tensor else []:
            number = reader.meta.get("example_value")
            if not isinstance(number, torch.SymFloat):
                continue
            if number.node.expr.is_number or "NN_MODULE" in guard_source_of(argument.source):
                reader.target, reader.op, reader.args = float, "call_function", (float(number),)
    graph.recompile()


def guard_source_of(source: Any) -> str:
    kind = source.guard_source
    return str(kind() if callable(kind) else kind)  # It was a method before PyTorch 2.10.


def remove_modes(graph: GraphModule) -> None:
    """No gradients are needed, and autocast is off. So the ops that say so do nothing."""
    enter, leave = torch.amp.autocast_mode._enter_autocast, torch.amp.autocast_mode._exit_autocast
    for node in reversed(graph.graph.nodes):
        if node.target is enter and node.args[2:3] != (False,):
            raise Error("it turns on autocast")
        if node.target in (enter, leave, torch._C._set_grad_enabled):
            graph.graph.erase_node(node)


def spell_out_sums(graph: GraphModule) -> None:
    """PyTorch cannot save its own sum of several sizes."""
    for node in graph.graph.find_nodes(op="call_function", target=torch.sym_sum):
        total, *terms = tree_leaves(node.args)
        for term in terms:
            values = [x.meta["val"] if isinstance(x, Node) else x for x in (total, term)]
            with graph.graph.inserting_before(node):
                total = graph.graph.call_function(operator.add, (total, term))
            total.meta["val"] = values[0] + values[1]
        node.replace_all_uses_with(total)
        graph.graph.erase_node(node)


def shorten_paths(graph: GraphModule) -> None:
    """`L['self']._modules['blocks'][0].conv` becomes `blocks.0.conv`, as in a trace."""
    for node in graph.graph.nodes:
        stack = node.meta.pop("nn_module_stack", None)
        node.meta.pop("source_fn_stack", None)
        if stack:
            path, _ = list(stack.values())[-1]
            words = [word for word in re.findall(r"\w+", re.sub(r"^[LG]\['\w+'\]", "", path)) if word != "_modules"]
            node.meta["nn_module_stack"] = {"": (".".join(words), "")}


def written_nodes(graph: GraphModule) -> Iterator[Node]:
    """What a branch or a loop writes is taken to be any of its operands."""
    has_writing_part = any(any(written_nodes(part)) for part in graph.children())
    for node in graph.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator) and has_writing_part:
            yield from node.all_input_nodes
        elif isinstance(node.target, torch._ops.OpOverload):
            yield from (x for x in written_arguments(node.target, node.args, node.kwargs) if isinstance(x, Node))


def slots_among(nodes: Iterable[Node], arguments: dict[int, Node]) -> list[int]:
    """Those of the arguments that share memory with any of the nodes."""

    def memories(node: Node) -> set[int]:
        return {memory_of(x) for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)}

    among = set().union(*map(memories, nodes))
    return [slot for slot, argument in arguments.items() if memories(argument) & among]
