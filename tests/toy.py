"""A toy listener at 64 Hz: quick to make, and easy enough for a tiny network to decode."""

from dataclasses import dataclass

import numpy as np

from neurolingua.neurodata import ArraySignal, Recording

LATENCIES = (0.05, 0.10, 0.18)
BANDS = np.arange(10)


@dataclass
class Toy:
    duration: float = 30
    n_chans: int = 16
    snr: float = 0.02

    def stimulus(self, story):
        """An envelope and ten bands, made of syllables and pauses."""
        rng, times = np.random.default_rng([0, 2, story]), np.arange(self.duration * 64) / 64
        bands, centre = np.zeros((10, len(times))), 0
        while centre < self.duration:
            loudness, width = rng.lognormal(0, 0.4), rng.uniform(0.035, 0.07)
            spectrum = np.exp(-(((BANDS - rng.uniform(0, 9)) / 3) ** 2))
            near = slice(*np.searchsorted(times, [centre - 5 * width, centre + 5 * width]))
            shape = np.exp(-0.5 * ((times[near] - centre) / width) ** 2)
            bands[:, near] += loudness * np.outer(spectrum, shape)
            centre += rng.gamma(6, 0.035) + (rng.random() < 0.08) * rng.uniform(0.2, 0.6)
        return np.vstack([(bands**0.6).sum(axis=0), bands])

    def recording(self, subject, story):
        """Three delayed sources, mixed a little differently for each subject, in white noise."""
        stimulus = self.stimulus(story)
        times = np.arange(stimulus.shape[1]) / 64
        drives = np.exp(-((BANDS - np.array([[1], [4.5], [8]])) ** 2) / 8) @ stimulus[1:] ** 0.6
        sources = [np.interp(times - t, times, d) for t, d in zip(LATENCIES, drives, strict=True)]
        shared, own, noise = (
            np.random.default_rng(s) for s in (0, [1, subject], [3, subject, story])
        )
        shape = self.n_chans, 3
        response = (shared.standard_normal(shape) + 0.3 * own.standard_normal(shape)) @ sources
        response -= response.mean(axis=1, keepdims=True)
        signal = self.snr**0.5 * response / response.std() + noise.standard_normal(response.shape)
        return Recording(
            f"subject {subject}, story {story}",
            ArraySignal(1e-5 * signal),
            64,
            str(subject),
            channels=tuple(f"EEG {number + 1:03}" for number in range(self.n_chans)),
            stimulus=ArraySignal(stimulus),
        )
