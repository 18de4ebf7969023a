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


def byte_tokenizer():
    """A token for each byte, so that a letter may take several."""
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template=template, model_max_length=200
    )


class MeanEmbedder(torch.nn.Module):
    def __init__(self, pools=True):
        super().__init__()
        self.table, self.layer, self.pools = torch.nn.Embedding(256, 8), torch.nn.Linear(8, 8), pools

    def forward(self, input_ids):
        states = self.layer(self.table(input_ids)).tanh()
        return states.mean(1) if self.pools else states
