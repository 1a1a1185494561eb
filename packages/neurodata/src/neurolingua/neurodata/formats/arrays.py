"""Bare arrays: in memory, in ``.npy`` files, or inside a file of several."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.formats.containers import read_arrays
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal, Floats, NpySignal, Signal

MAX_CHANNELS = 1024


class Matrix:
    """An array of real numbers whose time axis is yet to be chosen.

    ``member`` names it inside a file of several arrays.
    """

    def __init__(self, source: Path | NDArray[Any], member: str = "", name: str = "") -> None:
        self.source, self.member = source, member
        if isinstance(source, Path):
            self.source, name = source.absolute(), f"{source}#{member}".removesuffix("#")
        self.name, array = name or "The array", self.load()
        if array.dtype.kind not in "biuf" or not 0 < len(array.shape) < 4 or 0 in array.shape:
            raise InputError(
                f"{self.name} holds {array.dtype} values of shape {array.shape}. Give real "
                "numbers of shape (channels, times) or (epochs, channels, times)."
            )
        self.shape: tuple[int, ...] = (1,) * (len(array.shape) == 1) + array.shape

    def load(self) -> Any:
        """Return something that can be indexed as an array, without reading a large file."""
        if not isinstance(self.source, Path):
            return self.source
        if self.member:
            return read_arrays(self.source)[self.member]
        with reading(self.source, "a NumPy array of numbers"):
            return np.lib.format.open_memmap(self.source, mode="r")

    def signal(self, is_transposed: bool) -> Signal:
        """Return the signal along the last axis or, if ``is_transposed``, along the first."""
        if not isinstance(self.source, Path):
            return ArraySignal(self.source.T if is_transposed else self.source)
        is_plain = not (self.member or is_transposed or self.shape[1] == 1)
        return NpySignal(self.source) if is_plain else _Stored(self, is_transposed)


class _Stored(Signal):
    """A matrix in a file. It holds no samples, so that many can be listed at once."""

    def __init__(self, matrix: Matrix, is_transposed: bool) -> None:
        self.matrix, self.order = matrix, -1 if is_transposed else 1
        self.n_chans, self.n_times = matrix.shape[:: self.order]

    def _read(self, start: int, stop: int) -> Floats:
        array = self.matrix.load()
        block = array[(slice(None), slice(start, stop))[:: self.order][-len(array.shape) :]]
        return np.array(block.T if self.order < 0 else block, dtype=np.float32, ndmin=2)


def from_array(
    matrix: Matrix,
    sfreq: float | None,
    channels: Sequence[str] | None,
    modality: str,
    n_expected: float | None = None,
) -> Recording:
    """Wrap channels by times, times by channels, or ``(n_epochs, n_chans, n_times)``.

    ``n_expected`` is the number of samples that the stimulus or the events cover.
    """
    name, names, epoch_length = matrix.name, None if channels is None else tuple(channels), None
    if sfreq is None:
        raise InputError(f"{name} does not say its sampling rate. Give sfreq in Hz, or tr in s.")
    signal: Signal
    if len(matrix.shape) == 3:
        if matrix.member and matrix.shape[2] < max(matrix.shape[:2]):  # MATLAB puts epochs last
            raise InputError(
                f"{name} has shape {matrix.shape}. Save it as (epochs, channels, times)."
            )
        signal, epoch_length = ArraySignal(np.hstack(list(matrix.load()[:, :, :]))), matrix.shape[2]
    elif names and matrix.shape.count(len(names)) == 1:
        signal = matrix.signal(matrix.shape[0] != len(names))
    else:
        signal = matrix.signal(_is_transposed(matrix.shape, sfreq, modality, n_expected))
    if signal.n_chans > MAX_CHANNELS and modality != "fmri":
        raise InputError(
            f"{name} has shape {matrix.shape}, with too many channels; {MAX_CHANNELS} are allowed. "
            "If they are voxels, give the modality as fmri."
        )
    return Recording(
        name, signal, sfreq, modality=modality, channels=names, epoch_length=epoch_length
    )


def _is_transposed(
    shape: tuple[int, ...], sfreq: float, modality: str, n_expected: float | None
) -> bool:
    """Tell whether only times by channels is plausible."""
    n_rows, n_columns = shape
    if n_expected and 0.8 < n_rows / n_expected < 1.5:
        lasts_hours = modality == "fmri" and n_columns > max(3600 * sfreq, 3 * n_expected)
        if lasts_hours or n_columns < n_expected / 2:
            return True
    is_tall = n_rows > MAX_CHANNELS or n_rows > max(MAX_CHANNELS / 2, 8 * n_columns)
    return modality != "fmri" and (is_tall or n_columns == 1)
