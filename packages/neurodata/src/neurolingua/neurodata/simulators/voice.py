"""Speech-like sound: unintelligible, but with the syllables, pauses and spectra of speech."""

import re

import numpy as np
from scipy import fft

from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.simulators.language import sentences

RATE = 16_000  # Hz

_SYLLABLE = re.compile(r"([^aeiouy]*)([aeiouy])[aeiouy]*")
_FORMANTS = {  # Hz
    "a": (750, 1200, 2500),
    "e": (500, 1850, 2550),
    "i": (300, 2300, 3000),
    "o": (500, 850, 2450),
    "u": (320, 750, 2300),
    "y": (300, 1900, 2400),
}


def tell_story(
    duration: float, rng: np.random.Generator
) -> tuple[Floats, list[tuple[float, float, str]]]:
    """Return ``duration`` seconds of audio at `RATE`, and each word's onset, duration and text."""
    audio = np.zeros(round(duration * RATE), np.float32)
    words: list[tuple[float, float, str]] = []
    pitch, start = rng.uniform(100, 220), round(rng.uniform(0.05, 0.3) * RATE)
    for sentence in sentences(rng):
        for index, word in enumerate(sentence.split()):
            parts = _SYLLABLE.findall(word)
            sound = np.concatenate([_syllable(c, v, pitch * 0.97**index, rng) for c, v in parts])
            if start + len(sound) > len(audio):
                return 0.9 * audio / np.abs(audio).max(), words
            audio[start : start + len(sound)] = sound
            words.append((start / RATE, len(sound) / RATE, word))
            start += len(sound) + round(rng.exponential(0.02) * RATE)
        start += round(rng.uniform(0.25, 0.8) * RATE)
    raise AssertionError("the sentences do not end")


def _syllable(consonants: str, vowel: str, pitch: float, rng: np.random.Generator) -> Floats:
    """Return a hiss if there are consonants, and then a buzz through the vowel's formants."""
    n_times = round(rng.uniform(0.09, 0.26) * RATE)
    first, last = pitch * rng.lognormal(0, 0.06, 2)
    cycles = np.cumsum(np.linspace(first, last, n_times)) / RATE
    pulses = np.diff(np.floor(cycles), prepend=0)
    sound = _resonate(pulses, np.multiply(_FORMANTS[vowel], rng.lognormal(0, 0.06, 3)), 90)
    if consonants:
        centre = 1500 + 150 * (ord(consonants[0]) - ord("a"))
        hiss = _resonate(rng.normal(size=round(rng.uniform(0.03, 0.09) * RATE)), [centre], 600)
        sound = np.concatenate([0.3 * hiss, sound])
    return sound * rng.lognormal(0, 0.4)


def _resonate(source: np.ndarray, peaks: np.ndarray | list[int], width: float) -> Floats:
    """Give ``source`` spectral ``peaks``, each weaker than the last, and fade it in and out."""
    n_fft = fft.next_fast_len(len(source), real=True)
    distances = (fft.rfftfreq(n_fft, 1 / RATE) - np.c_[peaks]) / width
    gains = 0.5 ** np.arange(len(peaks)) @ (1 / (1 + distances**2))
    sound = fft.irfft(fft.rfft(source, n_fft) * gains, n_fft)[: len(source)]
    return sound / sound.std() * np.sqrt(np.hanning(len(sound)))
