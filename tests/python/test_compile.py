"""The backend of torch.compile."""

import copy
import ctypes
import gc
import inspect
import json
import os
import subprocess
import sys
import warnings
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import while_loop
from torch._higher_order_ops.map import map as map_rows
from torch.autograd import forward_ad

import tracefold
from tracefold import _native

pytestmark = [
    pytest.mark.filterwarnings("error::tracefold.OptimizationWarning"),
    pytest.mark.usefixtures("no_grad"),
]

X = torch.randn(3, 32)


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The report of each graph that was optimized."""
    torch.compiler.reset()
    made, run = [], _native.PassManager.compile

    def recording(*arguments):
        module, report = run(*arguments)
        made.append(json.loads(report))
        return module, report

    monkeypatch.setattr(_native.PassManager, "compile", recording)
    return made


class Model(nn.Module):
    def __init__(self, function=lambda m, x: m.norm(m.linear(x)).relu(), **buffers):
        super().__init__()
        self.function, self.linear, self.norm = function, nn.Linear(32, 32), nn.BatchNorm1d(32)
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def compiled(model, **keywords):
    return torch.compile(model, backend="tracefold", **keywords)


def our_warnings(action):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        action()
    return [w for w in seen if w.category is tracefold.OptimizationWarning]


@pytest.mark.parametrize(("dynamic", "count"), [(None, 2), (True, 1)])
def test_weights_are_packed_and_sizes_stay_free(agree, builds, dynamic, count):
    model = Model(lambda m, x: m.norm(m.linear(x)).view(x.size(0) * 2, -1) / x.size(0) ** 0.5)
    fast = compiled(model, dynamic=dynamic)
    for rows in (3, 5, 8, 2, 3):
        agree(fast(x := torch.randn(rows, 32)), model(x))
    assert len(builds) == count
    assert all(report["coverage"]["compiled"] == 1 for report in builds)


def test_each_instance_has_its_own_weights_until_it_dies(agree):
    models = [Model() for _ in range(5)]
    for model in 2 * models:
        agree(compiled(model)(X), model(X))
    (kept,) = (x for x in gc.get_objects() if type(x) is tracefold._builds.Builds and len(x._builds) == 5)
    weight = weakref.ref(models.pop(0).linear.weight)
    gc.collect()
    assert (weight(), len(kept._builds)) == (None, 4)


def recalibrate(model):
    model.train()(X + 3)
    model.eval()


CHANGES = {
    "load_state_dict": lambda m: m.load_state_dict(Model().state_dict()),
    "with assign": lambda m: m.load_state_dict(Model().state_dict(), assign=True),
    "one element": lambda m: m.linear.weight[5, 5].add_(9),
    "through data": lambda m: m.linear.weight.data.mul_(2),
    "one element through data": lambda m: m.linear.weight.data[5, 5].add_(9),
    "new data": lambda m: setattr(m.linear.weight, "data", torch.randn(32, 32)),
    "through NumPy": lambda m: m.linear.bias.detach().numpy().put(7, 9),
    "a new buffer": lambda m: setattr(m.norm, "running_mean", torch.randn(32)),
    "statistics": recalibrate,
    "swapped": lambda m: torch.utils.swap_tensors(m.linear.weight, nn.Parameter(torch.randn(32, 32))),
    "after a lazy clone": lambda m: (
        torch._lazy_clone(m.linear.weight.detach()),
        m.linear.weight.data[5, 5].add_(9),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changed_weights_are_followed(agree, name):
    if name == "swapped" and torch.__version__ < "2.9":
        pytest.skip("this PyTorch cannot swap the weight of a compiled model, with any backend")
    model = Model(lambda m, x: m.norm(m.linear(x)))  # A ReLU could hide the change.
    fast, before = compiled(model), model(X)
    agree(fast(X), before)
    CHANGES[name](model)
    assert not torch.allclose(model(X), before)
    agree(fast(X), model(X))


def from_numpy(layer):
    array = layer.weight.detach().numpy().copy()
    layer.weight.data = torch.from_numpy(array)
    return array


def in_shared_memory(layer):
    memory = (ctypes.c_float * 32 * 32).from_address(layer.share_memory().weight.data_ptr())
    return np.ctypeslib.as_array(memory)


@pytest.mark.parametrize(
    "expose",
    [
        lambda layer: layer.weight.detach().numpy(),
        lambda layer: torch.from_dlpack(layer.weight.detach()),
        from_numpy,
        in_shared_memory,
    ],
)
def test_a_write_that_pytorch_does_not_see_is_followed(agree, expose):
    model = Model(lambda m, x: m.linear(x))
    array, fast = expose(model.linear), compiled(model)
    for row in (3, 11):
        agree(fast(X), model(X))
        agree(fast(X), model(X))
        array[row, 5] += 9
    agree(fast(X), model(X))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="this PyTorch does not tell of writes")
def test_only_weights_that_others_hold_are_read_at_each_call(tmp_path):
    model, x = nn.Linear(1024, 512).eval(), torch.ones(1, 1024)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    fast = compiled(model)
    assert not our_warnings(lambda: [fast(x), fast(x)])
    array = model.weight.detach().numpy()
    (warning,) = our_warnings(lambda: [fast(x), fast(x)])
    assert "read whole at every call" in str(warning.message)
    del array
    assert _native.Fingerprints((model.weight,), [0]).unwatched_bytes == 0


def test_weights_made_in_inference_mode_are_followed(agree):
    with torch.inference_mode():
        model = Model(lambda m, x: m.norm(m.linear(x)))
        fast = compiled(model)
        fast(X)
        state = copy.deepcopy(model.state_dict())
        state["linear.weight"][5, 5] += 9
        model.load_state_dict(state)
        agree(fast(X), model(X))


def test_reading_the_weights_costs_no_new_build(builds):
    model = Model()
    fast = compiled(model)
    for _ in range(2):
        fast(X)
        model.linear.weight.detach().numpy().sum()
    assert len(builds) == 1


def test_a_call_leaves_a_shared_table_unmarked():
    """A pointer for writing would cost a hash of the whole table at the next call, and copy one that is lazy."""
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 4)).eval()
    twin = torch._lazy_clone(model[0].weight)
    compiled(model)(torch.tensor([1, 8]))
    assert torch._C._is_cow_tensor(model[0].weight) and torch._C._is_cow_tensor(twin)


def test_each_graph_sees_a_change(agree):
    model = Model()
    fast = compiled(model, dynamic=False)
    for _ in range(2):
        for x in (X, X[:2], X, X[:2]):
            agree(fast(x), model(x))
        model.linear.weight.data.neg_()


def test_a_buffer_that_keeps_changing_becomes_an_input(agree, builds):
    model = Model(lambda m, x: m.linear(x) + m.shift, shift=torch.zeros(32))
    fast = compiled(model)
    for _ in range(8):
        model.shift = torch.randn(32)
        agree(fast(X), model(X))
    assert len(builds) == 3


def test_weights_that_keep_changing_run_in_pytorch_until_they_rest(agree, builds):
    model = Model()
    fast = compiled(model)

    def adapt():
        for _ in range(8):
            model.linear.weight.mul_(1.1)
            agree(fast(X), model(X))

    (warning,) = our_warnings(adapt)
    assert "change at every call" in str(warning.message)
    assert len(builds) == 3
    agree(fast(X), model(X))
    assert len(builds) == 4


def writing(m, x):
    m.cache[1:].copy_(m.linear(x.mul_(2))[:1] + m.cache[:1])
    m.cache[0] += 1
    return m.cache.sum(0)


def assigning(m, x):
    m.cache = m.cache + m.linear(x)[:2]
    return m.cache * 2


@pytest.mark.parametrize("function", [writing, assigning, lambda m, x: m.norm.train()(m.linear(x))])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_writes_reach_the_models_own_tensors(agree, function, is_pinned):
    model = Model(function, cache=torch.zeros(2, 32))
    twin, fast = copy.deepcopy(model), compiled(model)
    if is_pinned and function is writing:
        torch._dynamo.mark_static_address(model.cache, guard=True)
    for _ in range(4):
        ours, theirs = X.clone(), X.clone()
        agree((fast(ours), ours), (twin(theirs), theirs))
    agree(model.state_dict(), twin.state_dict())


def with_a_break(m, x):
    y = m.linear(x)
    return m.norm(y) if y.sum().item() > 0 else m.linear(-y)


def viewing_after_a_break(m, x):
    y = F.conv2d(x.view(-1, 2, 4, 4), m.linear.weight[:4, :2, None, None]).permute(0, 2, 3, 1)
    torch._dynamo.graph_break()
    return y.permute(0, 3, 1, 2).view(-1)


def with_modes(m, x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return m.linear(x)


def within(mode, *arguments):
    def function(m, x):
        with mode(*arguments):
            return m.linear(x)

    return function


FUNCTIONS = {
    "a graph break": with_a_break,
    "a view after one": viewing_after_a_break,
    "modes that change nothing": with_modes,
    "inference mode": within(torch.inference_mode),
    "constants": lambda m, x: m.linear(x) * torch.tensor([2.0]) + torch.arange(x.size(0))[:, None],
    "sizes as results": lambda m, x: (m.linear(x), x.size(0) * 2, x.size(0) / 2),
    "a weight as a result": lambda m, x: (m.linear(x), m.norm.bias[:2]),
    "a loop": lambda m, x: while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, m.linear(y)), (torch.tensor(0), x))[
        1
    ],
    "a branch": lambda m, x: torch.cond(x.sum() > 0, m.linear, torch.cos, (x,)),
    "no weights": lambda m, x: x.softmax(-1) @ x.T,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_models_do_is_optimized(agree, builds, name):
    model = Model(FUNCTIONS[name])
    fast = compiled(model)
    for x in (X, -X, torch.randn(5, 32), torch.randn(6, 32)):
        agree(fast(x), model(x))
    assert builds


LAYOUTS = {
    "a slice": lambda y: (y[:, 3:9],),
    "parts of one tensor": lambda y: y.view(-1, 2, 4, 4).permute(1, 0, 3, 2).unbind(),
    "a tensor and its view": lambda y: (y := y.sigmoid(), y[1:, :4], y.T),
    "expanded": lambda y: (y[:, :1].expand(-1, 5),),
    "windows": lambda y: (y.unfold(1, 4, 2),),
    "channels last": lambda y: (y := F.max_pool2d(y.view(-1, 4, 4, 2).permute(0, 3, 1, 2), 2), y[:, 1]),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_results_keep_their_strides_and_their_shared_memory(agree, builds, name):
    model = Model(lambda m, x: LAYOUTS[name](m.linear(x)))
    fast = compiled(model)
    for x in (X, torch.randn(5, 32), torch.randn(6, 32)):
        got, wanted = fast(x), model(x)
        agree(got, wanted)
        assert [(y.stride(), y.storage_offset()) for y in got] == [(y.stride(), y.storage_offset()) for y in wanted]
        assert len({y.untyped_storage().data_ptr() for y in got}) == 1
    assert len(builds) == 2


def test_a_call_with_tangents_runs_in_pytorch(agree):
    model = Model()
    fast = compiled(model)
    fast(X)
    with forward_ad.dual_level(), pytest.warns(tracefold.OptimizationWarning, match="tangents"):
        dual = forward_ad.make_dual(X, X.flip(0))
        agree(forward_ad.unpack_dual(fast(dual)), forward_ad.unpack_dual(model(dual)))


def test_numbers_among_the_arguments_stay_free(agree, builds):
    model = Model(lambda m, x, count, gain: m.linear(x)[:, :count] * gain)
    fast = compiled(model)
    for count in range(2, 8):
        agree(fast(X, count, count / 3), model(X, count, count / 3))
    assert len(builds) == 2


def test_a_changed_setting_is_followed_with_dynamic_floats(agree):
    model = Model(lambda m, x: m.linear(x) * m.gain)
    fast = compiled(model, dynamic=True)
    for model.gain in (2.0, 3.0):
        agree(fast(X), model(X))


def test_random_numbers_are_pytorchs(agree):
    model = Model(lambda m, x: m.linear(x) + torch.rand_like(x))
    results = []
    for function in (model, compiled(model)):
        torch.manual_seed(0)
        results.append([function(X), function(X)])
    agree(*results)


def test_a_call_that_needs_gradients_runs_in_pytorch_with_one_warning(agree, builds):
    model = Model(with_a_break)
    twin, fast = copy.deepcopy(model), compiled(model)

    @torch.enable_grad()
    def train():
        for x in (X, -X, X[:2]):
            fast(x).sum().backward()
            twin(x).sum().backward()

    (warning,) = our_warnings(train)
    assert ("needs gradients" in str(warning.message), warning.filename) == (True, __file__)
    agree(model.linear.weight.grad, twin.linear.weight.grad)
    builds.clear()
    agree(fast(X), model(X))
    assert builds


def test_a_forward_without_gradients_is_optimized_in_grad_mode(agree):
    model = Model(with_modes)
    with torch.enable_grad():
        agree(compiled(model)(X), model(X))


def test_gradients_that_forward_turns_on_are_kept():
    model = Model(within(torch.enable_grad))
    with pytest.warns(tracefold.OptimizationWarning, match="needs gradients"):
        assert compiled(model)(X).requires_grad


def test_another_device_runs_in_pytorch():
    with pytest.warns(tracefold.OptimizationWarning, match="on the device meta"):
        assert compiled(Model().to("meta"))(X.to("meta")).is_meta


def test_autocast_runs_in_pytorch():
    model = Model()
    with torch.autocast("cpu"), pytest.warns(tracefold.OptimizationWarning, match="autocast is on"):
        assert torch.equal(compiled(model)(X), model(X))


def test_a_graph_that_cannot_be_read_runs_in_pytorch():
    @torch.compiler.allow_in_graph
    def through_memory(x):
        return torch.from_numpy(x.numpy() + 1) if type(x) is torch.Tensor else x + 1

    model = Model(lambda m, x: through_memory(m.linear(x)))
    with pytest.warns(tracefold.OptimizationWarning, match="cannot read its graph: .* leave PyTorch through numpy"):
        assert torch.equal(compiled(model)(X), model(X))


@pytest.mark.filterwarnings("ignore:only .* multiply-adds")
def test_autocast_inside_a_graph_is_kept():
    model = Model(within(torch.autocast, "cpu"))
    torch.testing.assert_close(compiled(model)(X), model(X), atol=0.05, rtol=0)


def test_an_unknown_higher_order_op_is_one_step_on_pytorch(agree, builds):
    model = Model(lambda m, x: m.linear(map_rows(lambda row: row.cumsum(0).sin(), m.linear(x))))
    fast = compiled(model, dynamic=True, fullgraph=True)
    for x in (X, torch.randn(5, 32)):
        agree(fast(x), model(x))
    assert {report["coverage"]["compiled"] for report in builds} == {1}
    assert len(builds) == 1 or torch.__version__ < "2.9"  # It fixes the number of rows.


def test_keywords_for_pytorchs_own_backend_are_ignored(agree):
    named = {"name": "model"} if "name" in inspect.signature(torch.compile).parameters else {"mode": "default"}
    agree(compiled(model := Model(), **named)(X), model(X))


def test_options_are_config_keys_and_results_are_verified():
    rule = {"name": "Wrong", "pattern": "graph(%x) { return tanh(%x) }", "replacement": "graph(%x) { return %x }"}
    model = Model(lambda m, x: m.blocks[0](x))
    model.blocks = nn.ModuleList([nn.Sequential(nn.Linear(32, 32), nn.Tanh())])
    with pytest.raises(tracefold.VerificationError, match=r"Wrong at blocks\.0\.1"):
        compiled(model, options={"passes": [rule]})(X)
    compiled(model, options={"passes": [rule], "keep": ["blocks.0"]})(X)
    with pytest.raises(RuntimeError, match='did you mean "target"'):
        compiled(model, options={"targt": "cpu"})(X)


def test_low_coverage_is_a_warning():
    with pytest.warns(tracefold.OptimizationWarning, match="only 0% of the model's multiply-adds"):
        compiled(Model().double())(X.double())


def test_the_entry_point_is_enough_and_does_not_clash(root, tmp_path):
    tomllib = pytest.importorskip("tomllib")
    target = tomllib.loads((root / "pyproject.toml").read_text())["project"]["entry-points"][
        "torch_dynamo_backends"
    ]
    (installed := tmp_path / "tracefold-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: tracefold\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ntracefold = {target['tracefold']}\n")
    program = "import torch; print(torch.compile(lambda x: x + 1, backend='tracefold')(torch.ones(1)).item())"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "2.0\n"


def test_the_import_registers_the_backend_without_loading_the_compiler():
    program = "import sys, torch, tracefold; print('torch._dynamo' in sys.modules, *torch.compiler.list_backends())"
    is_loaded, *backends = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert (is_loaded, "tracefold" in backends) == ("False", True)


def test_a_sum_of_sizes_is_read(agree, builds):
    model = Model(lambda m, x: m.linear(x) * torch.sym_sum([x.size(0), -1, x.size(0)]))
    compiled = torch.compile(model, backend="tracefold", dynamic=True)
    for x in (X, torch.randn(7, 32)):
        agree(compiled(x), model(x))
    assert len(builds) == 1


def test_a_graph_with_no_results_is_no_warning():
    from tracefold._backend import compile_graph

    graph = torch.fx.Graph()
    graph.output(())
    assert compile_graph(torch.fx.GraphModule(nn.Module(), graph), [])() == ()
