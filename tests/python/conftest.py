import pytest
import torch
import torchscript

import tracefold


@pytest.fixture(params=["cpu", "portable"])
def optimize(request, tmp_path):
    """Optimizes for each target, and returns the module as a server would have it: saved and loaded."""

    def run(model, examples=None, **settings):
        tracefold.save(tracefold.optimize(model, examples, target=request.param, **settings), tmp_path / "fast.pt")
        return torchscript.load(tmp_path / "fast.pt")

    return run


@pytest.fixture
def agree():
    return lambda actual, expected: torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield
