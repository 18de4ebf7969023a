"""llama.cpp, through the calls that its own llama-bench makes."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import torch

from bench.generation.engine import CAPACITY

FORMATS = {"Q8_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0, "Q4_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0}


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def ignore_log(*_: object) -> None:
    """A call that fails says so in its result."""


def write_gguf(model: torch.nn.Module, path: Path) -> None:
    """A Llama in float32, without its tokenizer."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        # Its rotary embedding pairs neighbouring channels, where transformers pairs the halves of a head.
        is_rotated = name.endswith(("q_proj.weight", "k_proj.weight"))
        ordered = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2) if is_rotated else weight
        writer.add_tensor(names.get_name(name, [".weight"]), ordered.detach().reshape(weight.shape).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(model: torch.nn.Module, form: str, path: Path) -> None:
    source, partial = path.with_suffix(".f32"), path.with_suffix(".partial")
    write_gguf(model, source)
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = FORMATS[form]
    if llama_cpp.llama_model_quantize(bytes(source), bytes(partial), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp cannot quantize {source}")
    source.unlink()
    partial.replace(path)


class LlamaCpp:
    def __init__(self, folder: Path, model: torch.nn.Module, form: str, *, flash_attention: bool) -> None:
        llama_cpp.llama_log_set(ignore_log, None)
        llama_cpp.llama_backend_init()
        self.file, self.vocabulary = folder / f"{form}.gguf", model.config.vocab_size
        if not self.file.exists():
            quantize(model, form, self.file)
        loaded = llama_cpp.llama_model_load_from_file(bytes(self.file), llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.flash_attn_type = CAPACITY, int(flash_attention)
        self.context = loaded and llama_cpp.llama_init_from_model(loaded, settings)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot load {self.file}")

    def use_threads(self, count: int) -> None:
        llama_cpp.llama_set_n_threads(self.context, count, count)

    def __call__(self, ids: Sequence[int], start: int) -> torch.Tensor:
        if start == 0:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        tokens = (llama_cpp.llama_token * len(ids))(*ids)
        if status := llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError(f"llama_decode failed with status {status}")
        logits = llama_cpp.llama_get_logits_ith(self.context, -1)
        return torch.from_numpy(np.ctypeslib.as_array(logits, (self.vocabulary,)))
