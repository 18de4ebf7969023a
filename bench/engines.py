"""How each engine loads a workload, with its best settings for latency. Call them with gradients off."""

from __future__ import annotations

import contextlib
import itertools
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch

from bench import avx2
from bench.command import BUILD, LIBRARY, tracefold
from bench.inductor_packages import package_file
from bench.networks import NETWORKS
from bench.networks.network import Inputs
from bench.onnx_files import fused_onnx_file, onnx_file
from bench.streams import Stream
from bench.workload import Call, Loaded, Workload
from tracefold import load

Engine = Callable[[Workload], Loaded]


def from_module(module: Callable[..., object]) -> Loaded:
    return lambda inputs: partial(module, *inputs)


def eager(work: Workload) -> Loaded:
    module = torch.jit.load(work.traced())

    def run(*inputs: torch.Tensor) -> object:
        with torch.jit.optimized_execution(False):
            return module(*inputs)

    return from_module(run)


def optimize_for_inference(work: Workload) -> Loaded:
    return from_module(torch.jit.optimize_for_inference(torch.jit.load(work.traced())))


def fast_file(work: Workload, precision: str = "fp32") -> Path:
    """It is kept with the build that made it, since all checkouts share the cache."""
    path = BUILD / "models" / work.file(f".{precision}.pt").name
    path.parent.mkdir(exist_ok=True)
    source = work.traced()
    if not path.exists() or path.stat().st_mtime < max(LIBRARY.stat().st_mtime, source.stat().st_mtime):
        tracefold("optimize", source, "-o", path, "--precision", precision, "--no-verify")
    return path


def ours(work: Workload, precision: str = "fp32") -> Loaded:
    avx2.hold_our_kernels_like_the_others()
    return from_module(load(fast_file(work, precision)))


def aot_inductor(work: Workload, autocast: bool = False) -> Loaded:
    import torch._inductor

    # The loader is what C++ calls. Python's wrapper around it parses the signature at every call.
    loader = torch._inductor.aoti_load_package(str(package_file(work, autocast)), run_single_threaded=True).loader
    return lambda inputs: partial(loader.run, list(inputs))


def onnx_runtime(work: Workload, path: Path | None = None) -> Loaded:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = work.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 4  # A failure raises all the same.
    session = onnxruntime.InferenceSession(path or onnx_file(work), options, providers=["CPUExecutionProvider"])
    names = [slot.name for slot in session.get_inputs()]
    return lambda inputs: partial(
        session.run, None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    )


def fused_onnx_runtime(work: Workload) -> Loaded:
    return onnx_runtime(work, fused_onnx_file(work))


def open_vino(work: Workload, path: Path | None = None, as_installed: bool = False) -> Loaded:
    # Without this module, OpenVINO falls back to a stub that sends no usage data.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {"INFERENCE_NUM_THREADS": work.threads, "PERFORMANCE_HINT": "LATENCY"}
    if not as_installed:
        settings["INFERENCE_PRECISION_HINT"] = "f32"  # Or it takes bfloat16 wherever the CPU has it.
    model = openvino.Core().compile_model(path or onnx_file(work), "CPU", settings)
    # Two requests take turns, so that a call can read the outputs of the one before it without a copy.
    requests = itertools.cycle([model.create_infer_request() for _ in range(2)])

    def bind(inputs: Inputs) -> Call:
        request, arrays = next(requests), [x.numpy() for x in inputs]
        return lambda: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()

    return bind


def convert_for_ncnn(work: Workload) -> None:
    import pnnx

    shapes = ",".join(
        f"{list(x.shape)}{'f32' if x.is_floating_point() else 'i64'}".replace(" ", "") for x in work.inputs
    )
    source = work.file(".pt")
    with contextlib.suppress(FileExistsError):
        source.symlink_to(work.traced())
    subprocess.run(
        [pnnx.EXEC_PATH, source.name, f"inputshape={shapes}", "fp16=0"],
        cwd=source.parent,
        capture_output=True,
        check=True,
    )


def ncnn_net(work: Workload) -> Loaded:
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

    def run(arrays: list[object]) -> torch.Tensor:
        with net.create_extractor() as extractor:
            extractor.set_blob_allocator(pools[0])
            extractor.set_workspace_allocator(pools[1])
            for number, array in enumerate(arrays):
                extractor.input(f"in{number}", ncnn.Mat(array))
            return torch.tensor(extractor.extract("out0")[1].numpy())[None]

    return lambda inputs: partial(run, [(x[0] if x.is_floating_point() else x[0].int()).numpy() for x in inputs])


OURS = "tracefold"
ONNX_RUNTIME = "ONNX Runtime"
OPEN_VINO = "OpenVINO"
NCNN = "ncnn"
OUR_PRECISIONS = (OURS, f"{OURS} tf32", f"{OURS} bf16")
# These may multiply in 16 bits.
REDUCED: dict[str, Engine] = {
    f"{OPEN_VINO} as installed": partial(open_vino, as_installed=True),
    "AOTInductor under autocast": partial(aot_inductor, autocast=True),
    OUR_PRECISIONS[1]: partial(ours, precision="tf32"),
    OUR_PRECISIONS[2]: partial(ours, precision="bf16"),
}
ENGINES: dict[str, Engine] = {
    "eager": eager,
    "optimize_for_inference": optimize_for_inference,
    "AOTInductor": aot_inductor,
    ONNX_RUNTIME: onnx_runtime,
    OPEN_VINO: open_vino,
    NCNN: ncnn_net,
    OURS: ours,
    **REDUCED,
}


def engines_for(work: Workload, names: Iterable[str]) -> dict[str, Engine]:
    """Those named that suit the workload. A second setting of an engine has its name, a comma and more."""
    engines = {name: ENGINES[name] for name in names}
    if work.model in NETWORKS or isinstance(work, Stream):
        engines.pop(NCNN, None)  # It is driven with one fixed sample, without the first axis of each input.
    if ONNX_RUNTIME in engines and work.transformer:
        engines[f"{ONNX_RUNTIME}, transformer optimizer"] = fused_onnx_runtime
    return engines
