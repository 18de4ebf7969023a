"""Goes through all trials, and on after any that ends its process."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from op_suite.hosts import Beside, Between, Host
from op_suite.isolation import Worker
from op_suite.subjects import Subject
from op_suite.trial import Outcome, Trial, Verdict, cause_of


@dataclass(frozen=True)
class Plan:
    subjects: list[Subject]
    routes: list[str]
    samples: int = 1
    seed: int = 0
    config: Path | None = None
    patience: float = 120
    verbose: bool = False


@dataclass(frozen=True)
class Step:
    """What a worker reports before and after it works on a trial."""

    following: tuple[int, int]  # The subject and the trial with which to go on.
    label: str
    outcome: Outcome | Verdict  # While it is at work: the verdict, should it die now.


def run(plan: Plan) -> Iterator[tuple[str, Outcome]]:
    """Yields each trial's label and outcome."""
    start: tuple[int, int] | None = (0, 0)
    while start is not None:
        worker, step = Worker(partial(work, plan, start), patience=plan.patience, quiet=not plan.verbose), None
        start = None
        for message in worker:
            if isinstance(message, Step):
                step = message
                if isinstance(step.outcome, Outcome):
                    yield step.label, step.outcome
            elif step is not None and isinstance(step.outcome, Verdict):
                yield step.label, Outcome(step.outcome, message.cause)
                start = step.following
            else:
                raise RuntimeError(f"the worker failed between trials: {message.cause}")


def work(plan: Plan, start: tuple[int, int]) -> Iterator[Step]:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for index, subject in list(enumerate(plan.subjects))[start[0] :]:
        yield Step((index + 1, 0), subject.name, Verdict.SKIPPED)
        try:
            trials = list(trials_of(subject, plan))
        except Exception as error:
            yield Step((index + 1, 0), subject.name, Outcome(Verdict.SKIPPED, cause_of(error)))
            continue
        for number in range(start[1] if index == start[0] else 0, len(trials)):
            for outcome in attempt(trials[number], plan):
                yield Step((index, number + 1), trials[number].label, outcome)


def trials_of(subject: Subject, plan: Plan) -> Iterator[Trial]:
    for pair in subject.samples(plan.samples, plan.seed):
        hosts: list[type[Host]] = [Beside, Between] if Between.takes(pair[0]) else [Beside]
        for route in plan.routes:
            for host in hosts:
                label = f"{subject.name}, {route}, {host.__name__.lower()} layers, {str(pair[0])[:160]}"
                yield Trial(label, host, route, pair, subject.has_defined_values)


def attempt(trial: Trial, plan: Plan) -> Iterator[Outcome | Verdict]:
    yield Verdict.SKIPPED
    try:
        captured, references = trial.prepare()
    except Exception as error:
        yield Outcome(Verdict.SKIPPED, cause_of(error))
        return
    yield Verdict.CRASHED
    yield trial.judge(captured, references, plan.config)
