"""Editing FX graphs, and making an exported program of one."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as specs
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_structure

from tracefold._calls import Call

ARGUMENT_KINDS = {
    torch.Tensor: specs.TensorArgument,
    torch.SymInt: specs.SymIntArgument,
    torch.SymFloat: specs.SymFloatArgument,
    torch.SymBool: specs.SymBoolArgument,
}


def placeholders_of(graph: GraphModule) -> list[Node]:
    return list(graph.graph.find_nodes(op="placeholder"))


def graphs_in(graph: GraphModule) -> list[GraphModule]:
    """It, and those of its branches and loops."""
    return [part for part in graph.modules() if isinstance(part, GraphModule)]


def lift_tensors(graph: GraphModule) -> Call:
    """Turns the tensors that the graph holds into its last arguments, and returns them."""
    lifted: dict[str, Node] = {}
    for node in graph.graph.find_nodes(op="get_attr"):
        if not isinstance(operator.attrgetter(node.target)(graph), torch.Tensor):
            continue
        if node.target not in lifted:
            last = placeholders_of(graph)[-1:]
            with graph.graph.inserting_after(*last) if last else graph.graph.inserting_before():
                lifted[node.target] = graph.graph.placeholder(f"lifted_{node.name}")
            lifted[node.target].meta.update(node.meta)
        node.replace_all_uses_with(lifted[node.target])
        graph.graph.erase_node(node)
    graph.recompile()
    return tuple(operator.attrgetter(target)(graph) for target in lifted)


def as_program(graph: GraphModule) -> ExportedProgram:
    """For a graph of ATen ops that holds no tensors, and returns a tuple."""
    from torch._export.verifier import TrainingIRVerifier  # It allows writes in place.

    inputs = [
        specs.InputSpec(specs.InputKind.USER_INPUT, argument_of(node), None) for node in placeholders_of(graph)
    ]
    results = graph.graph.output_node().args[0]
    outputs = [specs.OutputSpec(specs.OutputKind.USER_OUTPUT, argument_of(result), None) for result in results]
    call = ModuleCallSignature(
        [], [], tree_structure(((0,) * len(inputs), {})), tree_structure((0,) * len(outputs))
    )
    paths = {path for node in graph.graph.nodes for path, _ in node.meta.get("nn_module_stack", {}).values()}
    modules = [ModuleCallEntry("", call), *(ModuleCallEntry(path) for path in sorted(paths) if path)]
    signature = specs.ExportGraphSignature(inputs, outputs)
    program = ExportedProgram(graph, graph.graph, signature, {}, {}, modules, verifiers=[TrainingIRVerifier])
    program._guards_code = []  # They are about the caller's variables, and torch.compile checks them itself.
    return program


def argument_of(value: Any) -> Any:
    if not isinstance(value, Node):
        return specs.ConstantArgument("", value)
    example = value.meta.get("val")
    kinds = [kind for example_type, kind in ARGUMENT_KINDS.items() if isinstance(example, example_type)]
    return kinds[0](value.name) if kinds else specs.ConstantArgument(value.name, example)
