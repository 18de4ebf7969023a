"""Adds torch.compile to programs that use other libraries, checks their answers, and times them."""

from __future__ import annotations

import argparse

from bench.isolation import in_new_process
from bench.libraries.cases import CASES
from bench.libraries.timing import row


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev libraries", description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    print("| Case | Own time over `optimize`'s | Inductor's over ours | Eager's over ours, in all ", end="")
    print('| First pass, s | Over that of `backend="eager"` |')
    print("|---|" + "---:|" * 5)
    for name in options.cases:
        print(in_new_process(row, name, options.threads), flush=True)


if __name__ == "__main__":
    main()
