"""Small seeded language models, and what transformers makes of them."""

import pytest
import torch

SIZES = {
    "vocab_size": 100,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
}


def language_model(family="llama", **changes):
    transformers = pytest.importorskip("transformers")  # Builds for other versions of PyTorch leave it out.
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **{**SIZES, **changes})
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def prompts_of(*lengths):
    return [torch.randint(3, 100, (length,)).tolist() for length in lengths]


def greedy(model, prompts, count):
    return [
        model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)[0, len(prompt) :].tolist()
        for prompt in prompts
    ]
