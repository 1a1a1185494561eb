"""A cleaned signal that keeps its original, which the leak checks read.

Cleaning may remove only part of a trigger channel. The rest could still be decoded, but the
checks would no longer recognise it.
"""

from collections.abc import Sequence
from dataclasses import replace

from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Derived, Floats, Signal


class Cleaned(Derived):
    """Reads as ``source``, which is ``original`` after cleaning."""

    def __init__(self, source: Signal, original: Signal) -> None:
        super().__init__(source)
        self.original = original

    def crop(self, start: int, stop: int) -> Signal:
        return Cleaned(self.source.crop(start, stop), self.original.crop(start, stop))

    def pick(self, rows: Sequence[int]) -> Signal:
        return Cleaned(self.source.pick(rows), self.original.pick(rows))

    def _read(self, start: int, stop: int) -> Floats:
        return self.source.read(start, stop)


def uncleaned(signal: Signal) -> Signal:
    """Return a preprocessed signal, or a crop or pick of one, as it was before cleaning."""
    return signal.original if isinstance(signal, Cleaned) else signal


def before_cleaning(recording: Recording) -> Recording:
    """Return a preprocessed recording with its `uncleaned` signal."""
    return replace(recording, signal=uncleaned(recording.signal))
