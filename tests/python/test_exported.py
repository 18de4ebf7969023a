"""Archives from torch.export.save."""

import collections
import contextlib
import dataclasses
import json
import math
import zipfile

import pytest
import torch
import torchscript
from torch import nn
from torch.export import Dim

import tracefold

X = torch.randn(4, 6)
FREE_ROWS = ({0: Dim("rows")},)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.first, self.tied = nn.Linear(6, 6), nn.Linear(6, 6)
        self.tied.weight = self.first.weight
        self.register_buffer("total", torch.zeros(6))
        self.register_buffer("scratch", torch.ones(6), persistent=False)
        self.constant = torch.arange(6.0)

    def forward(self, *arguments):
        return self.function(self, *arguments)


def export(model, inputs, shapes=None, *, decompose=False):
    program = torch.export.export(model.eval(), inputs, dynamic_shapes=shapes and (shapes,))
    return program.run_decompositions() if decompose else program


def without_gradients(model, x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return model.first(x) + 1


def changing_a_mask_in_place(model, x):
    mask = x > 0
    mask ^= True
    mask |= False
    mask &= True
    return model.first(x) * mask.mul_(True).add_(False)


def clearing_bits_in_place(model, x):
    bits = (x * 2).view(torch.int32)
    bits &= -256
    return model.first(bits.view(torch.float32))


FUNCTIONS = {
    "a mask changed in place": changing_a_mask_in_place,
    "bits": lambda m, x: (x.view(torch.int32) >> 23, x.view(torch.uint8), m.first(x).view(torch.complex64)),
    "bits changed in place": clearing_bits_in_place,
    "an op with an effect": lambda m, x: torch.linalg.inv(m.first(x).T @ m.first(x) + 9 * torch.eye(6)),
    "stored tensors": lambda m, x: m.tied(m.first(x)) * m.constant + m.scratch + torch.tensor([1.0, 2, 3, 4, 5, 6]),
    "sizes": lambda m, x: (
        m.first(x).reshape(x.size(0) * 2, -1) / x.size(0) ** 2,
        x.size(0) // 2,
        x + x.size(0) / 4,
    ),
    "numbers for tensors": lambda m, x: (
        1 - x,
        2**x,
        x**3,
        (x > 0) | True,
        x.long() * 2,
        x.div(2, rounding_mode="floor"),
    ),
    "promotion": lambda m, x: (1.5 - x.long(), 1 - x.sum(), torch.div(3, x.int() * 0 + 2), torch.sub(2, x.sum())),
    "truth values": lambda m, x: (torch.full((x.size(0),), True), (x > 0).masked_fill(x > 1, False), x.half()),
    "infinity": lambda m, x: m.first(x).masked_fill(x > 9, float("-inf")).softmax(1),
    "lists": lambda m, x: (torch.stack(m.first(x).chunk(3, 1)), x[:, torch.tensor([0, 2])], *x.topk(2)),
    "data-dependent sizes": lambda m, x: (m.first(x[x[:, 0] > 0]), x.nonzero(), x + x.sum().item()),
    "modes": without_gradients,
    "a branch": lambda m, x: torch.cond(x.size(0) > 4, lambda y: m.first(y), lambda y: y.cos(), (x,)),
    "a loop": lambda m, x: torch.while_loop(
        lambda y, n: n < 3, lambda y, n: (y * x, n + 1), (x + 1, torch.tensor(0))
    ),
}


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_program_agrees_with_eager_execution_at_another_size(agree, tmp_path, name, decompose):
    model, x = Function(FUNCTIONS[name]), torch.randn(7, 6)
    program = export(model, (X,), FREE_ROWS, decompose=decompose)
    for target in ("cpu", "portable"):
        tracefold.save(tracefold.optimize(program, X, target=target), tmp_path / "fast.pt")
        with torch.no_grad():
            agree(torchscript.load(tmp_path / "fast.pt")(x), model(x))


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_writes_to_buffers_and_inputs_happen(optimize, agree, decompose):
    model = Function(lambda m, x: m.first(x.mul_(2)) + m.total.add_(x.sum(0)))
    fast = optimize(export(model, (X.clone(),), decompose=decompose))
    ours, theirs = X.clone(), X.clone()
    for _ in range(3):
        agree((fast(ours), ours), (model(theirs), theirs))


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_a_program_may_return_its_buffer(optimize, agree, decompose):
    model = Function(lambda m, x: m.total.add_(x.sum(0)))
    fast = optimize(export(model, (X,), decompose=decompose), X)
    for calls in (1, 2, 3):
        agree(fast(X), calls * X.sum(0))


def test_a_program_may_return_constants(optimize):
    constants = ("cat", 3, 2.5, True, None, {"label": "dog"})
    fast = optimize(export(Function(lambda m, x: (m.first(x), *constants)), (X,)), X)
    assert fast(X)[1:] == constants
    assert optimize(export(Function(lambda m, x: "cat"), (X,)), X)(X) == "cat"


@pytest.mark.parametrize(
    ("function", "message"),
    [(torch.linalg.inv, "singular"), (lambda x: torch._assert_async(x.any(), "all zero") or x, "all zero")],
)
def test_a_check_of_a_tensor_still_raises(optimize, function, message):
    if function is torch.linalg.inv and torch.__version__ < "2.9":
        pytest.skip("this PyTorch drops the check when it decomposes")
    fast = optimize(export(Function(lambda m, x: m.first(function(x))), (torch.eye(6),), decompose=True))
    with pytest.raises(torch.jit.Error, match=message):
        fast(torch.zeros(6, 6))


def writing_the_view(model, x):
    y = x * 2
    y.view(torch.int32).bitwise_and_(-256)
    return y + 1


def writing_the_source(model, x):
    y = x * 2
    bits = y.view(torch.int32)
    y[0].zero_()
    return bits + 1


@pytest.mark.parametrize("function", [writing_the_view, writing_the_source])
def test_a_write_that_is_read_as_another_dtype_needs_decomposing(agree, function):
    with pytest.raises(tracefold.Error, match=r"written as one dtype and read as another.*run_decompositions"):
        tracefold.optimize(export(Function(function), (X,)))
    agree(tracefold.optimize(export(Function(function), (X,), decompose=True))(X), function(None, X))


def test_tied_weights_stay_one_tensor(tmp_path):
    torch.export.save(export(Function(FUNCTIONS["stored tensors"]), (X,)), tmp_path / "model.pt2")
    assert [buffer.shape for buffer in tracefold.load(tmp_path / "model.pt2").buffers()].count((6, 6)) == 1


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_the_recorded_facts_spare_the_examples(network, tmp_path, decompose):
    program = torch.export.export(network, (torch.randn(2, 4, 8, 8),))
    torch.export.save(program.run_decompositions() if decompose else program, tmp_path / "model.pt2")
    report = tracefold.explain(tracefold.load(tmp_path / "model.pt2"))
    assert [entry["rewrites"] for entry in report["passes"] if entry["name"] == "FuseConvBn"] == [3]


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    absent: torch.Tensor | None = None


Pair = collections.namedtuple("Pair", "left right")
torch.export.register_dataclass(Scores, serialized_type_name="tests.Scores")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


class Nested(nn.Module):
    def forward(self, pair, named, mode, *, gain):
        (a, b), c = pair, named["c"][1]
        return {"sums": [a + b, a + c], "rest": (Pair(a * gain, len(mode)), None, Scores(named["c"][0] * 2))}


def test_nested_inputs_and_outputs(optimize, agree):
    inputs = (X, X + 1), {"c": [X + 2, X + 3]}, "fast"
    fast = optimize(torch.export.export(Nested(), inputs, {"gain": X + 4}))
    expected = {"sums": [2 * X + 1, 2 * X + 3], "rest": ((X * (X + 5), 4), None, {"best": 2 * X + 4})}
    agree(fast(*inputs, gain=X + 5), expected)
    with pytest.raises(torch.jit.Error, match="mode must be fast"):
        fast(*inputs[:2], "slow", gain=X)
    with pytest.raises(torch.jit.Error, match=r"named\['c'\]\[1\] has the wrong shape"):
        fast(inputs[0], {"c": [X, X[:1]]}, "fast", gain=X)


def test_the_size_constraints_hold(optimize):
    rows, half = Dim("rows", min=3, max=9), Dim("half", max=5)
    model = Function(lambda m, x, y, z: m.first(x) + y[1:].sum(1, True) + z.sum())
    fast = optimize(export(model, (X, torch.ones(5, 2), torch.ones(4)), ({0: rows}, {0: rows + 1}, {0: 2 * half})))

    def call(x=(9, 6), y=(10, 2), z=(6,)):
        return fast(torch.ones(x), torch.ones(y), torch.ones(z))

    assert call().shape == (9, 6)
    for sizes, message in [
        ({"x": (2, 6), "y": (3, 2)}, "size 0 of arguments_0 must be at least 3"),
        ({"x": (10, 6), "y": (11, 2)}, "must be at most 9"),
        ({"y": (2, 2)}, "size 0 of arguments_1 does not stand in the exported relation"),
        ({"y": (10, 3)}, "arguments_1 has the wrong shape"),
        ({"z": (7,)}, "size 0 of arguments_2 does not stand"),
        ({"z": (12,)}, "is derived must be at most 5"),
    ]:
        with pytest.raises(torch.jit.Error, match=message):
            call(**sizes)


@pytest.mark.skipif(torch.__version__ < "2.9", reason="its archives hold no guards")
def test_a_branch_that_export_decided_is_guarded(optimize):
    model = Function(lambda m, x: x + 1 if x.size(0) % 3 == 1 else x - 1)
    fast = optimize(export(model, (X,), ({0: Dim.AUTO},)))
    assert fast(torch.zeros(7, 6)).min() == 1
    with pytest.raises(torch.jit.Error, match=r"the export needs .* % 3"):
        fast(torch.zeros(5, 6))


CONDITIONS = {
    "round": lambda n: round(n / 8) % 2 == 0,
    "round to digits": lambda n: round(n / 20, 1) > 0.15 and round(n / 20, 1) < 0.35,
    "and": lambda n: n & 3 == 0,
    "or": lambda n: n | 1 < 8,
    "xor": lambda n: n ^ 5 < 4,
    "shifts": lambda n: (n >> 1) + (1 << n) < 99,
    "exponents": lambda n: n * 1e-7 < 9.5e-7,
    "functions": lambda n: math.ceil(n / 3) < 4 and torch.sym_sqrt(n) > 1.9,
}


@pytest.mark.skipif(torch.__version__ < "2.13", reason="it fixes the size for some of these")
@pytest.mark.parametrize("name", CONDITIONS)
def test_a_guard_passes_just_the_sizes_that_python_does(optimize, name):
    holds = CONDITIONS[name]
    fast = optimize(export(Function(lambda m, x: x + 1 if holds(x.size(0)) else x), (X,), ({0: Dim.AUTO},)))
    for rows in range(2, 24):
        with contextlib.nullcontext() if holds(rows) else pytest.raises(torch.jit.Error, match="the export needs"):
            assert fast(torch.zeros(rows, 6)).min() == 1


def nodes(model):
    return model["graph_module"]["graph"]["nodes"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: model["schema_version"].update(major=9), "schema version 9"),
        (
            lambda model: nodes(model)[0].update(target="torch.ops.higher_order.map_impl"),
            "higher_order.map_impl at first: it is not",
        ),
        (
            lambda model: nodes(model)[0]["inputs"][0].update(arg={"as_custom_obj": {}}),
            "as_custom_obj is not supported",
        ),
        (lambda model: nodes(model)[0]["inputs"][0].update(name="novel"), 'has no argument "novel"'),
        (lambda model: model.update(guards_code=["erf(1) > 0"]), r'"erf\(1\) > 0" is not supported'),
        (lambda model: nodes(model).clear(), "read before it is made"),
        (lambda model: model.pop("graph_module"), "damaged"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, damage, message):
    torch.export.save(export(Function(lambda m, x: m.first(x)), (X,)), tmp_path / "good.pt2")
    with zipfile.ZipFile(tmp_path / "good.pt2") as good, zipfile.ZipFile(tmp_path / "bad.pt2", "w") as bad:
        for name in good.namelist():
            contents = good.read(name)
            if name.endswith("models/model.json"):
                damage(model := json.loads(contents))
                contents = json.dumps(model)
            bad.writestr(name, contents)
    with pytest.raises(tracefold.Error, match=message):
        tracefold.load(tmp_path / "bad.pt2")
