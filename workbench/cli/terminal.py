"""What the terminal shows: progress while work goes on, and a short summary at the end."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from workbench import progress
from workbench.errors import ExitStatus, printable

if TYPE_CHECKING:
    from workbench.report.results import Report

_COLOURS = {"verified": "green", "proved": "green", "tested": "blue", "undecided": "yellow", "refuted": "red"}
_QUIET_SECONDS = 5.0  # between lines of progress when there is no terminal to redraw


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has left, such as `head`, changes neither the work nor the exit status."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def say(message: str, stderr: bool = False) -> None:
    """Print text as it stands."""
    _Console(stderr=stderr).out(message, highlight=False)


def complain(message: str) -> None:
    """Print an error."""
    say(message, stderr=True)


class _Watcher(logging.Handler):
    def __init__(self, console: Console, redraw: Callable[[Text], None]) -> None:
        super().__init__()
        self._console = console
        self._redraw = redraw
        self._began = self._last = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        message = Text(record.getMessage())
        if record.levelno < logging.WARNING:
            message.append(f" (at {time.monotonic() - self._began:.0f} s)", style="dim")
        overdue = not self._console.is_terminal and time.monotonic() - self._last > _QUIET_SECONDS
        if record.levelno >= logging.WARNING or overdue:
            self._console.print(message, soft_wrap=True)
            self._last = time.monotonic()
        else:
            self._redraw(message)


@contextmanager
def watching() -> Iterator[None]:
    """Show the activity that the library reports."""
    console = _Console(stderr=True)
    level = progress.LOG.level
    with console.status("starting") as status:
        watcher = _Watcher(console, status.update)
        progress.LOG.addHandler(watcher)
        progress.LOG.setLevel(logging.INFO)
        try:
            yield
        finally:
            progress.LOG.removeHandler(watcher)
            progress.LOG.setLevel(level)


def summarise(result: Report, report: Path, beside: Iterable[str]) -> int:
    """Print the verdict and the claims, and return the exit status."""
    from workbench.report.page import shown_verdict

    console = _Console(highlight=False, soft_wrap=True)
    verdict = (result.verdict, f"bold {_COLOURS[result.verdict]}")
    is_only_tested = shown_verdict(result.verdict, result.claims) != result.verdict
    console.print(Text.assemble(f"{result.name}: ", verdict, " by tests, with no proof" if is_only_tested else ""))
    for claim in result.claims:
        console.print(Text.assemble((f"  {claim.status:11}", _COLOURS[claim.status]), claim.statement))
        if not claim.holds:
            console.print(Text(f"{'':13}{claim.evidence} {claim.remedy}".rstrip()))
    files = ", ".join(name for name in beside if report.with_name(name).exists())
    console.print(Text("\n".join([*result.highlights(), f"Report: {printable(str(report))}", f"Beside it: {files}"])))
    return ExitStatus.VERIFIED if result.verdict == "verified" else ExitStatus.NOT_VERIFIED
