"""./dev portable: the command, built without the runtime."""

import subprocess

import torch
import torchscript
import torchvision


def test_it_has_the_portable_target_and_says_that_it_lacks_the_other(build, tmp_path):
    model, x = torchvision.models.resnet18().eval(), torch.randn(1, 3, 64, 64)
    torchscript.trace(model, x).save(tmp_path / "model.pt")

    def optimize(*options):
        command = [build / "bin/tracefold", "optimize", "model.pt", "-o", "fast.pt", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert optimize("--target", "portable").returncode == 0
    fast = torchscript.load(tmp_path / "fast.pt")
    assert "batch_norm" not in str(fast.inlined_graph)
    torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)
    assert "TRACEFOLD_RUNTIME" in optimize("--target", "cpu").stderr
