"""Servers on loopback, and a client for the Open Inference Protocol."""

import contextlib
import http.client
import json
import socket
import subprocess

import torch

DATATYPES = {torch.float32: "FP32", torch.int64: "INT64", torch.bool: "BOOL"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def request_for(**tensors):
    inputs = [
        {"name": name, "shape": list(x.shape), "datatype": DATATYPES[x.dtype], "data": x.flatten().tolist()}
        for name, x in tensors.items()
    ]
    return {"inputs": inputs}


class Server:
    def __init__(self, port, process=None):
        self.port, self.process = port, process

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def ask(self, path, body=None, headers=None):
        """Gives the status, the body and the headers."""
        with contextlib.closing(self.connect()) as connection:
            text = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, text, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read(), reply.headers

    def infer(self, body, headers=None, model="model"):
        """Gives the outputs by name, or the status and the cause."""
        status, text, _ = self.ask(f"/v2/models/{model}/infer", body, headers)
        if status != 200:
            return status, json.loads(text)["error"]
        return {x["name"]: torch.tensor(x["data"]).view(x["shape"]) for x in json.loads(text)["outputs"]}

    def metric(self, name):
        lines = self.ask("/metrics")[1].decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"tracefold_{name}{{"))


@contextlib.contextmanager
def served(build, path, *options):
    command = [build / "bin/tracefold", "serve", path, "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Serving at http://127.0.0.1:"), process.stderr.read()
            yield Server(int(line.split(":")[2].partition("/")[0]), process)
        finally:
            process.kill()
