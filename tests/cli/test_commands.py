import json
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
import torchscript


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_optimize_writes_a_module_that_agrees_at_another_size(tracefold, model, network, tmp_path, target):
    done = tracefold("optimize", model, "-o", "out.pt", "--target", target, "--report", "report.json")
    x = torch.randn(2, 4, 11, 7)
    torch.testing.assert_close(torchscript.load(tmp_path / "out.pt")(x), network(x), atol=1e-4, rtol=0)
    assert "cosine" in done.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["error"] < 1e-5
    assert report["ops_before"]["batch_norm"] == 6
    assert "0.bn1.running_var" in report["removed_tensors"]


def test_a_portable_module_needs_no_library(tracefold, model, tmp_path):
    tracefold("optimize", model, "-o", "out.pt", "--target", "portable")
    program = "import torch; print(list(torch.jit._serialization.load('out.pt')(torch.ones(1, 4, 3, 3)).shape))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "[1, 4, 3, 3]\n"


def test_optimize_without_shapes_says_that_it_could_not_verify(tracefold, network, tmp_path):
    torchscript.script(network).save(tmp_path / "scripted.pt")
    assert "could not verify" in tracefold("optimize", "scripted.pt", "-o", "out.pt").stderr
    tracefold("check", "scripted.pt", "out.pt", "--input", "2x4x5x5")


class Wary(torch.nn.Module):
    def forward(self, x):
        warnings.warn("mind the gap", stacklevel=2)
        return x * 2


def test_a_scripted_module_may_warn(tracefold, tmp_path):
    torchscript.script(Wary().eval()).save(tmp_path / "wary.pt")
    assert "mind the gap" in tracefold("optimize", "wary.pt", "-o", "out.pt", "--input", 3).stderr


def test_flags_override_the_config(tracefold, model, tmp_path):
    (tmp_path / "config.json").write_text('{"passes": ["FuseConvBn"], "keep": ["*"]}')
    report = json.loads(tracefold("explain", model, "--config", "config.json", "--keep", "0.*", "--json").stdout)
    assert [place["origin"] for place in report["passes"][-1]["rewritten"]] == ["1.bn1", "2.bn1"]


def test_examples_come_in_every_format(tracefold, model, tmp_path):
    x = torch.randn(2, 4, 5, 6)
    for name, value in {"calls.pt": [(x,), (x[:1],)], "call.pt": (x,), "tensor.pt": x}.items():
        torch.save(value, tmp_path / name)
    np.save(tmp_path / "columns.npy", np.asfortranarray(x))
    np.savez(tmp_path / "plain.npz", x)
    np.savez_compressed(tmp_path / "packed.npz", x)
    tracefold("optimize", model, "-o", "out.pt")
    names = ["calls.pt", "call.pt", "tensor.pt", "columns.npy", "plain.npz", "packed.npz"]
    results = [tracefold("check", model, "out.pt", "--examples", name, "--json").stdout for name in names]
    assert len(set(results[1:])) == 1


class Optionals(torch.nn.Module):
    def forward(self, x, shift: torch.Tensor | None = None, times: int = 2, gain: torch.Tensor | None = None):
        assert shift is None and times == 2 and gain is not None
        return x.view(3) * gain


def test_named_arrays_may_skip_arguments_that_have_defaults(tracefold, tmp_path):
    torchscript.script(Optionals().eval()).save(tmp_path / "model.pt")
    np.savez(tmp_path / "both.npz", gain=np.ones(1), x=np.ones(3))
    np.savez(tmp_path / "gain.npz", gain=np.ones(3))
    tracefold("check", "model.pt", "model.pt", "--examples", "both.npz")
    errors = tracefold("check", "model.pt", "model.pt", "--examples", "gain.npz", status=2).stderr
    assert "no array for the argument x" in errors


def test_check_fails_on_another_module(tracefold, model, network, tmp_path):
    torchscript.trace(network[0], torch.randn(1, 4, 8, 8)).save(tmp_path / "other.pt")
    assert "over the tolerance" in tracefold("check", model, "other.pt", status=1).stderr
    assert json.loads(tracefold("check", model, "other.pt", "--tolerance", 100, "--json").stdout)["passed"]


