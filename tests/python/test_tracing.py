"""What a trace of an nn.Module gets wrong, and that tracing leaves the module alone."""

import collections
import copy
import dataclasses
import random
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tracefold

pytestmark = pytest.mark.filterwarnings("error::tracefold.OptimizationWarning")

IMAGE = torch.randn(1, 2, 16, 16)
ROWS = torch.randn(3, 4)


class Model(nn.Module):
    def __init__(self, function, buffers=None, **attributes):
        super().__init__()
        self.function, self.conv, self.linear = function, nn.Conv2d(2, 2, 1), nn.Linear(4, 4)
        for name, buffer in (buffers or {}).items():
            self.register_buffer(name, buffer)
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def with_cached_grid(m, x):
    if m.shape != x.shape:
        m.shape, m.grid = x.shape, torch.arange(int(x.size(3))).repeat(int(x.size(2)))
    return m.conv(x).flatten(2) + m.grid


def with_strict_stride(m, x):
    if x.size(2) % 16 or x.size(2) != x.size(3):
        raise ValueError("the image must be square, and a multiple of the stride")
    return m.conv(x) / int(x.size(2))


SIZED = {
    "batch": lambda m, x: m.conv(x) / len(x),
    "height": lambda m, x: m.conv(x) * int(x.size(2)),
    "width": lambda m, x: m.conv(x) * float(x.size(3)),
    "odd sizes": lambda m, x: m.conv(F.pad(x, (0, 1)) if x.size(3) % 2 else x),
    "small sizes": lambda m, x: m.conv(x if x.size(2) > 10 else -x),
    "large sizes": lambda m, x: m.conv(x if x.size(2) < 50 else -x),
    "grid": with_cached_grid,
    "squares only": with_strict_stride,
    "beside a mask": lambda m, x: (m.conv(x) + int(x.size(2)) / 99).masked_fill(x < 1, -1e4),
}


@pytest.mark.parametrize("name", SIZED)
def test_a_size_in_the_trace_is_a_warning_at_the_callers_line(name):
    model = Model(SIZED[name], shape=None)
    with pytest.warns(tracefold.OptimizationWarning, match="computed for inputs of 1x2x16x16") as seen:
        fast = tracefold.optimize(model, IMAGE)
    assert [w.filename for w in seen if w.category is tracefold.OptimizationWarning] == [__file__]
    torch.testing.assert_close(fast(IMAGE), model(IMAGE))


def test_a_cache_that_was_filled_before_is_found_and_kept():
    model = Model(with_cached_grid, shape=None)
    model(IMAGE)
    grid = model.grid
    (warning,) = tracefold.explain(model, IMAGE)["warnings"]
    assert "cached grid" in warning
    assert model.grid is grid
    assert model.shape == IMAGE.shape


def test_a_grid_is_found_where_only_the_sides_can_be_swapped():
    model = Model(lambda m, x: with_cached_grid(m, x).view(1, 2, 48), shape=None)
    with pytest.warns(tracefold.OptimizationWarning, match="at 1x2x8x6"):
        tracefold.optimize(model, torch.randn(1, 2, 6, 8))


def test_a_branch_for_one_row_is_found():
    with pytest.warns(tracefold.OptimizationWarning, match="at 1x4"):
        tracefold.optimize(Model(lambda m, x: m.linear(x - x.mean(0) if len(x) > 1 else x)), ROWS)


def test_a_length_that_two_inputs_share_is_tried():
    model = Model(lambda m, tokens, mask: (m.table(tokens) * mask[..., None]).sum(1) / int(mask.size(1)))
    model.table = nn.Embedding(9, 4)
    with pytest.warns(tracefold.OptimizationWarning, match="at 2x6, 2x6"):
        tracefold.optimize(model, (torch.randint(9, (2, 5)), torch.ones(2, 5)))


def with_debugging_aids(m, x):
    m.calls += 1
    m.last = m.linear(x)
    return m.last


def encoder():
    layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
    return Model(lambda m, x, padding: m.layers(x, src_key_padding_mask=padding), layers=layers)


ORDINARY = {
    "sizes that are traced": (lambda: Model(lambda m, x: m.conv(x).view(x.size(0), -1) / x.size(2)), IMAGE),
    "a fixed size": (lambda: nn.Sequential(nn.Conv2d(2, 1, 3), nn.Flatten(), nn.Linear(196, 2)).eval(), IMAGE),
    "a size as an output": (lambda: Model(lambda m, x: (m.linear(x), x.size(0))), ROWS),
    "random numbers": (lambda: Model(lambda m, x: m.linear(x) + torch.randn_like(x)), ROWS),
    "attributes that no result reads": (lambda: Model(with_debugging_aids, calls=0), ROWS),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)).eval(), ROWS),
    "a recurrent layer": (lambda: nn.GRU(4, 4).eval(), torch.randn(5, 2, 4)),
    "an encoder": (encoder, (torch.randn(2, 5, 4), torch.arange(5) >= torch.tensor([[5], [3]]))),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_model_gets_no_warning(name):
    make, example = ORDINARY[name]
    assert tracefold.explain(make(), example, target="portable")["warnings"] == []


def reassigning_a_buffer(m, x):
    m.total = m.total + x.sum()
    return m.linear(x) + m.total


def remembering_the_input(m, x):
    change, m.last = x - (x if m.last is None else m.last), x
    return m.linear(change)


