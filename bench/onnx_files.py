"""A workload as an ONNX file: as PyTorch exports it, and after ONNX Runtime's transformer optimizer."""

from __future__ import annotations

import logging
from pathlib import Path

import torch
from torch import nn

from bench.workload import Workload, made_once


def export(module: nn.Module, work: Workload, path: Path) -> None:
    axes = {f"input{number}": free for number, free in enumerate(work.free_axes)}
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no spelling for it.
    try:
        with torch.no_grad():
            torch.onnx.export(
                module, work.inputs, path, dynamo=False, opset_version=20, input_names=list(axes), dynamic_axes=axes
            )
    except torch.onnx.errors.UnsupportedOperatorError:
        if any(work.free_axes):
            raise
        # The newer exporter knows more ops, but takes far longer.
        torch.onnx.export(module, work.inputs, path, dynamo=True, external_data=False, verbose=False)
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


def onnx_file(work: Workload) -> Path:
    return made_once(work.file(".onnx"), lambda path: export(work.module(), work, path))


def fuse(work: Workload, path: Path) -> None:
    from onnxruntime.transformers import optimizer

    layers, module = work.transformer, work.module()
    if layers is None:
        raise ValueError(f"{work.model} is no transformer")
    # The optimizer finds attention where it is written as products and a softmax, and where no pass of ONNX
    # Runtime's has touched it: hence opt_level=0. Those passes still run when the file is loaded.
    for part in module.modules():
        if hasattr(part, "set_attn_implementation"):
            part.set_attn_implementation("eager")
    export(module, work, path)
    logging.disable(logging.WARNING)
    fused = optimizer.optimize_model(str(path), layers.family, layers.heads, layers.width, opt_level=0)
    fused.save_model_to_file(str(path))


def fused_onnx_file(work: Workload) -> Path:
    return made_once(work.file(".fused.onnx"), lambda path: fuse(work, path))
