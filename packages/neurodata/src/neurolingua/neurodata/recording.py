"""The recording, which every reader yields, and the segments that splits cut from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.events import make_events
from neurolingua.neurodata.signals import Signal

Part = Literal["train", "val", "test"]
PARTS: tuple[Part, ...] = ("train", "val", "test")

MAX_SFREQ = 200_000.0  # Hz


@dataclass(frozen=True, eq=False)
class Recording:
    """One continuous signal of one subject, with what was presented during it.

    Attributes
    ----------
    name : str
        What messages and reports call it.
    signal : Signal
        ``(n_chans, n_times)``, in any unit.
    sfreq : float
        Samples per second.
    subject, session : str
        Who was recorded, and in which sitting.
    modality : str
        Such as ``"eeg"`` or ``"meg"``; empty if unknown.
    channels : tuple of str or None
        One name per channel, if they have names.
    stimulus : Signal or None
        ``(n_features, n_times)``, sample for sample with the signal, envelope first.
    events : DataFrame
        See `make_events`. Onsets count from the first sample of ``signal``.
    split : {"train", "val", "test"} or None
        The part that the data's owner put it in.
    origin : str
        The file that it was cut from, if others may be cut from the same.
    offset : float
        Seconds from the start of ``origin`` to the first sample.
    blur : float
        Seconds, to either side, over which preprocessing has mixed samples.
    dropped_channels : tuple of str
        Channels of the source that were left out as auxiliary.
    simulated : bool
        Whether the signal was generated rather than measured.
    """

    name: str
    signal: Signal
    sfreq: float
    subject: str = ""
    session: str = ""
    modality: str = ""
    channels: tuple[str, ...] | None = None
    stimulus: Signal | None = None
    events: pd.DataFrame = field(default_factory=make_events)
    split: Part | None = None
    origin: str = ""
    offset: float = 0.0
    blur: float = 0.0
    dropped_channels: tuple[str, ...] = ()
    simulated: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.sfreq <= MAX_SFREQ:
            raise InputError(
                f"{self.name}: sfreq must be above 0 and at most {MAX_SFREQ:g} Hz, "
                f"got {self.sfreq:g}."
            )
        if self.channels is not None and len(self.channels) != self.signal.n_chans:
            raise InputError(
                f"{self.name} has {self.signal.n_chans} channels but {len(self.channels)} "
                "channel names. Give one name per row."
            )
        if self.stimulus is not None and self.stimulus.n_times != self.signal.n_times:
            raise InputError(
                f"{self.name} has {self.signal.n_times} samples but its stimulus has "
                f"{self.stimulus.n_times}. Cut both to the same stretch."
            )

    @property
    def duration(self) -> float:
        """Length in seconds."""
        return self.signal.n_times / self.sfreq

    def whole(self) -> "Segment":
        """Return the segment that covers all of the recording."""
        return Segment(self, 0, self.signal.n_times)


@dataclass(frozen=True, eq=False)
class Segment:
    """Samples ``start`` to ``stop`` of a recording."""

    recording: Recording
    start: int
    stop: int

    def __str__(self) -> str:
        name, sfreq = self.recording.name, self.recording.sfreq
        if self.n_times == self.recording.signal.n_times:
            return name
        return f"{name} ({self.start / sfreq:.4g} to {self.stop / sfreq:.4g} s)"

    @property
    def n_times(self) -> int:
        """Length in samples."""
        return self.stop - self.start

    @property
    def duration(self) -> float:
        """Length in seconds."""
        return self.n_times / self.recording.sfreq

    @property
    def subject(self) -> str:
        """Who was recorded."""
        return self.recording.subject

    @property
    def signal(self) -> Signal:
        """The segment's ``(n_chans, n_times)`` samples."""
        return self.recording.signal.crop(self.start, self.stop)

    @property
    def stimulus(self) -> Signal | None:
        """The segment's ``(n_features, n_times)`` stimulus, if there is one."""
        stimulus = self.recording.stimulus
        return None if stimulus is None else stimulus.crop(self.start, self.stop)

    @property
    def events(self) -> pd.DataFrame:
        """The events that begin inside the segment, with the recording's onsets."""
        events, sfreq = self.recording.events, self.recording.sfreq
        return events[events["onset"].between(self.start / sfreq, self.stop / sfreq, "left")]


@dataclass(frozen=True)
class Listing:
    """A recording that a reader has found but not opened, which a warm cache never does.

    Attributes
    ----------
    subject : str
        Who was recorded.
    read : callable
        Returns the `Recording`.
    files : tuple of Path
        Every file that ``read`` opens.
    details : mapping
        Everything else that ``read`` depends on, the reader's version included, as JSON values.
    """

    subject: str
    read: Callable[[], Recording]
    files: tuple[Path, ...]
    details: Mapping[str, Any]
