"""Refusing a channel that carries the keyboard's triggers, whatever it is called."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from neurolingua.brain2text.alphabet import Alphabet
from neurolingua.brain2text.batches import spread_out
from neurolingua.brain2text.sentences import Sentence
from neurolingua.neurodata.leaks import check_no_wire
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal

_MIN_KEYS = 10  # in a sentence; a real signal might follow fewer by chance
_MAX_RECORDINGS = 64  # a wire is rarely in only a few
_BLUR, _MIDDLE = 0.02, 0.015  # s: so smoothed, brief pulses look alike; a usual one's middle


def check_no_key_wire(sentences: Sequence[Sentence], alphabet: Alphabet) -> None:
    """Compare the channels with a pulse at each press, in each recording's longest sentence."""
    keyed = [s for s in sentences if s.has_keys and len(s.typed) >= _MIN_KEYS]
    longest = {s.recording: s for s in sorted(keyed, key=lambda s: len(s.typed))}
    for sentence in spread_out([*longest.values()], _MAX_RECORDINGS):
        recording, sfreq = sentence.recording, sentence.recording.sfreq
        signal = gaussian_filter1d(sentence.signal.read(), _BLUR * sfreq, axis=1)
        if np.ptp(signal, axis=1).any():
            pulses = ArraySignal(_heights(sentence.typed, alphabet) @ _pulses(sentence))
            smoothed = Recording(recording.name, ArraySignal(signal), sfreq, stimulus=pulses)
            check_no_wire(replace(smoothed, channels=recording.channels).whole())


def _pulses(sentence: Sentence) -> np.ndarray:
    """Return a smoothed pulse per key, ``(n_keys, n_times)``."""
    assert sentence.times is not None
    seconds = (np.arange(sentence.n_times) - sentence.times[:, None]) / sentence.recording.sfreq
    return np.exp(-0.5 * np.square((seconds - _MIDDLE) / _BLUR))


def _heights(typed: str, alphabet: Alphabet) -> np.ndarray:
    """Return the usual codes, ``(4, n_keys)``: one for all, either case's, and the alphabet's."""
    codes = [[1, ord(key), ord(key.upper()[0])] for key in typed]
    return np.c_[codes, alphabet.encode(typed)].T
