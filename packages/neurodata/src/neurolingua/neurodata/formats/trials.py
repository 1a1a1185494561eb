"""Placing what was presented on a recording's clock, and cutting out its trial.

A trial lasts as long as its stimulus or, without one, until its end trigger or the next trial.
Audio that outlasts its recording is cut. Features may outlast it by only 1 s, since more suggests a
wrong rate. An end trigger stretches the stimulus and its events by up to 2%; more is refused.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.neurodata.audio import AudioChannel, audio_duration, holds_audio
from neurolingua.neurodata.errors import InputError, check_choice, name_some
from neurolingua.neurodata.formats import columns
from neurolingua.neurodata.formats.containers import split_member
from neurolingua.neurodata.formats.events import events_from_frame, read_events, split_bad_spans
from neurolingua.neurodata.formats.features import check_coverage, read_features
from neurolingua.neurodata.formats.triggers import read_triggers, trigger_key
from neurolingua.neurodata.preprocessing.filtering import resample
from neurolingua.neurodata.preprocessing.trials import compute_features
from neurolingua.neurodata.recordings.recording import Recording, Sound
from neurolingua.neurodata.recordings.signals import ArraySignal, Finite, Signal

MAX_OVERRUN = 1.0  # s by which features may outlast their recording
MAX_DRIFT = 0.02  # of the stimulus's length
_MIN_COMPETING = 0.65  # of a trial; features that cover less are likely at another rate
_FEATURE_RATE = 128.0  # Hz


@dataclass(frozen=True)
class Start:
    """``onset`` seconds after an occurrence (from 0) of a trigger, or after the first sample."""

    trigger: str
    occurrence: int
    onset: float
    end_trigger: str

    def __str__(self) -> str:
        trigger = f", trigger {self.trigger} no. {self.occurrence + 1}" if self.trigger else ""
        return trigger + (f" at {self.onset:g} s" if self.onset else "")


class Presentation:
    """A trial's stimulus and events, opened. The arguments are those of `open_recording`."""

    def __init__(
        self,
        stimulus: Any,
        stimulus_sfreq: float | None,
        audio_channel: Any,
        events: Any,
        tier: str | None,
        competitor: Any = None,
    ) -> None:
        self.sound: Sound | None = None
        self.features: Signal | None = None
        self.sfreq = stimulus_sfreq
        self.names: tuple[str, ...] = ()
        if audio_channel:
            check_choice("audio_channel", audio_channel := audio_channel.lower(), AudioChannel)
        stimulus = Path(stimulus).expanduser() if isinstance(stimulus, str | Path) else stimulus
        if isinstance(stimulus, Path) and holds_audio(stimulus):
            self.sound = Sound(stimulus, 0.0, channel=audio_channel or None)
        elif isinstance(stimulus, Signal):
            self.features = stimulus
        elif stimulus is not None:
            self.features, self.sfreq = read_features(stimulus, stimulus_sfreq)
            self.names = self.features.names
        self.competitor: Presentation | None = None
        if competitor is not None:
            if stimulus is None:
                raise InputError("a competitor needs a stimulus. Name the attended talker too.")
            self.competitor = Presentation(competitor, stimulus_sfreq, audio_channel, None, None)
        if isinstance(events, str | Path):
            events = read_events(Path(events).expanduser(), tier, phones=True)
        elif events is not None:
            frame = events if isinstance(events, pd.DataFrame) else pd.DataFrame(events)
            events = events_from_frame(frame)
        self.events: pd.DataFrame | None = events

    def duration(self, sfreq: float) -> float | None:
        """Return the seconds of the stimulus, if there is one, in a recording at ``sfreq``."""
        if self.features:
            return self.features.n_times / (self.sfreq or sfreq)
        return audio_duration(self.sound.path) if self.sound else None

    def n_times(self, sfreq: float) -> float:
        """Return the samples at ``sfreq`` that the stimulus, or else the events, cover."""
        last = 0.0 if self.events is None else self.events["onset"].max()
        return (self.duration(sfreq) or last) * sfreq


