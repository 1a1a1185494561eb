"""Bare arrays, in memory or in ``.npy`` files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal, NpySignal, Signal

MAX_CHANNELS = 1024


def from_array(
    source: Path | NDArray[Any], sfreq: float | None, channels: Sequence[str] | None, modality: str
) -> Recording:
    """Wrap ``(n_chans, n_times)`` or ``(n_epochs, n_chans, n_times)``."""
    name = str(source) if isinstance(source, Path) else "The array"
    if isinstance(source, Path):
        with reading(source, "a NumPy array of numbers"):
            if (mapped := np.lib.format.open_memmap(source, mode="r")).ndim == 3:
                source = mapped
    signal: Signal
    if isinstance(source, Path):
        signal = NpySignal(source)
    elif source.dtype.kind in "iuf" and source.ndim in (2, 3) and source.size:
        signal = ArraySignal(source[0] if source.ndim == 3 else source)
    else:
        raise InputError(
            f"{name} holds {source.dtype} values of shape {source.shape}. Pass real numbers "
            "of shape (channels, times) or (epochs, channels, times)."
        )
    if sfreq is None:
        raise InputError(f"{name} does not say its sampling rate. Give sfreq, in Hz.")
    if signal.n_chans > MAX_CHANNELS and modality != "fmri":
        raise InputError(
            f"{name} has {signal.n_chans} rows and {signal.n_times} columns, but rows are "
            f"channels, of which {MAX_CHANNELS} are allowed. Transpose it to channels by times."
        )
    epoch_length = None
    if not isinstance(source, Path) and source.ndim == 3:  # joined last, as that reads them all
        signal, epoch_length = ArraySignal(np.hstack(list(source))), signal.n_times
    names = None if channels is None else tuple(channels)
    return Recording(
        name, signal, sfreq, modality=modality, channels=names, epoch_length=epoch_length
    )
