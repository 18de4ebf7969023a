"""A slice of `./dev ops`, and proof that it can fail."""

import json
import os
import re
import signal
import time

import pytest

import tracefold
from op_suite.__main__ import main
from op_suite.trial import ROUTES


def test_a_slice_has_no_wrong_answer_and_no_crash(capsys):
    status = main(["--slice", "30", "--samples", "1"])
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert int(re.search(r"(\d+) right", printed)[1]) > 100, printed


def test_a_wrong_rule_fails_each_route(capsys, tmp_path):
    rule = {
        "name": "Wrong",
        "pattern": "graph(%x) { return aten::sin(%x) }",
        "replacement": "graph(%x) { return tanh(%x) }",
    }
    (tmp_path / "wrong.json").write_text(json.dumps({"passes": [rule]}))
    assert main(["--only", "^sin$", "--config", str(tmp_path / "wrong.json")]) == 1
    assert set(re.findall(r"wrong +sin, (\w+)", capsys.readouterr().out)) == set(ROUTES)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "ended with status -9"),
        (lambda: time.sleep(60), "no answer in 3 s"),
    ],
    ids=["crash", "hang"],
)
def test_the_run_goes_on_after_a_trial_is_lost(capsys, monkeypatch, fault, cause):
    optimize = tracefold.optimize

    def faulty(model, example, **settings):
        if len(example) == 2:
            fault()
        return optimize(model, example, **settings)

    monkeypatch.setattr(tracefold, "optimize", faulty)
    assert main(["--only", "^sin$", "--route", "traced", "--samples", "1", "--timeout", "3"]) == 1
    printed = capsys.readouterr().out
    assert cause in printed
    assert re.search("1 right, .* 1 crashed", printed)


def test_a_fallback_fails_unless_it_is_allowed(monkeypatch):
    monkeypatch.setattr(tracefold, "counters", lambda module: {"fallbacks": 1})
    assert main(["--only", "^sin$", "--route", "traced"]) == 1
    assert main(["--only", "^sin$", "--route", "traced", "--allow-fallbacks"]) == 0
