"""llama.cpp, through the calls that its own llama-bench and llama-batched-bench make."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import torch

from bench.generation.engine import CAPACITY, CONVERSATIONS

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


def make_context(loaded: object, conversations: int, flash_attention: bool) -> object:
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_seq_max = conversations * CAPACITY, conversations
    settings.flash_attn_type = int(flash_attention)
    if not (context := llama_cpp.llama_init_from_model(loaded, settings)):
        raise RuntimeError("llama.cpp cannot make a context")
    return context


class LlamaCpp:
    def __init__(self, folder: Path, model: torch.nn.Module, form: str, *, flash_attention: bool) -> None:
        llama_cpp.llama_log_set(ignore_log, None)
        llama_cpp.llama_backend_init()
        self.file, self.vocabulary = folder / f"{form}.gguf", model.config.vocab_size
        if not self.file.exists():
            quantize(model, form, self.file)
        loaded = llama_cpp.llama_model_load_from_file(bytes(self.file), llama_cpp.llama_model_default_params())
        if not loaded:
            raise RuntimeError(f"llama.cpp cannot load {self.file}")
        self.context, self.shared = (make_context(loaded, n, flash_attention) for n in (1, CONVERSATIONS))
        self.batch = llama_cpp.llama_batch_init(CAPACITY, 0, 1)

    def use_threads(self, count: int) -> None:
        for context in (self.context, self.shared):
            llama_cpp.llama_set_n_threads(context, count, count)

    def __call__(self, ids: Sequence[int], start: int) -> torch.Tensor:
        if start == 0:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        tokens = (llama_cpp.llama_token * len(ids))(*ids)
        if status := llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError(f"llama_decode failed with status {status}")
        logits = llama_cpp.llama_get_logits_ith(self.context, -1)
        return torch.from_numpy(np.ctypeslib.as_array(logits, (self.vocabulary,)))

    def converse(self, prompts: Sequence[list[int]]) -> Callable[[], object]:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.shared), False)
        texts = [[*prompt, *self._likeliest_after([(row, prompt, 0)])] for row, prompt in enumerate(prompts)]

        def step() -> None:
            tokens = self._likeliest_after([(row, text, len(text) - 1) for row, text in enumerate(texts)])
            for text, token in zip(texts, tokens, strict=True):
                text.append(token)

        return step

    def _likeliest_after(self, pieces: list[tuple[int, list[int], int]]) -> list[int]:
        """Each piece is a conversation's number, its text, and where the unread part of that begins."""
        batch, count, ends = self.batch, 0, []
        for row, text, start in pieces:
            for position in range(start, len(text)):
                batch.token[count], batch.pos[count] = text[position], position
                batch.n_seq_id[count], batch.seq_id[count][0] = 1, row
                batch.logits[count] = position == len(text) - 1
                count += 1
            ends.append(count - 1)
        batch.n_tokens = count
        if status := llama_cpp.llama_decode(self.shared, batch):
            raise RuntimeError(f"llama_decode failed with status {status}")
        rows = (llama_cpp.llama_get_logits_ith(self.shared, end) for end in ends)
        return [int(np.ctypeslib.as_array(row, (self.vocabulary,)).argmax()) for row in rows]
