"""`tracefold serve`."""

import json
import math
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchscript
from torch import nn

import tracefold
from serving import request_for, served

INFER, LENGTH = "/v2/models/model/infer", "Inference-Header-Content-Length"


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 8), nn.Linear(8, 3)

    def forward(self, ids, weights):
        scores = self.head((self.table(ids) * weights[..., None]).sum(1) / weights.sum(1, keepdim=True))
        return {"scores": scores, 'the "best"\n': scores.argmax(1)}


class Namer(nn.Module):
    def forward(self, x):
        return x, "cat"


SCORER = Scorer().eval().requires_grad_(False)


def call_of(length):
    return {"weights": torch.rand(1, length) + 0.1, "ids": torch.randint(50, (1, length))}


def with_input(**changes):
    request = request_for(**call_of(2))
    request["inputs"][1] |= changes
    return request


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    tracefold.save(
        tracefold.optimize(SCORER, example_kwargs=call_of(4)), path := tmp_path_factory.mktemp("m") / "m.pt"
    )
    return path


@pytest.fixture(scope="module")
def server(build, file):
    with served(build, file, "--max-request-bytes", 100_000, "--mmap") as running:
        yield running


def test_health_and_metadata(server):
    for path in (
        "/v2",
        "/v2/health/live",
        "/v2/health/ready",
        "/v2/models/model/ready",
        "/v2/models/model/versions/1",
    ):
        assert server.ask(path)[0] == 200
    for path in ("/", "/v2/models/other", "/v2/models/modelx", "/v2/models/model/versions/2", "/%ff%0d%0aX:y"):
        status, body, headers = server.ask(path)
        assert (status, "X" in headers) == (404, False)
        assert "the model is at /v2/models/model" in json.loads(body)["error"]
    assert server.ask(INFER)[0] == server.ask("/metrics", b"x")[0] == 405
    described = json.loads(server.ask("/v2/models/model")[1])
    assert described["inputs"] == [
        {"name": "ids", "datatype": "INT64", "shape": [-1, -1]},
        {"name": "weights", "datatype": "FP32", "shape": [-1, -1]},
    ]
    assert [(x["name"], x["datatype"]) for x in described["outputs"]] == [
        ("scores", "FP32"),
        ('the "best"\n', "INT64"),
    ]


def test_inputs_go_by_name_and_may_be_nested(server, agree):
    request = request_for(**(call := call_of(5)))
    agree(server.infer(request), SCORER(**call))
    request["inputs"][1]["data"] = call["ids"].tolist()
    request |= {"id": 'a"b', "outputs": [{"name": "scores"}]}
    agree(server.infer(request), {"scores": SCORER(**call)["scores"]})
    assert json.loads(server.ask(INFER, request)[1])["id"] == 'a"b'


def test_binary_tensors(server, agree):
    request = request_for(**(call := call_of(5)))
    del request["inputs"][1]["data"]
    request["inputs"][1]["parameters"] = {"binary_data_size": 40}
    request["outputs"] = [{"name": "scores", "parameters": {"binary_data": True}}]
    text, ids = json.dumps(request).encode(), call["ids"].numpy().tobytes()
    _, body, headers = server.ask(INFER, text + ids, {LENGTH: len(text)})
    assert json.loads(body[: int(headers[LENGTH])])["outputs"][0]["parameters"] == {"binary_data_size": 12}
    agree(
        torch.frombuffer(bytearray(body[int(headers[LENGTH]) :]), dtype=torch.float32), SCORER(**call)["scores"][0]
    )
    for rest, length, cause in [
        (ids[1:], len(text), "only 39"),
        (ids + b"x", len(text), "no input"),
        (ids, -1, LENGTH),
    ]:
        status, message = server.infer(text + rest, {LENGTH: length})
        assert (status, cause in message) == (400, True)


