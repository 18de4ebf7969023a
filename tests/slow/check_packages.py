"""./dev package: each way to get tracefold optimizes and runs ResNet-18, in an empty folder."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
import torchvision

PROGRAM = """
import sys, torch, torchvision, tracefold
assert tracefold.__file__.startswith(sys.prefix), tracefold.__file__
model, x = torchvision.models.resnet18().eval(), torch.randn(2, 3, 224, 224)
fast = tracefold.optimize(model, x[:1])
print(((fast(x) - model(x)).abs().max() / model(x).abs().max()).item())
"""


@pytest.fixture
def run(tmp_path):
    """As a user has it, nothing points to the checkout, or to the libraries."""
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CMAKE_PREFIX_PATH")
    }
    torch.jit.trace(torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)).save(
        tmp_path / "resnet18.pt"
    )

    def run(*command):
        done = subprocess.run(
            list(map(str, command)), cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("way", ["installed", "subdirectory"])
def test_a_cmake_project(run, root, build, tmp_path, way):
    shutil.copytree(root / "tests/install/consumer", tmp_path / "project")
    options = [f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'};{sys.base_prefix}"]
    if way == "installed":
        run("cmake", "--install", build, "--prefix", "prefix")
    else:
        options.append(f"-DTRACEFOLD_SOURCE={root}")
    run("cmake", "-S", "project", "-B", "built", "-G", "Ninja", *options)
    run("cmake", "--build", "built", "--parallel", os.cpu_count())
    assert float(run("built/optimize", "resnet18.pt", "fast.pt", 3)) < 1e-4
    assert run("built/only_load", "fast.pt", 3) == "[1, 1000]\n"


@pytest.mark.parametrize("way", ["git", "wheel"])
def test_pip(run, root, tmp_path, way):
    """A URL with a commit lets pip keep the wheel that it builds, so the sources are compiled once for both."""
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, text=True).strip()
    source, cache = f"git+file://{root}@{commit}", f"--cache-dir={tmp_path.parent / 'pip'}"
    run(sys.executable, "-m", "venv", "--system-site-packages", "user")
    if way == "wheel":
        run("user/bin/pip", "wheel", cache, "--no-deps", source)
        (source,) = tmp_path.glob("tracefold-*.whl")
    run("user/bin/pip", "install", cache, source)
    assert float(run("user/bin/python", "-c", PROGRAM)) < 1e-4
    assert "Wrote" in run("user/bin/tracefold", "optimize", "resnet18.pt", "-o", "fast.pt")
    assert list(tmp_path.glob("user/lib/*/site-packages/tracefold/py.typed"))
