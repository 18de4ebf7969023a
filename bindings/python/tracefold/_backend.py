"""The backend of torch.compile."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from tracefold import _native
from tracefold._agreement import difference, failure, leaves_of
from tracefold._builds import Builds, Run
from tracefold._calls import Call, copy_of
from tracefold._capture import require_plain_tensors
from tracefold._dynamo_graph import Function, to_function
from tracefold._fx import lift_tensors
from tracefold._native import Error, VerificationError
from tracefold._passes import config_text
from tracefold._progress import show_progress
from tracefold._warnings import cause_of, warn

Warn = Callable[[Iterable[str]], None]

IN_PYTORCH = "the model runs in PyTorch, not optimized, because "
CHANGING = (
    "its weights change at every call; pass tensors that change as arguments of forward, or keep them in buffers"
)
UNWATCHED = (
    "some weights are read whole at every call, to see whether they changed, since they could be written unseen: "
    "through shared memory, a NumPy array, or a state_dict that is still alive; drop those, or use tracefold.optimize"
)
MOST_BYTES_READ_IN_SILENCE = 1 << 20


def compile_graph(
    graph: GraphModule, examples: list[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """The package's entry point. `options` are config keys, and `mode` tunes only PyTorch's own backend."""
    manager = _native.PassManager(config_text(options, {}), show_progress)
    has_results = bool(tree_leaves(graph.graph.output_node().args))
    if not has_results and not any(isinstance(x, torch.nn.Parameter) for x in examples):
        return graph  # type: ignore[no-any-return]  # What lies between two graph breaks may have no work in it.
    warn_once = warner_for(inspect.stack(0)[1].frame.f_locals.get("self", graph))
    held = lift_tensors(graph)
    obstacle = obstacle_in(graph, (*examples, *held))
    if not obstacle:
        try:
            require_plain_tensors((f"in slot {slot}", x) for slot, x in enumerate(examples))
            function = to_function(graph, (*examples, *held))
        except Exception as error:
            obstacle = (
                f"tracefold cannot read its graph: {cause_of(error)}; wrap that code in torch.compiler.disable"
            )
        else:
            return CompiledGraph(graph, held, function, (*examples, *held), manager, warn_once)

    def run_in_pytorch(*arguments: Any) -> Any:
        warn_once([f"{IN_PYTORCH}{obstacle}"])
        return graph(*arguments, *held)

    return run_in_pytorch


def warner_for(caller: object) -> Warn:
    """All graphs of one torch.compile come through the same object of PyTorch's, which remembers for them."""
    issued: set[str] = vars(caller).setdefault("tracefold_warnings", set())

    def warn_once(sentences: Iterable[str]) -> None:
        new = [sentence for sentence in sentences if sentence not in issued]
        issued.update(new)
        warn(new)

    return warn_once


def obstacle_in(graph: GraphModule, examples: Call) -> str | None:
    """torch.compile guards on all of these, and asks for another graph when one changes."""
    made = [node.meta.get("example_value") for node in graph.graph.nodes if node.op != "placeholder"]
    tensors = [x for x in tree_leaves([made, examples]) if isinstance(x, torch.Tensor)]
    if devices := {x.device.type for x in tensors} - {"cpu"}:
        return f"it has tensors on the device {min(devices)}; move it to the CPU, or use another backend"
    switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    may_record = torch.is_grad_enabled() or any(switch.args[0] for switch in switches)
    if may_record and any(x.requires_grad for x in tree_leaves(made) if isinstance(x, torch.Tensor)):
        return "the call needs gradients; make it under torch.no_grad() or torch.inference_mode()"
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on; call it outside torch.autocast"
    if switches and switches[-1].args[0] != torch.is_grad_enabled():
        return "it leaves the grad mode changed; use torch.no_grad() as a context"
    return None


class CompiledGraph:
    def __init__(
        self,
        graph: GraphModule,
        held: Call,
        function: Function,
        examples: Call,
        manager: _native.PassManager,
        warn_once: Warn,
    ) -> None:
        self._graph, self._held, self._function = graph, held, function
        self._manager, self._warn_once = manager, warn_once
        self._last_arguments = (*held, *function.constants)
        is_parameter = [isinstance(x, torch.nn.Parameter) for x in (*examples, *function.constants)]
        self._builds = Builds(
            function.weights, [slot for slot in function.weights if is_parameter[slot]], self._build
        )

    def __call__(self, *given: Any) -> Any:
        if forward_ad._current_level >= 0:
            return self._in_pytorch(given, "the call may carry forward-mode tangents")
        arguments = given + self._last_arguments
        found = self._builds.find(arguments)
        if found is None:
            return self._in_pytorch(given, CHANGING)
        if found.weights.unwatched_bytes > MOST_BYTES_READ_IN_SILENCE:
            self._warn_once([UNWATCHED])
        if not torch.is_grad_enabled():
            return found.run(arguments)
        with torch.no_grad():
            return found.run(arguments)

    def _in_pytorch(self, given: Call, cause: str) -> Any:
        self._warn_once([IN_PYTORCH + cause])
        return self._graph(*given, *self._held)

    def _build(self, arguments: Call, weights: list[int]) -> Run:
        inputs = [slot for slot in self._function.slots if slot not in weights]
        bound = {self._function.slots.index(slot): arguments[slot] for slot in weights}
        module = _native.bind_arguments(self._function.module._c, bound)
        expected = self._check(module, arguments, inputs)
        try:
            restore = self._function.layouts.restorer(arguments, expected)
        except Error as error:
            cause, count = str(error), len(arguments) - len(self._last_arguments)
            return lambda arguments: self._in_pytorch(arguments[:count], cause)
        optimized, report = self._manager.run(module, [tuple(arguments[slot] for slot in inputs)], True)
        self._warn_once(json.loads(report)["warnings"])
        forward = optimized._get_method("forward")

        def run(arguments: Call) -> list[Any]:
            return restore(arguments, forward(*[arguments[slot] for slot in inputs]))

        return run

    def _check(self, module: Any, arguments: Call, inputs: list[int]) -> Any:
        """Compares the module with PyTorch's run of the graph, and returns the latter's results."""

        def outcome(call: Callable[[Call], Any]) -> tuple[Any, list[Any]]:
            written = self._function.written
            copies = dict(zip(written, copy_of(tuple(arguments[slot] for slot in written)), strict=True))
            with torch.random.fork_rng([]), torch.jit.optimized_execution(False):
                results = call(tuple(copies.get(slot, x) for slot, x in enumerate(arguments)))
            return results, leaves_of([results, list(copies.values())])

        count = len(arguments) - len(self._function.constants)
        results, expected = outcome(lambda copied: self._graph(*copied[:count]))
        fault = "the graph, as tracefold reads it, disagrees with PyTorch"
        try:
            _, actual = outcome(lambda copied: module._get_method("forward")(*(copied[slot] for slot in inputs)))
        except (RuntimeError, torch.jit.Error) as error:
            raise VerificationError(f"{fault}: {failure(error)}") from error
        if how := difference(actual, expected):
            raise VerificationError(f"{fault}: {how}")
        return results
