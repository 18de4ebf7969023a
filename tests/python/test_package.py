import copy
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import torchscript

import tracefold

X = torch.randn(2, 4, 8, 8)
CAPTURES = {
    "module": lambda network: network,
    "traced": lambda network: torchscript.trace(network, X),
    "scripted": torchscript.script,
    "exported": lambda network: torch.export.export(network, (X,)),
}


@pytest.mark.parametrize("kind", CAPTURES)
def test_optimize_takes_each_kind_of_model(network, agree, kind):
    fast = tracefold.optimize(CAPTURES[kind](network), X)
    agree(fast(X), network(X))
    assert tracefold.counters(fast)["hits"] > 0


def test_a_module_can_be_pickled_copied_saved_and_loaded(network, tmp_path):
    fast = tracefold.optimize(network, X)
    tracefold.save(fast, tmp_path / "fast.pt")
    loaded = tracefold.load(tmp_path / "fast.pt")
    for twin in (pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast), loaded, pickle.loads(pickle.dumps(loaded))):
        assert torch.equal(twin(X), fast(X))


def test_copies_can_be_pickled_and_keep_the_extra_files(network, tmp_path):
    torchscript.save(torchscript.trace(network, X), tmp_path / "model.pt", {"labels.bin": b"cat\xff"})
    fast = tracefold.optimize(tracefold.load(tmp_path / "model.pt"))
    for twin in (fast, copy.copy(fast), copy.deepcopy(fast)):
        tracefold.save(pickle.loads(pickle.dumps(twin)), tmp_path / "fast.pt")
        files = {"labels.bin": ""}
        assert torch.equal(torchscript.load(tmp_path / "fast.pt", _extra_files=files)(X), fast(X))
        assert files == {"labels.bin": b"cat\xff"}


def test_the_reports_warnings_are_issued_at_the_callers_line(network):
    class Doubtful:
        def run(self, module, calls, verify, reference):
            return module, '{"warnings": ["one", "two"]}'

    manager = tracefold.PassManager()
    manager._native = Doubtful()
    with pytest.warns(tracefold.OptimizationWarning) as seen:
        manager.run(torchscript.script(network))
    ours = [(str(w.message), w.filename) for w in seen if w.category is tracefold.OptimizationWarning]
    assert ours == [("one", __file__), ("two", __file__)]


def test_ctrl_c_interrupts_the_passes():
    calls = []
    torch.library.define("interrupted::count", "(Tensor x) -> Tensor")
    torch.library.impl("interrupted::count", "CPU", lambda x: calls.append(x) or x.clone())
    layers = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(300))).eval()
    layers.register_forward_hook(lambda module, inputs, y: torch.ops.interrupted.count(y))
    model = torchscript.trace(torch.nn.Sequential(layers).eval(), X, check_trace=False)
    native, press = tracefold.PassManager()._native, threading.Event()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts by ignoring it.
    thread = threading.Thread(target=lambda: (press.wait(), signal.raise_signal(signal.SIGINT)))
    thread.start()
    calls.clear()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now runs only once the passes have released the GIL.
    try:
        with pytest.raises(KeyboardInterrupt):
            press.set()
            native.run(model._c, [(X,)], True, None)
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert not calls, "it went on to verify the result"


def test_settings_override_the_config(network, tmp_path):
    (tmp_path / "config.json").write_text('{"passes": ["FuseConvBn"], /* all */ "keep": ["*"]}')
    report = tracefold.explain(network, X, config=tmp_path / "config.json", keep=["0.*"])
    assert [place["origin"] for place in report["passes"][-1]["rewritten"]] == ["1.bn1", "2.bn1"]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_calibration_shows_its_progress(network, capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    tracefold.explain(network, [X, -X, 2 * X], precision="int8")
    drawn = capsys.readouterr().err
    assert drawn.endswith(" 3 of 3\n")
    assert ("[##########                    ] 1 of 3" in drawn) == is_terminal


def test_bench_times_the_engines(network):
    results = tracefold.bench(network, X, threads=1, seconds=0.01)
    assert results["threads"] == 1
    assert results["engines"][-1]["name"] == "tracefold cpu"


def test_mistakes_are_named(network):
    mistakes = {
        'did you mean "target"': lambda: tracefold.PassManager(targt="cpu"),
        "needs example_inputs": lambda: tracefold.optimize(network),
        "example 1 does not fit forward": lambda: tracefold.optimize(torchscript.script(network), (X, X)),
        "training mode": lambda: tracefold.optimize(torch.nn.ReLU(), X),
        "no such file": lambda: tracefold.load("missing.pt"),
        "cannot load the plug-in": lambda: tracefold.load_plugin("missing.so"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(tracefold.Error, match=message):
            mistake()


def test_a_failed_verification_has_a_class_of_its_own(network):
    rule = {"name": "Wrong", "pattern": "graph(%x) { return tanh(%x) }", "replacement": "graph(%x) { return %x }"}
    with pytest.raises(tracefold.VerificationError, match=r"Wrong at 0\.tanh"):
        tracefold.optimize(torch.export.export(network, (X,)), passes=[rule])  # On the program's own example.


class Moody(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls.add_(1)
        return x.mul_(2) + self.calls if x.sum() > 0 else -x


def test_capture_changes_neither_the_model_nor_the_examples():
    model, x = Moody().eval(), torch.ones(3)
    fast = tracefold.optimize(model, [x, x + 1])
    assert (model.calls.item(), x.tolist()) == (0, [1, 1, 1])
    assert fast(x).tolist() == [3, 3, 3]


def test_a_model_with_state_keeps_the_branch_of_each_example():
    model = Moody().eval()
    fast = tracefold.optimize(model, [torch.ones(3), -torch.ones(3)])
    for sign in (-2, 3, -1):
        assert torch.equal(fast(sign * torch.ones(3)), model(sign * torch.ones(3)))


@pytest.mark.parametrize("action", ["optimize", "call"])
def test_other_threads_run_meanwhile(action):
    model = torchscript.script(torch.nn.Conv2d(64, 64, 5).eval())
    x = torch.randn(4, 64, 96, 96)
    fast, manager = tracefold.optimize(model), tracefold.PassManager()
    work = {"optimize": lambda: manager.run(model, x), "call": lambda: fast(x)}[action]
    work()  # Whatever is imported or set up at first use may release the GIL too.

    events, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The GIL now changes hands only when it is released.
    try:
        thread = threading.Thread(target=lambda: (work(), events.append("worker")))
        thread.start()
        events.append("main")
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert events == ["main", "worker"]


def test_another_torch_is_refused_at_import():
    program = "import torch; torch.__version__ = '2.1.0+cpu'; import tracefold"
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert f"ImportError: tracefold was built for torch {torch.__version__}, but torch 2.1.0+cpu" in errors


def test_the_package_holds_the_command():
    assert "FuseConvBn" in subprocess.check_output([sys.executable, "-m", "tracefold", "passes"], text=True)


def test_the_version_is_the_commands(build):
    assert (
        subprocess.check_output([build / "bin/tracefold", "--version"], text=True).strip() == tracefold.__version__
    )
    assert Path(tracefold.cmake_prefix_path, "tracefold-config.cmake").exists()


def test_a_forked_process_can_call_a_module(root):
    subprocess.run([sys.executable, root / "tests/forking.py"], check=True)
