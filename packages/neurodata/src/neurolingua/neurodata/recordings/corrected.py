"""Signals that keep their versions from before cleaning, SSP projectors or CTF's compensation.

``projectors`` are ``(n_chans, n_projectors)``, with columns of unit length. They are float64,
since in float32 the rounding errors of EEG, in volts, would swamp MEG, in tesla.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Derived, Doubles, Floats, Signal

RANK_TOLERANCE = 1e-2  # of the largest singular value, as in MNE


class Corrected(Derived):
    """Reads as ``source``, and keeps the signal as ``stored`` and as it is before projection.

    A projector spreads a bad channel over the others, so cleaning starts from ``unprojected``.
    """

    def __init__(
        self, source: Signal, stored: Signal, unprojected: Signal, projectors: Doubles
    ) -> None:
        super().__init__(source)
        self.stored, self.unprojected, self.projectors = stored, unprojected, projectors

    def crop(self, start: int, stop: int) -> Signal:
        return self._map(lambda signal: signal.crop(start, stop), self.projectors)

    def pick(self, rows: Sequence[int]) -> Signal:
        return self._map(lambda signal: signal.pick(rows), self.projectors[list(rows)])

    def _map(self, change: Callable[[Signal], Signal], projectors: Doubles) -> Signal:
        return Corrected(
            change(self.source), change(self.stored), change(self.unprojected), projectors
        )


class Regressed(Derived):
    """``source - patterns @ filters.T @ source``; both matrices are ``(n_chans, rank)``."""

    def __init__(self, source: Signal, patterns: Doubles, filters: Doubles) -> None:
        super().__init__(source)
        self.outputs, self.inputs = patterns.any(axis=1), filters.any(axis=1)
        self.patterns, self.filters = patterns[self.outputs], filters[self.inputs]

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        block[self.outputs] -= self.patterns @ (self.filters.T @ block[self.inputs])
        return block


def orthonormal(projectors: Doubles) -> Doubles:
    """Return a basis of what the projectors remove, ``(n_chans, rank)``."""
    lengths = np.linalg.norm(projectors, axis=0).clip(1e-30)
    basis, sizes, _ = np.linalg.svd(projectors / lengths, full_matrices=False)
    basis *= projectors.any(axis=1, keepdims=True)
    return basis[:, sizes > RANK_TOLERANCE * sizes.max(initial=0)]


def project(signal: Signal, projectors: Doubles) -> Signal:
    """Apply the projectors, which leave alone the channels where they are all 0."""
    return Regressed(signal, *[orthonormal(projectors)] * 2) if projectors.any() else signal


def as_stored(recording: Recording) -> Recording:
    """Undo the corrections."""
    signal = recording.signal
    return replace(recording, signal=signal.stored) if isinstance(signal, Corrected) else recording


def before_projection(recording: Recording) -> tuple[Recording, Doubles]:
    """Return the recording without its projectors, and those.

    They stay applied if much of one lies on channels that have been left out.
    """
    if isinstance(signal := recording.signal, Corrected):
        shares = np.square(signal.projectors).sum(axis=0)
        if ((shares == 0) | (shares > 0.5)).all():
            return replace(recording, signal=signal.unprojected), signal.projectors
    return recording, np.zeros((signal.n_chans, 0))


class Cleaned(Derived):
    """Reads as ``source``, which is ``original`` after cleaning. The leak checks read that.

    Cleaning may remove only part of a trigger channel. The rest could still be decoded, but the
    checks would no longer recognise it.
    """

    def __init__(self, source: Signal, original: Signal) -> None:
        super().__init__(source)
        self.original = original

    def crop(self, start: int, stop: int) -> Signal:
        return Cleaned(self.source.crop(start, stop), self.original.crop(start, stop))

    def pick(self, rows: Sequence[int]) -> Signal:
        return Cleaned(self.source.pick(rows), self.original.pick(rows))


def uncleaned(signal: Signal) -> Signal:
    """Return a preprocessed signal, or a crop or pick of one, as it was before cleaning."""
    return signal.original if isinstance(signal, Cleaned) else signal


def before_cleaning(recording: Recording) -> Recording:
    """Return a preprocessed recording with its `uncleaned` signal."""
    return replace(recording, signal=uncleaned(recording.signal))
