"""Re-referencing EEG."""

from dataclasses import replace

import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.channels import find_channels
from neurolingua.neurodata.recordings.corrected import Cleaned
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Derived, Floats, Signal


def rereference(recording: Recording, reference: str) -> Recording:
    """Subtract from the good EEG channels their ``"average"``, or the mean of named ones."""
    if not (found := reference_rows(recording, reference, _varies(recording))):
        return recording
    signal: Signal = _Rereferenced(recording.signal, *found)
    if isinstance(recording.signal, Cleaned):
        signal = Cleaned(signal, _Rereferenced(recording.signal.original, *found))
    return replace(recording, signal=signal)


def reference_rows(
    recording: Recording,
    reference: str,
    is_live: np.ndarray | bool = True,
    kinds: tuple[str, ...] = ("eeg",),
) -> tuple[list[int], list[int]] | None:
    """Return any good rows of these ``kinds``, and the rows whose mean is their reference."""
    is_bad = np.isin(recording.row_names, recording.bad_channels)
    is_good = np.isin(recording.row_types, kinds) & ~is_bad
    if not (rows := np.flatnonzero(is_good & is_live).tolist()):
        return None
    sources = rows if reference == "average" else find_channels(recording, reference.split(","))
    if not is_good[sources].all():
        raise InputError(
            f"{recording.name}: the reference {reference} is marked bad, or is not EEG."
        )
    return rows, sources


def _varies(recording: Recording) -> np.ndarray:
    """Return whether each channel changes in the first or the middle second; flat ones stay so."""
    signal, length = recording.signal, max(2, round(recording.sfreq))
    starts = 0, signal.n_times // 2
    probes = [signal.read(start, min(start + length, signal.n_times)) for start in starts]
    return np.ptp(np.hstack(probes), axis=1) > 0


class _Rereferenced(Derived):
    def __init__(self, source: Signal, rows: list[int], reference: list[int]) -> None:
        super().__init__(source)
        self.rows, self.reference = rows, reference

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        block[self.rows] -= block[self.reference].mean(axis=0)
        return block
