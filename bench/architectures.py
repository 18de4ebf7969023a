"""Sends many architectures through both targets, and compares each with eager execution at two input sizes."""

from __future__ import annotations

import json
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch

from bench import zoo
from bench.command import LIBRARY, tracefold
from bench.networks.network import Inputs

TOLERANCE = 1e-3

# The smallest of each family, and one model for segmentation.
TORCHVISION = """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3 maxvit_t
    mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_x_400mf regnet_y_400mf resnet18 resnext50_32x4d
    shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t vgg11_bn vit_b_32 wide_resnet50_2 lraspp_mobilenet_v3_large"""
TIMM = """repvgg_a0 mobileone_s0 ghostnet_050 dla34 hrnet_w18_small res2net50_48w_2s resnest14d dpn68 cspresnet50
    mixnet_s rexnet_100 deit_tiny_patch16_224 mixer_s32_224 poolformer_s12 mobilevit_xxs levit_128s"""


def error_of(original: torch.jit.ScriptModule, optimized: torch.jit.ScriptModule, inputs: Inputs) -> float | None:
    """None if the original does not take these inputs."""
    with torch.no_grad():
        try:
            with torch.jit.optimized_execution(False):
                expected = original(*inputs)
        except RuntimeError:
            return None
        return float((optimized(*inputs) - expected).abs().max() / expected.abs().max())


def check(name: str, folder: Path) -> bool:
    path = zoo.save_trace(zoo.seeded(name), zoo.inputs_for(name), folder / "model.pt")
    original = torch.jit.load(path)
    other_size = zoo.inputs_for(name, batch=2, size=77 if name == "minilm" else 160)
    torch.save([zoo.inputs_for(name)], folder / "examples.pt")
    errors = []
    # One route has no example to learn from; the other must also pass the command's own verification.
    routes = {"portable": ["--no-verify"], "cpu": ["--examples", str(folder / "examples.pt")]}
    for target, options in routes.items():
        outputs = "-o", folder / "out.pt", "--report", folder / "report.json"
        tracefold("optimize", path, *outputs, "--target", target, *options)
        optimized = torch.jit.load(folder / "out.pt")
        errors += [
            error_of(original, optimized, inputs)
            for inputs in (zoo.inputs_for(name), zoo.inputs_for(name, batch=3), other_size)
        ]
    passed = errors[0] is not None and all(error is None or error <= TOLERANCE for error in errors)
    print(
        f"{name:32}",
        *(f"{'-':>7}" if error is None else f"{error:.1e}" for error in errors),
        "" if passed else "FAILED",
        flush=True,
    )

    passes = json.loads((folder / "report.json").read_text())["passes"]
    left = next(entry["declined"] for entry in passes if entry["name"] == "FuseConvBn")
    for kind, count in Counter(
        remark["reason"].split()[-1].rsplit(".")[-1].strip("0123456789") for remark in left
    ).items():
        remark = next(remark for remark in left if remark["reason"].rstrip("0123456789").endswith(kind))
        print(f"    {count} batch norms left like {remark['origin']}: {remark['reason']}")
    return passed


def main() -> int:
    warnings.simplefilter("ignore")
    torch.ops.load_library(str(LIBRARY))
    names = sys.argv[1:] or [*TORCHVISION.split(), *(f"timm/{name}" for name in TIMM.split())]
    print("Errors of portable, then cpu: as traced, at batch 3, at another size. A dash: the trace rejects it.")
    with tempfile.TemporaryDirectory() as folder:
        failed = [name for name in names if not check(name, Path(folder))]
    print(f"{len(names) - len(failed)} of {len(names)} models pass")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
