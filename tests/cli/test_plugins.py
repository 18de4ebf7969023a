import json
import re
import shlex

import torch
import torchscript


class SoftPlusOne(torch.nn.Module):
    def forward(self, x, counts):
        return torch.log(1 + x.exp()), torch.log(counts + 1)


def test_the_example_pass_joins_the_default_pipeline(tracefold, plugin, tmp_path):
    torchscript.script(SoftPlusOne().eval()).save(tmp_path / "model.pt")
    options = ["--input", 5, "--input", "5:int64", "--plugin", plugin("use_log1p")]
    tracefold("optimize", "model.pt", "-o", "out.pt", *options, "--report", "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    names = [entry["name"] for entry in report["passes"]]
    assert names.index("NormElemWise") < names.index("UseLog1p") < names.index("FoldBias")
    assert report["ops_after"]["aten::log1p"] == 1
    assert "may hold integers" in report["passes"][names.index("UseLog1p")]["declined"][0]["reason"]


def test_blame_names_the_one_wrong_rewrite_and_its_reproducer_fails_alike(tracefold, plugin, model, tmp_path):
    options = ["--plugin", plugin("wrong_pass"), "--passes", "FuseConvBn,DropLeak,FuseActivation"]
    errors = tracefold("optimize", model, "-o", "out.pt", *options, status=1).stderr
    assert re.search(r"first rewrite to break it is DropLeak at 1\.act \(conftest\.py:\d+\)", errors), errors
    assert not (tmp_path / "out.pt").exists()

    command = shlex.split(errors.split("To reproduce: tracefold ")[1])
    assert "DropLeak at 1.act" in tracefold(*command, status=1).stderr
    tracefold("optimize", model, "-o", "out.pt", *options, "--keep", "1.act")


def test_a_plugin_for_another_release_is_refused(tracefold, plugin, model):
    errors = tracefold("explain", model, "--plugin", plugin("foreign_pass"), status=2).stderr
    assert "built for tracefold 0.0.7" in errors


def write_rule(folder, replacement):
    rule = {
        "name": "LogOfOnePlus",
        "pattern": "graph(%x: f32[...]) { return aten::log(add(%x, 1)) }",
        "replacement": f"graph(%x) {{ return {replacement}(%x) }}",
    }
    (folder / "rule.json").write_text(json.dumps({"passes": ["default", rule]}))
    torchscript.trace(SoftPlusOne().eval(), (torch.randn(5), torch.arange(5))).save(folder / "model.pt")


def test_a_rule_in_the_config_runs_and_reports_like_a_pass(tracefold, tmp_path):
    write_rule(tmp_path, "aten::log1p")
    tracefold("optimize", "model.pt", "-o", "out.pt", "--config", "rule.json", "--report", "report.json")
    (rule,) = (
        p for p in json.loads((tmp_path / "report.json").read_text())["passes"] if p["name"] == "LogOfOnePlus"
    )
    assert rule["rewrites"] == 1
    assert "not proven to be f32" in rule["declined"][0]["reason"]
    assert "log1p" in tracefold("show", "model.pt", "--config", "rule.json", "--after", "LogOfOnePlus").stdout
    assert "log1p" not in tracefold("show", "model.pt", "--config", "rule.json", "--disable", "LogOfOnePlus").stdout


def test_a_wrong_rule_is_caught_and_named(tracefold, tmp_path):
    write_rule(tmp_path, "aten::expm1")
    errors = tracefold("optimize", "model.pt", "-o", "out.pt", "--config", "rule.json", status=1).stderr
    assert "first rewrite to break it is LogOfOnePlus" in errors
