"""Rules written as two functions."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tracefold

ROWS = torch.rand(3, 6) + 1
SCALE = torch.linspace(1, 2, 6)


class After(nn.Linear):
    def __init__(self, function):
        super().__init__(6, 6)
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(super().forward(x).exp())


def rewrites(rule, model, x):
    report = tracefold.explain(model, x, passes=["default", rule])
    return next(entry["rewrites"] for entry in report["passes"] if entry["name"] == rule["name"])


def test_a_rule_is_plain_graph_text():
    assert tracefold.rule("Log1p", lambda x: torch.log(x + 1), torch.log1p, ROWS) == {
        "name": "Log1p",
        "pattern": "graph(%x0: f32[..., ?]) { %t0 = add(%x0, 1) %t1 = aten::log(%t0) return %t1 }",
        "replacement": "graph(%x0) { %t0 = aten::log1p(%x0) return %t0 }",
    }


RULES = {
    "another rank": (lambda x: x.softmax(-1).log(), lambda x: x.log_softmax(-1), torch.randn(2, 5, 6)),
    "nothing left": (lambda x: x.log().exp(), lambda x: x, torch.randn(6)),
    "a constant": (lambda x: (x * SCALE).log(), lambda x: x.log() + SCALE.log(), torch.randn(5, 6)),
    "a size": (
        lambda x: x.view(x.size(0), -1, 2).sum(-1),
        lambda x: x.reshape(x.size(0), -1, 2).mean(-1) * 2,
        ROWS,
    ),
    "a write": (lambda x: x.cos().mul_(x.sin()), lambda x: (2 * x).sin() / 2, torch.randn(5, 6)),
}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("is_exported", [False, True])
def test_a_rule_applies_from_a_json_file(tmp_path, agree, name, is_exported):
    pattern, replacement, x = RULES[name]
    rule, model = tracefold.rule("Mine", pattern, replacement, ROWS), After(pattern)
    (tmp_path / "config.json").write_text(json.dumps({"passes": ["default", rule]}))
    free_rows = ({0: torch.export.Dim.AUTO},)
    source = torch.export.export(model, (x,), dynamic_shapes=free_rows) if is_exported else model
    assert rewrites(rule, source, x) == 1
    agree(tracefold.optimize(source, x, config=tmp_path / "config.json")(x), model(x))


def test_a_rule_takes_weights_as_arguments():
    rule = tracefold.rule("Mine", lambda x, w: F.linear(x.neg(), w), lambda x, w: -F.linear(x, w), ROWS, ROWS[:2])
    model = After(lambda x: F.linear(x.neg(), SCALE.expand(4, 6)))
    assert rewrites(rule, model, torch.randn(2, 5, 6)) == 1


def test_a_rule_keeps_the_size_that_it_depends_on():
    rule = tracefold.rule("Mine", lambda x: x.sum(-1) / 6, lambda x: x.mean(-1), ROWS)
    assert rewrites(rule, After(lambda x: x.sum(-1) / 6), ROWS) == 1
    assert rewrites(rule, After(lambda x: x[:, :4].sum(-1) / 6), ROWS) == 0


def test_a_rule_keeps_the_rank_that_it_depends_on():
    rule = tracefold.rule("Mine", lambda x: x.cumsum(1), lambda x: x.cumsum(-1), ROWS)
    assert rewrites(rule, After(lambda x: x.cumsum(1)), torch.randn(2, 5, 6)) == 0


def test_a_wrong_rule_is_refused():
    with pytest.raises(tracefold.VerificationError, match="the rule Mine: the replacement disagrees"):
        tracefold.rule("Mine", torch.log, torch.log1p, ROWS)


MISTAKES = {
    "the pattern must return one tensor, not tuple": (lambda x: (x, x), torch.log),
    r"the replacement fails on the examples: .* \(at test_rules.py": (torch.log, lambda x: x @ x),
    "must return the result of an op": (lambda x: x, lambda x: x * 1),
    "sort is not a pure op that makes one tensor": (lambda x: x.sort(1)[0][:, 0], lambda x: x.amin(1)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(tracefold.Error, match=f"^the rule Mine: .*{message}"):
        tracefold.rule("Mine", *MISTAKES[message], ROWS)
