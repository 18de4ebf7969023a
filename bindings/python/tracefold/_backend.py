"""The backend of torch.compile."""

from __future__ import annotations

import gc
import inspect
import json
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.fx import GraphModule

from tracefold import _native
from tracefold._building import Scope
from tracefold._builds import Builds, Found, Run
from tracefold._calls import Call
from tracefold._capture import require_plain_tensors
from tracefold._dynamo_graph import Function, fix_settings, to_function
from tracefold._fx import example_of, lift_tensors, placeholders_of
from tracefold._layouts import Layouts, Restore
from tracefold._passes import config_text
from tracefold._private import may_have_tangents, set_grad_enabled, tree_leaves
from tracefold._progress import show_progress
from tracefold._signature import type_of
from tracefold._warnings import cause_of, warn

Warn = Callable[[Iterable[str]], None]

IN_PYTORCH = "the model runs in PyTorch, not optimized, because "
CHANGING = (
    "its weights change at every call; pass tensors that change as arguments of forward, or keep them in buffers"
)
UNWATCHED = (
    "some weights are read whole at every call, to see whether they changed, since they could be written unseen: "
    "through shared memory, a NumPy array, or a state_dict that is alive, or at all before PyTorch 2.13; "
    "drop those, upgrade, or use tracefold.optimize"
)
MOST_BYTES_READ_IN_SILENCE = 1 << 20


def compile_graph(
    graph: GraphModule, examples: list[Any], *, options: Mapping[str, Any] | None = None, **_: Any
) -> Callable[..., Any]:
    """The package's entry point. `options` are config keys. The other keywords are for PyTorch's own backend."""
    manager = _native.PassManager(config_text(options, {}), show_progress)
    has_results = bool(tree_leaves(graph.graph.output_node().args))
    if not has_results and not any(isinstance(x, torch.nn.Parameter) for x in examples):
        return graph  # type: ignore[no-any-return]  # What lies between two graph breaks may have no work in it.
    warn_once = warner_for(inspect.stack(0)[1].frame.f_locals.get("self", graph))
    held = lift_tensors(graph)
    fix_settings(graph)
    return CompiledGraph(graph, held, obstacle_in(graph, (*examples, *held)), manager, warn_once)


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
    made = [example_of(node) for node in graph.graph.nodes if node.op != "placeholder"]
    tensors = [x for x in tree_leaves([made, examples]) if isinstance(x, torch.Tensor)]
    if devices := {x.device.type for x in tensors} - {"cpu"}:
        return f"it has tensors on the device {min(devices)}; move it to the CPU, or use another backend"
    switches = graph.graph.find_nodes(op="call_function", target=set_grad_enabled)
    may_record = torch.is_grad_enabled() or any(switch.args[0] for switch in switches)
    if may_record and any(x.requires_grad for x in tree_leaves(made) if isinstance(x, torch.Tensor)):
        return "the call needs gradients; make it under torch.no_grad() or torch.inference_mode()"
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on; call it outside torch.autocast"
    if switches and switches[-1].args[0] != torch.is_grad_enabled():
        return "it leaves the grad mode changed; use torch.no_grad() as a context"
    return None


class CompiledGraph:
    """It is recorded at its first call, which has real tensors and numbers."""

    _function: Function
    _restore: Restore

    def __init__(
        self, graph: GraphModule, held: Call, obstacle: str | None, manager: _native.PassManager, warn_once: Warn
    ) -> None:
        self._graph, self._held, self._obstacle = graph, held, obstacle
        self._manager, self._warn_once = manager, warn_once
        self._builds: Builds | None = None
        self._recorded: tuple[Call, Any] | None = None  # The first call and its results, until it is built.
        self._has_collected = False
        self._lock = threading.Lock()

    def __call__(self, *given: Any) -> Any:
        arguments = given + self._held
        if may_have_tangents():
            return self._in_pytorch(arguments, "the call may carry forward-mode tangents")
        found = self._builds.find(arguments) if self._builds else self._first_build(arguments)
        if not found:
            return self._in_pytorch(arguments, self._obstacle or CHANGING)
        if found.weights.unwatched_bytes > MOST_BYTES_READ_IN_SILENCE:
            self._on_unwatched_weights()
        return found.run(arguments)

    def _on_unwatched_weights(self) -> None:
        if self._has_collected:
            self._warn_once([UNWATCHED])
        else:  # Their other holder may be garbage.
            self._has_collected = True
            gc.collect()

    def _in_pytorch(self, arguments: Call, cause: str) -> Any:
        self._warn_once([IN_PYTORCH + cause])
        return self._graph(*arguments)

    def _first_build(self, arguments: Call) -> Found | None:
        with self._lock:
            if self._builds is None and self._obstacle is None:
                self._record(arguments)
        try:
            return self._builds.find(arguments) if self._builds else None
        finally:
            self._recorded = None

    def _record(self, arguments: Call) -> None:
        try:
            require_plain_tensors((f"in slot {slot}", x) for slot, x in enumerate(arguments))
            function = to_function(self._graph, arguments)
            results = self._graph.graph.output_node().args[0]
            layouts = Layouts(list(map(example_of, placeholders_of(self._graph))), list(map(example_of, results)))
            self._restore = layouts.restorer(arguments, function.results)
            self._function = function._replace(results=None)
            self._model_for(arguments, [])
        except Exception as error:
            self._obstacle = (
                f"tracefold cannot read its graph: {cause_of(error)}; wrap that code in torch.compiler.disable"
            )
            return
        if function.is_pure and not function.is_random:
            self._recorded = arguments, tuple(function.results)
        parameters = [slot for slot in function.weights if isinstance(arguments[slot], torch.nn.Parameter)]
        self._builds = Builds(function.weights, parameters, self._build)

    def _model_for(self, arguments: Call, weights: list[int]) -> _native.Model:
        """The weights are constants that it only borrows, and that the passes copy only if they must."""
        builder = _native.Builder("Graph")
        body, values = builder.body(), {}
        for slot in self._function.slots:
            if slot in weights:
                values[slot] = body.constant(_native.borrow(arguments[slot]))
                continue
            values[slot] = builder.add_argument(f"input{slot}", type_of(arguments[slot]), [])
            if slot in self._function.sizes:
                body.insist(values[slot], f"input{slot}", arguments[slot].dtype, self._function.sizes[slot])
        inputs = [(f"input{slot}", values.get(slot)) for slot in range(len(arguments))]
        return builder.finish(Scope.of_inputs(body, inputs).emit(self._function.steps), [], ())

    def _build(self, arguments: Call, weights: list[int]) -> Run:
        inputs = [slot for slot in self._function.slots if slot not in weights]

        # The recording has run the graph on this very call, which is the first that verification asks for.
        recorded = self._recorded
        known = [recorded[1]] if recorded and recorded[0] is arguments else []

        def reference(*values: Any) -> Any:
            if known:
                return known.pop()
            given = dict(zip(inputs, values, strict=True))
            return tuple(self._graph(*(given.get(slot, x) for slot, x in enumerate(arguments))))

        example = tuple(arguments[slot] for slot in inputs)
        compiled, report = self._manager.compile(self._model_for(arguments, weights), lambda: reference, example)
        self._warn_once(json.loads(report)["warnings"])

        def run(arguments: Call) -> Any:
            try:
                return self._restore(arguments, compiled([arguments[slot] for slot in inputs]))
            except RuntimeError as error:
                # Inside PyTorch's own functions, the recording may have assumed more than torch.compile did.
                if not self._function.is_pure or _native.ASSUMPTION not in str(error):
                    raise
                return self._in_pytorch(arguments, cause_of(error))

        return run
