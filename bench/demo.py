"""Optimizes a pretrained ResNet-18, and prints its accuracy and latency."""

from __future__ import annotations

import sys

from bench import zoo
from bench.command import tracefold

MODEL = "resnet18.a1_in1k"


def main() -> None:
    try:
        model = zoo.pretrained(MODEL)
    except (OSError, RuntimeError) as error:
        print(
            f"Could not get timm/{MODEL} from Hugging Face ({type(error).__name__}); using seeded weights.",
            file=sys.stderr,
        )
        model = zoo.seeded("resnet18")
    original = zoo.save_trace(model, zoo.inputs_for("resnet18"), zoo.folder() / "demo.pt")
    for arguments in (("optimize", original, "-o", original.with_name("demo.fast.pt")), ("bench", original)):
        print("\n$ tracefold", *arguments, flush=True)
        print(tracefold(*arguments), end="")


if __name__ == "__main__":
    main()
