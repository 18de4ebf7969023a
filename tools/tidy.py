"""Runs clang-tidy on the sources that have not passed as they are now: tidy.py BUILD CACHE SOURCE...

Sources are checked in the batches in which they are compiled. A pass is remembered as an empty file. Its name is a
hash of the compile command, which names the pinned environment, of every file of the project that is read, and of
the checks.
"""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Unit:
    commands: set[str] = field(default_factory=set)
    files: set[Path] = field(default_factory=set)


@cache
def resolved(name: str) -> Path:
    return Path(name).resolve()


@cache
def digest(path: Path) -> str:
    """Empty for a file outside the project. Another checkout gets the same."""
    if not path.is_relative_to(ROOT) or path.suffix == ".pch":
        return ""
    return f"{path.relative_to(ROOT)} {hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b'')).hexdigest()}"


def units_of(build: Path) -> dict[Path, Unit]:
    database = build / "compile_commands.json"
    units: dict[Path, Unit] = defaultdict(Unit)
    for entry in json.loads(database.read_text()):
        units[resolved(entry["file"])].commands.add(entry["command"].replace(str(ROOT), ""))
    scan = ["clang-scan-deps", f"-compilation-database={database}", "-format=experimental-full"]
    for scanned in json.loads(subprocess.check_output(scan))["translation-units"]:
        for command in scanned["commands"]:
            units[resolved(command["input-file"])].files.update(map(resolved, command["file-deps"]))
    return units


def main(build: Path, passed: Path, sources: set[Path]) -> bool:
    units = {path: unit for path, unit in units_of(build).items() if unit.files & sources}
    not_compiled = sources.difference(*(unit.files for unit in units.values()))
    precompiled = set(ROOT.glob("cmake/*.h"))
    passed.mkdir(parents=True, exist_ok=True)

    def passes(path: Path) -> bool:
        return subprocess.run(["clang-tidy", "-p", build, "--quiet", path]).returncode == 0

    def has_passed(path: Path) -> bool:
        checks = {found for folder in path.parents for found in folder.glob(".clang-tidy")}
        lines = units[path].commands | set(map(digest, units[path].files | checks | precompiled))
        mark = passed / hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()
        if not mark.exists() and passes(path):
            mark.touch()
        return mark.exists()

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = [*pool.map(has_passed, units), *pool.map(passes, not_compiled)]
    return all(results)


if __name__ == "__main__":
    build, passed, *sources = map(resolved, sys.argv[1:])
    sys.exit(0 if main(build, passed, set(sources)) else 1)
