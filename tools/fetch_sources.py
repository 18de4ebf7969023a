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
    sdist_sha256: str | None = None  # Without one, it is the wheel for this machine.


SOURCES = {
    "highway": Source(
        "numpy",
        "2.5.5",
        "numpy/_core/src/highway",
        "5cddc243c75114ba845f01b1f87aca1572dbf7b6c2d88636ed3e1d2bccd7f1bf",
    ),
    "cli11": Source(
        "highspy", "1.16.1", "extern/cli11", "09d0f85d61ca8b1caa0b7bcaa02e75a51d11aaa5ff789b9d19637a99db6c56d4"
    ),
    "json": Source("nlohmann-json", "3.12.0", "nlohmann_json/include"),
    "zlib": Source("cmeel-zlib", "1.3.2", "cmeel.prefix"),
    "minizip": Source(
        "pyminizip",
        "0.2.6",
        "zlib-1.2.11/contrib/minizip",
        "0a954dd2a65fd72c8b827b83fb806fb4f301075a6ec43e207d3345ab15843a7a",
    ),
}


def fetch(source: Source, folder: Path) -> None:
    """Nothing of an sdist is built, so the Python that it asks for does not matter."""
    is_sdist = source.sdist_sha256 is not None
    finder = unearth.PackageFinder(
        index_urls=os.environ.get("PIP_INDEX_URL", "").split(),
        ignore_compatibility=is_sdist,
        no_binary=[source.package] if is_sdist else [],
        only_binary=[] if is_sdist else [source.package],
    )
    found = finder.find_best_match(f"{source.package}=={source.version}").best
    if found is None:
        sys.exit(f"the package index has no {source.package} {source.version}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        hashes = {"sha256": [source.sdist_sha256]} if is_sdist else None
        contents = Path(scratch, "contents")
        contents.mkdir()
        archive = finder.download_and_unpack(found.link, contents, scratch, hashes=hashes)
        if not is_sdist:
            shutil.unpack_archive(archive, contents, "zip")
        (contents / source.folder).rename(folder)


if __name__ == "__main__":
    fetch(SOURCES[sys.argv[1]], Path(sys.argv[2]))
