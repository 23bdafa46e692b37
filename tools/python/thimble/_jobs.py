"""Waits for the hosted library's calls, and passes on what they report."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from . import _native
from ._native import ReportKind

T = TypeVar("T")

log = logging.getLogger("thimble")


@dataclass(frozen=True)
class Progress:
    """How far a download or a pack has come."""

    stage: str
    share: float
    """From 0 to 1: of the file in a download, and of all the stages in a pack."""
    seconds_left: float | None
    has_ended: bool
    """This is the stage's last report."""


OnProgress = Callable[[Progress], object] | None


def show_on_terminal(progress: Progress) -> None:
    """Keeps one line up to date, if stderr is a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        line = "" if progress.has_ended else f"thimble: {progress.stage}: {progress.share:.0%}"
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def _pass_on(report: _native.Report, on_progress: OnProgress) -> None:
    if report.kind is ReportKind.NOTE:
        log.info("%s", report.text)
    elif report.kind is ReportKind.WARNING:
        log.warning("%s", report.text)
    elif on_progress is not None:
        left = report.seconds_left if report.seconds_left >= 0 else None
        has_ended = report.kind is ReportKind.END_OF_STAGE
        on_progress(Progress(report.text, report.share, left, has_ended))


def finish(job: "_native.Job[T]", on_progress: OnProgress = None) -> T:
    """The job's result. Ctrl-C, or an exception of `on_progress`, cancels the job."""
    try:
        has_ended = False
        while not has_ended:
            has_ended = job.wait(50)
            for report in job.take_reports():
                _pass_on(report, on_progress)
    except BaseException:
        job.cancel()
        # It removes what it has half written.
        while not job.wait(50):
            pass
        raise
    return job.take_result()
