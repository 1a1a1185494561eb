"""Simulated artefacts to plant in real EEG: blinks, jolts, hum and three noisy channels."""

from dataclasses import dataclass

import mne
import numpy as np


@dataclass(frozen=True)
class Planting:
    """The artefacts of one session. Sizes are in standard deviations of the typical channel.

    Attributes
    ----------
    blink, jolt, hum, noise : float
        Size at the channel that gets most of it; a blink of 12 is about 150 µV.
    blink_rate, jolt_rate : float
        Per minute.
    blink_width : float
        Metres over which a blink falls off from the eyes.
    jolt_seconds : float
        Time in which a jolt decays.
    mains : float
        Frequency of the hum, in Hz. It is planted at the data's rate, and may alias.
    noise_slope : float
        The noisy channels' power falls with this power of frequency.
    noise_moves : bool
        Whether other channels are noisy in each trial.
    """

    seed: int
    blink: float
    blink_rate: float
    blink_width: float
    jolt: float
    jolt_rate: float
    jolt_seconds: float
    hum: float
    mains: float
    noise: float
    noise_slope: float
    noise_moves: bool

    def plant(self, eeg, sfreq: float, montage: str, subject: int, trial: int) -> np.ndarray:
        """Return ``(n_chans, n_times)`` EEG with the artefacts added."""
        head = np.random.default_rng([self.seed, subject])
        rng = np.random.default_rng([self.seed, subject, 1 + trial])
        places = mne.channels.make_standard_montage(montage).get_positions()["ch_pos"]
        places = np.array([*places.values()])
        n_chans, n_times = eeg.shape
        times, added = np.arange(n_times) / sfreq, np.zeros(eeg.shape)

        def onsets(rate: float) -> np.ndarray:
            return rng.uniform(0, times[-1], rng.poisson(rate * times[-1] / 60))

        def around(centre: np.ndarray, width: float) -> np.ndarray:
            weights = np.exp(-np.linalg.norm(places - centre, axis=1) / width)
            return weights / weights.max()

        eyes = np.array([[-0.03, 0.09, -0.03], [0.03, 0.09, -0.03]]) + head.normal(0, 0.005, (2, 3))
        left, right = (around(eye, self.blink_width) for eye in eyes)
        for onset in onsets(self.blink_rate):  # the lid closes faster than it opens
            since = (times - onset) / rng.uniform(0.7, 1.4)
            course = np.exp(-0.5 * (since / np.where(since < 0, 0.045, 0.09)) ** 2)
            pattern = left * rng.uniform(0.9, 1.1) + right
            added += np.outer(pattern / pattern.max(), course * self.blink * rng.uniform(0.6, 1.4))
        for onset in onsets(self.jolt_rate):  # part of the cap moves, each electrode in its own way
            since = (times - onset).clip(0)
            course = np.exp(-since / self.jolt_seconds) * np.sin(
                2 * np.pi * rng.uniform(1, 5) * since
            )
            pattern = around(rng.choice(places), rng.uniform(0.03, 0.3)) * rng.normal(
                0.5, 1, n_chans
            )
            peak = np.abs(pattern).max() * np.abs(course).max().clip(0.1)
            added += np.outer(pattern, course) * self.jolt * rng.uniform(0.5, 1.5) / peak
        phases = head.normal(0, 0.5, (n_chans, 1)) + rng.uniform(0, 2 * np.pi)
        hum = np.sin(2 * np.pi * (self.mains + rng.normal(0, 0.02)) * times + phases)
        added += self.hum * head.uniform(0.2, 1, (n_chans, 1)) * hum
        slope = np.fft.rfftfreq(n_times, 1 / sfreq).clip(0.5) ** (-self.noise_slope / 2)
        noise = np.fft.irfft(np.fft.rfft(rng.standard_normal((3, n_times))) * slope, n_times)
        rows = (rng if self.noise_moves else head).choice(n_chans, 3, replace=False)
        added[rows] += self.noise * noise / noise.std(axis=1, keepdims=True)
        return eeg + np.median(eeg.std(axis=1)) * added


# The constants of cleaning were chosen on the first. The second was kept for checking them.
PLANTINGS = {
    "first": Planting(1, 12, 15, 0.05, 30, 3, 0.2, 2, 50, 10, 0, False),
    "second": Planting(2, 18, 20, 0.07, 60, 2, 0.3, 1.5, 60, 6, 1, True),
}
