"""A small network with batch norms and depthwise layers, trained on the digits that scikit-learn ships.

The data is "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak, from the UCI repository.
"""

from __future__ import annotations

import copy

import torch
from torch import nn
from torch.ao import quantization

Data = tuple[torch.Tensor, torch.Tensor]


def load() -> tuple[Data, Data]:
    """Images and labels to train and calibrate on, and as many others to evaluate on."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16, torch.tensor(digits.target)
    return (images[::2], labels[::2]), (images[1::2], labels[1::2])


def block(inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.entry = quantization.QuantStub()
        self.blocks = nn.Sequential(
            block(1, 16, 3), block(16, 16, 3, 1, 16), block(16, 32, 1), block(32, 32, 3, 2, 32), block(32, 64, 1)
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.entry(images)))


def train(model: nn.Module, data: Data, epochs: int, rate: float) -> nn.Module:
    images, labels = data
    optimizer = torch.optim.Adam(model.train().parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return model.eval()


def with_fake_quantizes(model: Network, data: Data) -> nn.Module:
    """A copy after some quantization-aware training, with its observers off."""
    model = copy.deepcopy(model).train()
    for part in model.blocks:
        quantization.fuse_modules_qat(part, ["0", "1", "2"], inplace=True)
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    return train(quantization.prepare_qat(model), data, epochs=5, rate=1e-3).apply(quantization.disable_observer)
