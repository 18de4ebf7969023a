"""Networks that detect, segment, redraw, read and classify images."""

# mypy: allow-subclassing-any

from __future__ import annotations

from functools import partial

import torch
from torch import nn

from bench.networks.detector import Detector, conv_norm_silu, halving
from bench.networks.network import FirstOutput, Network, Residual, Transformer, image, noise
from bench.networks.unet import FOR_IMAGES, FOR_VOLUMES, unet


def from_torchvision(name: str) -> nn.Module:
    import torchvision

    if name in torchvision.models.list_models(torchvision.models.segmentation):
        return FirstOutput(torchvision.models.get_model(name, weights_backbone=None))
    return torchvision.models.get_model(name)


def small_vit() -> nn.Module:
    import torchvision

    return torchvision.models.VisionTransformer(
        image_size=224, patch_size=16, num_layers=12, num_heads=6, hidden_dim=384, mlp_dim=1536
    )


def reflected_conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.ReflectionPad2d(kernel // 2),
        nn.Conv2d(inputs, outputs, kernel, stride),
        nn.InstanceNorm2d(outputs, affine=True),
        nn.ReLU(),
    )


def restyler() -> nn.Module:
    """Style transfer that also doubles the size of the image."""
    return nn.Sequential(
        reflected_conv(3, 32, 7),
        reflected_conv(32, 64, 3, stride=2),
        *(Residual(reflected_conv(64, 64, 3), reflected_conv(64, 64, 3)) for _ in range(3)),
        nn.Conv2d(64, 48, 3, padding=1),
        nn.PixelShuffle(4),
        nn.Tanh(),
    )


class TextRecognizer(nn.Module):
    """Reads a line of print: for each column of the image, the log-probability of each character."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(halving(3, 32), halving(32, 64), conv_norm_silu(64, 128, 3))
        self.lstm = nn.LSTM(128, 256, num_layers=2, bidirectional=True)
        self.head = nn.Linear(2 * 256, 97)

    def forward(self, line: torch.Tensor) -> torch.Tensor:
        columns = self.features(line).mean(2).permute(2, 0, 1)
        hidden, _ = self.lstm(columns)
        return self.head(hidden).log_softmax(-1)


NETWORKS = {
    "detector": Network(Detector, image(640)),
    "segmenter": Network(partial(from_torchvision, "deeplabv3_mobilenet_v3_large"), image(384)),
    "unet_group_norm": Network(partial(unet, FOR_IMAGES, (32, 64, 128)), image(128)),
    "unet_3d": Network(partial(unet, FOR_VOLUMES, (16, 32, 64)), noise(3, 32, 32, 32)),
    "restyler": Network(restyler, image(192)),
    "text_recognizer": Network(TextRecognizer, noise(3, 32, 320)),
    "vit": Network(small_vit, image(224), Transformer("vit", heads=6, width=384)),
    # Its stages differ in heads and width. Zero has the optimizer find them.
    "swin": Network(partial(from_torchvision, "swin_t"), image(224), Transformer("swin", heads=0, width=0)),
    "regnet": Network(partial(from_torchvision, "regnet_x_800mf"), image(224)),
}
