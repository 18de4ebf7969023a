"""Networks that recognize, detect and make speech."""

# mypy: allow-subclassing-any

from __future__ import annotations

from functools import partial

import torch
from torch import nn

from bench.networks.network import FirstOutput, Inputs, Network, Transformer, from_transformers, noise


def whisper_encoder() -> nn.Module:
    """Of the size called tiny."""
    import transformers

    return FirstOutput(transformers.WhisperModel(transformers.WhisperConfig()).encoder)


def vocoder() -> nn.Module:
    """A narrow HiFi-GAN, which turns a mel spectrogram into sound."""
    import transformers

    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=128, initializer_range=0.05)
    return transformers.SpeechT5HifiGan(config)


class VoiceDetector(nn.Module):
    """How likely each of a few frames is to hold speech, given the state that the frames before them left."""

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Conv1d(40, 128, 3)
        self.gru = nn.GRU(128, 128, num_layers=2, batch_first=True)
        self.head = nn.Linear(128, 1)

    def forward(self, frames: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        features = self.front(frames).relu().transpose(1, 2)
        hidden, _ = self.gru(features, state)
        return self.head(hidden).sigmoid()


def frames_and_state(batch: int) -> Inputs:
    return torch.randn(batch, 40, 12), torch.randn(2, batch, 128)


NETWORKS = {
    "whisper_encoder": Network(whisper_encoder, noise(80, 3000), Transformer("bart", heads=6, width=384)),
    "wav2vec2": Network(
        partial(from_transformers, "Wav2Vec2Model", "Wav2Vec2Config", num_hidden_layers=4),
        noise(32000),
        Transformer("bert", heads=12, width=768),
    ),
    "vocoder": Network(vocoder, noise(64, 80)),
    "streaming_gru": Network(VoiceDetector, frames_and_state),
}
