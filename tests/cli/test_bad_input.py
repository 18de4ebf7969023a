import resource
import signal

import pytest
import torch
import torchscript


@pytest.fixture
def _bad_files(model, network, tmp_path):
    (tmp_path / "truncated.pt").write_bytes(model.read_bytes()[:-500])
    (tmp_path / "empty.pt").touch()
    (tmp_path / "text.pt").write_text("hello")
    (tmp_path / "broken.json").write_text('{"passes": [')
    (tmp_path / "typo.json").write_text('{"passes": ["FuseConvBatchNorm"]}')
    (tmp_path / "strict.json").write_text('{"passes": [{"name": "FuseConvBn", "strict": true}]}')
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    torch.save(torch.nn.Linear(2, 2), tmp_path / "pickled.pt")
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(17 << 30)
    torchscript.script(network.train()).save(tmp_path / "training.pt")


@pytest.mark.usefixtures("_bad_files")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.pt", "missing.pt: no such file"),
        ("truncated.pt", "truncated.pt: the file is truncated"),
        ("empty.pt", "empty.pt: not a TorchScript file"),
        ("text.pt", "text.pt: not a TorchScript file"),
        ("weights.pt", "torch.export.save"),
        ("pickled.pt", "torch.export.save"),
        ("model.pt --config huge", "huge: such a file may have at most 1048576 bytes"),
        ("model.pt --examples huge", "huge: such a file may have at most"),
        ("model.pt --input 1000x4x1000x1000", "at most 1e+09 elements"),
        ("training.pt", "training.pt: the module is in training mode"),
        ("model.pt --config broken.json", "broken.json: not valid JSON"),
        ("model.pt --config typo.json", 'did you mean "FuseConvBn"'),
        ("model.pt --config strict.json", "0.bn2: the output of 0.conv2 is also read"),
        ("model.pt --input 1x3x8x8", "to have 4 channels"),
        ("model.pt --input 8x8", "check the shapes"),
        ("model.pt --input 1x4x8x8:int64", "check the shapes and dtypes"),
        ("model.pt --input 1x3x8x8 --no-verify", "to have 4 channels"),
        ("model.pt --input 1,4,8,8", "write it like 1x3x224x224"),
        ("model.pt --input 1x4x8x8 --input 1", "forward takes 1 argument"),
        ("model.pt --examples text.pt", "text.pt: not a file of examples"),
        ("model.pt --plugin text.pt", "cannot load the plug-in"),
        ("model.pt --report model.pt", "would overwrite"),
        ("model.pt --report nowhere/report.json", "nowhere/report.json: cannot be written"),
        ("model.pt --target gpu", "--target"),
    ],
)
def test_one_message_names_the_cause_and_the_old_output_stays(tracefold, tmp_path, arguments, message):
    (tmp_path / "out.pt").write_text("old")
    done = tracefold("optimize", *arguments.split(), "-o", "out.pt", status=2)
    assert message in done.stderr
    assert done.stderr.count("tracefold:") == 1
    assert "frame #" not in done.stderr
    assert (tmp_path / "out.pt").read_text() == "old"


def test_a_full_disk_is_reported(tracefold, model):
    assert "No space left" in tracefold("optimize", model, "-o", "/dev/full", status=2).stderr


@pytest.mark.parametrize(("handler", "status"), [(signal.SIG_IGN, 2), (signal.SIG_DFL, -signal.SIGXFSZ)])
def test_a_write_that_fails_or_is_killed_halfway_leaves_the_old_output(tracefold, model, tmp_path, handler, status):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, handler)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    tracefold("optimize", model, "-o", "out.pt")
    old = (tmp_path / "out.pt").read_bytes()
    tracefold("optimize", model, "-o", "out.pt", "--target", "portable", status=status, preexec_fn=limit_file_size)
    assert (tmp_path / "out.pt").read_bytes() == old
    assert [part.stat().st_size for part in tmp_path.glob(".*.partial")] == ([] if status == 2 else [3000])


@torch.library.custom_op("elsewhere::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


class Twice(torch.nn.Module):
    def forward(self, x):
        return torch.ops.elsewhere.twice(x)


@pytest.mark.parametrize("name", ["model.pt", "model.pt2"])
def test_a_missing_custom_op_is_named(tracefold, tmp_path, name):
    torchscript.script(Twice().eval()).save(tmp_path / "model.pt")
    torch.export.save(torch.export.export(Twice(), (torch.ones(2),)), tmp_path / "model.pt2")
    errors = tracefold("optimize", name, "-o", "out.pt", status=2).stderr
    assert "elsewhere::twice" in errors
    assert "the library that defines it first, with --plugin or tracefold.load_plugin" in errors


def test_a_graph_past_the_limit_is_refused(tracefold, tmp_path):
    (tmp_path / "wide.graph").write_text("graph(%x) { return concat(" + "[], " * 2_000_000 + "%x) }")
    assert "at most 2000000 values" in tracefold("show", "wide.graph", status=2).stderr
