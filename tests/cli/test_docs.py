"""What the docs quote from the project is what the project has."""

import re


def test_the_pass_reference_is_current(tracefold, root):
    assert (root / "docs/passes.md").read_text() == tracefold("passes", "--markdown").stdout


def test_the_schema_is_current(tracefold, root):
    assert (root / "docs/config.schema.json").read_text() == tracefold("passes", "--schema").stdout


def test_the_page_on_passes_shows_the_example(root):
    assert (root / "examples/custom_pass/use_log1p.cpp").read_text() in (
        root / "docs/writing-a-pass.md"
    ).read_text()


def test_the_configs_in_the_docs_are_valid(tracefold, root, model, tmp_path):
    configs = re.findall(r"```json\n(.*?)```", (root / "docs/config.md").read_text(), re.DOTALL)
    assert configs
    for config in configs:
        (tmp_path / "config.json").write_text(config)
        tracefold("explain", model, "--config", "config.json")


def test_the_graph_in_the_docs_runs(tracefold, root, tmp_path):
    (graph,) = re.findall(r"```\n(version .*?)```", (root / "docs/graph-text.md").read_text(), re.DOTALL)
    (tmp_path / "model.graph").write_text(graph)
    assert "Wrote" in tracefold("optimize", "model.graph", "-o", "out.pt", "--input", "1x3x8x8").stdout
