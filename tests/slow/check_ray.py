"""./dev ray: tracefold.ray_serve on a cluster of this machine alone, started by `serve deploy`."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
import torch
from language_models import byte_tokenizer, greedy, language_model

import tracefold
from serving import Server, free_port, request_for

PATIENCE_SECONDS = 300


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def replicas():
    import ray

    return [
        one for one in ray.util.list_named_actors(all_namespaces=True) if "SERVE_REPLICA::embed#" in one["name"]
    ]


def is_running():
    from ray import serve

    applications = serve.status().applications.values()
    assert all(one.status != "DEPLOY_FAILED" for one in applications), applications
    return [one.status for one in applications] == ["RUNNING"] * 2


@pytest.fixture(scope="module")
def llama():
    return language_model(vocab_size=256)


@pytest.fixture(scope="module")
def server(llama, embedder_file, tmp_path_factory):
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps Ray on loopback.
    import ray

    folder, port, dashboard = tmp_path_factory.mktemp("ray"), free_port(), free_port()
    byte_tokenizer().save_pretrained(folder)
    tracefold.save(tracefold.decoder(llama, capacity=100), folder / "decoder.pt")
    applications = [
        {
            "name": name,
            "route_prefix": prefix,
            "import_path": "tracefold.ray_serve:build",
            "args": {"model": str(file), "tokenizer": str(folder), "replicas": count, "max_request_bytes": 100_000},
        }
        for name, prefix, file, count in [
            ("embed", "/", embedder_file, 2),
            ("chat", "/chat", folder / "decoder.pt", 1),
        ]
    ]
    config = {
        "http_options": {"host": "127.0.0.1", "port": port, "request_timeout_s": 15},
        "applications": applications,
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    ray.init(
        "local", num_cpus=4, dashboard_host="127.0.0.1", dashboard_port=dashboard, object_store_memory=100 << 20
    )
    try:
        deploy = [Path(sys.executable).with_name("serve"), "deploy", folder / "config.yaml"]
        subprocess.run([*deploy, f"--address=http://127.0.0.1:{dashboard}"], check=True)
        wait_until(is_running)
        yield Server(port)
    finally:
        ray.shutdown()


def client_of(server, prefix=""):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}{prefix}/v1", api_key="none", http_client=direct)


def test_it_answers_as_our_server_does(server, answers_as_our_server):
    answers_as_our_server(server.port)
    assert server.infer(b" " * 200_000)[0] == 413


def test_the_openai_client_gets_embeddings(server, embedder):
    texts, client = ["one", "and another"], client_of(server)
    vectors = [one.embedding for one in client.embeddings.create(model="model", input=texts).data]
    expected = [embedder(torch.tensor([byte_tokenizer().encode(text)])) for text in texts]
    torch.testing.assert_close(torch.tensor(vectors), torch.cat(expected))
    assert [model.id for model in client.models.list()] == ["model"]
    with pytest.raises(openai.NotFoundError, match="there is no model other"):
        client.embeddings.create(model="other", input=texts)


def test_the_openai_client_gets_a_streamed_chat(server, llama):
    tokenizer, chats = byte_tokenizer(), client_of(server, "/chat").chat.completions
    expected = tokenizer.decode(greedy(llama, [tokenizer.encode("user: hello\n")], 30)[0])
    request = {
        "model": "model",
        "messages": [{"role": "user", "content": "hello"}],
        "max_tokens": 30,
        "temperature": 0,
    }
    pieces = [chunk.choices[0].delta.content or "" for chunk in chats.create(**request, stream=True)]
    assert len(pieces) > 5
    assert "".join(pieces) == chats.create(**request).choices[0].message.content == expected
    with pytest.raises(openai.BadRequestError, match="does not support the parameter n"):
        chats.create(**request, n=2)


def test_a_replica_may_be_killed_under_load(server, embedder):
    """Only the calls that were inside it may fail, and none gets a wrong answer."""
    import ray

    clients, victim = 8, replicas()[0]

    def call(number):
        if number == 100:
            ray.kill(ray.get_actor(**victim))
        ids = torch.randint(256, (1, 5))
        status, body, _ = server.ask("/v2/models/model/infer", request_for(input_ids=ids))
        if status == 200:
            torch.testing.assert_close(torch.tensor([json.loads(body)["outputs"][0]["data"]]), embedder(ids))
        return status

    with ThreadPoolExecutor(clients) as pool:
        statuses = list(pool.map(call, range(400)))
    assert statuses.count(200) >= 400 - clients
    assert statuses[-100:] == [200] * 100
    wait_until(lambda: len(replicas()) == 2 and victim not in replicas() and is_running())
