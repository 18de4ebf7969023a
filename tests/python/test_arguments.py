"""Keywords, values that are no tensors, and nested results."""

import collections
import dataclasses
import pickle

import pytest
import torch
import torchscript
from torch import nn

import tracefold

pytestmark = pytest.mark.filterwarnings("error::tracefold.OptimizationWarning")

X, OTHER = torch.randn(2, 4), torch.randn(5, 4)
HOSTILE = 'a"); raise \\ é\n{}'


class Tokens(collections.UserDict):
    """As a tokenizer's output, it is no dict."""


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 4)
        self.eval()

    def forward(self, x, mask=None, shift=None, *, gain=1.0, negate=False):
        y = self.head(x) * gain
        y = y if mask is None else y * mask
        y = y if shift is None else y + shift
        return -y if negate else y


class Function(Model):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def test_the_result_takes_the_keywords_in_the_order_of_forward(optimize, agree):
    model = Model()
    fast = optimize(model, example_kwargs={"shift": X + 1, "mask": X > 0, "x": X})
    expected = model(OTHER, OTHER < 0, -OTHER)
    agree(fast(mask=OTHER < 0, shift=-OTHER, x=OTHER), expected)
    agree(fast(OTHER, OTHER < 0, -OTHER), expected)


@pytest.mark.parametrize("kind", [dict, Tokens])
def test_a_mapping_of_arguments_is_a_call(agree, kind):
    model = Model()
    fast = tracefold.optimize(model, [kind(x=X, shift=X), kind(x=OTHER, shift=OTHER)])
    agree(fast(x=OTHER, shift=-OTHER), model(OTHER, shift=-OTHER))


@pytest.mark.parametrize("kind", [dict, Tokens])
def test_a_mapping_that_the_model_takes_whole_is_one_argument(agree, kind):
    class Features(Model):
        def forward(self, features, **kwargs):
            return {**features, "y": self.head(features["x"])}

    model = Features()
    agree(tracefold.optimize(model, kind(x=X))({"x": OTHER}), model({"x": OTHER}))


def test_a_dict_stays_one_argument_even_if_a_key_names_it(agree):
    class Batched(Model):
        def forward(self, x):
            return self.head(x["x"])

    model = Batched()
    agree(tracefold.optimize(model, {"x": X})({"x": OTHER}), model({"x": OTHER}))


def test_numbers_flags_and_none_are_fixed_and_checked(optimize, agree):
    model = Model()
    fast = optimize(model, [(X, None, X), (OTHER, None, OTHER)], example_kwargs={"gain": 2.5, "negate": False})
    agree(fast(OTHER, None, OTHER, gain=2.5), model(OTHER, None, OTHER, gain=2.5))
    with pytest.raises(torch.jit.Error, match=r"gain must be 2\.5, as in the example"):
        fast(X, None, X, gain=3.0)
    with pytest.raises(torch.jit.Error, match="negate must be False"):
        fast(X, None, X, gain=2.5, negate=True)
    with pytest.raises(RuntimeError, match="argument 'mask'"):
        fast(X, X, X, gain=2.5)


def test_nested_arguments_keep_their_lengths(optimize, agree):
    model = Function(lambda m, pair, rest, size: m.head(pair[0] * pair[1] + sum(rest.values())).view(size))
    fast = optimize(model, ((X, 2), {"a": X, "b": X}), example_kwargs={"size": [-1, 2]})
    call = (OTHER, 2), {"a": OTHER, "b": -2 * OTHER}
    agree(fast(*call, size=[-1, 2]), model(*call, size=[-1, 2]))
    with pytest.raises(torch.jit.Error, match="must have 2 entries"):
        fast((X, 2), {"a": X, "b": X, "c": X}, size=[-1, 2])


@dataclasses.dataclass
class Output:
    scores: torch.Tensor
    extra: object = None


