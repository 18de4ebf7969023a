"""The recipes of the manual, on small seeded models. With TRACEFOLD_PRETRAINED=1 they get those that they name."""

import os
import string

import pytest
import torch
from manual import ROOT, blocks

import tracefold

transformers = pytest.importorskip("transformers")  # Builds for other versions of PyTorch leave it out.

IMPORTS, EMBEDDINGS, CLASSIFIER, STREAMING, GENERATION, SPEECH, DETECTOR = blocks(
    ROOT / "docs/recipes.md", "python"
)
SIZES = {
    "vocab_size": 64,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
WHISPER = {
    "d_model": 12,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
}

pytestmark = pytest.mark.filterwarnings("error::tracefold.OptimizationWarning")


def tokenizer_for(name):
    letters = string.ascii_lowercase
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * ("MiniLM" in name)
    return transformers.BertTokenizer(
        {piece: number for number, piece in enumerate(pieces)},
        model_input_names=inputs,
        chat_template="{{ messages[0].content }}",
    )


@pytest.fixture
def cook(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    stand_ins = {
        "AutoTokenizer": tokenizer_for,
        "AutoModel": lambda _: transformers.BertModel(transformers.BertConfig(**SIZES)).eval(),
        "AutoModelForSequenceClassification": lambda _: transformers.BertForSequenceClassification(
            transformers.BertConfig(**SIZES)
        ).eval(),
        "AutoModelForCausalLM": lambda _, **__: transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**SIZES)
        ).eval(),
        "AutoModelForSpeechSeq2Seq": lambda _, dtype: transformers.WhisperForConditionalGeneration(
            transformers.WhisperConfig(**WHISPER)
        ).eval(),
    }
    for name, stand_in in {} if os.environ.get("TRACEFOLD_PRETRAINED") else stand_ins.items():
        monkeypatch.setattr(getattr(transformers, name), "from_pretrained", stand_in)

    def run(recipe):
        names = {}
        exec(IMPORTS + recipe, names)
        return names

    return run


def test_embeddings(cook):
    names = cook(EMBEDDINGS)
    torch.testing.assert_close(names["embeddings"], names["model"](**names["batch"]), atol=1e-4, rtol=1e-4)
    passes = {entry["name"]: entry for entry in tracefold.explain(names["model"], names["example"])["passes"]}
    assert len(passes["SkipUnneededRows"]["rewritten"]) == 4 * names["model"].encoder.config.num_hidden_layers


def test_a_classifier_in_int8(cook):
    names = cook(CLASSIFIER)
    expected = names["model"](**names["tokenizer"]("better than the book", return_tensors="pt")).logits
    assert 0 < (names["logits"] - expected).norm() < 0.2 * expected.norm()


def test_streamed_text(cook, capsys):
    names = cook(STREAMING)
    (answer,) = names["generator"].generate([names["prompt"]], 40)
    assert capsys.readouterr().out.strip() == names["tokenizer"].decode(answer, skip_special_tokens=True) != ""


def test_generation(cook):
    names = cook(GENERATION)
    with torch.compiler.set_stance("force_eager"):
        assert torch.equal(
            names["tokens"], names["model"].generate(**names["prompt"], max_new_tokens=8, do_sample=False)
        )


def test_an_encoder_and_a_decoder(cook):
    names = cook(SPEECH)
    with torch.profiler.profile() as profile:
        names["model"].generate(names["features"], max_new_tokens=8)
    assert not {"aten::conv1d", "aten::linear"} & {event.name for event in profile.events()}
    with torch.compiler.set_stance("force_eager"):
        assert torch.equal(names["tokens"], names["model"].generate(names["features"], max_new_tokens=8))


def test_a_detector(cook):
    names = cook(DETECTOR)
    with torch.compiler.set_stance("force_eager"), torch.inference_mode():
        (expected,) = names["model"]([names["image"]])
    torch.testing.assert_close(names["found"]["scores"], expected["scores"], atol=1e-4, rtol=1e-4)
