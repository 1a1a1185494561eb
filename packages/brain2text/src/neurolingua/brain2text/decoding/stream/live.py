"""Input and output of ``brain2text stream``: piped samples, pacing, Ctrl-C and the live line."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np

from neurolingua.neurodata.io.console import show_notes

logger = logging.getLogger(__name__)

_MAX_READ = 2**16  # samples, which bounds the memory


def piped(file: BinaryIO, n_chans: int, n_times: int, dtype: str) -> Iterator[np.ndarray]:
    """Yield chunks of up to ``(n_chans, n_times)`` interleaved, little-endian samples."""
    kind = np.dtype(dtype).newbyteorder("<")
    size = n_chans * kind.itemsize
    while data := file.read(min(n_times, _MAX_READ) * size):
        n_read, n_left = divmod(len(data), size)
        yield np.frombuffer(data, kind, n_read * n_chans).reshape(n_read, n_chans).T
        if n_left:
            expected = f"{n_chans} channels of {dtype}"
            logger.warning("The input ends within a sample. Check that it has %s.", expected)


def paced(chunks: Iterable[np.ndarray], sfreq: float) -> Iterator[np.ndarray]:
    """Yield each chunk no sooner than its last sample would have been recorded."""
    due = time.monotonic()
    for chunk in chunks:
        due += chunk.shape[1] / sfreq
        time.sleep(max(0, due - time.monotonic()))
        yield chunk


@contextmanager
def on_interrupt(stop: Callable[[], object]) -> Iterator[None]:
    """Let the first Ctrl-C call ``stop``, so that no chunk is left half done."""

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        stop()

    usual = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


@contextmanager
def partial_line() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a text in place, below all that is printed, on a terminal."""
    if not sys.stdout.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    options = {"auto_refresh": False, "transient": True, "redirect_stderr": sys.stderr.isatty()}
    try:
        with Live(Text(), console=Console(), **options) as live:  # type: ignore[arg-type]
            show_notes()  # through the redirected stream
            yield lambda text: live.update(Text(text, "dim"), refresh=True)
    finally:
        show_notes()
