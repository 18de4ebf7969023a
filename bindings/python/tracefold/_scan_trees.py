"""Finds an `associative_scan` in a graph from torch.compile, which has inlined it as a tree.

The tree combines neighbours, scans those, and interleaves the results. That passes over the data about eight times,
where a scan from left to right does so twice. To recognize it, each row of each tensor is given the span of the
scan's inputs that it combines. A tensor whose rows span 0 to 0, 0 to 1, and so on, is a result.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node, map_arg

from tracefold._fx import example_of, number_of
from tracefold._scans import MOST_UNROLLED
from tracefold._vmap import ARITHMETIC, is_of_vmap, name_of, outermost_vmaps

Span = tuple[int, int] | None  # The first and the last input, or padding.


class Rows(NamedTuple):
    leaf: int  # The place of its tensor among the scan's.
    spans: list[Span]


class Combination:
    """One vmap of the scan's function. Its operands are the left tensors, and then the right ones."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.operands = [node for node in nodes if name_of(node) == "_add_batch_dim"]
        self.results = [node for node in nodes if name_of(node) == "_remove_batch_dim"]
        self.steps = [node for node in nodes if not is_of_vmap(node)]

    def spelling(self) -> Any:
        """Equal for two that compute the same."""
        places = {node: place for place, node in enumerate([*self.operands, *self.steps])}
        return (
            [node.args[1:] for node in self.operands],
            [
                (node.target, map_arg((node.args, node.kwargs), lambda x: str(places.get(x, x))))
                for node in self.steps
            ],
            [(places.get(node.all_input_nodes[0]), node.args[3]) for node in self.results],
        )

    def is_plain(self) -> bool:
        inside = set(self.nodes)
        return (
            len(self.operands) == 2 * len(self.results) > 0
            and all(node.args[1] == 0 for node in self.operands)
            and all(node.args[3] == 0 for node in self.results)
            and all(name_of(node) in ARITHMETIC and inside.issuperset(node.all_input_nodes) for node in self.steps)
        )

    def __call__(self, *operands: torch.Tensor) -> list[torch.Tensor]:
        values: dict[Node, Any] = dict(zip(self.operands, operands, strict=True))
        for node in self.steps:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            function = getattr(torch.Tensor, node.target) if isinstance(node.target, str) else node.target
            values[node] = function(*args, **kwargs)
        return [values[node.all_input_nodes[0]] for node in self.results]


class Tree:
    def __init__(self, combine: Combination, inputs: list[Node], length: int) -> None:
        self.combine, self.inputs = combine, inputs
        self._rows = {node: Rows(leaf, [(i, i) for i in range(length)]) for leaf, node in enumerate(inputs)}
        self._whole: list[Span] = [(0, i) for i in range(length)]
        self.nodes: set[Node] = set()  # All that it consists of.
        self.leaves: dict[Node, int] = {}  # Of its results.

    def find_results(self) -> bool:
        """Whether those of its nodes that others read are all whole scans."""
        read = {node: self._rows.get(node) for node in self.nodes if not self.nodes.issuperset(node.users)}
        self.leaves = {node: rows.leaf for node, rows in read.items() if rows and rows.spans == self._whole}
        return len(self.leaves) == len(read) > 0

    def take_vmap(self, other: Combination) -> None:
        count = len(self.inputs)
        rows = [known for node in other.operands if (known := self._rows.get(node.all_input_nodes[0]))]
        if other.spelling() != self.combine.spelling() or len(rows) != 2 * count:
            return
        left, right = rows[0].spans, rows[count].spans
        spans: list[Span] = [
            (a[0], b[1]) for a, b in zip(left, right, strict=False) if a and b and a[1] + 1 == b[0]
        ]
        if rows == [Rows(leaf, side) for side in (left, right) for leaf in range(count)] and len(spans) == len(
            left
        ) == len(right):
            self.nodes.update(other.nodes)
            self._rows |= {node: Rows(leaf, spans) for leaf, node in enumerate(other.results)}

    def take(self, node: Node) -> None:
        """The tree stacks two tensors only to flatten them, so both steps interleave."""
        name, inputs = name_of(node), node.all_input_nodes
        if not inputs or not all(x in self._rows for x in inputs) or len({self._rows[x].leaf for x in inputs}) > 1:
            return
        first, rest = map_arg(node.args[0], lambda x: self._rows[x].spans), (*node.args[1:], *node.kwargs.values())
        spans: Any = None
        if name_of(inputs[0]) == "stack" and inputs[0] in self.nodes:
            spans = first if (name, rest) == ("flatten", (0, 1)) else None
        elif name == "slice" and rest[0] == 0:
            spans = first[slice(*rest[1:])] if len(rest) > 2 else None
        elif (name, rest) == ("cat", (0,)):
            spans = [span for part in first for span in part]
        elif (name, rest) == ("stack", (1,)) and len(first) == 2:
            spans = [span for pair in zip(*first, strict=True) for span in pair]
        elif name == "pad" and rest[0] == [0] * (2 * example_of(node).dim() - 1) + [1]:
            spans = [*first, None]
        if spans is not None:
            self.nodes.add(node)
            self._rows[node] = Rows(self._rows[inputs[0]].leaf, list(spans))


def tree_from(first: Combination, graph: Graph, vmaps: dict[Node, Combination]) -> Tree | None:
    halves = [node.all_input_nodes[0] for node in first.operands[: len(first.results)]]
    if not first.is_plain() or any(name_of(half) != "slice" for half in halves):
        return None
    inputs = [half.all_input_nodes[0] for half in halves]
    length, *others = {number_of(example_of(node).size(0)) for node in inputs}
    if others or length is None or length > MOST_UNROLLED or len(set(inputs)) < len(inputs):
        return None
    tree = Tree(first, inputs, length)
    for node in graph.nodes:
        tree.take_vmap(vmaps[node]) if node in vmaps else tree.take(node)
    return tree if tree.find_results() else None


def trees_in(graph: Graph) -> Iterator[Tree]:
    vmaps = {nodes[0]: Combination(nodes) for nodes in outermost_vmaps(graph)}
    taken: set[Node] = set()
    for start, first in vmaps.items():
        if start not in taken and (tree := tree_from(first, graph, vmaps)):
            taken |= tree.nodes
            yield tree
