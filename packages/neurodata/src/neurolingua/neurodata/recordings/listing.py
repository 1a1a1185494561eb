"""What a reader yields: the recordings that it found, and those that it skipped."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neurolingua.neurodata.recordings.recording import Recording


@dataclass(frozen=True)
class Listing:
    """A recording that a reader has found. It is opened only if the cache lacks it.

    Attributes
    ----------
    name, subject : str
        The recording's name in messages, and its subject.
    read : callable
        Returns the `Recording`.
    files : tuple of Path
        Every file that the recording comes from, its sounds included.
    details : mapping
        Whatever else it depends on, as JSON values. The reader's own code is added later.

    Examples
    --------
    >>> from neurolingua.neurodata import open_recording
    >>> path = Path("sub-01.fif")
    >>> Listing(path.name, "01", lambda: open_recording(path), files=(path,)).subject
    '01'
    """

    name: str
    subject: str
    read: Callable[[], Recording]
    files: tuple[Path, ...]
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Skipped:
    """Something in a source that a reader leaves out, with the reason as a short phrase.

    Examples
    --------
    >>> Skipped("sub-02.fif", "no events").reason
    'no events'
    """

    name: str
    reason: str


Reader = Callable[[Path], Iterable[Listing | Skipped]]
