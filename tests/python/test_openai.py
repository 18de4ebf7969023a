"""Embeddings and chats in OpenAI's style, without the Ray Serve that carries them."""

import asyncio
import base64

import pytest
import torch
from language_models import MeanEmbedder, byte_tokenizer, greedy, language_model

import tracefold
from tracefold import _native
from tracefold._chat import Chat
from tracefold._embeddings import Embeddings

MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "grüß"}]}]


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


@pytest.fixture(scope="module")
def llama():
    return language_model(vocab_size=256)


@pytest.fixture(scope="module")
def generator(llama):
    return tracefold.Generator(tracefold.decoder(llama, conversations=2, capacity=100))


@pytest.fixture
def chat(generator, tokenizer):
    """Runs requests side by side, and gives the chunks of each."""

    async def run(bodies):
        one = Chat(generator, tokenizer, "model")

        async def chunks(body):
            return [
                chunk async for chunk in (await one.begin({"messages": MESSAGES, **body})).chunks(with_usage=True)
            ]

        return await asyncio.gather(*map(chunks, bodies))

    return lambda *bodies: asyncio.run(run(bodies))


def text_in(chunks):
    return "".join(choice["delta"].get("content", "") for chunk in chunks for choice in chunk["choices"])


def test_streamed_pieces_add_up_to_the_greedy_text(chat, llama, tokenizer):
    prompt = tokenizer.encode("user: grüß\n")
    expected = tokenizer.decode(greedy(llama, [prompt], 60)[0])
    stop = next(expected[i : i + 2] for i in range(9, 50) if expected[i : i + 2].isascii())
    *whole, stopped = chat(*[{"max_tokens": 60, "temperature": 0}] * 3, {"temperature": 0, "stop": stop})
    for chunks in whole:
        assert text_in(chunks) == expected
        assert chunks[-2]["choices"][0]["finish_reason"] == "length"
        assert chunks[-1]["usage"]["total_tokens"] == len(prompt) + 60
    assert text_in(stopped) == expected[: expected.index(stop)]
    assert stopped[-2]["choices"][0]["finish_reason"] == "stop"


def test_a_client_who_leaves_frees_its_conversation(generator, tokenizer):
    async def leave():
        chunks = (await Chat(generator, tokenizer, "model").begin({"messages": MESSAGES})).chunks(with_usage=False)
        await anext(chunks), await anext(chunks)
        assert generator.counters()["running"] == 1
        await chunks.aclose()

    asyncio.run(leave())
    assert generator.counters()["running"] == 0


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"n": 2}, "does not support the parameter n"),
        ({"temperature": "hot"}, "temperature cannot be of the type str"),
        ({"max_tokens": 1000}, "the capacity of 100"),
        ({"messages": []}, "chat template"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "of the type text"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, "not valid Unicode"),
        ({"stop": [""]}, "stop must have"),
    ],
)
def test_a_bad_chat_is_refused_with_its_cause(chat, body, cause):
    with pytest.raises(tracefold.Error, match=cause):
        chat(body)


def test_embeddings(tokenizer, agree, no_grad):
    def embeddings_of(model):
        options = _native.ServiceOptions("model", _native.BatchOptions(), [])
        module = tracefold.optimize(model, torch.ones(2, 3, dtype=torch.long))
        return Embeddings(_native.Service(module._c, options), tokenizer, "model", None)

    embed, texts = embeddings_of(model := MeanEmbedder().eval()), ["a" * (1 + n % 7) + str(n) for n in range(40)]
    expected = torch.cat([model(torch.tensor([tokenizer.encode(text)])) for text in texts])
    agree(torch.tensor([one["embedding"] for one in embed({"input": texts})["data"]]), expected)
    (one,) = embed({"input": texts[0], "encoding_format": "base64"})["data"]
    agree(torch.frombuffer(bytearray(base64.b64decode(one["embedding"])), dtype=torch.float32), expected[0])
    for body, cause in [
        ({"input": "a" * 201}, "has 201 tokens"),
        ({"input": [[1]]}, "must be a string"),
        ({}, "from 1 to"),
    ]:
        with pytest.raises(tracefold.Error, match=cause):
            embed(body)
    with pytest.raises(tracefold.Error, match="pool to one vector"):
        embeddings_of(MeanEmbedder(pools=False).eval())({"input": "a"})
