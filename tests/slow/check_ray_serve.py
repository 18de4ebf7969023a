"""./dev ray: examples/ray_serve on a cluster of this machine alone."""

import json
import os
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tracefold

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def address(root, network, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this keeps Ray on loopback.
    monkeypatch.setenv("PYTHONPATH", str(root / "examples/ray_serve"), prepend=os.pathsep)
    monkeypatch.syspath_prepend(root / "examples/ray_serve")
    import app
    import ray

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    tracefold.save(tracefold.optimize(network, torch.randn(1, 4, 8, 8)), tmp_path / "fast.pt")
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
    try:
        ray.serve.start(http_options={"host": "127.0.0.1", "port": port})
        ray.serve.run(app.build({"model": str(tmp_path / "fast.pt"), "replicas": "2", "warm_up": "1x4x8x8"}))
        yield f"http://127.0.0.1:{port}/"
    finally:
        ray.serve.shutdown()
        ray.shutdown()


def test_two_replicas_give_the_right_answers(address, network):
    def send(x):
        with DIRECT.open(address, json.dumps({"inputs": [x.tolist()]}).encode(), timeout=60) as answer:
            return json.load(answer)

    with pytest.raises(urllib.error.HTTPError) as refusal:
        send(torch.ones(4, 3, 3))
    assert "wrong rank" in json.load(refusal.value)["error"]

    inputs = [torch.randn(1, 4, 3 + i % 4, 5) for i in range(60)]
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(send, inputs))
    for x, answer in zip(inputs, answers, strict=True):
        torch.testing.assert_close(torch.tensor(answer["output"]), network(x), atol=1e-4, rtol=0)
    assert len({answer["replica"] for answer in answers}) == 2
