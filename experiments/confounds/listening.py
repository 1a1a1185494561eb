"""Confounded designs for SHINE."""

from collections.abc import Iterator

import numpy as np

from experiments.confounds.design import Design, Row, bumps, drift

SFREQ, N_CHANS = 64, 8
_DELAY = 7  # samples by which the response follows the sound


def speech(
    rng: np.random.Generator, seconds: float, lead: float = 0, tail: float = 0
) -> np.ndarray:
    """Return the envelope of some syllables, between silences of ``lead`` and ``tail`` seconds."""
    peaks = np.cumsum(rng.uniform(0.1, 0.3, round(10 * seconds))) - 0.1
    peaks = lead + peaks[peaks < seconds]
    n_times = round((lead + seconds + tail) * SFREQ)
    return rng.uniform(0.3, 1.5, len(peaks)) @ bumps(peaks, 0.05, SFREQ, n_times)


class Listener:
    """Has a scalp map for the real response, and another for the confound."""

    def __init__(self, rng: np.random.Generator, response: float, name: str = "01") -> None:
        self.rng, self.name, self.maps = rng, name, rng.standard_normal((N_CHANS, 2))
        self.response = 0.25 * response

    def hears(self, envelope: np.ndarray, confound: np.ndarray | float = 0) -> Row:
        """Return a trial of white noise, the response and ``confound``, ``(n_times,)``."""
        heard = np.r_[np.zeros(_DELAY), envelope[:-_DELAY]] / envelope.std()
        sources = np.stack(np.broadcast_arrays(self.response * heard, confound))
        signal = self.maps @ sources + self.rng.standard_normal((N_CHANS, len(envelope)))
        return {"recording": signal, "stimulus": envelope, "subject": self.name, "sfreq": SFREQ}


def position(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """28 short clips with silence at both ends, and white noise."""
    listener = Listener(rng, response)
    for _ in range(28):
        yield listener.hears(speech(rng, rng.uniform(1.5, 1.9), 0.3, 0.3))


def trigger_response(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Three listeners respond alike to the start and the end of every clip, whatever its length."""
    clips = [speech(rng, rng.uniform(2, 5), 0.8, 1.2) for _ in range(20)]
    for listener in [Listener(rng, response, name) for name in "abc"]:
        for clip in clips:
            times = np.arange(len(clip)) / SFREQ
            yield listener.hears(clip, 1.0 * ((times > 0.9) & (times < times[-1] - 1.1)))


def crescendo(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Six stories grow louder, and alpha power grows during each trial."""
    listener, ramp = Listener(rng, response), np.linspace(0, 1, 20 * SFREQ)
    for _ in range(6):
        alpha = np.sin(2 * np.pi * (10 * np.arange(len(ramp)) / SFREQ + rng.random()))
        yield listener.hears((speech(rng, 20) + 1) * (0.2 + ramp), 3 * ramp * alpha)


def rhythm(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """One stimulus with a phrase every 3 s, and the same response after each of their triggers."""
    stimulus = np.concatenate([speech(rng, 1.5, 0.25, 1.25) for _ in range(30)])
    evoked = bumps(np.arange(30) * 3 + 1.1, 0.4, SFREQ, len(stimulus)).sum(axis=0)
    for name in "ab":
        yield Listener(rng, response, name).hears(stimulus, 2 * evoked)


def two_halves(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Speech comes early in the first half of the session, late in the second; so does a wave."""
    listener = Listener(rng, response)
    for lead in [0.2] * 20 + [1.8] * 20:
        clip = speech(rng, 1.5, lead, 2 - lead)
        yield listener.hears(clip, 2 * bumps([lead + 0.85], 0.4, SFREQ, len(clip))[0])


def padded(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Trials of different lengths, with signal and envelope padded to one length by zeros."""
    listener = Listener(rng, response)
    for _ in range(28):
        row = listener.hears(speech(rng, rng.uniform(1.5, 4.5)))
        padding = (0, 5 * SFREQ - len(row["stimulus"]))
        signal, envelope = (
            np.pad(row["recording"], ((0, 0), padding)),
            np.pad(row["stimulus"], padding),
        )
        yield row | {"recording": signal, "stimulus": envelope}


def folds(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Slow noise, in three folds whose trials all help to predict each other."""
    listener = Listener(rng, response)
    for _ in range(6):
        yield listener.hears(speech(rng, 10), drift(rng, 1, 10 * SFREQ, 8)[0])


def crosstalk(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """The envelope leaks into every channel, without delay."""
    listener = Listener(rng, response)
    for _ in range(6):
        row = listener.hears(envelope := speech(rng, 20))
        yield row | {"recording": row["recording"] + 0.3 * envelope / envelope.std()}


def copied_audio(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Every test clip is a training clip at half the gain."""
    listener, clips = Listener(rng, response), [speech(rng, 1.9, 0.1, 0.1) for _ in range(12)]
    yield from (listener.hears(clip) | {"split": "train"} for clip in clips)
    yield from (listener.hears(clip / 2) | {"split": "test"} for clip in clips[:4])


def louder_talker(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """The attended talker is always 12 dB louder than the ignored one, in slow noise."""
    listener = Listener(rng, response)
    for _ in range(16):
        row = listener.hears(4 * speech(rng, 10), drift(rng, 1, 10 * SFREQ, 8)[0])
        yield row | {"competitor": speech(rng, 10)}


def same_talker(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """The attended talker is always the one who stresses every other second; so does a wave."""
    listener, beat = Listener(rng, response), bumps(range(1, 10, 2), 0.3, SFREQ, 10 * SFREQ).sum(0)
    for _ in range(16):
        row = listener.hears(speech(rng, 10) * (1 + 2 * beat), beat)
        yield row | {"competitor": speech(rng, 10)}


DESIGNS = [
    *(
        Design("shine", rows)
        for rows in (position, trigger_response, crescendo, rhythm, two_halves, padded)
    ),
    Design("shine", folds, ("--data.folds=3",)),
    *(
        Design("shine", rows, ("--data.test_fraction=0.4",), key="test/attention_accuracy/2s")
        for rows in (louder_talker, same_talker)
    ),
    *(Design("shine", rows, is_decidable=False) for rows in (crosstalk, copied_audio)),
]
