"""The docs say what the project has, and their commands and snippets run. tests/install runs those in C++."""

import re
import shlex
import subprocess

import pytest
import torch
from manual import PAGES, ROOT, blocks

# The recipes need models of their own, and are run by tests/python.
PAGES_WITH_CODE = [p for p in PAGES if (blocks(p, "python") or blocks(p, "sh")) and p.name != "recipes.md"]


def test_the_pass_reference_is_current(tracefold):
    assert (ROOT / "docs/passes.md").read_text() == tracefold("passes", "--markdown").stdout


def test_the_schema_is_current(tracefold):
    assert (ROOT / "docs/config.schema.json").read_text() == tracefold("passes", "--schema").stdout


def test_the_page_on_passes_quotes_the_example_and_a_real_test():
    example, test = blocks(ROOT / "docs/writing-a-pass.md", "cpp")
    assert example == (ROOT / "examples/custom_pass/use_log1p.cpp").read_text()
    assert test in (ROOT / "tests/passes/folding/fold_bias_test.cpp").read_text()


def test_the_page_on_kernels_quotes_the_real_files():
    lowering, test = "reduction/group_norm.cpp", "../tests/runtime/kernels_test.cpp"
    files = "kernels/kernels.h", lowering, lowering, test, "kernels/matrix/sparse_gemm.cpp"
    for quote, file in zip(blocks(ROOT / "docs/writing-a-kernel.md", "cpp"), files, strict=True):
        assert quote in (ROOT / "runtime" / file).read_text()


def test_the_configs_are_valid(tracefold, model, tmp_path):
    configs = blocks(ROOT / "docs/config.md", "json")
    assert configs
    for config in configs:
        (tmp_path / "config.json").write_text(config)
        tracefold("explain", model, "--config", "config.json")


def test_the_graph_runs(tracefold, tmp_path):
    (graph,) = blocks(ROOT / "docs/graph-text.md", "")
    (tmp_path / "model.graph").write_text(graph)
    assert "Wrote" in tracefold("optimize", "model.graph", "-o", "out.pt", "--input", "1x3x8x8").stdout


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda p: p.name)
def test_the_snippets_and_commands_run(tracefold, readers_model, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    for snippet in blocks(page, "python"):
        exec(snippet, {"torch": torch, "model": readers_model, "image": torch.randn(1, 3, 224, 224)})
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line)
        assert program == "tracefold"
        tracefold(*arguments, *(["--seconds", 0.01] if arguments[0] == "bench" else []))


def test_the_page_on_the_command_names_its_flags_and_no_others(tracefold):
    commands = "optimize", "bench", "check", "explain", "show", "passes", "serve", "triton"
    known = set(re.findall(r"--[a-z][\w-]+", "".join(tracefold(command, "--help").stdout for command in commands)))
    named = set(re.findall(r"--[a-z][\w-]+", (ROOT / "docs/command-line.md").read_text()))
    assert named == known - {"--help", "--output"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_and_dev_commands_exist(page):
    usage = subprocess.check_output([ROOT / "dev", "help"], text=True)
    for command in re.findall(r"\./dev (\w+)", page.read_text()):
        assert command == "help" or f"\n  {command} " in usage
    for file, heading in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
