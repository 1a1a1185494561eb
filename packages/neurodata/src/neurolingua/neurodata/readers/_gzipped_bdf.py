"""BioSemi files that are read without being unpacked, which MNE can do only into memory."""

import copy
import gzip
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.recordings.signals import Floats, Signal

CHUNK = 2**22  # compressed bytes between the places at which unpacking can resume


class GzippedBdf(Signal):
    """All channels of a ``.bdf.gz``, in the header's units.

    A gzip stream has no index, so opening unpacks it once and keeps the decompressor's state
    at intervals. Later reads resume from the nearest.

    Attributes
    ----------
    channels : tuple of str
        Those of the file, whichever are picked.
    sfreq : float
        Samples per second.
    status : array, shape (n_times,)
        The trigger inputs, which are the low 16 bits of the channel ``Status``.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "a gzipped BDF"):
            self._read_header()
            self._index()
        self._rows = list(range(self.n_chans))

    def pick(self, rows: Sequence[int]) -> Signal:
        picked = copy.copy(self)
        picked._rows, picked.n_chans = [self._rows[row] for row in rows], len(rows)
        return picked

    def _read_header(self) -> None:
        with gzip.open(self.path) as file:
            if not (general := file.read(256)).startswith(b"\xffBIOSEMI"):
                raise ValueError("it does not begin as BioSemi's files do. Fetch it again.")
            self.n_chans = int(general[252:])
            labels, _, _, *ranges, _, lengths = (
                np.frombuffer(file.read(width * self.n_chans), f"S{width}")
                for width in (16, 80, 8, 8, 8, 8, 8, 80, 8)
            )
        self.channels = tuple(label.decode().strip() for label in labels)
        if "Status" not in self.channels or len({*lengths}) > 1:
            raise ValueError("it needs a channel named Status, and one rate for all channels.")
        low, high, digital_low, digital_high = np.array(ranges).astype(float)[..., None]
        self._gain = (high - low) / (digital_high - digital_low)
        self._zero = low - digital_low * self._gain
        self._length = int(lengths[0])  # samples in a record
        self._header_bytes = 256 * (1 + self.n_chans)
        self._record_bytes = 3 * self.n_chans * self._length
        self.sfreq = self._length / float(general[244:252])
        if not (0 < self.sfreq < np.inf and np.abs([low, high, self._zero]).max() < 1e9):
            raise ValueError("its header has an impossible rate or range. Fetch it again.")

    def _index(self) -> None:
        stream = zlib.decompressobj(wbits=31)
        self._states, self._offsets = [], [0]
        status, pending = [], b""
        with self.path.open("rb") as file:
            while chunk := file.read(CHUNK):
                self._states.append(stream.copy())
                data = stream.decompress(chunk)
                pending += data[max(0, self._header_bytes - self._offsets[-1]) :]
                self._offsets.append(self._offsets[-1] + len(data))
                n_whole = len(pending) - len(pending) % self._record_bytes
                codes = self._decode(pending[:n_whole], self.channels.index("Status"))
                status.append(codes.astype(np.uint16))
                pending = pending[n_whole:]
        if not stream.eof or stream.unused_data:
            raise ValueError("it is cut short, or is not one gzip stream. Fetch it again.")
        self.status = np.concatenate(status)
        self.n_times = len(self.status)

    def _decode(self, records: bytes | memoryview, row: int) -> NDArray[np.int32]:
        """Return one channel's 24-bit little-endian samples."""
        octets = np.frombuffer(records, np.uint8).reshape(-1, len(self.channels), self._length, 3)
        padded = np.zeros((len(octets), self._length, 4), np.uint8)
        padded[..., 1:] = octets[:, row]
        return padded.view("<i4").ravel() >> 8

    def _read(self, start: int, stop: int) -> Floats:
        first, last = start // self._length, -(-stop // self._length)
        begin, end = (self._header_bytes + self._record_bytes * n for n in (first, last))
        at, until = (bisect_right(self._offsets[:-1], offset) for offset in (begin, end))
        with reading(self.path, "a gzipped BDF"), self.path.open("rb") as file:
            file.seek((at - 1) * CHUNK)
            stream, offset = self._states[at - 1].copy(), self._offsets[at - 1]
            data = stream.decompress(file.read((until - at + 1) * CHUNK), end - offset)
        records = memoryview(data)[begin - offset : end - offset]
        block = np.empty((self.n_chans, stop - start), np.float32)
        for place, row in enumerate(self._rows):
            digits = self._decode(records, row)[start % self._length :][: stop - start]
            block[place] = digits * self._gain[row] + self._zero[row]
        return block
