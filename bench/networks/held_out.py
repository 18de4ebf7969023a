"""Networks that show whether gains carry over. Whoever tunes a kernel or a rule must not read or profile them.

Their names give only their kinds, so that a table of results does not tell what to tune for.
"""

# mypy: allow-subclassing-any

from __future__ import annotations

from functools import partial

import torch
from torch import nn

from bench.networks.network import (
    Inputs,
    Network,
    Residual,
    Transformer,
    from_transformers,
    image,
    noise,
    padded_tokens,
    tokens,
)


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))


class ConformerBlock(nn.Module):
    """Attention and a depthwise convolution over time, between two halves of a feed-forward layer."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.first_half = feed_forward(width)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.conv_norm = nn.LayerNorm(width)
        self.conv = nn.Sequential(
            nn.Conv1d(width, 2 * width, 1),
            nn.GLU(1),
            nn.Conv1d(width, width, 31, padding=15, groups=width),
            nn.BatchNorm1d(width),
            nn.SiLU(),
            nn.Conv1d(width, width, 1),
        )
        self.second_half = feed_forward(width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + 0.5 * self.first_half(x)
        normed = self.attention_norm(x)
        x = x + self.attention(normed, normed, normed, need_weights=False)[0]
        x = x + self.conv(self.conv_norm(x).transpose(1, 2)).transpose(1, 2)
        return self.norm(x + 0.5 * self.second_half(x))


class Conformer(nn.Module):
    """From 80 mel bands to the log-probabilities of word pieces, for every fourth frame."""

    def __init__(self, width: int = 176) -> None:
        super().__init__()
        self.subsample = nn.Sequential(
            nn.Conv2d(1, width, 3, 2, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, 2, padding=1), nn.ReLU()
        )
        self.project = nn.Linear(width * 80 // 4, width)
        self.blocks = nn.Sequential(*(ConformerBlock(width, heads=4) for _ in range(8)))
        self.head = nn.Linear(width, 1025)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        features = self.subsample(frames.unsqueeze(1)).transpose(1, 2).flatten(2)
        return self.head(self.blocks(self.project(features))).log_softmax(-1)


def small_bart() -> nn.Module:
    """An encoder and a decoder, which scores a given output against its input."""
    sizes = {"layers": 3, "attention_heads": 8, "ffn_dim": 2048}
    settings = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    return from_transformers("BartModel", "BartConfig", vocab_size=32000, d_model=512, use_cache=False, **settings)


def source_and_target(batch: int) -> Inputs:
    return *padded_tokens(96)(batch), *tokens(40)(batch)


class Tagger(nn.Module):
    """Scores the tags of each word from its embedding and its spelling, with a bidirectional LSTM."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(30000, 100)
        self.letters = nn.Embedding(128, 30)
        self.spelling = nn.Conv1d(30, 50, 3, padding=1)
        self.lstm = nn.LSTM(100 + 50, 200, bidirectional=True, batch_first=True)
        self.head = nn.Sequential(nn.Linear(2 * 200, 100), nn.ELU(), nn.Linear(100, 17))

    def forward(self, words: torch.Tensor, letters: torch.Tensor) -> torch.Tensor:
        spelling = self.spelling(self.letters(letters).flatten(0, 1).transpose(1, 2)).amax(2)
        features = torch.cat([self.words(words), spelling.view(words.size(0), words.size(1), -1)], 2)
        return self.head(self.lstm(features)[0])


def words_and_letters(batch: int) -> Inputs:
    """Each document of the batch has four sentences."""
    (words,) = tokens(36)(4 * batch)
    return words, torch.randint(128, (*words.shape, 12))


