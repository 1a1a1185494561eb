"""The stimuli and signal that a model was trained and selected on, kept to check for leaks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.common.storage.configs import read_config
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.recordings.recording import Recording, Segment
from neurolingua.neurodata.recordings.signals import ArraySignal
from neurolingua.neurodata.splitting.signal_fingerprints import Fingerprints
from neurolingua.neurodata.splitting.splits import Split
from neurolingua.neurodata.splitting.stimuli import labels, read_envelope


@dataclass(frozen=True)
class KnownStimuli:
    """The stimuli and the signal of a model's training and validation data.

    Attributes
    ----------
    segments : list of Segment
        The stimuli.
    are_spans : bool
        Whether they are spans of the stimuli that the model was tested on.
    signal : Fingerprints or None
        Of the signal. Runs of formats 1 and 2 have none.
    settings : dict or None
        For such a run, its data settings, by which its signal may be read again.
    """

    segments: list[Segment]
    are_spans: bool
    signal: Fingerprints | None = None
    settings: dict[str, Any] | None = None

    @staticmethod
    def save(path: Path, split: Split, earlier: "KnownStimuli | None" = None) -> None:
        """Write each distinct envelope or label of training and validation once, to a ``.npz``.

        A fine-tuned model also knows the ``earlier`` stimuli of the model that it started from.
        """
        distinct: dict[tuple[bytes, bytes], str] = {}
        named: set[str] = set()
        for segment in split.train + split.val + (earlier.segments if earlier else []):
            if (envelope := read_envelope(segment)) is None:
                named |= labels(segment)
            else:
                ignored = segment.competitor
                other = ignored.pick([0]).read() if ignored else np.full_like(envelope, np.nan)
                distinct.setdefault((envelope.tobytes(), other.tobytes()), str(segment))
        np.savez_compressed(
            path,
            sfreq=split.train[0].recording.sfreq,
            are_spans=split.holds_out_span,
            names=np.array(list(distinct.values()), dtype=str),
            labels=np.array(sorted(named), dtype=str),
            lengths=np.array([len(e) // np.float32().itemsize for e, _ in distinct], dtype=int),
            envelopes=np.frombuffer(b"".join(e for e, _ in distinct), np.float32),
            competitors=np.frombuffer(b"".join(e for _, e in distinct), np.float32),  # or NaN
            **(vars(split.fingerprints) if split.fingerprints else {}),
        )

    @classmethod
    def load(cls, path: Path) -> "KnownStimuli":
        """Read them back, as segments whose signal is the envelope too."""
        with reading(path, "a run's stimuli"), np.load(path) as saved:
            rows = np.split(saved["envelopes"][None], saved["lengths"].cumsum(dtype=int), axis=1)
            named = zip(saved["names"].tolist(), map(ArraySignal, rows[:-1]), strict=True)
            sfreq = float(saved["sfreq"])
            segments = [Recording(name, row, sfreq, stimulus=row).whole() for name, row in named]
            ignored = np.split(saved.get("competitors", np.empty(0)), saved["lengths"].cumsum())
            for at, row in enumerate(ignored):  # none before format 4
                if np.isfinite(row).any():
                    both = segments[at].recording.with_competitor(ArraySignal(row[None]))
                    segments[at] = both.whole()
            if texts := saved.get("labels", np.empty(0)).tolist():
                events = make_events((0.0, 0.0, text, "sentence") for text in texts)
                nothing = ArraySignal(np.zeros((1, 1)))
                segments.append(Recording("the run's data", nothing, sfreq, events=events).whole())
            are_spans, config = bool(saved["are_spans"]), RunFolder(path.parent).config
            if "marks" in saved:
                return cls(segments, are_spans, Fingerprints(saved["marks"], saved["spans"]))
        settings = read_config(config).get("data") if config.exists() else None
        return cls(segments, are_spans, None, settings)
