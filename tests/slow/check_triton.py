"""./dev triton: a repository from `tracefold triton` on a real tritonserver, from NVIDIA's own wheel."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
import venv

import pytest
import torch
from torch import nn

import tracefold
from serving import Server, free_port, request_for


class Totals(nn.Module):
    def forward(self, x):
        return {"centred": x - x.mean(0), "total": x.sum()}


@pytest.fixture(scope="module")
def triton(build, embedder_file, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("triton"), free_port()
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--target",
            folder,
            "nvidia-pytriton==0.7.0",
        ],
        check=True,
    )
    home = folder / "pytriton/tritonserver"
    stub = home / "python_backend_stubs/{}.{}/triton_python_backend_stub".format(*sys.version_info)
    shutil.copy(stub, home / "backends/python")

    tracefold.save(tracefold.optimize(Totals().eval(), torch.randn(2, 3)), folder / "totals.pt")
    for name, file in (("model", embedder_file), ("totals", folder / "totals.pt")):
        subprocess.run(
            [build / "bin/tracefold", "triton", file, "-o", folder / "models", "--name", name, "--threads=1"],
            check=True,
        )
    command = [
        home / "bin/tritonserver",
        f"--model-repository={folder}/models",
        f"--backend-directory={home}/backends",
    ]
    command += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    # The stub ignores PYTHONPATH. It takes its packages from the first python3 on the PATH.
    venv.create(folder / "venv", system_site_packages=True, symlinks=True)
    (next(folder.glob("venv/lib/*/site-packages")) / "tracefold.pth").write_text(str(build / "python"))
    environment = os.environ | {
        "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib",
        "PATH": f"{folder}/venv/bin:{os.environ['PATH']}",
    }
    with subprocess.Popen(command, env=environment) as process:
        try:
            server = Server(port)
            while not is_ready(server):
                assert process.poll() is None
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()


def is_ready(server):
    with contextlib.suppress(ConnectionError):
        return server.ask("/v2/health/ready")[0] == 200
    return False


def test_it_answers_as_our_server_does(triton, answers_as_our_server):
    answers_as_our_server(triton.port)
    assert b'"dynamic_batching"' in triton.ask("/v2/models/model/config")[1]


def test_a_model_whose_rows_mix_gets_no_batches(triton):
    assert b'"dynamic_batching"' not in triton.ask("/v2/models/totals/config")[1]
    answer = triton.infer(request_for(x=(x := torch.randn(4, 3))), model="totals")
    torch.testing.assert_close(answer, {"centred": x - x.mean(0), "total": x.sum()[None]})