def warming_up(m, x):
    m.calls += 1
    return m.linear(x) * (m.calls < 10)


@pytest.mark.parametrize("function", [reassigning_a_buffer, remembering_the_input, warming_up])
def test_state_that_a_trace_loses_is_refused(function):
    model = nn.Sequential(Model(function, {"total": torch.zeros(1)}, last=None, calls=0)).eval()
    with pytest.raises(tracefold.VerificationError, match=r"calls in a row.*assigns 0\.(total|last|calls)"):
        tracefold.optimize(model, ROWS)
    with pytest.warns(tracefold.OptimizationWarning, match="calls in a row"):
        tracefold.optimize(model, ROWS, verify=False)
    assert (model[0].total.item(), model[0].last, model[0].calls) == (0, None, 0)


def test_a_buffer_that_drifts_slowly_is_a_warning():
    def averaging(m, x):
        m.mean = m.mean.lerp(x.mean(0), 1e-5)
        return m.linear(x - m.mean)

    with pytest.warns(tracefold.OptimizationWarning, match=r"the buffer 0\.mean at every call"):
        tracefold.optimize(nn.Sequential(Model(averaging, {"mean": torch.zeros(4)})).eval(), ROWS)


def test_export_takes_over_where_the_root_assigns_a_buffer(agree):
    model = Model(reassigning_a_buffer, {"total": torch.zeros(1)})
    fast = tracefold.optimize(model, ROWS)
    for rows in (ROWS, ROWS[:1], ROWS):
        agree(fast(rows), model(rows))


BEYOND_A_TRACE = {
    "a tensor of sizes": lambda m, x: m.linear(x) * torch.tensor(x.size(0)).sqrt(),
    "a bounded size": lambda m, x: m.linear(x) * max(x.size(0), 2),
    "a branch": lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.linear(x),)),
}


@pytest.mark.parametrize("name", BEYOND_A_TRACE)
def test_export_takes_over_where_a_trace_would_be_wrong(agree, name):
    model = Model(BEYOND_A_TRACE[name])
    fast = tracefold.optimize(model, ROWS[:1])
    for rows in (ROWS, -9 * ROWS, torch.randn(8, 4)):
        agree(fast(rows), model(rows))


def test_what_stops_both_ways_is_said_in_a_few_lines(capfd):
    def unfit(m, x):
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            raise RuntimeError("not in a graph\n" + "and more\n" * 1000)
        return x

    with pytest.raises(tracefold.Error) as raised:
        tracefold.optimize(Model(unfit), ROWS)
    _, traced, exported, advice = str(raised.value).splitlines()
    assert all("not in a graph (at test_tracing.py:" in line for line in (traced, exported))
    assert "torch.compile" in advice
    assert not capfd.readouterr().err


def test_random_numbers_from_python_are_a_warning():
    with pytest.warns(tracefold.OptimizationWarning, match="the example that it was made from"):
        tracefold.optimize(Model(lambda m, x: m.linear(x) + 1e6 * random.random()), ROWS)


def test_a_tensor_that_is_no_buffer_is_state_of_the_result_alone(agree):
    model = Model(lambda m, x: m.linear(x) + m.totals[0].add_(x.sum(0)), totals=[torch.zeros(4)])
    twin, fast = copy.deepcopy(model), tracefold.optimize(model, ROWS)
    for _ in range(3):
        agree(fast(ROWS), twin(ROWS))
    assert not model.totals[0].any()
    assert not list(model.buffers())


def test_one_masked_logit_does_not_hide_a_missed_branch():
    model = Model(lambda m, x: (m.linear(x) + (1 if x.sum() > 0 else 0)).masked_fill(torch.arange(4) > 0, -1e4))
    with pytest.raises(tracefold.VerificationError, match="on example 2"):
        tracefold.optimize(model, [ROWS.abs(), -ROWS.abs()])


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
        "scripted": torch.jit.script(Counter()),
        "norm": nn.BatchNorm1d(4),
    }
    model = Model(meddling, {"large": torch.zeros(1 << 17)}, **attributes)
    model.norm.train()
    tensors, values = model.state_dict(keep_vars=True), copy.deepcopy(model.state_dict())
    names, generator = set(vars(model)), model.generator.get_state()
    tracefold.explain(model, ROWS)
    torch.testing.assert_close(model.state_dict(), values, rtol=0, atol=0)
    assert all(tensors[name] is tensor for name, tensor in model.state_dict(keep_vars=True).items())
    assert set(vars(model)) == names
    assert (model.seen, list(model.recent)) == ({"x": []}, [0])
    assert model.space.count == model.slotted.count == model.scripted.count == model.array[0] == 0
    assert torch.equal(model.generator.get_state(), generator)


def test_tracing_copies_no_weights():
    model = nn.Sequential(nn.Linear(4, 512), nn.Linear(512, 512)).eval()
    model.register_buffer("table", torch.zeros(1 << 18))
    with torch.profiler.profile(profile_memory=True) as profile:
        tracefold._capture.capture(model, ROWS, verify=True)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < model.table.nbytes


def test_a_lazy_module_is_refused_and_stays_lazy():
    model = nn.LazyLinear(2).eval()
    with pytest.raises(tracefold.Error, match="weight has no values yet"):
        tracefold.optimize(model, ROWS)
    assert model.has_uninitialized_params()