def test_what_is_not_finite_stays_so(server):
    scores = server.infer(request_for(ids=torch.tensor([[1]]), weights=torch.zeros(1, 1)))["scores"]
    assert all(map(math.isnan, scores[0]))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        (b"[]", "expected a JSON object"),
        (b'{"inputs": [], "outputs": %s}' % (b"[" * 40_000 + b"]" * 40_000), "expected a JSON object"),
        ({}, '"inputs" is missing'),
        ({"inputs": []}, "the input ids is missing"),
        (with_input(name="mask"), "there is no input mask; the model takes ids, weights"),
        (with_input(name="weights"), "given twice"),
        (with_input(datatype="BYTES"), "the datatype BYTES is none of"),
        (with_input(datatype="FP32"), "ids has the wrong dtype"),
        (with_input(shape=[2]), "ids has the wrong rank"),
        (with_input(shape=[1, 3]), "its data has 2 elements where its shape calls for 3"),
        (with_input(shape=[-1, 2]), "whole numbers from 0 on"),
        (with_input(shape=[2**40, 2**40]), "too large"),
        (with_input(shape=[2**30, 0], data=[]), "too large"),
        (with_input(data=[1.5, 2]), "cannot hold 1.5"),
        (with_input(data=[2**63, 2]), "cannot hold"),
        (with_input(data=[None, 2]), "cannot hold null"),
        (with_input(datatype="INT8", data=[128, 2]), "outside the range of INT8"),
        (with_input(data=[50, 2]), "out of range"),
        (with_input(parameters={"shared_memory_region": "x"}), "extension"),
        ({**with_input(), "outputs": [{"name": "logits"}]}, "there is no output logits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_400_and_its_cause(server, body, cause):
    status, message = server.infer(body)
    assert status == 400
    assert cause in message


def test_long_paths_and_other_methods_are_refused(server):
    assert server.ask("/" + "a" * 8000)[0] == 414
    (connection := server.connect()).request("PUT", INFER, b"{}")
    assert connection.getresponse().status == 405


def test_a_large_request_gets_413(server):
    assert server.infer(b" " * 50_000_000) == (413, "a request may have at most 100000 bytes")
    assert server.infer(iter([b" " * 60_000] * 2))[0] == 413
    assert server.infer(b"", {"Content-Length": 10**10})[0] == 413


def test_idle_connections_hold_no_worker_and_a_bad_call_fails_alone(server, agree):
    idle = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(100)]
    calls, before = [call_of(2 + number % 2) for number in range(200)], server.metric("request_seconds_count")
    for call in calls[::10]:
        call["ids"][0, 0] = 50
    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(lambda call: server.infer(request_for(**call)), calls))
    for number, (call, answer) in enumerate(zip(calls, answers, strict=True)):
        agree(answer, SCORER(**call)) if number % 10 else agree(answer[0], 400)
    assert server.metric("request_seconds_count") == before + 180
    for connection in idle:
        connection.close()


def test_a_result_that_cannot_be_sent_gets_500(build, tmp_path):
    module = torchscript.script(Namer())
    tracefold.save(module, tmp_path / "m.pt")
    with served(build, tmp_path / "m.pt") as server:
        status, message = server.infer(request_for(x=torch.ones(1)))
    assert (status, "which is no tensor or number" in message) == (500, True)


def begin_request(server, body):
    """Leaves the last byte unsent."""
    connection = server.connect()
    connection.putrequest("POST", INFER)
    connection.putheader("Content-Length", len(body))
    connection.endheaders(body[:-1])
    return connection


def test_a_full_queue_gets_503_and_sigterm_finishes_what_has_begun(build, file):
    body = json.dumps(request_for(**call_of(3))).encode()
    with served(build, file, "--queue", 1) as server:
        begun = begin_request(server, body)
        while (answer := server.infer(b"{"))[0] != 503:  # The two may arrive in either order.
            begun.close()
            begun = begin_request(server, body)
        assert "the queue is full" in answer[1]
        assert server.ask("/v2/health/live")[0] == 200
        server.process.send_signal(signal.SIGTERM)
        begun.send(body[-1:])
        assert begun.getresponse().status == 200
        assert server.process.wait(60) == 0


class Scaler(nn.Module):
    def forward(self, x: torch.Tensor, times: int, shift: torch.Tensor | None = None):
        return (x * times if shift is None else x * times + shift), [x > 1], times


def test_numbers_defaults_and_tuples(build, tmp_path):
    module = torchscript.script(Scaler().eval())
    tracefold.save(module, tmp_path / "m.pt")
    with served(build, tmp_path / "m.pt") as server:
        answer = server.infer(request_for(x=torch.tensor([1.0, 2]), times=torch.tensor([3])))
        assert {name: x.tolist() for name, x in answer.items()} == {
            "output_0": [3, 6],
            "output_1.0": [False, True],
            "output_2": 3,
        }
        assert "must be one number" in server.infer(request_for(x=torch.ones(2), times=torch.ones(1)))[1]
        server.process.terminate()
        assert "calls are not joined, since" in server.process.stderr.read()


def test_it_refuses_to_start_with_the_cause(build, file, server):
    for options, cause in [
        (["--port", str(server.port)], "cannot listen"),
        (["--name", 'a"b'], "a model's name must"),
    ]:
        done = subprocess.run(
            [build / "bin/tracefold", "serve", file, *options], capture_output=True, text=True, timeout=60
        )
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_a_repository_for_triton(build, file, tmp_path):
    command = [build / "bin/tracefold", "triton", file, "-o", tmp_path / "models", "--name", "m"]
    subprocess.run(command, check=True)
    config = (tmp_path / "models/m/config.pbtxt").read_text()
    assert 'input { name: "ids" data_type: TYPE_INT64 dims: [-1, -1] }' in config
    assert r'name: "the \042best\042\012"' in config
    assert sorted(path.name for path in (tmp_path / "models/m/1").iterdir()) == ["model.py", "module.pt"]
    assert "exists" in subprocess.run(command, capture_output=True, text=True).stderr
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["m"]
