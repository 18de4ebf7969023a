"""Files of examples as people write them, and as disks damage them."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

X = torch.randn(1, 4, 8, 8)


class Pipe(io.RawIOBase):
    """A ZIP writer cannot go back in it, so sizes and checksums follow their entries."""

    def __init__(self, file):
        self.write = file.write


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_that_was_streamed(tracefold, model, tmp_path, save):
    with (tmp_path / "call.npz").open("wb") as file:
        save(Pipe(file), X.numpy())
    assert "output" in tracefold("check", model, model, "--examples", "call.npz").stdout


@pytest.mark.parametrize(
    ("name", "save"),
    [("call.npz", lambda path: np.savez(path, X.numpy())), ("calls.pt", lambda path: torch.save(X, path))],
)
def test_a_damaged_file_is_refused(tracefold, model, tmp_path, name, save):
    save(path := tmp_path / name)
    row = X[0, 2].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(row, row[4:] + row[:4]))
    assert "checksum" in tracefold("check", model, model, "--examples", name, status=2).stderr


def test_an_npz_that_was_cut_between_two_arrays_is_refused(tracefold, model, tmp_path):
    np.savez(path := tmp_path / "call.npz", X.numpy(), X.numpy())
    path.write_bytes(path.read_bytes().rpartition(b"PK\x03\x04")[0])
    assert "truncated" in tracefold("check", model, model, "--examples", "call.npz", status=2).stderr


def test_a_file_that_pytorch_wrote_without_checksums(tracefold, model, tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(X, tmp_path / "calls.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert "output" in tracefold("check", model, model, "--examples", "calls.pt").stdout


PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer holds freed memory back")
def test_slices_of_one_tensor_share_its_memory(build, model, tmp_path):
    data = torch.randn(20_000, 4, 8, 8)
    peaks = []
    for count in (1, 50):
        torch.save([(x,) for x in data[:count].split(1)], tmp_path / "calls.pt")
        command = [build / "bin/tracefold", "check", model, model, "--examples", tmp_path / "calls.pt"]
        peaks.append(int(subprocess.check_output([sys.executable, "-c", PEAK, *command]).split()[-1]) << 10)
    assert peaks[1] - peaks[0] < 2 * data.nbytes
