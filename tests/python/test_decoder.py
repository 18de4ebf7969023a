"""`tracefold.decoder`: which models it takes, and which it refuses."""

import pytest
import torch
from language_models import greedy, language_model, prompts_of

import tracefold

EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 8,
    "long_factor": [4.0] * 8,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "gpt2": {},
    "mistral": {"sliding_window": 7},
    "gemma2": {
        "sliding_window": 9,
        "head_dim": 24,
        "attn_logit_softcapping": 2.0,
        "query_pre_attn_scalar": 4,
        "attn_implementation": "eager",
    },
    "mixtral": EXPERTS,
    "gpt_oss": {**EXPERTS, "sliding_window": 8},
    "llama4_text": {**EXPERTS, "intermediate_size_mlp": 64, "attention_chunk_size": 12},
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 64},
    "llama": {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}},
}


@pytest.mark.filterwarnings("error::tracefold.OptimizationWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_it_gives_the_greedy_tokens_of_transformers(family):
    model, prompts = language_model(family, **FAMILIES[family]), prompts_of(5, 1, 40, 17)
    implementation = model.config._attn_implementation
    generator = tracefold.Generator(tracefold.decoder(model, conversations=3, capacity=64))
    assert model.config._attn_implementation == implementation
    assert generator.generate(prompts, 12) == greedy(model, prompts, 12)


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("gptj", {"rotary_dim": 8}, "GPTJForCausalLM: it does not use transformers' attention interface"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "layers of the kind conv"),
        ("phi3", FAMILIES["phi3"], "longrope positions change past 64 tokens"),
        ("llama", {"is_causal": False}, "its attention has the mask|makes its own attention mask"),
        (
            "llama4_text",
            {**FAMILIES["llama4_text"], "no_rope_layer_interval": 2, "floor_scale": 50},
            "position from",
        ),
    ],
)
def test_what_it_cannot_serve_is_refused_by_name(family, changes, cause):
    model = language_model(family, **changes)
    with pytest.raises(tracefold.Error, match=cause):
        tracefold.decoder(model, capacity=100)
    assert model.config._attn_implementation != "tracefold"


def test_a_model_that_mixes_tokens_outside_attention_is_refused():
    model = language_model()
    model.model.norm.register_forward_hook(lambda _, __, result: result.cumsum(1))
    with pytest.raises(tracefold.Error, match="its logits differ from those for a whole text"):
        tracefold.decoder(model)


def test_a_model_that_branches_on_values_is_refused():
    model = language_model()
    model.model.norm.register_forward_hook(lambda _, __, result: result if result.max() < 100 else result / 2)
    with pytest.raises(tracefold.Error, match="decides by the values of tensors"):
        tracefold.decoder(model)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"conversations": 0}, "conversations must be"),
        ({"cache_dtype": torch.int8}, "cache_dtype must be"),
        ({"prompts": [[1, 100]]}, "from 0 to 99"),
        ({"weights": "int8", "min_sqnr": 30}, "give prompts"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(tracefold.Error, match=cause):
        tracefold.decoder(language_model(), **arguments)


def test_the_capacity_is_at_most_what_the_model_has_positions_for():
    generator = tracefold.Generator(tracefold.decoder(language_model("gpt2", max_position_embeddings=24)))
    assert len(generator.generate(prompts_of(20))[0]) == 5
    with pytest.raises(tracefold.Error, match="capacity is 24"):
        generator.generate(prompts_of(25))


@pytest.mark.filterwarnings("ignore::tracefold.OptimizationWarning")  # Random weights round badly.
@pytest.mark.parametrize(
    ("dtype", "settings", "most_error"),
    [
        (torch.float32, {"cache_dtype": torch.float16}, 0.01),
        (torch.float32, {"cache_dtype": torch.bfloat16}, 0.05),
        (torch.float32, {"weights": "int8", "cache_dtype": torch.float16}, 0.1),
        (torch.float32, {"weights": "int4"}, 0.6),
        (torch.float32, {"precision": "tf32"}, 0.01),
        (torch.float32, {"precision": "int8"}, 0.2),
        (torch.float32, {"target": "portable"}, 1e-4),
        (torch.bfloat16, {}, 0.1),
    ],
)
def test_fewer_bits_stay_near_the_logits_of_the_model(dtype, settings, most_error, no_grad):
    model, ids = language_model(initializer_range=0.1).to(dtype), torch.randint(100, (20,))
    module, positions = tracefold.decoder(model, **settings), torch.arange(20)
    cache = torch.zeros(2, 128, 16, dtype=settings.get("cache_dtype"))
    logits = module(ids, positions, positions * 0, torch.tensor([[1, 0]]), positions, cache)
    expected = model(ids[None]).logits[0].float().log_softmax(1)
    assert (logits - expected).norm() < most_error * (expected - expected.mean()).norm()
    assert len(tracefold.Generator(module).generate([ids.tolist()], 3)[0]) == 3


def test_keep_takes_the_paths_of_the_model_itself():
    model = language_model(initializer_range=0.02)
    narrow, kept = (tracefold.decoder(model, weights="int8", keep=keep) for keep in ([], ["lm_head"]))
    assert tracefold.counters(kept)["weight_bytes"] > tracefold.counters(narrow)["weight_bytes"]
