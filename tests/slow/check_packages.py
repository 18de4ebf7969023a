"""./dev package: each way to get tracefold optimizes, runs and serves ResNet-18, in an empty folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchscript
import torchvision

from serving import request_for, served

TORCH, TORCHVISION = (package.__version__.partition("+")[0] for package in (torch, torchvision))
SYSTEM = os.pathsep.join(p for p in os.environ["PATH"].split(os.pathsep) if not p.startswith(sys.prefix))
OF_THE_ENVIRONMENT = ("PYTHONPATH", "CMAKE_PREFIX_PATH")

PROGRAM = """
import sys, torch, torchvision
torch.set_grad_enabled(False)
model, x = torchvision.models.resnet18().eval(), torch.randn(2, 3, 224, 224)
compiled = torch.compile(model, backend="tracefold")(x)

import tracefold
assert tracefold.__file__.startswith(sys.prefix), tracefold.__file__
fast = tracefold.optimize(model, x[:1])
print(max(((y - model(x)).abs().max() / model(x).abs().max()).item() for y in (compiled, fast(x))))
maps = open("/proc/self/maps").read().split()
assert len({path for path in maps if "/libgomp" in path or "/libomp" in path}) == 1
"""


@pytest.fixture
def run(tmp_path):
    """As a user has it, nothing points to the checkout, or to the libraries."""
    torchscript.trace(torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)).save(
        tmp_path / "resnet18.pt"
    )

    def run(*command, path=None):
        """With a `path`, nothing is left of the development environment."""
        left_out = OF_THE_ENVIRONMENT if path is None else (*OF_THE_ENVIRONMENT, "CC", "CXX", "LDFLAGS")
        environment = {name: value for name, value in os.environ.items() if name not in left_out}
        environment |= {} if path is None else {"PATH": path}
        done = subprocess.run(
            list(map(str, command)), cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def check_consumer(run, root, *options, path=None):
    run("cp", "-r", root / "tests/install/consumer", "project")
    cmake = shutil.which("cmake")
    run(
        cmake,
        "-S",
        "project",
        "-B",
        "built",
        "-G",
        "Ninja",
        f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}",
        *options,
        path=path,
    )
    run(cmake, "--build", "built", "--parallel", os.cpu_count(), path=path)
    assert float(run("built/optimize", "resnet18.pt", "fast.pt", 3)) < 1e-4
    assert run("built/only_load", "fast.pt", 3) == "[1, 1000]\n"


@pytest.mark.parametrize("way", ["installed", "build folder", "subdirectory"])
def test_a_cmake_project(run, root, build, tmp_path, way):
    options = [f"-DCMAKE_PREFIX_PATH={build if way == 'build folder' else tmp_path / 'prefix'};{sys.base_prefix}"]
    if way == "installed":
        run("cmake", "--install", build, "--prefix", "prefix")
    if way == "subdirectory":
        options.append(f"-DTRACEFOLD_SOURCE={root}")
    check_consumer(run, root, *options)


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """The programs of a virtual environment of the system's Python, with PyTorch from PyPI."""
    folder = tmp_path_factory.mktemp("user")
    subprocess.run([shutil.which("python3", path=SYSTEM), "-m", "venv", folder], check=True)
    subprocess.run(
        [folder / "bin/pip", "install", "--quiet", f"torch=={TORCH}", f"torchvision=={TORCHVISION}"], check=True
    )
    yield folder / "bin"
    shutil.rmtree(folder)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_pip(run, root, user, tmp_path, monkeypatch, way):
    bare = str(user)
    run(user / "pip", "uninstall", "--yes", "tracefold", path=bare)
    if way == "wheel":
        run(user / "pip", "install", run(root / "dev", "wheel", TORCH, path=SYSTEM).strip(), path=bare)
    else:
        run(user / "pip", "install", f"git+file://{root}", path=SYSTEM)

    assert float(run(user / "python", "-c", PROGRAM, path=bare)) < 1e-4
    run(user / "python", root / "tests/forking.py", path=bare)
    assert "Wrote" in run(user / "tracefold", "optimize", "resnet18.pt", "-o", "fast.pt", path=bare)
    package = Path(
        run(user / "python", "-c", "import tracefold; print(tracefold.cmake_prefix_path, end='')", path=bare)
    )
    assert (package / "py.typed").exists()
    licences = {path.stem: path.read_text() for path in package.glob("share/tracefold/licences/*")}
    assert licences.keys() == {"cli11", "highway", "httplib", "json", "minizip"}
    assert all("Copyright" in text for text in licences.values())
    monkeypatch.delenv("PYTHONPATH")
    with served(user.parent, tmp_path / "fast.pt") as server:
        answer = server.infer(request_for(x=(x := torch.randn(1, 3, 64, 64))))
    torch.testing.assert_close(answer["output"], torchscript.load(tmp_path / "resnet18.pt")(x), atol=1e-3, rtol=0)
    assert f"Requires-Dist: torch=={TORCH}\n" in next(package.parent.glob("tracefold-*/METADATA")).read_text()
    run(
        user / "python",
        "-c",
        f"import torch; torch.ops.load_library('{package}/lib/libtracefold.so'); torch.jit.load('fast.pt')",
        path=bare,
    )
    check_consumer(run, root, f"-DCMAKE_PREFIX_PATH={package}", path=SYSTEM)
