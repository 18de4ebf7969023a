import zipfile

import pytest
import torch
import torchscript


def test_a_cpu_module_of_version_1_still_opens(tracefold, root):
    fixtures = root / "tests/fixtures"
    files = fixtures / "cpu_module.graph", fixtures / "cpu_module_v1.pt"
    tracefold("check", *files, "--input", "3x2x5x4", "--min-sqnr", 100)


def test_a_cpu_module_of_version_2_still_opens(tracefold, root):
    fixtures = root / "tests/fixtures"
    files = fixtures / "two_programs.graph", fixtures / "cpu_module_v2.pt"
    tracefold("check", *files, "--input", "3x2x5x4", "--tolerance", 1e-6)


def test_a_cpu_module_of_a_newer_version_says_so(tracefold, root, tmp_path):
    with (
        zipfile.ZipFile(root / "tests/fixtures/cpu_module_v1.pt") as old,
        zipfile.ZipFile(tmp_path / "new.pt", "w") as new,
    ):
        for name in old.namelist():
            # In the pickle, the version is the one-byte integer that opens the program's tuple.
            new.writestr(name, old.read(name).replace(b"(K\x01X", b"(K\x04X"))
    assert "has format version 4" in tracefold("show", "new.pt", status=2).stderr


@pytest.mark.parametrize(("version", "least_sqnr"), [(1, 12), (2, 24)])
def test_ranges_of_each_version_still_apply(tracefold, root, version, least_sqnr):
    model, ranges = root / "tests/fixtures/uneven_channels.graph", root / f"tests/fixtures/ranges_v{version}.json"
    tracefold("optimize", model, "-o", "out.pt", "--precision", "int8", "--ranges", ranges)
    tracefold("check", model, "out.pt", "--input", "50x2", "--min-sqnr", least_sqnr)


def test_extra_files_are_carried_over(tracefold, network, tmp_path):
    torchscript.save(torchscript.script(network), tmp_path / "model.pt", _extra_files={"labels.txt": "cat, dog"})
    tracefold("optimize", "model.pt", "-o", "out.pt")
    extra = {"labels.txt": ""}
    torchscript.load(tmp_path / "out.pt", _extra_files=extra)
    assert extra == {"labels.txt": b"cat, dog"}


class Remembers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.cache = torch.nn.Linear(64, 64), torch.nn.Buffer(torch.zeros(8192, 64))

    def forward(self, x):
        return self.cache.add_(self.layer(x)).mean(0)


def test_an_empty_cache_takes_little_room(tracefold, tmp_path):
    model, x = Remembers().eval(), torch.randn(64)
    torchscript.save(torchscript.script(model), tmp_path / "model.pt", _extra_files={"labels.txt": "cat"})
    tracefold("optimize", "model.pt", "-o", "out.pt", "--input", "64")
    assert (tmp_path / "out.pt").stat().st_size < model.cache.nbytes / 20
    extra = {"labels.txt": ""}
    optimized = torchscript.load(tmp_path / "out.pt", _extra_files=extra)
    assert extra == {"labels.txt": b"cat"}
    for _ in range(2):
        torch.testing.assert_close(optimized(x), model(x), rtol=1e-4, atol=1e-4)
    assert "No space left" in tracefold("optimize", "model.pt", "-o", "/dev/full", status=2).stderr
