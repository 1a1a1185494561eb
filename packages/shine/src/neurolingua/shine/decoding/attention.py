"""Deciding which of two talkers is attended, and following that over time."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.formats.trials import Presentation, Trials
from neurolingua.neurodata.preprocessing.filtering import resample_talkers
from neurolingua.neurodata.preprocessing.trials import compute_features
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.decoding.cues import match, sound_cues

_LEAST_SLOPE = 0.01  # leaves the order of the talkers, and next to no confidence
_MIN_WINDOWS = 5


def talker_cues(envelopes: Iterable[Floats], sfreq: float) -> Floats:
    """Return `sound_cues` of each talker, ``(n_talkers, n_cues, n_times)``."""
    return np.stack([sound_cues(envelope, sfreq) for envelope in envelopes])


def match_windows(decoded: Floats, heard: Floats, window: int) -> Doubles:
    """Return the ``(..., n_windows)`` match of cues ``(..., n_cues, n_times)``, without overlap."""
    n_windows = heard.shape[-1] // window
    x, y = (
        cues[..., : n_windows * window].reshape(*cues.shape[:-1], n_windows, window)
        for cues in (decoded, heard)
    )
    return match(x.swapaxes(-2, -3), y.swapaxes(-2, -3))


def fit_slope(segments: Iterable[tuple[Floats, Floats]], sfreq: float) -> float:
    """Return the log-odds of attention per second, and per unit by which a talker matches better.

    ``segments`` are decoded cues with both talkers' cues, the attended one's first. Their
    difference in match is taken as Gaussian, with a variance that falls as 1 / seconds.
    """
    matches = [match_windows(decoded, heard, round(sfreq)) for decoded, heard in segments]
    leads = np.subtract(*np.hstack(matches))
    if len(leads) < _MIN_WINDOWS or (mean := leads.mean()) <= 0:
        return _LEAST_SLOPE
    variance = max(leads.var(ddof=1), 1e-6)
    # What luck can explain of the mean is taken off, so that short data gives little confidence.
    return float(max(2 * (mean - variance / len(leads) / mean) / variance, _LEAST_SLOPE))


def follow(matches: Doubles, seconds: float, slope: float, dwell: float) -> pd.DataFrame:
    """Return the table of `Decoder.attention`, given ``(2, n_windows)`` matches of ``seconds``.

    A two-state hidden Markov model, which switches every ``dwell`` s on average, is run forward.
    """
    evidence = slope * seconds * (matches[0] - matches[1])
    switching = -np.expm1(-2 * seconds / dwell) / 2
    log_odds, prior = np.empty_like(evidence), 0.0
    for at, new in enumerate(evidence):
        log_odds[at] = prior + new
        prior = 2 * np.arctanh((1 - 2 * switching) * np.tanh(log_odds[at] / 2))
    return pd.DataFrame(
        {
            "onset": np.arange(len(evidence)) * seconds,
            "duration": seconds,
            "attended": np.where(log_odds < 0, "B", "A"),
            "confidence": special.expit(np.abs(log_odds)),
            "probability_a": special.expit(log_odds),
            "window_probability_a": special.expit(evidence),
            "match_a": matches[0],
            "match_b": matches[1],
        }
    )


def open_talkers(talkers: Any, sfreq: float | None, channel: str | None) -> list[Presentation]:
    """Open two talkers' audio or features, or the two sides of one stereo file."""
    talkers = [talkers] if isinstance(talkers, str | Path) else list(talkers)
    sides = [(talker, channel) for talker in talkers]
    sides = [(talkers[0], "left"), (talkers[0], "right")] if len(talkers) == 1 else sides
    opened = [Presentation(talker, sfreq, side, None, None) for talker, side in sides]
    if len(opened) != 2 or (len(talkers) == 1 and not opened[0].sound):
        raise InputError("Give two talkers, or one stereo file with a talker on each side.")
    return opened


def find_onset(source: Any, trigger: int | str | None, onset: float) -> float:
    """Return the second of ``source`` that is ``onset`` after any ``trigger``."""
    trials = Trials(Path(source).expanduser() if isinstance(source, str | Path) else source)
    first = trials.seconds(trials.add(trigger, onset, None))
    if trigger is not None and trials.repeat(0) != trials.starts[-1]:
        times = name_some([f"{trials.seconds(start):.3f}" for start in trials.starts])
        raise InputError(f"Trigger {trigger} gives the onsets {times} s. Give one in its place.")
    return first


def cut_to_talkers(
    recording: Recording, talkers: list[Presentation], onset: float, sfreq: float
) -> tuple[Recording, list[Floats]]:
    """Return the stretch in which both talk, and their envelopes from its start, at ``sfreq``."""
    trials = Trials(recording.name)
    start, cuts, envelopes = trials.add(None, onset, None), [], []
    for talker in talkers:
        cuts.append(cut := trials.cut(recording, start, talker))
        if sound := talker.sound:
            envelope = compute_features(sound.path, sfreq, sound.channel)[0]
            envelopes.append(envelope[round(cut.sounds[0].skip * sfreq) :])
        else:
            envelopes.append(resample_talkers(cut, sfreq)["stimulus"].read()[0])
    if np.array_equal(*envelopes) or not all(np.ptp(envelope) for envelope in envelopes):
        raise InputError("The two talkers are the same sound, or one is silent. Check the files.")
    return min(cuts, key=lambda cut: cut.duration), envelopes