class Trials:
    """The trials of one recording, which share a pass over its triggers."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.starts: list[Start] = []
        self._n_rows: Counter[str] = Counter()

    def add(self, trigger: object, onset: float, end_trigger: object) -> Start:
        """Add a trial at the next occurrence of ``trigger``; either trigger may be None."""
        first, last = ("" if t is None else trigger_key(str(t)) for t in (trigger, end_trigger))
        self.starts.append(Start(first, self._n_rows[first] if first else 0, onset, last))
        self._n_rows[first] += 1 + (first == last)  # one code may mark both ends
        return self.starts[-1]

    def repeat(self, occurrence: int) -> Start:
        """Add a trial like the first at each further trigger, and return one of all, from 0."""
        first = self.starts[0]
        while self._n_rows[first.trigger] < len(self._triggers.get(first.trigger, ())):
            self.add(first.trigger, first.onset, first.end_trigger)
        if not 0 <= occurrence < len(self.starts):
            raise self._lacks(f"occurrence {occurrence} (from 0) of trigger {first.trigger}")
        return self.starts[occurrence]

    def cut(self, recording: Recording, start: Start, presented: Presentation) -> Recording:
        """Keep the stretch from ``start`` to the stimulus's end, or else to the next trial."""
        duration = presented.duration(recording.sfreq)
        is_whole = self.starts == [Start("", 0, 0.0, "")] and duration is None
        if recording.epoch_length and not is_whole:
            raise InputError("epochs are trials already. Leave stimulus, onset and trigger empty.")
        tmin, stretch = self.seconds(start), 1.0
        if start.trigger and not start.occurrence:
            n_found, n_rows = len(self._triggers[start.trigger]), self._n_rows[start.trigger]
            if n_found > n_rows:
                recording = recording.with_note(
                    f"Trigger {start.trigger} occurs {n_found} times; the first {n_rows} are used."
                )
        if start.end_trigger:
            tmax = self._end(start, duration, recording.sfreq)
            stretch = (tmax - tmin) / duration if duration else 1.0
        else:
            tmax = tmin + duration if duration else self._times[bisect_right(self._times, tmin)]
        if tmax <= 0 or (presented.features and tmax > recording.duration + MAX_OVERRUN):
            # Unlike audio, features that are too long may well be at another rate.
            raise InputError(
                f"the stimulus lasts from {tmin:g} to {tmax:g} s, but the recording from 0 to "
                f"{recording.duration:g} s. Check the onset, stimulus_sfreq ({recording.sfreq:g} "
                "Hz by default), and that the recording is channels by times."
            )
        trial = recording if is_whole else recording.crop(max(tmin, 0), tmax)
        missed, sfreq = max(-tmin, 0), recording.sfreq
        if presented.sound:
            sound = replace(presented.sound, stretch=stretch, skip=missed / stretch)
            trial = replace(trial, sounds=(sound,))
        elif features := presented.features:
            if not (presented.sfreq or start.end_trigger):
                share = len(self.starts) * features.n_times / recording.signal.n_times
                check_coverage(share, sfreq)
            if (rate := (presented.sfreq or sfreq) / stretch) != sfreq:
                features = resample(Finite(features, "The stimulus", rate), rate, sfreq)
            trial = trial.with_stimulus(features.crop(round(missed * sfreq), features.n_times))
            trial = replace(trial, feature_names=trial.feature_names or presented.names)
        if presented.competitor:
            trial = _with_competitor(trial, presented.competitor, stretch, missed)
        if (events := presented.events) is None:
            return trial
        # Events are on the stimulus's clock. A trial of fMRI starts on a volume, a little off.
        shift = tmin - trial.offset if trial.modality == "fmri" else -missed
        onsets, durations = events["onset"] * stretch + shift, events["duration"] * stretch
        events, spans = split_bad_spans(events.assign(onset=onsets, duration=durations))
        ignored = (*trial.ignored_columns, *events.attrs.get("ignored_columns", ()))
        return replace(
            trial, events=events, bad_spans=(*trial.bad_spans, *spans), ignored_columns=ignored
        )

    @cached_property
    def _triggers(self) -> dict[str, list[float]]:
        is_array = str(self.source).lower().endswith((".npy", ".npz", *columns.SUFFIXES))
        if is_array or isinstance(self.source, np.ndarray | pd.DataFrame):
            raise InputError("arrays and tables have no triggers. Give the onset in seconds.")
        times = defaultdict(list)
        where = split_member(self.source) if isinstance(self.source, Path) else (self.source, "")
        for time, key in read_triggers(*where):
            times[key].append(time)
        return dict(times)

    @cached_property
    def _times(self) -> list[float]:
        """The second at which each trial starts, in order, and then infinity."""
        return [*sorted(map(self.seconds, self.starts)), math.inf]

    def _lacks(self, what: str) -> InputError:
        found = name_some([f"{key} ({len(at)}x)" for key, at in self._triggers.items()], 12)
        return InputError(f"{self.source} lacks {what}. It has: {found or 'no triggers'}.")

    def seconds(self, start: Start) -> float:
        """Return the second at which a trial starts."""
        if not start.trigger:
            return start.onset
        times, n_rows = self._triggers.get(start.trigger, []), self._n_rows[start.trigger]
        if len(times) < n_rows:
            raise self._lacks(f"trigger {start.trigger} for {n_rows - len(times)} of its trials")
        if len(times) > n_rows and times[0] == 0:
            raise InputError(
                f"trigger {start.trigger} is already on when {self.source} starts, and occurs "
                "more often than rows name it. Give the onsets in seconds instead."
            )
        return times[start.occurrence] + start.onset

    def _end(self, start: Start, duration: float | None, sfreq: float) -> float:
        """Return the second of the end trigger that fits the stimulus, or else of the next."""
        tmin = self.seconds(start)
        after = max(tmin, tmin - start.onset)
        if not (times := [t for t in self._triggers.get(start.end_trigger, []) if t > after]):
            raise self._lacks(f"an end_trigger {start.end_trigger} after {after:g} s")
        tmax = min(times, key=lambda time: abs(time - tmin - (duration or 0)))
        if duration and abs(tmax - tmin - duration) > MAX_DRIFT * duration + 2 / sfreq:
            raise InputError(
                f"end_trigger {start.end_trigger} comes {tmax - tmin:g} s after the start, but "
                f"the stimulus lasts {duration:g} s: too far apart for clock drift. Check both."
            )
        return tmax


def _with_competitor(
    trial: Recording, talker: Presentation, stretch: float, missed: float
) -> Recording:
    """Add a talker who started with the stimulus, ``missed`` seconds before the trial."""
    sfreq, features = trial.sfreq, talker.features
    rate = talker.sfreq or sfreq
    if sound := talker.sound:
        if trial.sounds:  # preprocessing computes the features of both, once for all subjects
            return replace(trial, sounds=(replace(trial.sounds[0], competitor=sound.path),))
        rate = _FEATURE_RATE
        features = ArraySignal(compute_features(sound.path, rate, sound.channel))
    assert features
    if (seconds := features.n_times / rate) < _MIN_COMPETING * trial.duration and not sound:
        raise InputError(
            f"at {rate:g} Hz the competitor lasts {seconds:g} s, but the trial {trial.duration:g}. "
            "Give both talkers' features at stimulus_sfreq, and pad a short one with silence."
        )
    if (rate := rate / stretch) != sfreq:
        features = resample(Finite(features, "The competitor", rate), rate, sfreq)
    first = min(round(missed * sfreq), features.n_times - 1)
    return trial.with_competitor(features.crop(first, features.n_times))
