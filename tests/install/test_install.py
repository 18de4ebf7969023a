"""The CPack archive, unpacked and used outside the checkout."""

import json
import re
import shutil
import subprocess

import pytest
import torch
import torchscript
from manual import PAGES, ROOT, blocks


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", folder / "packed", cwd=folder)
    (archive,) = folder.glob("packed/tracefold-*.tar.gz")
    shutil.unpack_archive(archive, folder)
    shutil.rmtree(folder / "packed")
    return folder / archive.name.removesuffix(".tar.gz")


@pytest.fixture
def build_project(prefix, root, tmp_path):
    def make(source):
        shutil.copytree(root / source, tmp_path / "project")
        run("cmake", "-S", "project", "-B", "built", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
        run("cmake", "--build", "built", cwd=tmp_path)
        assert str(root) not in (tmp_path / "built/build.ninja").read_text()
        return tmp_path / "built"

    return make


def test_a_project_finds_the_package_and_keeps_the_library(build_project, model, tmp_path):
    built = build_project("tests/install/consumer")
    assert float(run(built / "optimize", model, "fast.pt", 4, cwd=tmp_path)) < 1e-4
    assert run(built / "only_load", "fast.pt", 4, cwd=tmp_path) == "[1, 4, 32, 32]\n"


class LogOfOnePlus(torch.nn.Module):
    def forward(self, x):
        return torch.log(x.abs() + 1)


def test_a_plugin_builds_against_the_installed_headers(build_project, prefix, tmp_path):
    plugin = build_project("examples/custom_pass") / "libuse_log1p.so"
    torchscript.trace(LogOfOnePlus().eval(), torch.ones(3)).save(tmp_path / "model.pt")
    report = run(prefix / "bin/tracefold", "explain", "model.pt", "--plugin", plugin, "--json", cwd=tmp_path)
    assert json.loads(report)["ops_after"]["aten::log1p"] == 1


def test_the_cpp_in_the_docs_builds_with_their_cmake_and_runs(build_project, readers_model, tmp_path):
    torch.export.save(torch.export.export(readers_model, (torch.randn(1, 3, 224, 224),)), tmp_path / "model.pt2")
    include = "#include <tracefold/tracefold.h>\n"
    snippets = [
        code.removeprefix(include) for page in PAGES for code in blocks(page, "cpp") if code.startswith(include)
    ]
    assert len(snippets) >= 3
    body = "".join(f"{{{code}}}\n" for code in snippets)
    source = tmp_path / "source"
    source.mkdir()
    (source / "CMakeLists.txt").write_text(blocks(ROOT / "docs/install.md", "cmake")[0])
    (source / "main.cpp").write_text(
        f"{include}#include <ATen/ops/ones.h>\nint main() {{ auto image = at::ones({{1, 3, 224, 224}});\n{body}}}"
    )
    run(build_project(source) / "my_server", cwd=tmp_path)
    assert (tmp_path / "fast.pt").exists()


def test_the_installed_headers_need_no_others(prefix):
    headers = list((prefix / "include").rglob("*.h"))
    included = {name for header in headers for name in re.findall(r"#include <(tracefold/.*)>", header.read_text())}
    assert len(included) > 20
    assert not [name for name in included if not (prefix / "include" / name).exists()]
    assert not (prefix / "include/tracefold/core/ops/families").exists()


def test_the_command_includes_only_the_public_headers(root):
    sources = [*root.glob("cli/**/*.cpp"), *root.glob("cli/**/*.h")]
    included = {name for source in sources for name in re.findall(r"#include <tracefold/(.*)>", source.read_text())}
    assert included == {"tracefold.h", "plugin.h", "tools.h"}


@pytest.mark.parametrize(("wanted", "is_found"), [("0.1", True), ("0.99", False), ("1.0", False)])
def test_the_build_folder_is_a_package_for_programs_of_earlier_releases(build, tmp_path, wanted, is_found):
    project = (
        f"cmake_minimum_required(VERSION 3.25)\nproject(user CXX)\nfind_package(tracefold {wanted} REQUIRED)\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(project)
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "built", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={build}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode == 0) == is_found, done.stderr


def test_the_soname_has_the_release(prefix):
    release = run(prefix / "bin/tracefold", "--version", cwd=prefix).rpartition(".")[0]
    assert f"libtracefold.so.{release} " in run("ldd", prefix / "bin/tracefold", cwd=prefix)
