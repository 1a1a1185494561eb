"""Progress and notes go to standard error, so that standard output holds only results."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


def show_notes(quiet: bool = False) -> None:
    """Print this project's log messages; if ``quiet``, only its errors."""
    logger = logging.getLogger("neurolingua")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stderr)], False
    logger.setLevel(logging.ERROR if quiet else logging.INFO)


def name_duration(seconds: float) -> str:
    """Write a length of time in seconds or in hours, whichever reads better."""
    return f"{seconds / 3600:.2f} h" if seconds >= 360 else f"{seconds:.4g} s"


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Yield ``items``, with a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty() or not logging.getLogger("neurolingua").isEnabledFor(logging.INFO):
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, console=Console(stderr=True), transient=True)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Divert standard output, including that of compiled libraries and child processes."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
