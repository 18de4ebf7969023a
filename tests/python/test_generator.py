import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from language_models import greedy, language_model, prompts_of

import tracefold

PAGE_BYTES = 16 * 128 * 4


@pytest.fixture(scope="module")
def llama():
    return language_model()


@pytest.fixture(scope="module")
def module(llama):
    return tracefold.decoder(llama, conversations=3, capacity=80)


@pytest.fixture
def generator(module):
    return tracefold.Generator(module)


def test_conversations_share_steps_and_prompts_go_in_pieces(llama, module):
    prompts, generator = prompts_of(50, 3, 20), tracefold.Generator(module, step_tokens=10)
    assert generator.generate(prompts, 20) == greedy(llama, prompts, 20)
    assert generator.counters()["computed_tokens"] == 73 + 3 * 19
    assert 20 + 6 <= generator.counters()["steps"] <= 20 + 9


def test_threads_share_a_generator(llama, generator):
    prompts = prompts_of(*range(1, 40, 3))
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda prompt: generator.generate([prompt], 15)[0], prompts))
    assert answers == greedy(llama, prompts, 15)


def test_a_prefix_is_computed_once(llama, generator):
    system, first, second, third = prompts_of(35, 4, 9, 2)
    prompts = [system + first, system + second]
    answers = generator.generate(prompts, 12)
    assert answers == greedy(llama, prompts, 12)
    assert generator.counters()["reused_tokens"] == 32

    next_turn = prompts[0] + answers[0] + third
    assert generator.generate([next_turn], 5) == greedy(llama, [next_turn], 5)
    assert generator.counters()["reused_tokens"] == 32 + 48


def test_equal_tokens_after_another_prefix_are_not_reused(llama, generator):
    one, other, rest = prompts_of(16, 16, 32)
    for prompt in (one + rest, other + rest, rest, rest):
        assert generator.generate([prompt], 5) == greedy(llama, [prompt], 5)
    assert generator.counters()["reused_tokens"] == 16


@pytest.mark.parametrize("pages", [0, 3])
def test_memory_follows_the_tokens(llama, module, pages):
    generator = tracefold.Generator(module, prefix_bytes=pages * PAGE_BYTES)
    stream = generator.stream(prompts_of(20)[0])
    next(stream)
    assert generator.counters()["cache_bytes"] == 2 * PAGE_BYTES
    del stream
    prompts = prompts_of(40, 33, 50, 17) * 3
    assert generator.generate(prompts, 8) == greedy(llama, prompts[:4], 8) * 3
    assert generator.counters()["cache_bytes"] == pages * PAGE_BYTES


def test_streams_stop_and_can_be_cancelled(llama, generator):
    prompts = prompts_of(4, 5, 6, 7)
    expected = greedy(llama, prompts, 10)
    cancelled, *running, waiting = (generator.stream(prompt, 10) for prompt in prompts)
    assert next(cancelled) == expected[0][0]
    assert (generator.counters()["running"], generator.counters()["waiting"]) == (3, 1)
    cancelled.cancel()
    assert (list(cancelled), cancelled.finish) == ([], "cancelled")
    while generator.step():
        pass
    assert waiting.finish is None
    assert [stream.take() for stream in (*running, waiting)] == expected[1:]
    assert waiting.finish == "length"

    stopped = generator.stream(prompts[0], 10, stop=[end := expected[0][3]])
    assert (list(stopped), stopped.finish) == (expected[0][: expected[0].index(end) + 1], "stop")
    assert generator.generate(prompts, 0) == [[]] * 4


def test_the_end_token_of_the_model_stops_it_unless_told_otherwise():
    model, prompts = language_model(), prompts_of(5)
    (whole,) = greedy(model, prompts, 10)
    model.generation_config.eos_token_id = [whole[4]]
    generator = tracefold.Generator(tracefold.decoder(model))
    assert generator.generate(prompts, 10) == greedy(model, prompts, 10) != [whole]
    assert generator.generate(prompts, 10, stop=[]) == [whole]


@pytest.mark.parametrize(("temperature", "top_p"), [(0.7, 1), (1.5, 0.6)])
def test_samples_follow_the_probabilities(llama, generator, temperature, top_p, no_grad):
    prompt, count = [5, 6], 3000
    chances, order = (llama(torch.tensor([prompt])).logits[0, -1] / temperature).softmax(0).sort(descending=True)
    chances *= chances.cumsum(0) - chances < top_p
    drawn = torch.tensor(generator.generate([prompt] * count, 1, temperature=temperature, top_p=top_p, seed=1))
    shares = drawn.flatten().bincount(minlength=100)[order] / count
    assert not shares[chances == 0].any()
    torch.testing.assert_close(shares, chances / chances.sum(), atol=0.03, rtol=0)


def test_a_seed_fixes_the_answer_whatever_else_runs(generator):
    prompts = prompts_of(5, 9, 30)
    alone = generator.generate(prompts[:1], 20, temperature=1, seed=3)
    assert generator.generate(prompts, 20, temperature=1, seed=3)[:1] == alone
    assert generator.generate(prompts[:1], 20, temperature=1, seed=4) != alone


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([], {}, r"prompts\[1\]: it is empty"),
        ([1] * 81, {}, "it has 81 tokens, and the decoder's capacity is 80"),
        ([1] * 70, {"max_new_tokens": 12}, "allows from 0 to 11"),
        ([1, 100], {}, "the id 100, and the vocabulary has 100"),
        ([-1], {}, "the id -1"),
        ([2**70], {}, "out of range"),
        ("text", {}, "expected a list of token ids"),
        ([1], {"temperature": float("nan")}, "temperature must be"),
        ([1], {"top_p": 0}, "top_p must be"),
    ],
)
def test_a_bad_prompt_harms_no_other(llama, generator, prompt, options, cause):
    running = generator.stream([7, 8], 6)
    with pytest.raises(tracefold.Error, match=cause):
        generator.generate([[3], prompt], **options)
    assert [list(running)] == greedy(llama, [[7, 8]], 6)


def test_a_conversation_whose_logits_are_nan_fails_alone(no_grad):
    model = language_model()
    model.model.embed_tokens.weight[0] = torch.nan
    generator = tracefold.Generator(tracefold.decoder(model, prompts=prompts_of(9)))
    bad, good = generator.stream([7] * 16 + [0], 3), generator.stream([7] * 18, 3)
    with pytest.raises(tracefold.Error, match="logits are not finite"):
        next(bad)
    assert bad.finish == "failed"
    assert [list(good)] == greedy(model, [[7] * 18], 3)


def test_another_module_is_refused(network):
    with pytest.raises(tracefold.Error, match="is no decoder"):
        tracefold.Generator(tracefold.optimize(network, torch.randn(1, 4, 8, 8)))


def test_the_saved_file_is_all_that_a_program_in_cpp_needs(llama, module, build, tmp_path):
    tracefold.save(module, tmp_path / "decoder.pt")
    (prompt,) = prompts_of(19)
    printed = subprocess.check_output(
        [build / "bin/tracefold_generate", tmp_path / "decoder.pt", "8", *map(str, prompt)]
    )
    assert [[int(word) for word in printed.split()]] == greedy(llama, [prompt], 8)


def test_a_stored_decoder_still_runs(root):
    generator = tracefold.Generator(tracefold.load(root / "tests/fixtures/decoder_v1.pt"))
    assert generator.generate([[1, 2, 3]], 20) == [
        [12, 2, 11, 2, 14, 11, 11, 11, 11, 11, 11, 11, 11, 11, 11, 11, 11, 11, 11, 11]
    ]
