"""Weights that copies and processes share, and the threads that a process may use."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchscript
from torch import nn

import tracefold

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = torch.randn(3, 1024)
IDS = torch.tensor([[3, 2000, 5]])
# The sums of the rows of each fixture's result, as the release that stored it gave them.
STORED = {
    "f32": [9.148467, 3.496466, 8.328140],
    "bf16": [9.145768, 3.497401, 8.332970],
    "int4": [9.169879, 3.480018, 8.437866],
    "precision": [9.175049, 3.507676, 8.339138],
}


def tied():
    table, head = nn.Embedding(4096, 1024), nn.Linear(1024, 4096, bias=False)
    head.weight = table.weight
    return nn.Sequential(table, head)


def layers():
    return nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 1024))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = layers()
        self.register_buffer("count", torch.ones(1024))

    def forward(self, x):
        return self.layers(x) + self.count.add_(1)


def output_of(program, *arguments, **variables):
    command = [sys.executable, "-c", "import os, sys, torch, tracefold\n" + program, *map(str, arguments)]
    return int(subprocess.run(command, capture_output=True, check=True, env=os.environ | variables).stdout)


@pytest.mark.parametrize(
    ("make", "x", "settings"),
    [
        (layers, ROWS, {}),
        (layers, ROWS, {"weights": "bf16"}),
        (layers, ROWS, {"weights": "int4"}),
        (tied, IDS, {}),
        (tied, IDS, {"weights": "int8"}),
        (lambda: nn.ConvTranspose3d(256, 256, 3, groups=2), torch.randn(1, 256, 2, 2, 16), {}),
    ],
)
def test_a_mapped_file_is_used_where_it_lies(tmp_path, make, x, settings):
    fast = tracefold.optimize(make().eval(), x, **settings)
    tracefold.save(fast, tmp_path / "fast.pt")
    mapped = tracefold.load(tmp_path / "fast.pt", mmap=True)
    assert torch.equal(mapped(x), fast(x))
    counters = tracefold.counters(mapped)
    assert counters["shared_bytes"] > 0.98 * counters["weight_bytes"] > 0.9 * (tmp_path / "fast.pt").stat().st_size
    assert tracefold.counters(tracefold.load(tmp_path / "fast.pt"))["shared_bytes"] == 0


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_mapped_weights_are_not_private_memory(tmp_path, target):
    tracefold.save(tracefold.optimize(layers().eval(), ROWS, target=target), tmp_path / "fast.pt")
    program = """
private = lambda: int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])
before, fast = private(), tracefold.load(sys.argv[1], mmap=sys.argv[2] == "True")
print(private() - before)"""
    mapped, read = (output_of(program, tmp_path / "fast.pt", mmap) for mmap in (True, False))
    assert read - mapped > 0.9 * (tmp_path / "fast.pt").stat().st_size / 1024


def test_a_mapped_module_has_its_own_state_and_survives_a_save(tmp_path, agree):
    model, path = Counting().eval(), tmp_path / "fast.pt"
    tracefold.save(tracefold.optimize(model, ROWS), path)
    contents = path.read_bytes()
    first, second = (tracefold.load(path, mmap=True) for _ in range(2))
    expected = model(ROWS)
    agree(first(ROWS), expected)
    assert path.read_bytes() == contents
    tracefold.save(first, path)
    agree(second(ROWS), expected)
    agree(tracefold.load(path)(ROWS), model(ROWS))


def test_a_damaged_or_empty_file_is_refused_when_it_is_mapped(tmp_path):
    path = tmp_path / "fast.pt"
    tracefold.save(tracefold.optimize(layers().eval(), ROWS), path)
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    for bad, cause in ((contents, "checksum"), (contents[:-99], "truncated"), (b"", "not a TorchScript file")):
        path.write_bytes(bad)
        with pytest.raises(tracefold.Error, match=cause):
            tracefold.load(path, mmap=True)


def test_any_model_can_be_mapped(tmp_path, agree):
    model = layers().eval()
    torch.export.save(torch.export.export(model, (ROWS,)), tmp_path / "model.pt2")
    torchscript.save(torchscript.script(model), tmp_path / "model.pt")
    for name in ("model.pt2", "model.pt"):
        agree(tracefold.load(tmp_path / name, mmap=True)(ROWS), model(ROWS))


def test_weights_that_cannot_be_shared_are_named(tmp_path):
    tracefold.save(tracefold.optimize(nn.GRU(1024, 256).eval(), ROWS[None]), tmp_path / "fast.pt")
    with pytest.warns(tracefold.OptimizationWarning, match="3 MB of weights were packed while loading"):
        tracefold.load(tmp_path / "fast.pt", mmap=True)


def test_every_kind_of_copy_shares_the_weights(agree):
    model = layers().eval()
    fast = tracefold.optimize(model, ROWS)
    clone = copy.deepcopy(fast._c)
    copies = [copy.deepcopy(fast), torch.jit._recursive.wrap_cpp_module(clone)]
    del fast
    for each in copies:
        agree(each(ROWS), model(ROWS))
    assert tracefold.counters(copies[1])["shared_bytes"] >= 2 * 4 * 1024 * 4096


@pytest.mark.parametrize(
    "name", sorted(path.name for path in FIXTURES.glob("*.p*") if path.stem.startswith("layers_v"))
)
def test_stored_modules_give_their_answers(name):
    path = FIXTURES / name
    modules = (
        [pickle.loads(path.read_bytes())]
        if path.suffix == ".pkl"
        else [tracefold.load(path, mmap=m) for m in (False, True)]
    )
    x = torch.linspace(-1, 1, 3 * 128).view(3, 128)
    expected = torch.tensor(STORED[path.stem.rpartition("_")[2]])
    for module in [*modules, pickle.loads(pickle.dumps(modules[0]))]:
        torch.testing.assert_close(module(x).sum(1), expected, rtol=0, atol=0.05 if "precision" in name else 2e-4)


def test_a_pickle_of_version_1_still_opens():
    x = torch.randn(3, 2, 5, 4)
    module = pickle.loads((FIXTURES / "cpu_module_v1.pkl").read_bytes())
    torch.testing.assert_close(module(x), tracefold.load(FIXTURES / "cpu_module.graph")(x))


@pytest.mark.parametrize(("cores", "started"), [("2", 1), ("5", 4)])
def test_a_call_starts_no_more_threads_than_can_run(tmp_path, cores, started):
    tracefold.save(tracefold.optimize(layers().eval(), ROWS), tmp_path / "fast.pt")
    program = """
torch.set_num_threads(1)
fast, x = tracefold.load(sys.argv[1]), torch.empty(8, 1024).zero_()
torch.set_num_threads(8)
before = len(os.listdir("/proc/self/task"))
fast(x)
assert torch.get_num_threads() == 8
print(len(os.listdir("/proc/self/task")) - before)"""
    assert output_of(program, tmp_path / "fast.pt", TRACEFOLD_CORES=cores) == started
