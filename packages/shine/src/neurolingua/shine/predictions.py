"""Test predictions with their targets: what every score in a run is computed from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.signals import Floats
from neurolingua.shine.patterns import Patterns
from neurolingua.shine.targets import Kind

_LABELS = ("recording", "subject", "is_new", "is_headline", "is_trained")
_SERIES = ("prediction", "target")


@dataclass(frozen=True)
class Trial:
    """One test segment. Its arrays are ``(n_outputs, n_times)``, envelope first.

    Attributes
    ----------
    recording, subject : str
        Which segment, and whose.
    is_new : bool
        Whether the subject is absent from training.
    is_headline : bool
        Whether it counts for the headline; where subjects are held out, only they do.
    is_trained : bool
        Whether the stimulus is in training or validation, which only a published split allows.
    prediction, target : array
        SHINE's output, and the standardised features. In a speech row, speech is above 0.5.
    ridge : dict of str to array
        The output of each kind of ridge; ``"best"`` is the kind that validated best.
    """

    recording: str
    subject: str
    is_new: bool
    is_headline: bool
    is_trained: bool
    prediction: Floats
    target: Floats
    ridge: dict[str, Floats]


@dataclass(frozen=True)
class Predictions:
    """The test of one model.

    Attributes
    ----------
    trials : sequence of Trial
    sfreq : float
        Their rate, in Hz.
    kinds : tuple of str
        What their rows hold.
    best_ridge : str
        The kind of ridge that validated best.
    simulated : bool
    patterns : Patterns or None
        Format 1 has none.
    """

    trials: Sequence[Trial]
    sfreq: float
    kinds: tuple[Kind, ...]
    best_ridge: str
    simulated: bool
    patterns: Patterns | None

    def save(self, path: Path) -> None:
        """Write a ``.npz`` file, with the trials joined in time and ``n_times`` to part them."""
        trials = self.trials
        arrays = {name: np.array([getattr(trial, name) for trial in trials]) for name in _LABELS}
        arrays |= {name: np.hstack([getattr(trial, name) for trial in trials]) for name in _SERIES}
        for kind in trials[0].ridge.keys() - {"best"}:
            arrays[f"ridge_{kind}"] = np.hstack([trial.ridge[kind] for trial in trials])
        arrays["n_times"] = np.array([trial.target.shape[1] for trial in trials])
        for name in ("sfreq", "kinds", "best_ridge", "simulated"):
            arrays[name] = np.array(getattr(self, name))
        if self.patterns:
            arrays |= {f"pattern_{name}": array for name, array in asdict(self.patterns).items()}
        np.savez(path, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        """Read what `save` wrote."""
        with reading(path, "predictions"), np.load(path) as file:
            saved = dict(file)
        # Format 1 leaves these unsaid.
        saved.setdefault("is_trained", np.zeros_like(saved["is_new"]))
        saved.setdefault("kinds", np.array(["envelope", "mel"][: len(saved["target"])]))
        best = str(saved["best_ridge"])
        ridge, pattern = (
            {key.removeprefix(prefix): v for key, v in saved.items() if key.startswith(prefix)}
            for prefix in ("ridge_", "pattern_")
        )
        ridge["best"] = ridge[best]
        trials = []
        for index, stop in enumerate(saved["n_times"].cumsum()):
            times = slice(stop - saved["n_times"][index], stop)
            labels = {name: saved[name][index].item() for name in _LABELS}
            series = {name: saved[name][:, times] for name in _SERIES}
            trials.append(
                Trial(**labels, **series, ridge={k: v[:, times] for k, v in ridge.items()})
            )
        kinds, patterns = tuple(saved["kinds"].tolist()), Patterns(**pattern) if pattern else None
        return cls(trials, float(saved["sfreq"]), kinds, best, bool(saved["simulated"]), patterns)
