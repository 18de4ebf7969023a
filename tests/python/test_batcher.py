"""Which models' calls are joined. Each verdict is checked against what joining does to the model itself."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchscript
from formulas import Formula
from torch import nn

import tracefold

pytestmark = pytest.mark.usefixtures("no_grad")
LAYERS = {
    "linear": nn.Linear(4, 4),
    "conv": nn.Conv1d(4, 4, 3, padding=1),
    "lstm": nn.LSTM(4, 4, batch_first=True),
    "across": nn.GRU(4, 4),
    "attention": nn.MultiheadAttention(4, 2, batch_first=True),
    "token": nn.Parameter(torch.randn(1, 1, 4)),
}
ATTEND = nn.functional.scaled_dot_product_attention

APART = {
    "layers": lambda m, x: m.linear(m.conv(x)).softmax(-1).mean(1),
    "merged rows": lambda m, x: m.linear(m.linear(x).reshape(-1, 2, 2).flatten(1)).view(x.size(0), -1),
    "a class token": lambda m, x: torch.cat([m.token.expand(x.size(0), -1, -1), x], 1).transpose(0, 1).sum(0),
    "own rows": lambda _, x: x[torch.arange(x.size(0)), x.sum(2).argmax(1)],
    "attention": lambda m, x: m.attention(x, x, x, need_weights=False)[0],
    "lstm": lambda m, x: m.lstm(x)[1][0][-1],
    "along axes": lambda _, x: (x.cumsum(1).topk(2).values.std(1), [torch.stack([x, x], 1) @ x[:, None]]),
    "fixed width": lambda m, x: m.linear(x).view(-1, 16),
}
MIXED = {
    "a mean": lambda _, x: x - x.mean(0),
    "all axes": lambda _, x: x / x.amax(),
    "a softmax": lambda _, x: x.softmax(-3),
    "a running sum": lambda _, x: x.cumsum(0),
    "a flip": lambda _, x: x.flip(0),
    "a roll": lambda _, x: x.roll(1, 0),
    "the first row": lambda _, x: x + x[:1],
    "the count": lambda _, x: x / x.size(0),
    "the numbers": lambda _, x: x + torch.arange(x.size(0))[:, None, None],
    "a shifted index": lambda _, x: x[torch.arange(x.size(0)) - 1],
    "an index into merged rows": lambda _, x: x.flatten(0, 1)[torch.arange(x.size(0))],
    "a reshape across rows": lambda _, x: x.reshape(4, x.size(0), 4).transpose(0, 1),
    "a reshape after a transpose": lambda _, x: x.transpose(0, 1).reshape(x.size(0), -1),
    "a product of rows": lambda _, x: (x.flatten(1) @ x.flatten(1).T).sum(1),
    "a broadcast of rows": lambda _, x: (x[:, None] * x).sum(1),
    "attention across rows": lambda _, x: ATTEND(*[x.transpose(0, 1)] * 3).transpose(0, 1),
    "time along the rows": lambda m, x: m.across(x)[0],
    "batch statistics": lambda _, x: nn.functional.batch_norm(x, None, None, training=True),
    "a concatenation": lambda _, x: torch.cat([x, -x]).view(x.size(0), -1),
    "a repetition": lambda _, x: x.repeat(2, 1, 1).view(x.size(0), -1),
    "a pad": lambda _, x: nn.functional.pad(x, (0, 0, 0, 0, 1, -1)),
    "a diagonal": lambda _, x: x.repeat(1, 2, 1)[(i := torch.arange(x.size(0))), i],
    "a shuffle": lambda _, x: torch.channel_shuffle(x.transpose(0, 1)[..., None, None], 2).transpose(0, 1),
    "a write": lambda _, x: x.clone().index_fill_(0, torch.tensor([0]), 0),
}


def all_at_once(batcher, calls):
    with ThreadPoolExecutor(len(calls)) as callers:
        return [callers.submit(batcher, *call) for call in calls]


@pytest.mark.parametrize("name", [*APART, *MIXED])
def test_calls_are_joined_only_if_rows_do_not_affect_each_other(name, agree):
    model, x = Formula((APART | MIXED)[name], **LAYERS).eval(), torch.randn(6, 4, 4)
    batcher = tracefold.Batcher(tracefold.optimize(model, x[:2]))
    assert (batcher.why_apart is None) == (name in APART), batcher.why_apart
    if name in MIXED:
        assert not torch.allclose(model(x), torch.cat([model(part) for part in x.split(2)]), atol=1e-3)
    for part, answer in zip(x.split(2), all_at_once(batcher, [(part,) for part in x.split(2)]), strict=True):
        agree(answer.result(), model(part))


def test_the_reason_names_the_op():
    model = Formula(lambda m, x: m.linear(x).cumsum(0), **LAYERS).eval()
    assert "aten::cumsum" in tracefold.Batcher(tracefold.optimize(model, torch.randn(2, 4))).why_apart


@pytest.mark.parametrize(
    "function", [lambda _, x: x + x.reshape(-1, 2, 4).sum(1), lambda _, x: x.reshape(-1, 8).expand(x.size(0), -1)]
)
def test_calls_that_would_fail_alone_cannot_succeed_on_each_others_rows(function):
    assert tracefold.Batcher(tracefold.optimize(Formula(function), torch.randn(2, 4))).why_apart


class WithTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(2, 4))

    def forward(self, x):
        return x.tanh(), [self.table]


def test_a_constant_among_the_results_is_not_cut_into_rows():
    frozen = torchscript.freeze(torchscript.script(WithTable().eval()))
    assert "returns something" in tracefold.Batcher(tracefold.optimize(frozen, torch.ones(2, 4))).why_apart


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.counts = {"calls": 0}

    def forward(self, x):
        self.counts["calls"] += 1
        return x + self.counts["calls"]


def test_a_dict_that_is_written_is_state():
    module = torchscript.script(Tally().eval())
    for one in (module, tracefold.optimize(module, torch.ones(1))):
        assert "state" in tracefold.Batcher(one).why_apart


def test_a_guard_on_values_keeps_calls_apart():
    model = Formula(lambda _, x: x if x.sum() > 0 else -x).eval()
    assert tracefold.Batcher(tracefold.optimize(model, [torch.ones(2), -torch.ones(2)])).why_apart


def test_a_module_with_state_gets_its_calls_one_at_a_time():
    model = Formula(lambda m, x: m.count.add_(x + 1), count=torch.zeros(1)).eval()
    batcher = tracefold.Batcher(tracefold.optimize(model, torch.zeros(1)), workers=4)
    assert "state" in batcher.why_apart
    answers = all_at_once(batcher, [(torch.zeros(1),)] * 40)
    assert sorted(answer.result().item() for answer in answers) == list(range(1, 41))


@pytest.mark.parametrize("family", ["bert", "gpt2", "qwen3"])
@pytest.mark.parametrize("settings", [{}, {"target": "portable"}, {"weights": "int8", "verify": False}])
def test_text_classifiers_are_joined(family, settings):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.AutoConfig.for_model(family, **sizes, vocab_size=64, pad_token_id=1, use_cache=False)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    example = {"input_ids": torch.randint(64, (2, 7)), "attention_mask": torch.ones(2, 7, dtype=torch.long)}
    assert tracefold.Batcher(tracefold.optimize(model, example_kwargs=example, **settings)).why_apart is None


def test_it_can_be_dropped_while_a_worker_holds_the_last_tensor():
    module = tracefold.optimize(nn.Tanh().eval(), torch.ones(1))
    for _ in range(300):
        assert tracefold.Batcher(module)(torch.zeros(1)) == 0
