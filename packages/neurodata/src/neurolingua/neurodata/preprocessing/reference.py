"""Re-referencing EEG."""

from collections.abc import Sequence
from dataclasses import replace

from neurolingua.neurodata.channels import find_channels
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import Derived, Floats, Signal


def rereference(recording: Recording, reference: str) -> Recording:
    """Subtract from the good EEG channels their ``"average"``, or the mean of named ones."""
    n_chans = recording.signal.n_chans
    types = recording.channel_types or (recording.modality or "eeg",) * n_chans
    names = recording.channels or ("",) * n_chans
    rows = [
        r for r in range(n_chans) if types[r] == "eeg" and names[r] not in recording.bad_channels
    ]
    if not rows:
        return recording
    sources = rows if reference == "average" else find_channels(recording, reference.split(","))
    if not {*sources} <= {*rows}:
        raise InputError(
            f"{recording.name}: the reference {reference} is marked bad, or is not EEG."
        )
    return replace(recording, signal=_Rereferenced(recording.signal, rows, sources))


class _Rereferenced(Derived):
    def __init__(self, source: Signal, rows: Sequence[int], reference: Sequence[int]) -> None:
        super().__init__(source)
        self.rows, self.reference = list(rows), list(reference)

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        block[self.rows] -= block[self.reference].mean(axis=0)
        return block