def test_mixed_results_keep_their_nesting(optimize):
    def results(m, x):
        y = m.head(x)
        return y, {"maps": [y + 1, y + 2], "best": y.argmax(1), "rows": x.size(0)}, [None, 0.5], Output(-y), {}, []

    model = Function(results)
    (y, mixed, listed, output, *empty), expected = optimize(model, X)(OTHER), model(OTHER)
    torch.testing.assert_close((y, mixed, output["scores"]), (*expected[:2], expected[3].scores))
    assert (type(mixed["rows"]), listed, output["extra"], empty) == (int, (None, 0.5), None, [{}, []])


def test_a_number_that_is_read_from_a_tensor_is_not_fixed():
    model = Function(lambda m, x: (m.head(x), (x > 9).sum().item() * 2, x.min().clamp(max=-9).item()))
    assert tracefold.optimize(model, X)(torch.tensor([[-20.0, 20, 0, 0]]))[1:] == (2, -20)


def test_strings_stay_text(optimize, agree):
    model = Function(lambda m, x, mode: {mode: m.head(x), "mode": mode})
    fast = optimize(model, (X, HOSTILE))
    results = fast(X, HOSTILE)
    agree(results[HOSTILE], model.head(X))
    assert results["mode"] == HOSTILE
    with pytest.raises(torch.jit.Error, match="must be"):
        fast(X, "other")


def test_module_paths_are_the_models():
    model = Function(lambda m, x: m.head(m.block(x)))
    model.block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()
    report = tracefold.explain(model, example_kwargs={"x": X}, passes=["FuseConvBn"])
    assert [place["origin"] for place in report["passes"][-1]["rewritten"]] == ["block.1"]


class Scriptable(Model):
    def forward(self, x: torch.Tensor, sizes: list[int] | None = None, gain: float = 1.0):
        return self.head(x) * gain


KINDS = {
    "scripted": torchscript.script,
    "exported": lambda model: torch.export.export(model, (X,), {"gain": 2.0}),
    "the module of an export": lambda model: torch.export.export(model, (X,), {"gain": 2.0}).module(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_takes_keywords(agree, kind):
    model = Scriptable()
    fast = tracefold.optimize(KINDS[kind](model), example_kwargs={"gain": 2.0, "x": X})
    agree(pickle.loads(pickle.dumps(fast))(-X, gain=2.0), model(-X, gain=2.0))


@pytest.mark.parametrize("example", [None, X[:1]], ids=["alone", "with a batch of one"])
def test_the_module_of_an_export_keeps_its_free_sizes(agree, example):
    model = Model()
    program = torch.export.export(model, (X,), dynamic_shapes=({0: torch.export.Dim("rows")},))
    agree(tracefold.optimize(program.module(), example)(OTHER), model(OTHER))


def test_the_command_reads_such_a_module():
    results = tracefold.bench(Model(), X, example_kwargs={"shift": None, "gain": 2.0}, threads=1, seconds=0.01)
    assert results["engines"][-1]["name"] == "tracefold cpu"


MISTAKES = {
    "there is no argument 'masks', only x, mask": (Model(), X, {"masks": X}),
    "it gives x twice": (Model(), X, {"x": X}),
    "it lacks x": (Model(), None, {"mask": X}),
    "2 example_inputs, but 3 example_kwargs": (Model(), [X, X], [{"gain": 2.0}] * 3),
    "example 2 differs from the first in more than its tensors": (Model(), X, [{"gain": 2.0}, {"gain": 3.0}]),
    "argument named 'a b'": (Function(lambda m, **kwargs: kwargs["a b"] + 1), None, {"a b": X}),
    r"args_1\[0\] is of the class dtype": (Function(lambda m, x, to: x.to(*to)), (X, [torch.int32]), None),
    r"result\['cache'\] is of the class DynamicCache.*use_cache=False": (
        Function(lambda m, x: {"cache": type("DynamicCache", (), {})()}),
        X,
        None,
    ),
    "values of different types": (Function(lambda m, d: d["x"] * d["n"]), ({"x": X, "n": 2},), None),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    model, inputs, kwargs = MISTAKES[message]
    with pytest.raises(tracefold.Error, match=message):
        tracefold.optimize(model, inputs, example_kwargs=kwargs)
