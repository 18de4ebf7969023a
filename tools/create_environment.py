"""Creates a conda environment where no conda tool is installed: create_environment.py FILE PREFIX"""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path

import rattler
import yaml


async def create(file: Path, prefix: str) -> None:
    wanted = yaml.safe_load(file.read_text())
    channels = [channel for channel in wanted["channels"] if channel != "nodefaults"]
    records = await rattler.solve(
        channels, wanted["dependencies"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), sys.argv[2]))
