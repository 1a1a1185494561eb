"""A sentence's signal as the encoder gets it: scaled and, in training, spliced or noisy."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurolingua.brain2text.data.session_scaling import Scale, as_session
from neurolingua.neurodata import ArraySignal, Preprocessing, Recording, Segment, Signal
from neurolingua.neurodata.preprocessing.running import RunningScaled
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.signals import Derived, Floats

GENERIC = -1  # the index of a subject without an input layer of their own
_N_SAMPLES = 4096  # enough to know a spread to 2%
_MAX_RUN = 3  # words that splicing takes from one sentence


class _Cut(NamedTuple):
    character: int
    sample: int


@dataclass(frozen=True)
class Example:
    """A scaled signal and its subject's index. The texts and times are those of a `Sentence`."""

    signal: Signal
    subject: int
    text: str = ""
    typed: str = ""
    times: NDArray[np.float64] | None = None
    lead: int = 0  # samples before the sentence begins
    rest: tuple[Signal, Signal] | None = None  # before the signal, and after it

    @cached_property
    def cuts(self) -> list[_Cut]:
        """A cut at the start, at each space, and at the end."""
        assert self.times is not None
        spaces = [at for at, character in enumerate(self.typed) if character == " "]
        samples = np.maximum.accumulate(self.times[spaces].clip(0, self.signal.n_times))
        inner = map(_Cut, spaces, samples.astype(int).tolist())
        return [_Cut(0, 0), *inner, _Cut(len(self.typed), self.signal.n_times)]


class Chain(Signal):
    """Signals one after another. Its `blocks` are theirs, so a batch is filled without a copy."""

    def __init__(self, parts: Sequence[Signal]) -> None:
        *starts, self.n_times = itertools.accumulate((part.n_times for part in parts), initial=0)
        self.parts, self.n_chans = [*zip(starts, parts, strict=True)], parts[0].n_chans

    def crop(self, start: int, stop: int) -> "Chain":
        spans = ((p, max(start - at, 0), max(stop - at, 0)) for at, p in self.parts)
        return Chain([p.crop(min(a, p.n_times), min(b, p.n_times)) for p, a, b in spans])

    def blocks(self) -> Iterator[tuple[int, Floats]]:
        return ((start + at, block) for start, part in self.parts for at, block in part.blocks())

    def _read(self, start: int, stop: int) -> Floats:
        return np.hstack([part.read() for _, part in self.crop(start, stop).parts])


def scale_recording(
    recording: Recording,
    preprocessing: Preprocessing,
    hidden: Sequence[Segment] = (),
    session: Scale | None = None,
) -> Scaled | RunningScaled:
    """Scale by evenly spaced samples, or as the ``session`` or, if causal, by the past.

    The statistics leave out bad spans and the ``hidden`` segments.
    """
    signal = recording.signal
    is_usable = np.zeros(signal.n_times, bool)
    for piece in recording.whole().without_bad_spans() or [recording.whole()]:
        is_usable[piece.start : piece.stop] = True
    for segment in hidden:
        is_usable[segment.start : segment.stop] = False
    if preprocessing.causal:
        scale = preprocessing.running_scale(signal.n_chans, recording.sfreq)
        return RunningScaled(signal, scale, is_usable)
    (usable,) = is_usable.nonzero()
    picked = usable[:: -(-len(usable) // _N_SAMPLES)]
    columns = [
        block[:, picked[(picked >= at) & (picked < at + block.shape[1])] - at]
        for at, block in signal.blocks()
    ]
    own = preprocessing.scale(signal, ArraySignal(np.hstack(columns)))
    return as_session(own, session, recording.name)


def can_be_spliced(example: Example) -> bool:
    """Return whether the sentence has character times, and a word between two others."""
    return example.times is not None and example.typed.count(" ") >= 2


def splice(example: Example, donors: Sequence[Example], rng: np.random.Generator) -> Example:
    """Keep the first and last word, and fill the time between with runs of donors' words.

    Cuts fall on spaces. The result is a sentence that nobody produced, so the encoder cannot
    memorise it.
    """
    cuts = example.cuts
    first, last = cuts[1], cuts[-2]
    pieces, room = [(example, cuts[0], first)], last.sample - first.sample
    for _ in range(len(cuts) + 4):
        cuts_of_donor = (donor := donors[int(rng.integers(len(donors)))]).cuts[1:-1]
        at = rng.integers(len(cuts_of_donor) - 1)
        begin, *ends = cuts_of_donor[at : at + 2 + rng.integers(_MAX_RUN)]
        if fitting := [end for end in ends if end.sample - begin.sample <= room]:
            pieces.append((donor, begin, fitting[-1]))
            room -= fitting[-1].sample - begin.sample
    pieces.append((example, last, cuts[-1]))

    typed, signals, times, offset = "", [], [], 0
    for source, (first_key, start), (last_key, stop) in pieces:
        assert source.times is not None
        typed += source.typed[first_key:last_key]
        signals.append(source.signal.crop(start, stop))
        times.append(source.times[first_key:last_key] - start + offset)
        offset += stop - start
    signal, text = Chain(signals), " ".join(typed.split())
    return replace(example, signal=signal, text=text, typed=typed, times=np.concatenate(times))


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
