"""Bare arrays: in memory, in ``.npy`` files, or inside a file of several.

A recording is read as times by channels only if its channel names fit only the columns; or, except
in fMRI, if it has one column, over 1,024 rows, or over 512 rows and eight times fewer columns; or
if it is one trial, and only its rows fit the length of the stimulus or events.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.formats.containers import read_arrays
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats, Signal

MAX_CHANNELS = 1024


class Matrix(Signal):
    """An array of real numbers, whose rows are channels until it is transposed.

    ``member`` names it inside a file of several. A file's samples are not held, so that many
    can be open at once.
    """

    def __init__(self, source: Path | NDArray[Any], member: str = "", name: str = "") -> None:
        self.source, self.member, self.order = source, member, 1
        if isinstance(source, Path):
            self.source, name = source.absolute(), f"{source}#{member}".removesuffix("#")
        self.name, array = name or "The array", self.load()
        if array.dtype.kind not in "biuf" or not 0 < len(array.shape) < 4 or 0 in array.shape:
            raise InputError(
                f"{self.name} holds {array.dtype} values of shape {array.shape}. Give real "
                "numbers of shape (channels, times) or (epochs, channels, times)."
            )
        self.shape: tuple[int, ...] = (1,) * (len(array.shape) == 1) + array.shape
        self.n_chans, self.n_times = self.shape[-2:]

    def load(self) -> Any:
        """Return something that can be indexed as an array, without reading a large file."""
        if not isinstance(self.source, Path):
            return self.source
        if self.member:
            return read_arrays(self.source)[self.member]
        with reading(self.source, "a NumPy array of numbers"):
            return np.lib.format.open_memmap(self.source, mode="r")

    def transpose(self) -> None:
        """Take the rows for times."""
        self.order, self.n_chans, self.n_times = -self.order, self.n_times, self.n_chans

    def _read(self, start: int, stop: int) -> Floats:
        array = self.load()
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
    signal: Signal = matrix
    if len(matrix.shape) == 3:
        if matrix.member and matrix.shape[2] < max(matrix.shape[:2]):  # MATLAB puts epochs last
            raise InputError(
                f"{name} has shape {matrix.shape}. Save it as (epochs, channels, times)."
            )
        signal, epoch_length = ArraySignal(np.hstack(list(matrix.load()[:, :, :]))), matrix.shape[2]
    elif names and matrix.shape.count(len(names)) == 1:
        if matrix.n_chans != len(names):
            matrix.transpose()
    elif _is_transposed(matrix, sfreq, modality, n_expected):
        matrix.transpose()
    if signal.n_chans > MAX_CHANNELS and modality != "fmri":
        raise InputError(
            f"{name} has shape {matrix.shape}, with too many channels; {MAX_CHANNELS} are allowed. "
            "If they are voxels, give the modality as fmri."
        )
    return Recording(
        name, signal, sfreq, modality=modality, channels=names, epoch_length=epoch_length
    )


def _is_transposed(matrix: Matrix, sfreq: float, modality: str, n_expected: float | None) -> bool:
    """Tell whether only times by channels is plausible."""
    n_rows, n_columns = matrix.shape
    if n_expected and 0.8 < n_rows / n_expected < 1.5:
        lasts_hours = modality == "fmri" and n_columns > max(3600 * sfreq, 3 * n_expected)
        if lasts_hours or n_columns < n_expected / 2:
            return True
    is_tall = n_rows > MAX_CHANNELS or n_rows > max(MAX_CHANNELS / 2, 8 * n_columns)
    return modality != "fmri" and (is_tall or n_columns == 1)
