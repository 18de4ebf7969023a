"""Programs as the users of each library write them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers

TEXTS = [
    "A fine film.",
    "Dull from its first minute to its last, and far too long.",
    "I would see it again.",
    "The plot makes no sense, but the music and the landscapes very nearly make up for that.",
    "Better than the book",
]
BATCHES = [TEXTS[:1], TEXTS[1:3], TEXTS, TEXTS[3:4], TEXTS[:3]]


class Case(NamedTuple):
    compiled: torch.nn.Module  # What the user's one line compiles.
    serve: Callable[[], list[torch.Tensor]]  # Answers requests of several sizes, from end to end.
    model: torch.nn.Module  # Its own time is that of a call with these keywords.
    keywords: dict[str, Any]
    encoder: torch.nn.Module | None = None  # One that `generate` calls by itself, so it is compiled too.


def pipeline() -> Case:
    classify = transformers.pipeline(
        "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )

    def serve() -> list[torch.Tensor]:
        answers = [classify(texts, batch_size=len(texts), top_k=None) for texts in BATCHES]
        return [torch.tensor([[label["score"] for label in text] for text in answer]) for answer in answers]

    return Case(
        classify.model,
        serve,
        classify.model,
        dict(classify.tokenizer(TEXTS, padding=True, return_tensors="pt", return_token_type_ids=False)),
    )


def sentence_transformers() -> Case:
    from sentence_transformers import SentenceTransformer

    embedder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    model = embedder[0].auto_model
    keywords = dict(embedder.tokenizer(TEXTS, padding=True, return_tensors="pt"))
    return Case(
        embedder,
        lambda: [embedder.encode(texts, convert_to_tensor=True) for texts in BATCHES],
        model,
        keywords,
    )


def language_model() -> Case:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompts = [tokenizer(texts, padding=True, return_tensors="pt") for texts in (TEXTS[1:2], TEXTS[3:4], TEXTS[:2])]
    return Case(
        model,
        lambda: [
            model.generate(**prompt, min_new_tokens=12, max_new_tokens=12, do_sample=False) for prompt in prompts
        ],
        model,
        {"input_ids": prompts[0]["input_ids"], "use_cache": False},
    )


def whisper() -> Case:
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sounds = [torch.randn(batch, 80, 3000) / 4 for batch in (1, 2)]
    return Case(
        model,
        lambda: [model.generate(sound, language="en", min_new_tokens=16, max_new_tokens=16) for sound in sounds],
        model,
        {"input_features": sounds[0], "decoder_input_ids": torch.arange(8)[None], "use_cache": False},
        model.get_encoder(),
    )


def detr() -> Case:
    name = "facebook/detr-resnet-50"
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    batches = [torch.randn(1, 3, 320, 416), torch.randn(2, 3, 256, 288)]

    def serve() -> list[torch.Tensor]:
        found = [processor.post_process_object_detection(model(pixel_values=x), threshold=0) for x in batches]
        return [image[key] for batch in found for image in batch for key in ("scores", "boxes")]

    return Case(model, serve, model, {"pixel_values": batches[0]})


def yolo() -> Case:
    """It has seeded weights."""
    os.environ["YOLO_OFFLINE"] = "true"  # It then sends no usage data.
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel("yolo11n.yaml", verbose=False).eval()
    images = [torch.rand(1, 3, 640, 640), torch.rand(2, 3, 320, 480)]
    return Case(model, lambda: [model(x)[0] for x in images], model, {"x": images[0]})


CASES = {case.__name__: case for case in (pipeline, sentence_transformers, language_model, whisper, detr, yolo)}