def test_explain_gives_path_line_and_reason_and_groups_them(tracefold, model):
    text = tracefold("explain", model).stdout
    reason = (
        r"0\.bn2 \(conftest\.py:\d+\) not folded: the output of 0\.conv2 is also read by 0\.add\n +likewise 1\.bn2"
    )
    assert re.search(reason, text), text


def test_show_prints_the_graph_after_a_pass(tracefold, model):
    assert tracefold("show", model, "--after", "AttrToConstant").stdout.count("batch_norm(") == 6
    assert tracefold("show", model, "--after", "FuseConvBn").stdout.count("batch_norm(") == 3
    assert tracefold("show", model, "--format", "dot").stdout.startswith("digraph {")


def test_bench_times_five_engines_and_profiles(tracefold, model):
    done = tracefold("bench", model, "--seconds", 0.01, "--threads", 1, "--clients", 2, "--profile", "--json")
    results = json.loads(done.stdout)
    names = ["eager", "freeze", "optimize_for_inference", "tracefold portable", "tracefold cpu"]
    assert [engine["name"] for engine in results["engines"]] == names
    assert [engine["name"] for engine in results["other_precisions"]] == [
        "tracefold cpu tf32",
        "tracefold cpu bf16",
    ]
    assert results["engines"][-1]["arithmetic"] == {"float32": pytest.approx(1)}
    assert "1.conv1" in {step["origin"] for step in results["profile"]["steps"]}


@pytest.mark.parametrize("group", ["kernel", "module"])
def test_a_grouped_profile_adds_up_to_the_call(tracefold, model, group):
    done = tracefold("bench", model, "--seconds", 0.01, "--threads", 1, "--profile", "--group", group, "--json")
    steps = json.loads(done.stdout)["profile"]["steps"]
    names = [step["kernel" if group == "kernel" else "origin"] for step in steps]
    assert len(names) == len(set(names)) > 1
    assert sum(step["share"] for step in steps) == pytest.approx(1, abs=1e-3)


def test_the_first_lines_say_what_was_left_out_and_what_to_do(tracefold, tmp_path):
    layers = torch.nn.Sequential(torch.nn.Linear(8, 8)).double().eval()
    torchscript.trace(layers, torch.ones(2, 8).double()).save(tmp_path / "wide.pt")
    first, second = tracefold("explain", "wide.pt", "--input", "2x8:float64").stdout.splitlines()[:2]
    assert first.startswith("Compiled: 0.0%")
    assert re.search(r"\(linear\): .*float64.*\.float\(\)", second), second


def test_bench_fails_limits_that_cannot_be_met(tracefold, model):
    errors = tracefold("bench", model, "--seconds", 0.01, "--min-speedup", 1e9, "--max-p99", 0, status=1).stderr
    assert "speed-up" in errors
    assert "p99" in errors


def test_passes_describes_one(tracefold):
    described = json.loads(tracefold("passes", "BackwardFoldScale", "--json").stdout)
    assert described["required"] == ["AttrToConstant", "NormElemWise"]
    assert described["run_once"]


def test_every_command_takes_an_exported_program(tracefold, network, tmp_path):
    free = ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(network, (torch.randn(2, 4, 8, 8),), dynamic_shapes=free)
    torch.export.save(exported, tmp_path / "model.pt2", extra_files={"labels.txt": "cat"})
    assert "cosine" in tracefold("optimize", "model.pt2", "-o", "out.pt").stdout
    assert b"extra/labels.txt" in (tmp_path / "out.pt").read_bytes()
    tracefold("check", "model.pt2", "out.pt", "--input", "5x4x8x8")
    assert re.search(
        r"0\.bn2 \(conftest\.py:\d+\) not folded.* read by 0\.add", tracefold("explain", "model.pt2").stdout
    )
    assert tracefold("show", "model.pt2").stdout.count("batch_norm(") == 3
    assert "tracefold cpu" in tracefold("bench", "model.pt2", "--seconds", 0.01).stdout
