"""The envelopes that a model was trained and selected on, kept to check later tests for leaks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.recording import Recording, Segment
from neurolingua.neurodata.signals import ArraySignal
from neurolingua.neurodata.stimuli import read_envelope


def save_stimuli(path: Path, segments: Sequence[Segment]) -> None:
    """Write each distinct envelope of ``segments`` once, to a ``.npz`` file."""
    distinct: dict[bytes, str] = {}
    for segment in segments:
        if (envelope := read_envelope(segment)) is not None:
            distinct.setdefault(envelope.tobytes(), str(segment))
    np.savez_compressed(
        path,
        sfreq=segments[0].recording.sfreq,
        names=np.array(list(distinct.values()), dtype=str),
        lengths=[len(envelope) // np.float32().itemsize for envelope in distinct],
        envelopes=np.frombuffer(b"".join(distinct), np.float32),
    )


def load_stimuli(path: Path) -> list[Segment]:
    """Read them back as segments, whose signal is the envelope too."""
    with reading(path, "a run's stimuli"), np.load(path) as saved:
        envelopes = np.split(saved["envelopes"][None], saved["lengths"].cumsum(dtype=int), axis=1)
        sfreq = float(saved["sfreq"])
        named = zip(saved["names"].tolist(), map(ArraySignal, envelopes[:-1]), strict=True)
        return [Recording(name, row, sfreq, stimulus=row).whole() for name, row in named]
