import os
import subprocess
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import torchscript
from torch import nn

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TRACEFOLD_BUILD", ROOT / "build"))


def pytest_collectstart():
    """What a test file draws as it is imported is the same in every run."""
    torch.manual_seed(2)


def pytest_runtest_setup():
    """So is what a test draws, whichever tests ran before it."""
    torch.manual_seed(1)


class Block(nn.Module):
    """Its first batch norm can be folded. The second cannot, since its operand is also added."""

    def __init__(self, slope):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.bn1, self.bn2 = nn.BatchNorm2d(4), nn.BatchNorm2d(4)
        self.act = nn.LeakyReLU(slope)
        for norm in (self.bn1, self.bn2):
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        y = self.conv2(self.act(self.bn1(self.conv1(x))))
        return self.bn2(y).tanh() + y


@pytest.fixture(scope="session", autouse=True)
def _library():
    torch.ops.load_library(BUILD / "lib/libtracefold.so")


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture
def plugin():
    return lambda name: BUILD / f"lib/lib{name}.so"


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(Block(0.0), Block(0.5), Block(0.0)).eval()


@pytest.fixture
def model(network, tmp_path):
    torchscript.trace(network, torch.randn(1, 4, 8, 8)).save(tmp_path / "model.pt")
    return tmp_path / "model.pt"


@pytest.fixture
def readers_model(tmp_path):
    """The model and the files that the manual takes its reader to have."""
    torch.manual_seed(0)
    layers = {"stem": nn.Conv2d(3, 4, 8, 8), "block": Block(0.0), "flat": nn.Flatten(), "head": nn.Linear(3136, 5)}
    model = nn.Sequential(OrderedDict(layers)).eval()
    torchscript.trace(model, torch.randn(1, 3, 224, 224)).save(tmp_path / "model.pt")
    torch.save([(torch.randn(1, 3, 224, 224),) for _ in range(3)], tmp_path / "calls.pt")
    (tmp_path / "passes.json").write_text('{"passes": ["default"]}')
    return model


@pytest.fixture
def tracefold(tmp_path):
    """Runs the command in the test's folder, and checks its exit status."""

    def run(*arguments, status=0, **options):
        command = [BUILD / "bin/tracefold", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == status, done.stderr
        return done

    return run
