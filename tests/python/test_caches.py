"""Attention over a cache that is written in place."""

import pytest
import torch
from torch import nn

import tracefold

pytestmark = pytest.mark.usefixtures("no_grad")
STEPS = [(torch.randn(1, 6, 1, 16), torch.tensor([position])) for position in range(3)]


class Grouped(nn.Module):
    """Six heads of queries share the heads of a cache. A repeat of one head is a view, and of more a copy."""

    def __init__(self, heads, fades):
        super().__init__()
        self.heads, self.fades = heads, fades
        self.register_buffer("keys", torch.zeros(1, heads, 32, 16))
        self.register_buffer("values", torch.zeros(1, heads, 32, 16))
        self.eval()

    def forward(self, x, positions):
        caches = [cache.index_copy_(2, positions, x[:, : self.heads]) for cache in (self.keys, self.values)]
        repeats = [
            cache[:, :, None].expand(-1, -1, 6 // self.heads, -1, -1).reshape(1, 6, 32, 16) for cache in caches
        ]
        if self.fades:
            self.values.mul_(0.5)
        return nn.functional.scaled_dot_product_attention(x, *repeats, torch.arange(32) <= positions[:, None])


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("fades", [False, True])
def test_a_repeated_cache_is_read_where_it_lies_unless_a_write_comes_between(agree, heads, fades):
    exported, model = torch.export.export(Grouped(heads, fades), STEPS[0]), Grouped(heads, fades)
    fused = [run["rewritten"] for run in tracefold.explain(exported)["passes"] if run["name"] == "FuseAttention"]
    assert any(fused) != fades
    fast = tracefold.optimize(exported)
    for step in STEPS:
        agree(fast(*step), model(*step))
