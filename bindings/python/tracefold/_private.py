"""All that this package takes from PyTorch's private interfaces."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.modules.module import _has_any_global_hook as has_any_global_hook
from torch.overrides import _pop_mode_temporarily as without_top_mode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as without_dispatch_modes
from torch.utils._pytree import (
    keystr,
    tree_flatten,
    tree_leaves,
    tree_leaves_with_path,
    tree_map_only,
    tree_unflatten,
)

__all__ = [
    "HigherOrderOperator",
    "has_any_global_hook",
    "keystr",
    "tree_flatten",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map_only",
    "tree_unflatten",
    "without_dispatch_modes",
    "without_top_mode",
]

Key = torch._C.DispatchKey
AUTOGRAD = torch._C.DispatchKeySet(Key.AutogradFunctionality).add(Key.AutogradOther).add(Key.AutogradNestedTensor)
PYTHON = torch._C.DispatchKeySet(Key.Python).add(Key.PythonTLSSnapshot)

is_transformed = torch._C._functorch.is_functorch_wrapped_tensor
functions_off = torch._C.DisableTorchFunction
set_grad_enabled = torch._C._set_grad_enabled


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it means importing it, which takes seconds.

    @staticmethod
    @contextlib.contextmanager
    def unseen() -> Iterator[None]:
        """No mode sees what runs in the block."""
        with functions_off(), torch._C._ExcludeDispatchKeyGuard(PYTHON):
            yield


def show_higher_order_ops_to(kind: type[DispatchMode]) -> None:
    """PyTorch 2.8 ignores `supports_higher_order_operators`, and wants a rule in each op for each kind of mode.

    Call it for each new mode, since an op exists only once its module has been imported.
    """

    def rule(op: Any, mode: Any, /, *args: Any, **kwargs: Any) -> Any:
        return mode.__torch_dispatch__(op, (), args, kwargs)

    for op in torch._ops._higher_order_ops.values():
        op.python_key_table.setdefault(kind, functools.partial(rule, op))


def whole_ops() -> Any:
    """In it, a dispatch mode sees `linear` or `reshape`, and not the ops that they choose for these sizes."""
    return torch._C._ExcludeDispatchKeyGuard(AUTOGRAD)


def is_recording(mode: Any) -> bool:
    """Whether this thread has the function mode on."""
    if not torch._C._is_torch_function_mode_enabled():
        return False
    return any(torch._C._get_function_stack_at(i) is mode for i in range(torch._C._len_torch_function_stack()))


@contextlib.contextmanager
def run_eagerly() -> Iterator[None]:
    """torch.compile would never again compile a function that it meets under a mode, as torch.cond's is."""
    had_compiler = "torch._dynamo" in sys.modules
    try:
        with torch.compiler.set_stance("force_eager") if had_compiler else contextlib.nullcontext():
            yield
    finally:
        if not had_compiler and "torch._dynamo" in sys.modules:
            torch.compiler.reset()


def transposers_of_block_masks() -> list[tuple[Any, str]]:
    """The function, if it is loaded, that makes the tables which only flex_attention's gradient reads."""
    module = sys.modules.get("torch.nn.attention.flex_attention")
    return [(module, "_transpose_ordered")] if hasattr(module, "_transpose_ordered") else []


def schema_of(op: Any) -> Any:
    return op._schema


def written_arguments(op: Any, args: Any, kwargs: Any) -> list[Any]:
    """Those that it declares, and the statistics of a norm in training mode."""
    is_norm = isinstance(op, OpOverload) and "norm" in op._schema.name
    if not isinstance(op, OpOverload) or (not op._schema.is_mutable and not is_norm):
        return []
    parameters = op._schema.arguments
    given = {parameter.name: value for parameter, value in zip(parameters, args, strict=False)} | dict(kwargs)
    names = [p.name for p in parameters if p.alias_info is not None and p.alias_info.is_write]
    if is_norm and (given.get("training") or given.get("use_input_stats")):
        names += ["running_mean", "running_var"]
    return list(tree_leaves([given.get(name) for name in names]))


def is_dense_with_values(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def memory_of(tensor: torch.Tensor) -> int:
    """The same number for all views of one storage. Once that is freed, another may get the number."""
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def reserve_memory_of(tensor: torch.Tensor) -> object:
    """While the result lives, nothing else gets this tensor's `memory_of`. A storage's data can still be freed."""
    return StorageWeakRef(tensor.untyped_storage()) if tensor.layout == torch.strided else tensor


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike numbers, bits are equal to themselves even in a NaN."""
    return tensor.resolve_conj().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def runs_ops_in_python(tensor: torch.Tensor) -> bool:
    return bool(torch._C._dispatch_keys(tensor).has(Key.Python))


def may_have_tangents() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def wrap_script_module(native: Any) -> Any:
    return torch.jit._recursive.wrap_cpp_module(native)


def is_marked_as_models(tensor: torch.Tensor) -> bool:
    """torch.compile marks the tensors that it finds in a module."""
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


def is_setting_of_module(argument: Any) -> bool:
    """Whether an argument of a graph from torch.compile is an attribute of a module."""
    kind = argument.source.guard_source
    return "NN_MODULE" in str(kind() if callable(kind) else kind)  # It was a method before PyTorch 2.10.


def python_code_of(expression: Any) -> str:
    """For a size in SymPy."""
    from torch.utils._sympy.printers import PythonPrinter

    return str(PythonPrinter().doprint(expression))
