"""A simple simulated listener, for demos and for tests that need a known answer."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.listing import Listing
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal

VERSION = 1
SFREQ = 64.0
N_BANDS = 10
_LATENCIES = (0.05, 0.10, 0.18)  # s, after the P1, N1 and P2 of the response to speech
_ANATOMY, _SUBJECT, _STORY, _NOISE = range(4)  # independent random streams

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Listening:
    """Simulated listeners who all hear the same speech-like stories.

    Each of three sources follows its own mix of the frequency bands at its own latency.
    Scalp patterns and latencies vary between subjects, and the noise is 1/f and
    correlated between channels.

    Attributes
    ----------
    n_subjects : int
        Number of listeners.
    n_stories : int
        Number of stories.
    duration : float
        Length of a story, in seconds.
    n_chans : int
        Number of channels.
    snr : float
        Power of the response over power of the noise. At 0 there is nothing to decode.
    seed : int
        Chooses the stories, the listeners and the noise.
    """

    n_subjects: int = 6
    n_stories: int = 8
    duration: float = 30.0
    n_chans: int = 16
    snr: float = 0.02
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            lowest = 0 if name in ("snr", "seed") else 1
            if not value >= lowest:
                raise InputError(f"simulation.{name} must be at least {lowest}, got {value}.")

    def listings(self) -> Iterator[Listing]:
        """List one recording per listener and story, as a reader does."""
        for subject in range(self.n_subjects):
            for story in range(self.n_stories):
                details = {"simulation": VERSION, "of": [subject, story], **asdict(self)}
                yield Listing(
                    f"{subject} {story}",
                    _name(subject),
                    partial(self.recording, subject, story),
                    (),
                    details,
                )

    def stimulus(self, story: int) -> Doubles:
        """Return a story's envelope and ten bands, ``(11, n_times)``."""
        rng, times = self._rng(_STORY, story), np.arange(round(self.duration * SFREQ)) / SFREQ
        bands = np.zeros((N_BANDS, len(times)))
        centre = 0.0
        while centre < self.duration:  # syllables, about five a second, and some pauses
            loudness, width = rng.lognormal(0, 0.4), rng.uniform(0.035, 0.07)
            spectrum = np.exp(-(((np.arange(N_BANDS) - rng.uniform(0, N_BANDS - 1)) / 3) ** 2))
            near = slice(*np.searchsorted(times, [centre - 5 * width, centre + 5 * width]))
            shape = np.exp(-0.5 * ((times[near] - centre) / width) ** 2)
            bands[:, near] += loudness * np.outer(spectrum, shape)
            centre += rng.gamma(6, 0.035) + (rng.random() < 0.08) * rng.uniform(0.2, 0.6)
        return np.vstack([(bands**0.6).sum(axis=0), bands])

    def recording(self, subject: int, story: int) -> Recording:
        """Return what one listener's sensors show during one story; both count from 0."""
        stimulus = self.stimulus(story)
        n_sources, n_times = len(_LATENCIES), stimulus.shape[1]
        anatomy, person = self._rng(_ANATOMY), self._rng(_SUBJECT, subject)

        def vary(*shape: int) -> Doubles:
            return anatomy.standard_normal(shape) + 0.3 * person.standard_normal(shape)

        tuning = np.exp(-((np.arange(N_BANDS) - np.linspace(1, 8, n_sources)[:, None]) ** 2) / 8)
        times = np.arange(n_times) / SFREQ
        latencies = np.array(_LATENCIES) + person.normal(0, 0.008)
        drives = tuning @ stimulus[1:] ** 0.6
        sources = [np.interp(times - t, times, d) for t, d in zip(latencies, drives, strict=True)]
        response = vary(self.n_chans, n_sources) @ np.array(sources)

        white = self._rng(_NOISE, subject, story).standard_normal((2, self.n_chans, n_times))
        frequencies = np.maximum(np.fft.rfftfreq(n_times, 1 / SFREQ), 1)
        shared, own = np.fft.irfft(np.fft.rfft(white) / np.sqrt(frequencies), n_times)
        noise = vary(self.n_chans, self.n_chans) @ shared / np.sqrt(self.n_chans) + own
        signal = np.sqrt(self.snr) * _unit_power(response) + _unit_power(noise)
        return Recording(
            name=f"{_name(subject)}, story {story + 1}",
            signal=ArraySignal(1e-5 * signal),
            sfreq=SFREQ,
            subject=_name(subject),
            modality="eeg",
            channels=tuple(f"EEG {number:03}" for number in range(1, self.n_chans + 1)),
            stimulus=ArraySignal(stimulus),
            simulated=True,
        )

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


def _name(subject: int) -> str:
    return f"sim{subject + 1:02}"


def _unit_power(signal: Doubles) -> Doubles:
    centred: Doubles = signal - signal.mean(axis=1, keepdims=True)
    return centred / float(centred.std())
