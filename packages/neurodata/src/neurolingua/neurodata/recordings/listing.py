"""What a reader yields: the recordings that it found, and those that it passed over."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neurolingua.neurodata.recordings.recording import Recording


@dataclass(frozen=True)
class Listing:
    """A recording that a reader has found but not opened, which a warm cache never does.

    Attributes
    ----------
    name, subject : str
        What messages call the recording, and whose it is.
    read : callable
        Returns the `Recording`.
    files : tuple of Path
        Every file that the recording comes from, its sounds included.
    details : mapping
        Whatever else it depends on, as JSON values. The reader's own code is added later.
    """

    name: str
    subject: str
    read: Callable[[], Recording]
    files: tuple[Path, ...]
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Skipped:
    """Something in a source that a reader leaves out, with the reason as a short phrase."""

    name: str
    reason: str


Reader = Callable[[Path], Iterable[Listing | Skipped]]
