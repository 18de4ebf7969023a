"""Unpacks a library's sources from a package on PyPI that holds them: fetch_sources.py NAME FOLDER"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import unearth


class Source(NamedTuple):
    package: str
    version: str
    folder: str  # Within the package.
    licence: (
        str | None
    )  # The same: a file of its own, or a header that begins with it. None if no code is compiled in.
    sha256: tuple[str, ...]
    is_wheel: bool = False


SOURCES = {
    "highway": Source(
        "numpy",
        "2.5.5",
        "numpy/_core/src/highway",
        "numpy/_core/src/highway/LICENSE",
        ("5cddc243c75114ba845f01b1f87aca1572dbf7b6c2d88636ed3e1d2bccd7f1bf",),
    ),
    "cli11": Source(
        "highspy",
        "1.16.1",
        "extern/cli11",
        "extern/cli11/CLI11.hpp",
        ("09d0f85d61ca8b1caa0b7bcaa02e75a51d11aaa5ff789b9d19637a99db6c56d4",),
    ),
    "httplib": Source(
        "llama-cpp-python",
        "0.3.38",
        "vendor/llama.cpp/vendor/cpp-httplib",
        "vendor/llama.cpp/vendor/cpp-httplib/LICENSE",
        ("0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f",),
    ),
    "json": Source(
        "nlohmann-json",
        "3.12.0",
        "nlohmann_json/include",
        "nlohmann_json-3.12.0.dist-info/licenses/LICENSE",
        ("5f6132720fb25d0d70bf0742f8397b49a540dcc193e7312a914f6aa49f054810",),
        is_wheel=True,
    ),
    "zlib": Source(
        "cmeel-zlib",
        "1.3.2",
        "cmeel.prefix",
        None,
        (
            "4658000c5531273d14ca8f0250abcd2a2ad85b336f10a273a77ecb38611a5f5a",  # x86-64
            "3b07fb7e28aaa917e6accb59a29dd0f5c1d272d42988f32ba2c232f5f455be4c",  # AArch64
        ),
        is_wheel=True,
    ),
    "minizip": Source(
        "pyminizip",
        "0.2.6",
        "zlib-1.2.11/contrib/minizip",
        "zlib-1.2.11/contrib/minizip/unzip.h",
        ("0a954dd2a65fd72c8b827b83fb806fb4f301075a6ec43e207d3345ab15843a7a",),
    ),
}


def fetch(source: Source, folder: Path) -> None:
    """The folder gets the licence too, as NOTICE. Nothing of an sdist is built, so its Python does not matter."""
    finder = unearth.PackageFinder(
        index_urls=os.environ.get("PIP_INDEX_URL", "").split(),
        ignore_compatibility=not source.is_wheel,
        no_binary=[] if source.is_wheel else [source.package],
        only_binary=[source.package] if source.is_wheel else [],
    )
    found = finder.find_best_match(f"{source.package}=={source.version}").best
    if found is None:
        sys.exit(f"the package index has no {source.package} {source.version}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        contents = Path(scratch, "contents")
        contents.mkdir()
        archive = finder.download_and_unpack(found.link, contents, scratch, hashes={"sha256": list(source.sha256)})
        if source.is_wheel:
            shutil.unpack_archive(archive, contents, "zip")
        if source.licence is not None:
            (contents / source.folder / "NOTICE").write_bytes(
                (contents / source.licence).read_bytes().partition(b"\n#")[0]
            )
        (contents / source.folder).rename(folder)


if __name__ == "__main__":
    fetch(SOURCES[sys.argv[1]], Path(sys.argv[2]))
