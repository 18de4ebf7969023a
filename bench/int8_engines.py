"""Each engine on a model that its own tools, or ONNX Runtime's, quantized to int8."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import torch

from bench import engines
from bench.command import LIBRARY, tracefold
from bench.engines import ONNX_RUNTIME, OPEN_VINO, OURS, Engine
from bench.networks.network import Inputs
from bench.onnx_files import onnx_file
from bench.workload import Loaded, Workload

MODELS = ("resnet18", "resnet50", "mobilenet_v2", "minilm")


def has_vnni() -> bool:
    return "vnni" in Path("/proc/cpuinfo").read_text()


def quantize_onnx(source: Path, target: Path, calls: Sequence[Inputs], op_types: list[str] | None = None) -> Path:
    """ONNX Runtime's static quantization, with the settings that it recommends. Without calls, its dynamic one."""
    import onnx
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    settings = {"per_channel": True, "reduce_range": not has_vnni(), "weight_type": quantization.QuantType.QInt8}
    if not calls:
        quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], **settings)
        return target
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    names = [slot.name for slot in onnx.load(target).graph.input]
    feeds = (dict(zip(names, (x.numpy() for x in call), strict=True)) for call in calls)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        target, target, reader, activation_type=unsigned, op_types_to_quantize=op_types, **settings
    )
    return target


def quantize_ours(source: Path, target: Path, calls: Sequence[Inputs], *options: object) -> torch.jit.ScriptModule:
    examples = target.with_suffix(".examples")
    torch.save(list(calls), examples)
    tracefold("optimize", source, "-o", target, "--precision", "int8", "--examples", examples, *options)
    torch.ops.load_library(str(LIBRARY))
    return torch.jit.load(target)


def onnx_runtime(work: Workload) -> Loaded:
    calls = [] if work.model == "minilm" else [work.inputs]
    return engines.onnx_runtime(work, quantize_onnx(onnx_file(work), work.file(".int8.onnx"), calls))


def open_vino(work: Workload) -> Loaded:
    # It runs statically quantized layers in int8, and dynamically quantized ones in float.
    op_types = ["MatMul"] if work.model == "minilm" else None
    return engines.open_vino(work, quantize_onnx(onnx_file(work), work.file(".qdq.onnx"), [work.inputs], op_types))


def ours(work: Workload) -> Loaded:
    module = quantize_ours(work.traced(), work.file(".int8.pt"), [work.inputs], "--no-verify")
    return engines.from_module(module)


ENGINES: dict[str, Engine] = {
    "tracefold fp32": engines.ours,
    f"{ONNX_RUNTIME} int8": onnx_runtime,
    f"{OPEN_VINO} int8": open_vino,
    OURS: ours,
}
