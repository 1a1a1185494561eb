"""Cutting a trial per sound, and giving it the sound's features.

The signal is cut to the sound, and never the sound shifted to the signal. Everyone who
heard a sound therefore gets the very same features, by which splits know it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurolingua.neurodata.audio import audio_duration, read_audio
from neurolingua.neurodata.recordings.recording import Recording, Sound
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats

Features = Callable[[Path, float, str | None], Floats]

_UNREMARKABLE_OVERRUN = 1.0  # s


def compute_features(path: Path, sfreq: float, channel: str | None = None) -> Floats:
    """Return the envelope and Mel bands of an audio file, ``(11, n_times)``."""
    from neurolingua.neurodata.speech import speech_features  # SciPy is slow to import

    return speech_features(*read_audio(path, channel), sfreq)


def cut_trials(recording: Recording) -> Iterator[tuple[Recording, Sound]]:
    """Yield the stretch during which each sound played, on the sound's clock."""
    for sound in recording.sounds:
        duration = audio_duration(sound.path) + sum(length for _, length in sound.pauses)
        duration -= sound.skip
        trial = recording.crop(sound.onset, sound.onset + duration * sound.stretch)
        events = trial.events  # a copy
        if sound.stretch != 1:
            events[["onset", "duration"]] /= sound.stretch
        trial = replace(
            trial,
            name=recording.name + (f" at {sound.onset:.2f} s" if len(recording.sounds) > 1 else ""),
            sfreq=trial.sfreq * sound.stretch,
            events=events,
            bad_spans=tuple((a / sound.stretch, b / sound.stretch) for a, b in trial.bad_spans),
            sounds=(replace(sound, onset=0.0, stretch=1.0),),
            origin=recording.origin or recording.name,
        )
        if (overrun := duration - trial.duration) > _UNREMARKABLE_OVERRUN:
            trial = trial.with_note(
                f"{sound.path.name} outlasts it by {overrun:.1f} s, and is cut."
            )
        yield trial, sound


def attach_features(trial: Recording, sound: Sound, features: Features) -> Recording:
    """Give a prepared trial its stimulus and any competitor, with silence where playback paused."""

    def played(path: Path, channel: str | None) -> ArraySignal:
        values = features(path, trial.sfreq, channel)
        if sound.pauses:
            times, lengths = np.array(sorted(sound.pauses)).T * trial.sfreq
            n_silent = np.diff(np.rint(lengths.cumsum()), prepend=0)  # errors do not add up
            places = np.rint(times).astype(int).clip(0, values.shape[1])
            values = np.insert(values, places.repeat(n_silent.astype(int)), 0, axis=1)
        return ArraySignal(values[:, min(round(sound.skip * trial.sfreq), values.shape[1] - 1) :])

    trial = trial.with_stimulus(played(sound.path, sound.channel))
    if sound.competitor:
        return trial.with_competitor(played(sound.competitor, sound.competitor_channel))
    return trial
