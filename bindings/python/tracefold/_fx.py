"""Reading and editing FX graphs."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tracefold._calls import Call


def placeholders_of(graph: GraphModule) -> list[Node]:
    return list(graph.graph.find_nodes(op="placeholder"))


def example_of(node: Any) -> Any:
    """What torch.compile knows of its value: a tensor without elements, or a symbolic number."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def number_of(size: Any) -> Any:
    """None for a symbolic one that torch.compile has not fixed."""
    if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
        return size
    return size.node.hint if size.node.expr.is_number else None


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
