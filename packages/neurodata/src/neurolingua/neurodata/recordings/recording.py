"""The recording, which every reader yields, and the segments that splits cut from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.events import crop_events, make_events
from neurolingua.neurodata.recordings.signals import ArraySignal, Signal

Part = Literal["train", "val", "test"]
PARTS: tuple[Part, ...] = ("train", "val", "test")

MIN_SFREQ, MAX_SFREQ = 0.001, 200_000.0  # Hz


@dataclass(frozen=True)
class Sound:
    """An audio file that was played during a recording.

    Attributes
    ----------
    path : Path
        The file.
    onset : float
        The second of the recording at which it starts.
    stretch : float
        Seconds on the recording's clock per second on the audio's.
    pauses : tuple of (float, float)
        Silences that playback inserted: the second of the audio, and the length in seconds.
    skip : float
        Seconds of the audio that had played before the recording began.
    channel : {"left", "right", "mix"} or None
        What to take of audio whose channels differ.
    competitor : Path or None
        The audio of a talker who started with it, and was ignored.

    Examples
    --------
    >>> Sound("story.wav", onset=12.5).path.name
    'story.wav'
    """

    path: Path
    onset: float
    stretch: float = 1.0
    pauses: tuple[tuple[float, float], ...] = ()
    skip: float = 0.0
    channel: str | None = None
    competitor: Path | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))
        object.__setattr__(self, "competitor", self.competitor and Path(self.competitor))

    @property
    def competitor_channel(self) -> str | None:
        """What to take of the competitor's audio: of the sound's own file, the other side."""
        sides = {"left": "right", "right": "left"} if self.competitor == self.path else {}
        return sides.get(self.channel or "", self.channel)


@dataclass(frozen=True, eq=False)
class Grid:
    """Where voxels lie: the true cells of a 3-D ``mask``, in C order, and a NIfTI ``affine``.

    If the mask is an atlas, ``labels`` holds each voxel's region.
    """

    mask: NDArray[np.bool_]
    affine: NDArray[np.float64]
    labels: NDArray[np.int64] | None = None


@dataclass(frozen=True, eq=False)
class Recording:
    """One signal of one subject, with what was presented during it.

    All times are seconds from the first sample of ``signal``.

    Attributes
    ----------
    name : str
        Its name in messages and reports.
    signal : Signal
        ``(n_chans, n_times)``, in any unit. The channels of fMRI are voxels.
    sfreq : float
        Samples per second.
    subject, session : str
        Who was recorded, and in which sitting.
    modality : str
        ``"eeg"``, ``"meg"``, ``"eeg+meg"``, ``"ieeg"``, ``"emg"`` or ``"fmri"``; empty if unknown.
    channels, channel_types : tuple of str or None
        A name per channel, and MNE's type (``"eeg"``, ``"mag"``, ``"grad"``), if known.
    positions : array, shape (n_chans, 3), or None
        Where the sensors are, in metres; NaN where unknown.
    grid : Grid or None
        Where the voxels are.
    bad_channels : tuple of str
        Channels that are marked bad. They read as zeros.
    bad_spans : tuple of (float, float)
        The start and end of each stretch that is marked bad. One of no length is a break: the
        samples on its two sides were not recorded in a row.
    epoch_length : int or None
        If the signal is a row of separate epochs, the samples in each.
    events : DataFrame
        See `make_events`. It may have further columns.
    sounds : tuple of Sound
        The audio that was played. Preprocessing for speech turns each into a recording.
    stimulus, competitor : Signal or None
        ``(n_features, n_times)``, sample for sample with the signal, envelope first. Of two
        talkers, the stimulus is the attended one and the competitor the ignored one.
    split : {"train", "val", "test"} or None
        The part that the data set assigns it to.
    fold, condition : str
        The data set's cross-validation fold, and a label by which scores are also given.
    origin : str
        The file that it was cut from, if others may be cut from the same.
    offset : float
        Seconds from the start of ``origin`` to the first sample.
    blur : float
        Seconds, to either side, over which preprocessing has mixed samples.
    dropped_channels : tuple of str
        Channels of the source that were left out as auxiliary.
    auxiliary : Signal or None
        The signal of ``dropped_channels``, row for row, if it is at hand.
    bad_auxiliary : tuple of str
        Those of ``dropped_channels`` that are marked bad, and so cannot be the reference.
    ignored_columns : tuple of str
        Columns of its manifest and events table that nothing reads.
    confounds : Signal or None
        ``(n_confounds, n_times)`` of fMRI, such as head motion, for preprocessing to remove.
    feature_names : tuple of str
        A name for each row of ``stimulus``, if its source has them.
    cleaning : tuple of str
        What cleaning found and did, in sentences.
    notes : tuple of str
        Warnings for the user, such as that events were dropped.
    simulated : bool
        Whether the signal was generated rather than measured.

    Examples
    --------
    >>> from neurolingua.neurodata import ArraySignal
    >>> recording = Recording("run 1", ArraySignal(np.ones((8, 640))), sfreq=64, subject="01")
    >>> recording.duration, recording.crop(2, 5).duration
    (10.0, 3.0)
    """

    name: str
    signal: Signal
    sfreq: float
    subject: str = ""
    session: str = ""
    modality: str = ""
    channels: tuple[str, ...] | None = None
    channel_types: tuple[str, ...] | None = None
    positions: NDArray[np.float64] | None = None
    grid: Grid | None = None
    bad_channels: tuple[str, ...] = ()
    bad_spans: tuple[tuple[float, float], ...] = ()
    epoch_length: int | None = None
    events: pd.DataFrame = field(default_factory=make_events)
    sounds: tuple[Sound, ...] = ()
    stimulus: Signal | None = None
    split: Part | None = None
    fold: str = ""
    condition: str = ""
    origin: str = ""
    offset: float = 0.0
    blur: float = 0.0
    dropped_channels: tuple[str, ...] = ()
    auxiliary: Signal | None = None
    bad_auxiliary: tuple[str, ...] = ()
    ignored_columns: tuple[str, ...] = ()
    feature_names: tuple[str, ...] = ()
    cleaning: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    simulated: bool = False
    competitor: Signal | None = None
    confounds: Signal | None = None

    def __post_init__(self) -> None:
        if not MIN_SFREQ <= self.sfreq <= MAX_SFREQ:
            raise InputError(
                f"{self.name}: sfreq must be from {MIN_SFREQ:g} to {MAX_SFREQ:g} Hz, "
                f"got {self.sfreq:g}."
            )
        if self.channels is not None and len(self.channels) != self.signal.n_chans:
            raise InputError(
                f"{self.name} has {self.signal.n_chans} channels but {len(self.channels)} "
                "channel names. Give one name per row."
            )
        for role, talker in ("stimulus", self.stimulus), ("competitor", self.competitor):
            if talker is not None and talker.n_times != self.signal.n_times:
                raise InputError(
                    f"{self.name} has {self.signal.n_times} samples but its {role} has "
                    f"{talker.n_times}. Cut both to the same stretch."
                )
        names, stimulus = self.feature_names, self.stimulus
        if names and stimulus and not len(names) == len({*names}) == stimulus.n_chans:
            raise InputError(
                f"{self.name} has {stimulus.n_chans} features, named {', '.join(names)}. "
                "Give each a name of its own."
            )

    @property
    def duration(self) -> float:
        """Length in seconds."""
        return self.signal.n_times / self.sfreq

    @property
    def row_names(self) -> tuple[str, ...]:
        """The channels' names, or else their rows, as in ``"row 0"``."""
        return self.channels or tuple(f"row {row}" for row in range(self.signal.n_chans))

    @property
    def row_types(self) -> tuple[str, ...]:
        """The channels' types, or else the modality. If neither is known, they count as EEG."""
        return self.channel_types or (self.modality or "eeg",) * self.signal.n_chans

    def crop(self, tmin: float, tmax: float) -> "Recording":
        """Keep ``tmin`` to ``tmax`` seconds, as far as it reaches, and count from ``tmin``."""
        start = round(min(max(tmin * self.sfreq, -1), self.signal.n_times))
        stop = min(self.signal.n_times, start + round(min(tmax - tmin, self.duration) * self.sfreq))
        if not 0 <= start < stop:
            raise InputError(
                f"{self.name} lasts {self.duration:g} s, so no trial can start at {tmin:g} s. "
                "Onsets are seconds from the first stored sample."
            )
        tmin, tmax = start / self.sfreq, stop / self.sfreq
        spans = [(a - tmin, b - tmin) for a, b in self.bad_spans if a < tmax and b > tmin]
        sounds = [replace(s, onset=s.onset - tmin) for s in self.sounds if tmin <= s.onset < tmax]
        return replace(
            self,
            signal=self.signal.crop(start, stop),
            stimulus=self.stimulus and self.stimulus.crop(start, stop),
            competitor=self.competitor and self.competitor.crop(start, stop),
            confounds=self.confounds and self.confounds.crop(start, stop),
            auxiliary=self.auxiliary and self.auxiliary.crop(start, stop),
            events=crop_events(self.events, tmin, tmax),
            bad_spans=tuple(spans),
            sounds=tuple(sounds),
            offset=self.offset + tmin,
        )

    def with_stimulus(self, stimulus: Signal) -> "Recording":
        """Add features that start with the signal, at its rate, and cut the longer of the two."""
        n_times = min(self.signal.n_times, stimulus.n_times)
        signal = self.signal if n_times == self.signal.n_times else self.signal.crop(0, n_times)
        competitor = self.competitor and self.competitor.crop(0, n_times)
        return replace(
            self, signal=signal, stimulus=stimulus.crop(0, n_times), competitor=competitor
        )

    def with_competitor(self, competitor: Signal) -> "Recording":
        """Add the ignored talker's features, at the signal's rate, with silence past their end."""
        if (n_missing := self.signal.n_times - competitor.n_times) > 0:
            competitor = ArraySignal(np.pad(competitor.read(), ((0, 0), (0, n_missing)), "minimum"))
        added = replace(self, competitor=competitor.crop(0, self.signal.n_times))
        note = f"Its competitor falls silent {n_missing / self.sfreq:.1f} s before the end."
        return added.with_note(note) if n_missing > self.sfreq else added

    def with_roles_swapped(self) -> "Recording":
        """Return the recording as if its competitor, if it has one, had been attended."""
        if not self.competitor:
            return self
        return replace(self, stimulus=self.competitor, competitor=self.stimulus, feature_names=())

    def with_note(self, note: str) -> "Recording":
        """Return the recording with one more note."""
        return replace(self, notes=(*self.notes, note))

    def whole(self) -> "Segment":
        """Return the segment that covers all of the recording."""
        return Segment(self, 0, self.signal.n_times)


