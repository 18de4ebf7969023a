"""Exports a causal language model from Hugging Face in the form that main.cpp calls."""

from __future__ import annotations

import argparse

import torch
import transformers


class Cache:
    """All that a layer asks of transformers' caches: it hands over new keys and values, and gets all of them."""

    def __init__(self, buffers: list[torch.Tensor], positions: torch.Tensor) -> None:
        self.buffers, self.positions = buffers, positions

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: object) -> tuple[torch.Tensor, ...]:
        pairs = zip(self.buffers[2 * layer : 2 * layer + 2], (keys, values), strict=True)
        return tuple(buffer.index_copy_(2, self.positions, new) for buffer, new in pairs)


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """Takes ids [1, n] and their positions [n], and returns the logits after the last. Position 0 starts anew."""

    def __init__(self, model: torch.nn.Module, capacity: int) -> None:
        super().__init__()
        self.model, self.capacity, self.cache = model, capacity, torch.nn.Module()
        for number, layer in enumerate(model(torch.tensor([[0]]), use_cache=True).past_key_values.layers):
            for name, one in (("keys", layer.keys), ("values", layer.values)):
                self.cache.register_buffer(f"{name}{number}", one.new_zeros(1, one.size(1), capacity, one.size(3)))

    def forward(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self.model(
            ids,
            attention_mask=(torch.arange(self.capacity) <= positions[:, None])[None, None],
            position_ids=positions[None],
            past_key_values=Cache(list(self.cache.buffers()), positions),
            logits_to_keep=1,
        ).logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="on the hub, or a folder")
    parser.add_argument("output", help="a .pt2 file")
    parser.add_argument("--capacity", type=int, default=1024, help="the most tokens in a prompt and its answer")
    options = parser.parse_args()
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(options.name, dtype=torch.float32)
        length = torch.export.Dim("length", max=options.capacity)
        example = (torch.arange(100, 108).unsqueeze(0), torch.arange(8))
        decoder = Decoder(model, options.capacity).eval()
        program = torch.export.export(decoder, example, dynamic_shapes=({1: length}, {0: length}))
    torch.export.save(program, options.output)


if __name__ == "__main__":
    main()
