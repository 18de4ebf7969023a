"""Text encoders and language models."""

# mypy: allow-subclassing-any

from __future__ import annotations

from functools import partial

import torch
from torch import nn

from bench.networks.network import Network, Transformer, from_transformers, noise, padded_tokens, tokens

# The sizes of all-MiniLM-L6-v2.
SMALL_BERT = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
SMALL_BERT_LAYERS = Transformer("bert", heads=12, width=384)
# The sizes of SmolLM2-135M.
SMALL_LLAMA = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 64,
    "tie_word_embeddings": True,
}
# The optimizer has no Llama. Its Qwen 3 has the same rotary embedding, grouped queries and RMS norm.
SMALL_LLAMA_LAYERS = Transformer("qwen3", heads=9, width=576)


def small_bert() -> nn.Module:
    return from_transformers("BertModel", "BertConfig", **SMALL_BERT)


class SentenceEmbedding(nn.Module):
    """The mean of a text's token vectors, scaled to unit length."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = small_bert()

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        vectors = self.encoder(ids, mask)
        weights = mask.unsqueeze(-1).float()
        mean = (vectors * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        return nn.functional.normalize(mean)


class CachedLlama(nn.Module):
    """One step of decoding. It takes each layer's keys and values, and returns them, longer, after the logits."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL_LLAMA))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        import transformers

        cache = transformers.DynamicCache(config=self.model.config)
        for number, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, number)
        positions = (mask.cumsum(1) - 1)[:, -ids.size(1) :]
        output = self.model(ids, mask, positions, past_key_values=cache, logits_to_keep=1)
        present = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        return output.logits, *present


def torch_transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(d_model=256, nhead=8, dim_feedforward=1024, batch_first=True)
    return nn.TransformerEncoder(layer, num_layers=4)


NETWORKS = {
    "query_embedding": Network(SentenceEmbedding, padded_tokens(16), SMALL_BERT_LAYERS),
    "passage_encoder": Network(small_bert, padded_tokens(512), SMALL_BERT_LAYERS),
    "t5_encoder": Network(
        partial(from_transformers, "T5EncoderModel", "T5Config"),
        padded_tokens(128),
        Transformer("t5", heads=8, width=512),
    ),
    "gpt2_prompt": Network(
        partial(from_transformers, "GPT2Model", "GPT2Config", n_layer=6, use_cache=False),
        tokens(64),
        Transformer("gpt2", heads=12, width=768),
    ),
    "llama_prompt": Network(
        partial(from_transformers, "LlamaModel", "LlamaConfig", **SMALL_LLAMA, use_cache=False),
        tokens(64),
        SMALL_LLAMA_LAYERS,
    ),
    "torch_transformer": Network(torch_transformer, noise(128, 256), Transformer("bert", heads=8, width=256)),
}
