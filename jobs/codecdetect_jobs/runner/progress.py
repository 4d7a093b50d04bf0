"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LOG_EVERY_S = 30


@contextmanager
def progress(name: str, total: int, *, bar: bool = True) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each number of inputs done."""
    if not (bar and sys.stderr.isatty()):
        yield _Log(name, total).advance
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, speed_estimate_period=600
    ) as shown:
        task = shown.add_task(name, total=total)
        yield lambda count: shown.advance(task, count)


class _Log:
    def __init__(self, name: str, total: int) -> None:
        self._name, self._total, self._done = name, total, 0
        self._started = self._logged = time.monotonic()

    def advance(self, count: int) -> None:
        self._done += count
        now = time.monotonic()
        if self._done and now - self._logged >= _LOG_EVERY_S:
            self._logged = now
            left = timedelta(seconds=round((now - self._started) * (self._total - self._done) / self._done))
            print(f"{self._name}: {self._done:,} of {self._total:,}, about {left} left", file=sys.stderr, flush=True)
