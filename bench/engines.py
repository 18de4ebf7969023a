"""Each engine as a function from tensors to a tensor, with its best settings for latency in fp32."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from bench import zoo
from bench.command import LIBRARY, tracefold

Call = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Workload:
    model: str
    batch: int
    threads: int

    @property
    def inputs(self) -> zoo.Inputs:
        return zoo.inputs_for(self.model, self.batch)

    def file(self, suffix: str) -> Path:
        """Where a peer's conversion is kept. Peers get fixed shapes, which suit them best."""
        return zoo.folder() / f"{self.model}_b{self.batch}{suffix}"


def module_call(module: torch.jit.ScriptModule, work: Workload, *, jit: bool = True) -> Call:
    inputs = work.inputs

    def call() -> torch.Tensor:
        with torch.no_grad(), torch.jit.optimized_execution(jit):
            return module(*inputs)

    return call


def eager(work: Workload) -> Call:
    return module_call(torch.jit.load(zoo.traced(work.model)), work, jit=False)


def optimize_for_inference(work: Workload) -> Call:
    return module_call(torch.jit.optimize_for_inference(torch.jit.load(zoo.traced(work.model))), work)


def fast_file(work: Workload) -> Path:
    path = work.file(".fast.pt")
    if not path.exists() or path.stat().st_mtime < LIBRARY.stat().st_mtime:
        tracefold("optimize", zoo.traced(work.model), "-o", path, "--no-verify")
    return path


def ours(work: Workload) -> Call:
    torch.ops.load_library(str(LIBRARY))
    return module_call(torch.jit.load(fast_file(work)), work)


def onnx_file(work: Workload) -> Path:
    path = work.file(".onnx")
    if not path.exists():
        torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no spelling for it.
        with torch.no_grad():
            torch.onnx.export(
                zoo.seeded(work.model), work.inputs, work.file(".partial"), dynamo=False, opset_version=20
            )
        work.file(".partial").replace(path)
    return path


def onnx_runtime(work: Workload, path: Path | None = None) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = work.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path or onnx_file(work), options, providers=["CPUExecutionProvider"])
    feed = {slot.name: tensor.numpy() for slot, tensor in zip(session.get_inputs(), work.inputs, strict=True)}
    return lambda: torch.from_numpy(session.run(None, feed)[0])


def open_vino(work: Workload, path: Path | None = None) -> Call:
    # Without this module, OpenVINO falls back to a stub that sends no usage data.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": work.threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path or onnx_file(work), "CPU", settings).create_infer_request()
    arrays = [tensor.numpy() for tensor in work.inputs]
    return lambda: torch.from_numpy(request.infer(arrays, share_inputs=True, share_outputs=True)[0])


def convert_for_ncnn(work: Workload) -> None:
    import pnnx

    shapes = ",".join(
        f"{list(x.shape)}{'f32' if x.is_floating_point() else 'i64'}".replace(" ", "") for x in work.inputs
    )
    source = work.file(".pt")
    with contextlib.suppress(FileExistsError):
        source.symlink_to(zoo.traced(work.model))
    subprocess.run(
        [pnnx.EXEC_PATH, source.name, f"inputshape={shapes}", "fp16=0"],
        cwd=source.parent,
        capture_output=True,
        check=True,
    )


def ncnn_net(work: Workload) -> Call:
    import ncnn

    if work.batch > 1:
        raise ValueError("ncnn has no batch axis")
    if not work.file(".ncnn.bin").exists():
        convert_for_ncnn(work)
    net = ncnn.Net()
    net.opt.num_threads = work.threads
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    pools = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()  # As in ncnn's own benchmark.
    for pool in pools:
        pool.set_size_compare_ratio(0.0)
    if net.load_param(str(work.file(".ncnn.param"))) or net.load_model(str(work.file(".ncnn.bin"))):
        raise ValueError("ncnn cannot load what pnnx made")
    arrays = [(x[0] if x.is_floating_point() else x[0].int()).numpy() for x in work.inputs]

    def call() -> torch.Tensor:
        with net.create_extractor() as extractor:
            extractor.set_blob_allocator(pools[0])
            extractor.set_workspace_allocator(pools[1])
            for number, array in enumerate(arrays):
                extractor.input(f"in{number}", ncnn.Mat(array))
            return torch.tensor(extractor.extract("out0")[1].numpy())[None]

    return call


OURS = "tracefold"
ENGINES: dict[str, Callable[[Workload], Call]] = {
    "eager": eager,
    "optimize_for_inference": optimize_for_inference,
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": open_vino,
    "ncnn": ncnn_net,
    OURS: ours,
}
