"""Running jobs that may crash or hang, in a forked process that is replaced when they do."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

Message = TypeVar("Message")


@dataclass(frozen=True)
class Death:
    cause: str


class Worker(Generic[Message]):
    """Iterates over what `work` yields in another process. If that dies or falls silent, a `Death` comes last."""

    def __init__(self, work: Callable[[], Iterator[Message]], *, patience: float, quiet: bool) -> None:
        self._work, self._patience, self._quiet = work, patience, quiet

    def __iter__(self) -> Iterator[Message | Death]:
        context = multiprocessing.get_context("fork")  # Importing the databases again would take many seconds.
        inbox, outbox = context.Pipe(duplex=False)
        process = context.Process(target=self._serve, args=(outbox,), daemon=True)
        process.start()
        outbox.close()
        try:
            while inbox.poll(self._patience):
                if (message := inbox.recv()) is None:
                    return
                yield message
            yield Death(f"no answer in {self._patience:g} s")
        except EOFError:
            process.join()
            yield Death(f"the process ended with status {process.exitcode}")
        finally:
            process.kill()
            process.join()
            inbox.close()

    def _serve(self, outbox: Connection) -> None:
        if self._quiet:
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        for message in self._work():
            outbox.send(message)
        outbox.send(None)
