"""The stimuli that a model was trained and selected on, kept to check later tests for leaks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.events import make_events
from neurolingua.neurodata.recording import Recording, Segment
from neurolingua.neurodata.signals import ArraySignal
from neurolingua.neurodata.splits import Split
from neurolingua.neurodata.stimuli import labels, read_envelope


@dataclass(frozen=True)
class KnownStimuli:
    """The stimuli as segments, and whether they are spans of those that the model was tested on."""

    segments: list[Segment]
    are_spans: bool

    @staticmethod
    def save(path: Path, split: Split, earlier: "KnownStimuli | None" = None) -> None:
        """Write each distinct envelope or label of training and validation once, to a ``.npz``.

        A fine-tuned model also knows the ``earlier`` stimuli of the model that it started from.
        """
        distinct: dict[bytes, str] = {}
        named: set[str] = set()
        for segment in split.train + split.val + (earlier.segments if earlier else []):
            if (envelope := read_envelope(segment)) is None:
                named |= labels(segment)
            else:
                distinct.setdefault(envelope.tobytes(), str(segment))
        np.savez_compressed(
            path,
            sfreq=split.train[0].recording.sfreq,
            are_spans=split.holds_out_span,
            names=np.array(list(distinct.values()), dtype=str),
            labels=np.array(sorted(named), dtype=str),
            lengths=np.array([len(e) // np.float32().itemsize for e in distinct], dtype=int),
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
            if texts := saved.get("labels", np.empty(0)).tolist():
                events = make_events((0.0, 0.0, text, "sentence") for text in texts)
                nothing = ArraySignal(np.zeros((1, 1)))
                segments.append(Recording("the run's data", nothing, sfreq, events=events).whole())
            return cls(segments, bool(saved["are_spans"]))
