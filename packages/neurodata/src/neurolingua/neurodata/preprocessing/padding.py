"""Epochs that were padded to one length. Where the padding starts would give the word away."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal

_MAX_REPEATS = 0.01  # of those in the tails; counts of spikes repeat by themselves


def fill_padding(recording: Recording) -> tuple[Recording, NDArray[np.float64]]:
    """Replace constant tails of unequal lengths with their epoch's mean, so no filter rings.

    Also return the share of each epoch that comes before its padding; none if there is no padding.
    """
    if not (length := recording.epoch_length):
        return recording, np.empty(0)
    epochs = recording.signal.read().reshape(recording.signal.n_chans, -1, length)
    is_repeat = (epochs[..., 1:] == epochs[..., :-1]).all(axis=0)
    n_repeats = is_repeat[:, ::-1].cumprod(axis=1).sum(axis=1)
    n_elsewhere = is_repeat.sum() - n_repeats.sum()
    if not np.ptp(n_repeats) or n_elsewhere > _MAX_REPEATS * n_repeats.sum():
        return recording, np.empty(0)
    ends = length - n_repeats - (n_repeats > 0)
    for epoch, end in zip(epochs.swapaxes(0, 1), ends, strict=True):
        epoch[:, end:] = epoch[:, : max(end, 1)].mean(axis=1, keepdims=True)
    return replace(recording, signal=ArraySignal(epochs.reshape(len(epochs), -1))), ends / length


def mark_padding(recording: Recording, shares: NDArray[np.float64]) -> Recording:
    """Mark as bad what `fill_padding` found, once the epochs have their final rate."""
    period = (recording.epoch_length or 0) / recording.sfreq
    padded = [(index, share) for index, share in enumerate(shares.tolist()) if share < 1]
    if not padded:
        return recording
    # A span stops just short of the next epoch, which rounding must not make it touch.
    spans = [((index + share) * period, (index + 1) * period - 1e-6) for index, share in padded]
    return replace(recording, bad_spans=(*recording.bad_spans, *spans)).with_note(
        f"{len(spans)} epochs end in padding, which is marked bad. "
        f"The shortest has {shares.min() * period:.3g} s of signal."
    )