@dataclass(frozen=True, eq=False)
class Segment:
    """Samples ``start`` to ``stop`` of a recording.

    Examples
    --------
    >>> from neurolingua.neurodata import ArraySignal
    >>> print(Segment(Recording("run 1", ArraySignal(np.ones((8, 640))), sfreq=64), 64, 192))
    run 1 (1 to 3 s)
    """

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
    def competitor(self) -> Signal | None:
        """The ignored talker's ``(n_features, n_times)``, if there is one."""
        competitor = self.recording.competitor
        return competitor and competitor.crop(self.start, self.stop)

    @property
    def events(self) -> pd.DataFrame:
        """The events that begin inside the segment, with the recording's onsets."""
        events, sfreq = self.recording.events, self.recording.sfreq
        return events[events["onset"].between(self.start / sfreq, self.stop / sfreq, "left")]

    def without_bad_spans(self) -> list["Segment"]:
        """Return the pieces of the segment that are not marked bad."""
        pieces, start = [], self.start
        for span in [*sorted(self.recording.bad_spans), (np.inf, np.inf)]:
            samples = np.multiply(span, self.recording.sfreq).round(6)  # else float error costs one
            first, last = np.clip(samples, self.start, self.stop)
            if (stop := int(np.floor(first))) > start:
                pieces.append(Segment(self.recording, start, stop))
            start = max(start, int(np.ceil(last)))
        return pieces


def good_pieces(segments: Iterable[Segment]) -> list[Segment]:
    """Return what is left of ``segments`` without the spans that are marked bad."""
    return [piece for segment in segments for piece in segment.without_bad_spans()]
