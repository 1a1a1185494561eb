"""Preprocessing fMRI: voxels with NaN, slow trends and the haemodynamic lag."""

from dataclasses import replace

import numpy as np

from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import Derived, Floats, Signal


def clean_voxels(recording: Recording, detrend: int, lag: float) -> Recording:
    """Remove a polynomial of order ``detrend``, and delay the events by ``lag`` seconds.

    A voxel with NaN becomes zero, so that voxels keep their places across runs. Tables of one
    response per word have no time axis, and are neither detrended nor delayed.
    """
    is_series = not recording.epoch_length
    signal = _Detrended(recording.signal, detrend + 1 if is_series else 0)
    events = recording.events.assign(onset=recording.events["onset"] + lag * is_series)
    cleaned = replace(recording, signal=signal, events=events)
    if n_missing := signal.has_nan.sum():
        return cleaned.with_note(f"{n_missing} of {signal.n_chans} voxels have NaN, and read as 0.")
    return cleaned


class _Detrended(Derived):
    def __init__(self, source: Signal, n_terms: int) -> None:
        super().__init__(source)
        powers = np.vander(np.linspace(-1, 1, self.n_times), n_terms, increasing=True)
        self.basis = np.linalg.qr(powers).Q
        self.weights = np.zeros((self.n_chans, self.basis.shape[1]))
        self.has_nan, varies = np.zeros((2, self.n_chans), dtype=bool)
        first = source.read(0, 1)
        for start, block in source.blocks():
            self.has_nan |= ~np.isfinite(block).all(axis=1)
            varies |= (block != first).any(axis=1)
            self.weights += np.nan_to_num(block) @ self.basis[start : start + block.shape[1]]
        # Scaling would blow the rounding errors of a constant voxel up into a signal.
        self.is_zero = self.has_nan | (~varies & (n_terms > 0))

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        block -= self.weights @ self.basis[start:stop].T
        block[self.is_zero] = 0
        return block
