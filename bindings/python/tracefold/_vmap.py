"""`vmap` over arithmetic in a graph from torch.compile, which is how `associative_scan` comes.

A mapped tensor has its batch as its first axis, over which such ops broadcast by themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from torch.fx import Graph, Node

from tracefold._fx import example_of
from tracefold._private import functions_off, tree_leaves

ARITHMETIC = frozenset(
    "add sub mul truediv div neg abs maximum minimum exp log log1p logaddexp sqrt tanh sigmoid pow where clamp "  # noqa: SIM905
    "gt ge lt le eq ne and_ or_ logical_and logical_or logical_not clone".split()
)
BOOKKEEPING = ("lazy_load_decompositions", "_vmap_increment_nesting", "_vmap_decrement_nesting")


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def is_of_vmap(node: Node) -> bool:
    return node.op == "call_function" and name_of(node) in (*BOOKKEEPING, "_add_batch_dim", "_remove_batch_dim")


def outermost_vmaps(graph: Graph) -> Iterator[list[Node]]:
    inside: list[Node] = []
    depth = 0
    for node in graph.nodes:
        depth += name_of(node) == "_vmap_increment_nesting"
        if depth:
            inside.append(node)
        depth -= name_of(node) == "_vmap_decrement_nesting"
        if inside and not depth:
            yield inside
            inside = []


def makers_of_block_tables(graph: Graph) -> set[Node]:
    """The vmaps, and all after them, that serve only the tables of a block mask. We read its function instead."""
    makers: set[Node] = set()
    for inside in outermost_vmaps(graph):
        reached, attentions = set(inside), set[Node]()
        for node in graph.nodes:
            if reached.intersection(node.all_input_nodes):
                (attentions if name_of(node) == "flex_attention" else reached).add(node)
        others = [argument for node in attentions for argument in tree_leaves((node.args[:4], node.args[5:]))]
        if attentions and not reached.intersection([*others, graph.output_node()]):
            makers |= reached
    return makers


class Vmap:
    def __init__(self, refuse: Callable[[str], NoReturn]) -> None:
        self._refuse = refuse
        self.mapped: set[Node] = set()

    def run(self, node: Node, args: Any) -> Any:
        """For a node that `is_of_vmap`."""
        if name_of(node) in BOOKKEEPING:
            return None
        maps = name_of(node) == "_add_batch_dim"
        if (node.args[0] in self.mapped) == maps or args[2 if maps else 1] != 1:
            self._refuse("it has a vmap inside another, or one with a result that it does not map")
        if maps:
            self.mapped.add(node)
        return args[0].movedim(args[1], 0) if maps else args[0].movedim(0, args[3])

    def follow(self, node: Node) -> None:
        """An operand with fewer axes of its own would have its batch in the wrong place."""
        for operand in self.mapped.intersection(node.all_input_nodes):
            with functions_off():
                is_taken = name_of(node) in ARITHMETIC and example_of(node).dim() == example_of(operand).dim()
            if not is_taken:
                self._refuse(f"it calls {name_of(node)} under vmap, where only arithmetic on one rank is supported")
            self.mapped.add(node)
