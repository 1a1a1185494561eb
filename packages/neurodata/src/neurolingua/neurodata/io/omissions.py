"""Reporting data that is left out: it is logged at once, and collected for the report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger(__name__)

_collected: ContextVar[list[str]] = ContextVar("omissions")


def share(count: float, total: float, noun: str) -> str:
    """Write an amount with its share, as in "72 of 180 trials (40%)"."""
    percent = f"{count / total:.0%}" if count >= total / 100 else "under 1%"
    return f"{round(count, 1):,.10g} of {round(total, 1):,.10g} {noun} ({percent})"


def leave_out(sentence: str) -> None:
    """Log what is left out of the data, and why."""
    logger.warning("Left out: %s", sentence)
    _collected.get([]).append(sentence)


@contextmanager
def collect_omissions() -> Iterator[list[str]]:
    """Yield a list that receives each sentence given to `leave_out` meanwhile."""
    sentences: list[str] = []
    token = _collected.set(sentences)
    try:
        yield sentences
    finally:
        _collected.reset(token)
