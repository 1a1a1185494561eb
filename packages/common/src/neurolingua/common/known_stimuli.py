"""The envelopes that a model was trained and selected on, kept to check later tests for leaks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.recording import Recording, Segment
from neurolingua.neurodata.signals import ArraySignal
from neurolingua.neurodata.splits import Split
from neurolingua.neurodata.stimuli import read_envelope


@dataclass(frozen=True)
class KnownStimuli:
    """The stimuli as segments, and whether they are spans of those that the model was tested on."""

    segments: list[Segment]
    are_spans: bool

    @staticmethod
    def save(path: Path, split: Split) -> None:
        """Write each distinct envelope of training and validation once, to a ``.npz`` file."""
        distinct: dict[bytes, str] = {}
        for segment in split.train + split.val:
            if (envelope := read_envelope(segment)) is not None:
                distinct.setdefault(envelope.tobytes(), str(segment))
        np.savez_compressed(
            path,
            sfreq=split.train[0].recording.sfreq,
            are_spans=split.holds_out_span,
            names=np.array(list(distinct.values()), dtype=str),
            lengths=[len(envelope) // np.float32().itemsize for envelope in distinct],
            envelopes=np.frombuffer(b"".join(distinct), np.float32),
        )

    @classmethod
    def load(cls, path: Path) -> "KnownStimuli":
        """Read them back, as segments whose signal is the envelope too."""
        with reading(path, "a run's stimuli"), np.load(path) as saved:
            rows = np.split(saved["envelopes"][None], saved["lengths"].cumsum(dtype=int), axis=1)
            named = zip(saved["names"].tolist(), map(ArraySignal, rows[:-1]), strict=True)
            sfreq = float(saved["sfreq"])
            segments = [Recording(name, row, sfreq, stimulus=row).whole() for name, row in named]
            return cls(segments, bool(saved["are_spans"]))
