import json
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def address(build, model, tmp_path):
    (tmp_path / "config.json").write_text('{"max_plans": 2}')
    command = [build / "bin/tracefold_server", model, "--config", "config.json", "--port", "0", "--workers", "4"]
    with subprocess.Popen(
        [*command, "--warm-up", "1x4x8x8"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as server:
        yield server.stdout.readline().split()[-1]
        server.terminate()


def send(url, body=None):
    with DIRECT.open(urllib.request.Request(url, body, {"Content-Type": "application/json"}), timeout=60) as answer:
        return json.load(answer)


def request_for(x):
    return json.dumps({"inputs": [{"shape": x.shape, "data": x.flatten().tolist()}]}).encode()


def test_the_server_answers_many_clients_and_survives_bad_requests(address, network):
    assert address.startswith("http://127.0.0.1:")
    assert send(f"{address}/counters")["plans"] == 1

    bad = {b"{": "parse error", b"{}": "inputs", request_for(torch.ones(4, 3, 3)): "wrong rank"}
    for body, message in bad.items():
        with pytest.raises(urllib.error.HTTPError) as refusal:
            send(f"{address}/infer", body)
        assert refusal.value.code == 400
        assert message in refusal.value.read().decode()

    inputs = [torch.randn(1 + i % 2, 4, 3 + i % 5, 6) for i in range(40)]
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(lambda x: send(f"{address}/infer", request_for(x))["output"], inputs))
    for x, answer in zip(inputs, answers, strict=True):
        torch.testing.assert_close(
            torch.tensor(answer["data"]).view(answer["shape"]), network(x), atol=1e-4, rtol=0
        )
    assert send(f"{address}/counters")["plans"] == 2
