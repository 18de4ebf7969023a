"""What Python learns about a tensor: the result follows it, or refuses a call for which it does not hold."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import torchscript
from formulas import Model
from torch import nn
from torch._higher_order_ops import while_loop

import tracefold

pytestmark = [
    pytest.mark.filterwarnings("error::tracefold.OptimizationWarning"),
    pytest.mark.usefixtures("no_grad"),
]

IMAGE = torch.randn(1, 2, 16, 16)
ROWS = torch.randn(3, 4)
BROKEN = r"on the assumption that .* \(at test_guards.py:\d+\), which this call breaks; "


def with_cached_grid(m, x):
    if m.shape != x.shape:
        m.shape, m.grid = x.shape, torch.arange(x.size(3)).repeat(x.size(2))
    return m.conv(x).flatten(2) + m.grid


def expanded_if_needed(m, x):
    places = torch.arange(x.size(3)).unsqueeze(0)
    if x.size(0) != places.size(0):
        places = places.expand(x.size(0), -1)
    return m.conv(x) + places[torch.arange(x.size(0))][:, None, None]


def padded_if_needed(m, x):
    right, bottom = -x.size(3) % 8, -x.size(2) % 8
    return m.conv(F.pad(x, (0, right, 0, bottom)) if right > 0 or bottom > 0 else x)


def with_a_message(m, x):
    torch._assert(x.dim() == 4, f"expected images, not {x.shape}")
    return m.conv(x)


FREE = {
    "len": lambda m, x: m.conv(x) / len(x),
    "arithmetic": lambda m, x: m.conv(x).view(x.size(0) * 2, -1) * x.size(2) ** -0.5 + math.ceil(x.size(3) / 3),
    "a bounded size": lambda m, x: m.conv(x) * max(x.size(0), 2),
    "a tensor of sizes": lambda m, x: m.conv(x) * torch.tensor(x.size(0)).sqrt(),
    "item": lambda m, x: m.conv(x) * (x.max().item() + 1),
    "a slice that takes all": lambda m, x: m.conv(x)[:, :, :16],
    "a squeeze": lambda m, x: m.conv(x).squeeze(),
    "a scale factor": lambda m, x: F.interpolate(m.conv(x), scale_factor=1.5, recompute_scale_factor=True),
    "a distribution": lambda m, x: torch.distributions.Normal(m.conv(x), 1).log_prob(x),
    "the type of a size": lambda m, x: m.conv(x) * (2 if type(x.size(0)) in (int, float) else 3),
    "a message": with_a_message,
    "a cached grid": with_cached_grid,
    "an idle comparison": lambda m, x: m.conv(x) * (1 if x.size(0) > 1 and m.training else 2),
    "a skipped expand": expanded_if_needed,
    "a skipped pad": padded_if_needed,
    "a skipped slice": lambda m, x: m.conv(x[:, :, :20] if x.size(2) > 20 else x),
    "cond": lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.conv(x),)),
    "cond on a size": lambda m, x: torch.cond(torch.tensor(x.size(0)) > 1, torch.sin, torch.cos, (m.conv(x),)),
    "while_loop": lambda m, x: while_loop(
        lambda i, y: i < x.size(0),
        lambda i, y: (i + 1, m.conv(y)),
        (torch.tensor(0), x.clone() if torch.__version__ < "2.9" else x),  # 2.8 cannot carry what it also reads.
    )[1],
}
IMAGES = [IMAGE, torch.randn(3, 2, 27, 8), -torch.rand(1, 2, 1, 1), torch.rand(2, 2, 8, 5)]


@pytest.mark.parametrize("example", IMAGES[:2], ids=["one", "three"])
@pytest.mark.parametrize("name", FREE)
def test_sizes_and_values_stay_free(agree, name, example):
    model = Model(FREE[name], shape=None)
    fast = tracefold.optimize(model, example)
    for x in IMAGES:
        agree(fast(x), model(x))


# Each with a size that meets its guard, and one that does not.
GUARDED = {
    "int": (lambda m, x: m.conv(x) * int(x.size(2)), (3, 2, 16, 5), (1, 2, 17, 16)),
    "sqrt": (lambda m, x: m.conv(x) * math.sqrt(x.size(3)), (3, 2, 5, 16), (1, 2, 16, 4)),
    "parity": (lambda m, x: m.conv(-x if x.size(3) % 2 else x), (2, 2, 3, 40), (1, 2, 16, 15)),
    "a threshold": (lambda m, x: m.conv(x if x.size(2) < 5000 else -x), (2, 2, 4999, 1), (1, 2, 5000, 1)),
    "a loop": (lambda m, x: sum(m.conv(x[i : i + 1]) for i in range(len(x))), (1, 2, 3, 3), (2, 2, 16, 16)),
    "rows": (lambda m, x: torch.stack([m.conv(row) for row in x]), (1, 2, 3, 3), (2, 2, 16, 16)),
    "pieces": (lambda m, x: sum(m.conv(y).sum(2) for y in x.split(10, 2)), (2, 2, 11, 3), (1, 2, 21, 16)),
    "a table": (lambda m, x: m.conv(x) * {16: 2, 8: 3}[x.size(2)], (2, 2, 16, 1), (1, 2, 8, 16)),
    "a key": (lambda m, x: m.conv(x) * {"8": 3}.get(f"{x.size(2)}", 1), (2, 2, 16, 1), (1, 2, 8, 16)),
    "chunks": (lambda m, x: m.conv(x.chunk(3, 2)[-1]), (2, 2, 7, 1), (1, 2, 4, 16)),
    "a pad that is not zero": (
        lambda m, x: m.conv(F.pad(x, (0, x.size(3) - 20)) if x.size(3) - 20 > 0 else x),
        (2, 2, 3, 20),
        (1, 2, 16, 21),
    ),
    "a pad that is then written": (
        lambda m, x: (
            (F.pad(y := m.conv(x), (0, p)) if (p := x.size(3) % 2) > 0 else (y := m.conv(x))).add_(1).sum() + y
        ),
        (2, 2, 3, 20),
        (1, 2, 16, 21),
    ),
}


@pytest.mark.parametrize("name", GUARDED)
def test_a_guard_admits_what_it_can_and_names_its_line(agree, name):
    function, admitted, refused = GUARDED[name]
    model, x, other = Model(function), torch.randn(admitted), torch.randn(refused)
    fast = tracefold.optimize(model, IMAGE)
    agree(fast(x), model(x))
    with pytest.raises(torch.jit.Error, match=BROKEN + "add a call like this one"):
        fast(other)
    both = tracefold.optimize(model, [IMAGE, other])
    agree((both(x), both(other)), (model(x), model(other)))


@pytest.mark.parametrize("is_large", [lambda x: x.max() > 9, lambda x: not torch.equal(x, x.clamp(max=9))])
def test_a_guard_on_values_is_a_warning_until_each_case_has_an_example(agree, is_large):
    model, large = Model(lambda m, x: m.linear(x / 255 if is_large(x) else x)), ROWS.abs() * 255
    with pytest.warns(tracefold.OptimizationWarning, match=r"test_guards.py:\d+.*an example of each case") as seen:
        fast = tracefold.optimize(model, ROWS)
    assert [w.filename for w in seen] == [__file__]
    with pytest.raises(torch.jit.Error, match=BROKEN):
        fast(large)
    both = tracefold.optimize(model, [ROWS, large])
    agree((both(ROWS[:1]), both(large[:2])), (model(ROWS[:1]), model(large[:2])))


def test_variants_share_their_weights():
    layers = nn.Sequential(
        nn.Linear(4, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 256), nn.BatchNorm1d(256)
    )
    model = Model(lambda m, x: m.layers(x if len(x) > 2 else x.sin()), layers=layers)
    one, two = (tracefold.counters(tracefold.optimize(model, x))["weight_bytes"] for x in (ROWS, [ROWS, ROWS[:2]]))
    assert two < 1.05 * one


def test_the_report_lists_the_guards_but_not_the_models_own_checks():
    def checked(m, x):
        if x.size(2) % 8:
            raise ValueError("the height must be a multiple of the stride")
        return m.conv(x if x.size(3) < 99 else -x)

    (guard,) = tracefold.explain(Model(checked), IMAGE)["guards"]
    assert guard["reason"].endswith(".size(3) < 99")
    with pytest.raises(torch.jit.Error, match=BROKEN + "the model itself refuses"):
        tracefold.optimize(Model(checked), IMAGE)(IMAGE[:, :, :3])


def test_scripted_code_keeps_its_branches(agree):
    def folded(x: torch.Tensor, times: int) -> torch.Tensor:
        for _ in range(times):
            x = x.sin() if bool(x.sum() > 0) else x + 1
        return x

    scripted = torchscript.script(folded)
    model = Model(lambda m, x: m.part(scripted(x, len(x))), part=torchscript.script(nn.Linear(4, 2).eval()))
    fast = tracefold.optimize(model, ROWS)
    for x in (ROWS.abs()[:1], -torch.rand(5, 4)):
        agree(fast(x), model(x))


def catching(m, x):
    try:
        return x.view(-1, 5)
    except RuntimeError:
        return x


REFUSED = {
    r"leave PyTorch through numpy \(at test_guards.py:": lambda m, x: torch.from_numpy(x.numpy() * 2),
    "random numbers in Python": lambda m, x: x + random.random(),
    "another thread": lambda m, x: ThreadPoolExecutor().submit(m.linear, x).result(),
    "made anew by something other than an op": lambda m, x: m.linear(nn.Parameter(x * 2)),
    "vmap": lambda m, x: torch.vmap(m.linear)(x),
    "catches an op's error": catching,
    "more than 1024 elements": lambda m, x: x * sum(x.repeat(99, 1).flatten().tolist()),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_guarded_is_refused_in_one_line(cause, capfd):
    with pytest.raises(tracefold.Error, match=cause) as raised:
        tracefold.optimize(Model(REFUSED[cause]), ROWS)
    assert "\n" not in str(raised.value)
    assert not capfd.readouterr().err


def test_an_encoder_takes_any_padding_and_any_mask(agree):
    layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2, nn.LayerNorm(4))
    x, padding = torch.randn(2, 5, 4), torch.arange(5) >= torch.tensor([[5], [3]])
    model = Model(lambda m, x, padding: m.layers(x, src_key_padding_mask=padding), layers=layers)
    fast = tracefold.optimize(model, (x, padding))
    for other in (padding, padding.flip(1), padding & False):
        agree(fast(x, other), model(x, other))
    fast = tracefold.optimize(layers, (x, nn.Transformer.generate_square_subsequent_mask(5)))
    agree(fast(x, torch.zeros(5, 5)), layers(x))


def with_debugging_aids(m, x):
    m.calls += 1
    m.last = m.linear(x)
    return m.last


ORDINARY = {
    "sizes in arithmetic": (lambda: Model(lambda m, x: m.conv(x).view(x.size(0), -1) / x.size(2)), IMAGE),
    "a fixed size": (lambda: nn.Sequential(nn.Conv2d(2, 1, 3), nn.Flatten(), nn.Linear(196, 2)).eval(), IMAGE),
    "a size as an output": (lambda: Model(lambda m, x: (m.linear(x), x.size(0))), ROWS),
    "random numbers": (lambda: Model(lambda m, x: m.linear(x) + torch.randn_like(x)), ROWS),
    "attributes that no result reads": (lambda: Model(with_debugging_aids, calls=0), ROWS),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)).eval(), ROWS),
    "a recurrent layer": (lambda: nn.GRU(4, 4).eval(), torch.randn(5, 2, 4)),
    "cross attention": (lambda: nn.Transformer(4, 2, 1, 1, 8).eval(), (torch.randn(5, 2, 4), torch.randn(3, 2, 4))),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_model_gets_no_warning(name):
    make, example = ORDINARY[name]
    assert tracefold.explain(make(), example)["warnings"] == []
