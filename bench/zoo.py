"""Makes the benchmark models as traced TorchScript files: python -m bench.zoo [NAME ...]"""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

from bench import networks
from bench.networks.network import FirstOutput, Inputs, Transformer
from bench.networks.text import SMALL_BERT, SMALL_BERT_LAYERS
from bench.networks.vision import from_torchvision

# Nine image classifiers and a text encoder.
FIRST_TEN = (
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "densenet121",
    "squeezenet1_1",
    "shufflenet_v2_x1_0",
    "convnext_tiny",
    "minilm",
)
BENCHMARK = (*FIRST_TEN, *networks.SERVED)
HELD_OUT = tuple(networks.held_out.NETWORKS)

VOCABULARY = 30522
IMAGE_SIZES = {"inception_v3": 299, "timm/inception_v4": 299}
TRANSFORMERS = {"minilm": SMALL_BERT_LAYERS, "vit_b_32": Transformer("vit", heads=12, width=768)} | {
    name: network.transformer for name, network in networks.NETWORKS.items() if network.transformer
}


@contextlib.contextmanager
def seeded_inputs() -> Iterator[None]:
    """What is drawn inside is the same every time, and changes nothing that is drawn after."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(1)
        yield


@seeded_inputs()
def inputs_for(name: str, batch: int = 1, size: int | None = None) -> Inputs:
    """`size` is the side of an image, or minilm's number of tokens. Each of bench.networks has one size only."""
    if name in networks.NETWORKS:
        return networks.NETWORKS[name].inputs(batch)
    if name != "minilm":
        side = size or IMAGE_SIZES.get(name, 224)
        return (torch.randn(batch, 3, side, side),)
    tokens = size or 128
    mask = (torch.arange(tokens) < tokens - tokens // 8).long().repeat(batch, 1)
    return torch.randint(VOCABULARY, (batch, tokens)), mask


def construct(name: str) -> nn.Module:
    if name in networks.NETWORKS:
        return networks.NETWORKS[name].build()
    if name == "minilm":
        import transformers

        config = transformers.BertConfig(vocab_size=VOCABULARY, **SMALL_BERT)
        return FirstOutput(transformers.BertModel(config, add_pooling_layer=False))
    if name.startswith("timm/"):
        import timm

        return timm.create_model(name.removeprefix("timm/"))
    return from_torchvision(name)


def seeded(name: str) -> nn.Module:
    """A model with random weights, whose batch norms have seen one batch, so that its activations do not vanish."""
    torch.manual_seed(0)
    model = construct(name).eval()
    norms = [module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    with torch.no_grad():
        # Scales and heads that start at or near zero would hide whole branches from any check.
        for path, parameter in model.named_parameters():
            if not path.endswith("bias") and parameter.abs().max() < 1e-4:
                parameter.normal_(0, 0.1)
        if norms:
            for norm in norms:
                norm.train().momentum = 1.0
                # Equal norms of one value would fold together, as those of a trained network cannot.
                if norm.affine:
                    norm.weight.mul_(torch.empty_like(norm.weight).uniform_(0.9, 1.1))
            model(*inputs_for(name, batch=4))
    return model.eval()


def pretrained(name: str) -> nn.Module:
    """A timm model with its weights from Hugging Face, such as `resnet18.a1_in1k`."""
    import timm

    return timm.create_model(name, pretrained=True).eval()


def folder() -> Path:
    path = Path(os.environ.get("TRACEFOLD_CACHE", ".cache")) / "models"
    path.mkdir(parents=True, exist_ok=True)
    return path


def save_trace(model: nn.Module, inputs: Inputs, path: Path) -> Path:
    partial = path.with_suffix(".partial")
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.trace(model, inputs, check_trace=False).save(str(partial))
    return partial.replace(path)


def traced(name: str) -> Path:
    """The file of a seeded model, which is made once."""
    path = folder() / f"{name.replace('/', '_')}.pt"
    return path if path.exists() else save_trace(seeded(name), inputs_for(name), path)


if __name__ == "__main__":
    for model_name in sys.argv[1:] or FIRST_TEN:
        print(traced(model_name))
