"""Multichannel signals that are read on demand, so that their length costs no memory."""

import copy
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError, reading

if TYPE_CHECKING:
    import mne

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

BLOCK_VALUES = 2**22  # 16 MiB of float32


class Signal(ABC):
    """A ``(n_chans, n_times)`` array whose samples stay at their source until read.

    Examples
    --------
    >>> signal = ArraySignal(np.ones((8, 640)))
    >>> signal.pick([0, 3]).crop(64, 192).read().shape  # only read() touches the samples
    (2, 128)
    """

    n_chans: int
    n_times: int

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        """Return a copy of samples ``start`` to ``stop``, ``(n_chans, stop - start)``."""
        return self._read(*self._bounds(start, stop))

    def blocks(self) -> Iterator[tuple[int, Floats]]:
        """Yield the whole signal in blocks of bounded size, each with its first sample."""
        step = self.block_length
        for start in range(0, self.n_times, step):
            yield start, self.read(start, min(start + step, self.n_times))

    @property
    def block_length(self) -> int:
        """The number of samples to read at once."""
        return max(1, BLOCK_VALUES // self.n_chans)

    def crop(self, start: int, stop: int) -> "Signal":
        """Keep samples ``start`` to ``stop``."""
        return _Cropped(self, *self._bounds(start, stop))

    def pick(self, rows: Sequence[int]) -> "Signal":
        """Keep the channels at ``rows``, in that order. Sources that can, read only those."""
        return self if list(rows) == list(range(self.n_chans)) else _Picked(self, rows)

    def _bounds(self, start: int, stop: int | None) -> tuple[int, int]:
        stop = self.n_times if stop is None else stop
        if not 0 <= start <= stop <= self.n_times:
            raise IndexError(f"Samples {start} to {stop} are outside 0 to {self.n_times}.")
        return start, stop

    @abstractmethod
    def _read(self, start: int, stop: int) -> Floats: ...


class ArraySignal(Signal):
    """A signal in memory, ``(n_chans, n_times)`` or ``(n_times,)``.

    Examples
    --------
    >>> ArraySignal(np.arange(5)).read(1, 3)
    array([[1., 2.]], dtype=float32)
    """

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = np.atleast_2d(array)
        self.n_chans, self.n_times = self.array.shape

    def _read(self, start: int, stop: int) -> Floats:
        return np.array(self.array[:, start:stop], dtype=np.float32)


class NpySignal(Signal):
    """A signal in a ``.npy`` file, ``(n_chans, n_times)`` or ``(n_times,)``.

    The file is opened for each read and no handle is kept, so thousands of these fit
    under the limit on open files, and they can be sent to worker processes.
    """

    def __init__(self, path: Path) -> None:
        with reading(path, "a NumPy array of numbers"), path.open("rb") as file:
            is_short = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            (shape, is_fortran, dtype), offset = read_header(file), file.tell()
            n_bytes = file.seek(0, os.SEEK_END) - offset
        if dtype.kind not in "biuf" or len(shape) not in (1, 2) or min(shape) < 1:
            raise InputError(
                f"{path} holds {dtype} values of shape {shape}. "
                "Save real numbers of shape (rows, times)."
            )
        if n_bytes < math.prod(shape) * dtype.itemsize:
            raise InputError(f"{path} is truncated. Save or fetch it again.")
        # A single column lies on disk exactly as a single row does.
        self.n_chans, self.n_times = (1, shape[0]) if shape[1:] in ((), (1,)) else shape
        self.path, self._rows = path.absolute(), slice(None)
        self._layout: dict[str, Any] = {
            "dtype": dtype,
            "offset": offset,
            "shape": (self.n_chans, self.n_times),
            "order": "F" if is_fortran else "C",
        }

    def pick(self, rows: Sequence[int]) -> Signal:
        if not isinstance(rows, range) or rows.step < 0 or self._rows != slice(None):
            return super().pick(rows)
        picked = copy.copy(self)
        picked._rows, picked.n_chans = slice(rows.start, rows.stop, rows.step), len(rows)
        return picked

    def _read(self, start: int, stop: int) -> Floats:
        with self.path.open("rb", buffering=0) as file:
            if self._layout["order"] == "F" and self._rows == slice(None):  # mapping costs more
                block = np.empty((stop - start, self.n_chans), self._layout["dtype"])
                file.seek(self._layout["offset"] + start * self.n_chans * block.itemsize)
                if file.readinto(block.data) == block.nbytes:  # one read ends at 2 GB
                    return block.T.astype(np.float32, copy=False)
            mapped = np.memmap(file, mode="r", **self._layout)
            return np.array(mapped[self._rows, start:stop], dtype=np.float32)


class RawSignal(Signal):
    """The signal of an ``mne.io.Raw``. Channels marked bad read as zeros."""

    def __init__(self, raw: "mne.io.BaseRaw", rows: Sequence[int] | None = None) -> None:
        self.raw = raw
        self.rows = np.arange(len(raw.ch_names)) if rows is None else np.asarray(rows)
        self.n_chans, self.n_times = len(self.rows), int(raw.n_times)
        self._is_bad = np.isin(raw.ch_names, raw.info["bads"])[self.rows]

    def pick(self, rows: Sequence[int]) -> Signal:
        return RawSignal(self.raw, self.rows[list(rows)].tolist())

    def _read(self, start: int, stop: int) -> Floats:
        path = None if self.raw.preload else self.raw.filenames[0]
        with reading(path, "a recording") if path else nullcontext():
            data = self.raw.get_data(self.rows, start, stop)
        block: Floats = data.astype(np.float32)
        block[self._is_bad] = 0
        return block


class Derived(Signal):
    """A signal computed from another; by default, it has the same shape and samples."""

    def __init__(self, source: Signal) -> None:
        self.source = source
        self.n_chans, self.n_times = source.n_chans, source.n_times

    @property
    def block_length(self) -> int:
        return self.source.block_length

    def _read(self, start: int, stop: int) -> Floats:
        return self.source.read(start, stop)


class Finite(Derived):
    """``source``, refusing NaN and infinite samples as it is read."""

    def __init__(self, source: Signal, name: str, sfreq: float) -> None:
        super().__init__(source)
        self.name, self.sfreq = name, sfreq

    def pick(self, rows: Sequence[int]) -> Signal:
        return Finite(self.source.pick(rows), self.name, self.sfreq)

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        if not np.isfinite(block).all():
            seconds = (start + np.isfinite(block).all(axis=0).argmin()) / self.sfreq
            raise InputError(
                f"{self.name} has NaN or infinite values at {seconds:.2f} s. "
                "Interpolate them or cut them out."
            )
        return block


def check_not_flat(name: str, arrays: Iterable[NDArray[Any]]) -> None:
    """Refuse the recording ``name`` if ``arrays``, its gains or centred samples, are all zero."""
    if not any(array.any() for array in arrays):
        raise InputError(f"{name} is flat on every channel. Check the file, or leave it out.")


class _Cropped(Derived):
    def __init__(self, source: Signal, start: int, stop: int) -> None:
        super().__init__(source)
        self.start, self.n_times = start, stop - start

    def pick(self, rows: Sequence[int]) -> Signal:
        return self.source.pick(rows).crop(self.start, self.start + self.n_times)

    def _read(self, start: int, stop: int) -> Floats:
        return self.source.read(self.start + start, self.start + stop)


class _Picked(Derived):
    def __init__(self, source: Signal, rows: Sequence[int]) -> None:
        super().__init__(source)
        self.rows, self.n_chans = list(rows), len(rows)

    def _read(self, start: int, stop: int) -> Floats:
        return self.source.read(start, stop)[self.rows]
