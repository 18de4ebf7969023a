"""What `forward` changes in a model: the result has that state too, and capture leaves the model alone."""

import collections
import copy
import dataclasses
import types

import numpy as np
import pytest
import torch
import torchscript
from formulas import Model
from torch import nn

import tracefold

pytestmark = [
    pytest.mark.filterwarnings("error::tracefold.OptimizationWarning"),
    pytest.mark.usefixtures("no_grad"),
]

ROWS = torch.randn(3, 4)


def reassigning(m, x):
    m.total = m.total + x.sum()
    return m.linear(x) + m.total


def keeping_a_peak(m, x):
    m.total = torch.maximum(m.total, x.max() - 9)
    return m.linear(x) + m.total


def counting(m, x):
    m.calls += 1
    return m.linear(x) * m.calls


def through_data(m, x):
    m.total.data += 1
    y = m.linear(x)
    y.data.masked_fill_(x > 9, 0)
    return y + m.total


def in_a_list(m, x):
    return m.linear(x) + m.totals[0].add_(x.sum(0))


@pytest.mark.parametrize("function", [reassigning, keeping_a_peak, counting, through_data, in_a_list])
def test_the_result_has_state_of_its_own(optimize, agree, function):
    model = nn.Sequential(Model(function, {"total": torch.zeros(1)}, calls=0, totals=[torch.zeros(4)])).eval()
    twin, fast = copy.deepcopy(model), optimize(model, ROWS)
    for x in (ROWS, ROWS[:1].abs() * 99, ROWS):
        agree(fast(x), twin(x))
    assert (model[0].total.item(), model[0].calls, model[0].totals[0].any()) == (0, 0, False)


def remembering_the_input(m, x):
    change, m.last = x - (x if m.last is None else m.last), x
    return m.linear(change)


def collecting(m, x):
    m.seen.append(x)
    return m.linear(x) * len(m.seen)


def starting_from_the_first_input(m, x):
    if m.last is None:
        m.last = "set"
        m.linear.bias.copy_(x[0])
    return m.linear(x)


@pytest.mark.parametrize("function", [remembering_the_input, collecting, starting_from_the_first_input])
def test_state_that_a_graph_cannot_hold_is_refused(function):
    model = nn.Sequential(Model(function, last=None, seen=[])).eval()
    with pytest.raises(tracefold.Error, match=r"keeps state in 0\.(last|seen)"):
        tracefold.optimize(model, ROWS, verify=False)
    assert (model[0].last, model[0].seen) == (None, [])


def test_a_cache_is_not_taken_for_freed_memory_that_was_written_to(agree):
    def with_tables(m, x):
        x = sum([(x + shift).relu_() for shift in range(100)])
        if m.shape != x.shape:
            m.shape, m.tables = x.shape, [torch.full(x.shape, value) for value in range(100)]
        return x + sum(m.tables)

    model = Model(with_tables, shape=None, tables=None)
    fast = tracefold.optimize(model, ROWS)
    for x in (ROWS, ROWS[:1]):
        agree(fast(x), model(x))


def test_a_write_is_remembered_when_only_another_view_is_left():
    def keeping_a_view(m, x):
        if m.last is None:
            whole = torch.zeros(2, 4)
            m.last = whole[0]
            whole.add_(x[0])
            del whole
        return x + m.last

    with pytest.raises(tracefold.Error, match="keeps state in last"):
        tracefold.optimize(Model(keeping_a_view, last=None), ROWS, verify=False)


def test_a_branch_on_a_counter_is_a_guard():
    def warming_up(m, x):
        m.calls += 1
        return m.linear(x) * (1 if m.calls < 5 else 2)

    with pytest.warns(tracefold.OptimizationWarning, match=r"\(calls \+ 1\) < 5"):
        fast = tracefold.optimize(Model(warming_up, calls=0), ROWS)
    for _ in range(4):
        fast(ROWS)
    with pytest.raises(torch.jit.Error, match="which this call breaks"):
        fast(ROWS)


@dataclasses.dataclass(slots=True)
class Slotted:
    count: int = 0


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0

    def forward(self, x):
        self.count += 1
        return x


def meddling(m, x):
    m.linear.weight.data.mul_(2)
    m.linear.bias.data = m.linear.bias.data + 1
    m.conv.weight = nn.Parameter(m.conv.weight + 1)
    m.large[:2].add_(1)
    m.register_buffer("late", x + 1)
    m.seen["x"].append(x)
    m.recent.append(1)
    m.space.count += 1
    m.slotted.count += 1
    m.array += 1
    m.fresh = torch.rand(1, generator=m.generator)
    return m.linear(m.norm(m.scripted(x)))


def test_whatever_forward_changes_is_put_back():
    attributes = {
        "seen": {"x": []},
        "recent": collections.deque([0], maxlen=1),
        "space": types.SimpleNamespace(count=0),
        "slotted": Slotted(),
        "array": np.zeros(1),
        "generator": torch.Generator(),
        "scripted": torchscript.script(Counter()),
        "norm": nn.BatchNorm1d(4),
    }
    model = Model(meddling, {"large": torch.zeros(1 << 17)}, **attributes)
    model.norm.train()
    tensors, values = model.state_dict(keep_vars=True), copy.deepcopy(model.state_dict())
    names, generator = set(vars(model)), model.generator.get_state()
    with pytest.raises(tracefold.Error, match="cannot capture"):
        tracefold.explain(model, ROWS)
    torch.testing.assert_close(model.state_dict(), values, rtol=0, atol=0)
    assert all(tensors[name] is tensor for name, tensor in model.state_dict(keep_vars=True).items())
    assert set(vars(model)) == names
    assert (model.seen, list(model.recent)) == ({"x": []}, [0])
    assert model.space.count == model.slotted.count == model.scripted.count == model.array[0] == 0
    assert torch.equal(model.generator.get_state(), generator)


def test_capture_copies_no_weights():
    model = nn.Sequential(nn.Linear(4, 512), nn.Linear(512, 512)).eval()
    model.register_buffer("table", torch.zeros(1 << 18))
    with torch.profiler.profile(profile_memory=True) as profile, tracefold._capture.captured(model, ROWS):
        pass
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < model.table.nbytes


def test_a_lazy_module_is_refused_and_stays_lazy():
    model = nn.LazyLinear(2).eval()
    with pytest.raises(tracefold.Error, match="weight has no values yet"):
        tracefold.optimize(model, ROWS)
    assert model.has_uninitialized_params()
