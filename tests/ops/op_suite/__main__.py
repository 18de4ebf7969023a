"""Runs the float32 samples of PyTorch's OpInfo and ModuleInfo databases through tracefold.

The status is 1 if any trial gives a wrong answer, crashes, hangs, or falls back to the reference interpreter.
"""

from __future__ import annotations

import argparse
import collections
import random
import re
import sys
import time
from pathlib import Path

from op_suite.schedule import Plan, run
from op_suite.subjects import all_subjects
from op_suite.trial import ROUTES, Verdict


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="./dev ops", description=__doc__)
    add = parser.add_argument
    add(
        "--route", action="append", choices=ROUTES, help="how the model is captured; may be repeated (default: all)"
    )
    add("--only", type=re.compile, default="", metavar="REGEX", help="the ops and modules whose names match")
    add("--slice", type=int, metavar="N", help="only N of them, chosen by the seed")
    add("--samples", type=int, default=2, metavar="N", help="samples of each (default: 2)")
    add("--seed", type=int, default=0)
    add("--config", type=Path, metavar="FILE", help="a config for tracefold")
    add("--allow-fallbacks", action="store_true", help="list them, but do not fail")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="when a trial counts as hung (default: 120)")
    add("--verbose", action="store_true", help="list every trial, and show what PyTorch prints")
    options = parser.parse_args(arguments)

    subjects = [subject for subject in all_subjects() if options.only.search(subject.name)]
    if options.slice is not None:
        subjects = random.Random(options.seed).sample(subjects, min(max(options.slice, 0), len(subjects)))
    if not subjects:
        parser.error("no op or module is chosen")
    routes = options.route or list(ROUTES)
    plan = Plan(subjects, routes, options.samples, options.seed, options.config, options.timeout, options.verbose)

    counts, began = collections.Counter[Verdict](), time.monotonic()
    for label, outcome in run(plan):
        counts[outcome.verdict] += 1
        if options.verbose or outcome.verdict not in (Verdict.RIGHT, Verdict.SKIPPED):
            print(f"{outcome.verdict.value:9}{label}: {outcome.reason}", flush=True)
    tally = ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict)
    print(f"{len(subjects)} ops and modules, {counts.total()} trials, {time.monotonic() - began:.0f} s: {tally}")
    has_fallbacks = counts[Verdict.FALLBACK] and not options.allow_fallbacks
    return 1 if counts[Verdict.WRONG] or counts[Verdict.CRASHED] or has_fallbacks else 0


if __name__ == "__main__":
    sys.exit(main())
