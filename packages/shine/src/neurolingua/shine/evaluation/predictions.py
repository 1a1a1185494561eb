"""Test predictions with their targets: what every score in a run is computed from.

In ``predictions.npz``, ``prediction``, ``target`` and ``ridge_*`` are ``(n_targets, n_times)``,
with the test segments joined in time, and ``kinds`` names their rows. ``n_times``, ``recording``
and ``subject`` have an entry per segment. ``cues`` has the four rows that match a sound.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.data.targets import Kind
from neurolingua.shine.evaluation.patterns import Patterns
from neurolingua.shine.evaluation.responses import Responses

_LABELS = ("recording", "subject", "is_new", "is_headline", "is_trained")
_SERIES = ("prediction", "target", "cues")


@dataclass(frozen=True)
class PredictedTrial:
    """One test segment. Its arrays are ``(n_outputs, n_times)``, envelope first.

    Attributes
    ----------
    recording, subject : str
        The segment's name, and its listener.
    is_new : bool
        Whether the subject is absent from training.
    is_headline : bool
        Whether it counts for the headline; where subjects are held out, only they do.
    is_trained : bool
        Whether the stimulus is in training or validation, which only a published split allows.
    prediction, target : array
        SHINE's output, and the standardised features. In a speech row, speech is above 0.5.
    cues : array, shape (4, n_times)
        The cues that SHINE decoded, for `cues.match`.
    ridge : dict of str to array
        The output of each kind of ridge; ``"best"`` is the kind that validated best.
    place, start : int
        The index of its recording in ``design``, and its first sample in that recording.
    fold : int
    competitor : array, shape (1, n_times), or None
        The ignored talker's envelope, standardised.
    """

    recording: str
    subject: str
    is_new: bool
    is_headline: bool
    is_trained: bool
    prediction: Floats
    target: Floats
    cues: Floats
    ridge: dict[str, Floats]
    place: int
    start: int
    fold: int = 0
    competitor: Floats | None = None

    @property
    def stop(self) -> int:
        """The end of the segment in its recording, in samples."""
        return self.start + self.target.shape[1]

    @property
    def outputs(self) -> Floats:
        """The outputs of the model and of the best ridge, ``(2, n_outputs, n_times)``."""
        return np.stack([self.prediction, self.ridge["best"]])


@dataclass(frozen=True)
class Predictions:
    """One model's predictions for the test part.

    Attributes
    ----------
    trials : sequence of PredictedTrial
    sfreq : float
        Their rate, in Hz.
    kinds : tuple of str
        The kinds of target in their rows.
    best_ridge : str
        The kind of ridge that validated best.
    simulated : bool
    patterns : Patterns
    design : sequence of Recording
        All recordings, tested or not, in the source's order.
    responses : Responses or None
        The forward model's scores, if the run has one.
    """

    trials: Sequence[PredictedTrial]
    sfreq: float
    kinds: tuple[Kind, ...]
    best_ridge: str
    simulated: bool
    patterns: Patterns
    design: Sequence[Recording]
    responses: Responses | None = None

    def save(self, path: Path) -> None:
        """Write a ``.npz`` file: the trials joined in time, and their lengths in ``n_times``."""
        trials = self.trials
        arrays = {name: np.array([getattr(trial, name) for trial in trials]) for name in _LABELS}
        arrays |= {name: np.hstack([getattr(trial, name) for trial in trials]) for name in _SERIES}
        for kind in trials[0].ridge.keys() - {"best"}:
            arrays[f"ridge_{kind}"] = np.hstack([trial.ridge[kind] for trial in trials])
        if any(trial.competitor is not None for trial in trials):
            arrays["competitor"] = np.hstack(
                [np.nan * t.target[:1] if t.competitor is None else t.competitor for t in trials]
            )
        arrays["n_times"] = np.array([trial.target.shape[1] for trial in trials])
        for name in ("sfreq", "kinds", "best_ridge", "simulated"):
            arrays[name] = np.array(getattr(self, name))
        arrays |= {f"pattern_{name}": array for name, array in asdict(self.patterns).items()}
        np.savez(path, allow_pickle=False, **arrays)


def responses_of(folds: Collection[Predictions]) -> list[Responses]:
    """Return each fold's forward model with its scores, or none unless all have one."""
    found = [fold.responses for fold in folds if fold.responses]
    return found if len(found) == len(folds) else []
