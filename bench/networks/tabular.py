"""Networks on rows of numbers and categories."""

# mypy: allow-subclassing-any

from __future__ import annotations

import torch
from torch import nn

from bench.networks.network import Inputs, Network, noise

NUMBERS = 13
FIELDS = 16
CATEGORIES = 20000  # In each field.
WIDTH = 32


class Recommender(nn.Module):
    """As in DLRM: each field's embeddings are summed, and the score comes from the dot products of all pairs."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(CATEGORIES, WIDTH) for _ in range(FIELDS))
        self.bottom = nn.Sequential(nn.Linear(NUMBERS, 256), nn.ReLU(), nn.Linear(256, WIDTH), nn.ReLU())
        pairs = (FIELDS + 1) ** 2
        self.top = nn.Sequential(
            nn.Linear(WIDTH + pairs, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 1)
        )

    def forward(self, numbers: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(numbers)
        sparse = [table(ids[:, field]).sum(1) for field, table in enumerate(self.tables)]
        features = torch.stack([dense, *sparse], 1)
        products = torch.bmm(features, features.transpose(1, 2))
        return self.top(torch.cat([features[:, 0], products.flatten(1)], 1))


def candidates(batch: int) -> Inputs:
    """Each request of the batch has 64 rows to score, with four ids in each field."""
    rows = 64 * batch
    return torch.randn(rows, NUMBERS), torch.randint(CATEGORIES, (rows, FIELDS, 4))


def small_mlp() -> nn.Module:
    """So small that the cost of a call is most of its time."""
    return nn.Sequential(
        nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 8), nn.Softmax(-1)
    )


NETWORKS = {
    "recommender": Network(Recommender, candidates),
    "small_mlp": Network(small_mlp, noise(64)),
}