class CrossNetwork(nn.Module):
    """DCN V2: layers that multiply the features by a low-rank map of themselves, beside a plain network."""

    def __init__(self) -> None:
        super().__init__()
        width = 13 + 26 * 16
        self.table = nn.Embedding(26 * 5000, 16)
        self.register_buffer("offsets", torch.arange(26) * 5000)
        self.norm = nn.BatchNorm1d(13)
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 96, bias=False), nn.Linear(96, width)) for _ in range(3)
        )
        self.deep = nn.Sequential()
        for inputs in (width, 400):
            self.deep.extend([nn.Linear(inputs, 400), nn.BatchNorm1d(400), nn.PReLU()])
        self.head = nn.Linear(width + 400, 1)

    def forward(self, numbers: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        features = torch.cat([self.norm(numbers), self.table(ids + self.offsets).flatten(1)], 1)
        crossed = features
        for cross in self.crosses:
            crossed = features * cross(crossed) + crossed
        return self.head(torch.cat([crossed, self.deep(features)], 1)).sigmoid()


def impressions(batch: int) -> Inputs:
    """Each request of the batch has 100 rows."""
    return torch.randn(100 * batch, 13), torch.randint(5000, (100 * batch, 26))


def leaky_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.LeakyReLU(0.2))


class DenseBlock(nn.Module):
    """Each layer reads the outputs of all before it."""

    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(leaky_conv(width + number * growth, growth) for number in range(4))
        self.fuse = nn.Conv2d(width + 4 * growth, width, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        maps = [x]
        for layer in self.layers:
            maps.append(layer(torch.cat(maps, 1)))
        return x + 0.2 * self.fuse(torch.cat(maps, 1))


def upscaler(width: int = 48) -> nn.Module:
    """A short ESRGAN, which makes an image four times as wide."""
    return nn.Sequential(
        nn.Conv2d(3, width, 3, padding=1),
        Residual(*(DenseBlock(width, growth=24) for _ in range(5)), nn.Conv2d(width, width, 3, padding=1)),
        *(nn.Sequential(nn.Upsample(scale_factor=2), leaky_conv(width, width)) for _ in range(2)),
        nn.Conv2d(width, 3, 3, padding=1),
    )


class PyramidDetector(nn.Module):
    """As in FCOS: one head scores every cell of a feature pyramid, here over a GhostNet."""

    def __init__(self, width: int = 96) -> None:
        import timm
        import torchvision

        super().__init__()
        self.backbone = timm.create_model("ghostnet_100", features_only=True, out_indices=(2, 3, 4))
        self.pyramid = torchvision.ops.FeaturePyramidNetwork(self.backbone.feature_info.channels(), width)
        self.tower = nn.Sequential()
        for _ in range(2):
            self.tower.extend([nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(32, width), nn.ReLU()])
        self.classes = nn.Conv2d(width, 80, 3, padding=1)
        self.sides = nn.Conv2d(width, 4, 3, padding=1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        maps = {str(level): features for level, features in enumerate(self.backbone(image))}
        towers = [self.tower(level) for level in self.pyramid(maps).values()]
        cells = [torch.cat([self.sides(x).exp(), self.classes(x).sigmoid()], 1).flatten(2) for x in towers]
        return torch.cat(cells, 2).transpose(1, 2)


def mobile_vit() -> nn.Module:
    import timm

    return timm.create_model("mobilevit_s")


NETWORKS = {
    "held_out_speech": Network(Conformer, noise(500, 80), Transformer("conformer", heads=4, width=176)),
    "held_out_text": Network(small_bart, source_and_target, Transformer("bart", heads=8, width=512)),
    "held_out_segmenter": Network(
        partial(from_transformers, "SegformerForSemanticSegmentation", "SegformerConfig", num_labels=19),
        image(288),
        Transformer("vit", heads=0, width=0),
    ),
    "held_out_recurrent": Network(Tagger, words_and_letters),
    "held_out_tabular": Network(CrossNetwork, impressions),
    "held_out_image_to_image": Network(upscaler, image(52)),
    "held_out_classifier": Network(mobile_vit, image(256), Transformer("vit", heads=0, width=0)),
    "held_out_detector": Network(PyramidDetector, image(416)),
}
