"""No list, file, copy or fork makes a result wrong."""

import copy
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
import torchscript
from formulas import Formula
from torch import nn

import tracefold

pytestmark = pytest.mark.usefixtures("no_grad")

X = torch.tensor([1.0, -2, 4])


@torch.library.custom_op("safety::negate_all", mutates_args=["tensors"])
def negate_all(tensors: list[torch.Tensor]) -> None:
    for tensor in tensors:
        tensor.neg_()


def through_a_custom_op(m, x):
    y = m.layer(x)
    before = y + 1
    negate_all([y])
    return before, y + 1


def to_an_argument(m, x):
    torch._foreach_mul_([x], [m.layer(x)])
    return x


def to_a_buffer(m, x):
    torch._foreach_add_([m.total], [m.layer(x)])
    return m.total * 2


def to_outputs(m, x):
    parts = [x.new_empty(1), x.new_empty(2)]
    torch.split_with_sizes_copy(m.layer(x), [1, 2], out=parts)
    return torch.cat(parts[::-1])


@pytest.mark.parametrize("function", [through_a_custom_op, to_an_argument, to_a_buffer, to_outputs])
def test_a_write_through_a_list_is_kept(optimize, agree, function):
    model = Formula(function, layer=nn.Linear(3, 3), total=torch.zeros(3))
    fast = optimize(torch.export.export(copy.deepcopy(model), (X.clone(),)), X.clone())
    for _ in range(3):
        agree(fast(X.clone()), model(X.clone()))


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_no_flipped_bit_gives_a_wrong_answer(tmp_path, target):
    model, x, path = nn.Linear(48, 48).eval(), torch.ones(1, 48), tmp_path / "fast.pt"
    tracefold.save(fast := tracefold.optimize(model, x, target=target), path)
    whole, refused = path.read_bytes(), 0
    for place in random.Random(0).sample(range(len(whole)), 300):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            assert torch.equal(tracefold.load(path)(x), fast(x))
        except tracefold.Error:
            refused += 1
    assert refused > 200


def test_every_reader_sees_a_damaged_weight(tmp_path):
    layer, path = nn.Linear(64, 64).eval(), tmp_path / "fast.pt"
    tracefold.save(fast := tracefold.optimize(layer, torch.ones(1, 64)), path)
    packed = layer.weight[:4, 9].numpy().tobytes()  # A panel has the weights of neighbouring outputs together.
    path.write_bytes(path.read_bytes().replace(packed, packed[::-1]))
    with pytest.raises(RuntimeError, match="checksum"):
        torchscript.load(path)
    with pytest.raises(tracefold.Error, match="checksum"):
        pickle.loads(pickle.dumps(fast).replace(packed, packed[::-1]))


def test_a_copy_keeps_buffers_that_share_memory(agree):
    def remember(m, x):
        m.row.add_(m.layer(x))
        return m.table.sum(0)

    table = torch.zeros(2, 3)
    model = Formula(remember, layer=nn.Linear(3, 3), table=table, row=table[1])
    fast = tracefold.optimize(model, X)
    twin = copy.deepcopy(fast)
    agree(twin(X), model(X))
    assert twin.row.any() and not fast.row.any()


@pytest.mark.parametrize("pause", [0, 0.001, 0.004, 0.016])
def test_a_fork_during_a_first_call(pause):
    model = nn.Sequential(*(nn.Conv2d(256, 256, 3, padding=1) for _ in range(4))).eval()
    fast, x = tracefold.optimize(model, torch.randn(1, 256, 1, 1)), torch.randn(1, 256, 24, 24)
    caller = threading.Thread(target=fast, args=(x,))
    caller.start()
    time.sleep(pause)
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        os._exit(int(not fast(x).isfinite().all()))
    caller.join()
    assert os.waitpid(child, 0)[1] == 0


def test_an_export_with_a_size_that_has_no_hint(agree):
    model, x = Formula(lambda m, x: m.layer(x).tanh(), layer=nn.Linear(3, 3)), torch.randn(5, 3)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    fast = tracefold.optimize(torch.export.export(model, (x,), strict=True), torch.randn(2, 3))
    agree(fast(x), model(x))


PEAK = """
import pathlib, torch, tracefold
def memory(field):
    return int(pathlib.Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) << 10
layer, x = torch.nn.Linear(4, 4096).eval(), torch.randn(4096, 4)
module = torch.jit._trace.trace(layer, x[:1])
tracefold.optimize(module, x[:9])
before = memory("VmHWM")
tracefold.optimize(module, x)
print((memory("VmHWM") - before) / (4 * 4096 * 4096))
"""


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer holds freed memory back")
def test_verification_holds_little_more_than_the_outputs():
    assert float(subprocess.check_output([sys.executable, "-c", PEAK])) < 5
