"""Noise that resembles a signal, but says nothing."""

from dataclasses import replace

import numpy as np

from neurolingua.brain2text.data.batches import Example
from neurolingua.neurodata.recordings.signals import ArraySignal, Derived, Floats, Signal


def scramble(signal: Floats, rng: np.random.Generator, together: bool = True) -> Floats:
    """Randomise the phases of ``(n_chans, n_times)``, which keeps each channel's spectrum.

    Turning the channels ``together`` keeps their correlations too.
    """
    spectrum = np.fft.rfft(signal)
    phases = rng.uniform(0, 2 * np.pi, (1 if together else len(signal), spectrum.shape[1]))
    spectrum *= np.exp(1j * phases)
    return np.fft.irfft(spectrum, signal.shape[1]).astype(np.float32, copy=False)


def as_noise(example: Example, seed: int) -> Example:
    """Replace the signal with, by turns, its two scrambled forms and white noise."""
    rng, signal = np.random.default_rng(seed), example.signal.read()
    if seed % 3 == 2:
        noise = rng.standard_normal(signal.shape, np.float32) * signal.std()
    else:
        noise = scramble(signal, rng, together=seed % 3 == 0)
    return replace(example, signal=ArraySignal(noise))


def with_noise(example: Example, level: float, seed: int) -> Example:
    """Mix in ``level`` times the scrambled signal, keeping the power."""
    return replace(example, signal=_Noisy(example.signal, level, seed)) if level else example


class _Noisy(Derived):
    def __init__(self, source: Signal, level: float, seed: int) -> None:
        super().__init__(source)
        self.level, self.seed = level, seed

    def _read(self, start: int, stop: int) -> Floats:
        signal = self.source.read()
        signal += self.level * scramble(signal, np.random.default_rng(self.seed))
        return signal[:, start:stop] / (1 + self.level**2) ** 0.5
