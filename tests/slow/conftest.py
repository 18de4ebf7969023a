import pytest
import torch
from language_models import MeanEmbedder

from serving import served


@pytest.fixture(scope="session")
def embedder():
    torch.manual_seed(0)
    return MeanEmbedder().eval().requires_grad_(False)


@pytest.fixture(scope="session")
def embedder_file(embedder, tmp_path_factory):
    import tracefold  # Not at the top: ./dev portable loads another build of the library.

    path = tmp_path_factory.mktemp("embedder") / "fast.pt"
    tracefold.save(tracefold.optimize(embedder, torch.ones(2, 3, dtype=torch.long)), path)
    return path


@pytest.fixture
def answers_as_our_server(build, embedder, embedder_file):
    """Checks a port with Triton's own client, against the model and against `tracefold serve`."""
    import tritonclient.http as client

    def infer(connection, ids, *, is_binary):
        given = client.InferInput("input_ids", list(ids.shape), "INT64").set_data_from_numpy(ids.numpy(), is_binary)
        wanted = [client.InferRequestedOutput("output", binary_data=is_binary)]
        return connection.async_infer("model", [given], outputs=wanted)

    def check(port):
        with served(build, embedder_file) as ours:
            answers, calls = [], [torch.randint(256, (1 + n % 2, 3 + n % 3)) for n in range(24)]
            for one in (port, ours.port):
                with client.InferenceServerClient(f"127.0.0.1:{one}", concurrency=8) as connection:
                    assert connection.is_server_ready()
                    assert connection.is_model_ready("model")
                    assert connection.get_model_metadata("model")["inputs"][0]["shape"] == [-1, -1]
                    bad = infer(connection, calls[0] + 256, is_binary=True)
                    waiting = [infer(connection, ids, is_binary=n < 12) for n, ids in enumerate(calls)]
                    answers.append([torch.tensor(x.get_result().as_numpy("output")) for x in waiting])
                    with pytest.raises(client.InferenceServerException, match="out of range"):
                        bad.get_result()
        torch.testing.assert_close(answers[0], answers[1])
        torch.testing.assert_close(answers[0], [embedder(ids) for ids in calls])

    return check
