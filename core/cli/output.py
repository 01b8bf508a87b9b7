"""Results go to standard output; progress and warnings to standard error."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

from core.jobs import Countdown, Event, Job, Progress, T, TransferProgress, finish

LOG_INTERVAL_S = 5


def printable(text: str) -> str:
    """Text from a model or a server must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def show(text: str = "", end: str = "\n") -> None:
    print(printable(text), end=end, flush=True)


def say(text: str, end: str = "\n") -> None:
    print(printable(text), end=end, file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Note: {warning}")


def show_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=any(headings))
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(table)


def run(job: Job[T]) -> T:
    """Finish a job, with a progress bar on a terminal and a line now and then in a log."""
    if not sys.stderr.isatty():
        return finish(job, _ProgressLog().note)
    columns = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[figures]}"),
    ]
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task, countdown = bar.add_task("", total=1, figures=""), Countdown()

        def draw(event: Event) -> None:
            if isinstance(event, Progress | TransferProgress):
                figures = event.figures if isinstance(event, TransferProgress) else countdown.text(event.fraction)
                bar.update(task, description=printable(event.stage), completed=event.fraction or 0, figures=figures)

        return finish(job, draw)


class _ProgressLog:
    def __init__(self) -> None:
        self._next_s, self._started_s = 0.0, time.monotonic()

    def note(self, event: Event) -> None:
        if isinstance(event, TransferProgress) and time.monotonic() >= self._next_s:
            self._next_s = time.monotonic() + LOG_INTERVAL_S
            say(f"{event.stage}: {event.figures}")
        elif isinstance(event, Progress) and time.monotonic() >= max(self._next_s, self._started_s + LOG_INTERVAL_S):
            self._next_s = time.monotonic() + LOG_INTERVAL_S
            say(event.stage)
