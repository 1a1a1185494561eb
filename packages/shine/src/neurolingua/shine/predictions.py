"""Test predictions with their targets: what every score in a run is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.signals import Floats

_LABELS = ("recording", "subject", "is_new", "is_headline")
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
    prediction, target : array
        SHINE's output, and the standardised features.
    ridge : dict of str to array
        The output of each kind of ridge; ``"best"`` is the kind that validated best.
    """

    recording: str
    subject: str
    is_new: bool
    is_headline: bool
    prediction: Floats
    target: Floats
    ridge: dict[str, Floats]


@dataclass(frozen=True)
class Predictions:
    """The trials of one model, their rate in Hz, and the kind of ridge that validated best."""

    trials: Sequence[Trial]
    sfreq: float
    best_ridge: str
    simulated: bool

    def save(self, path: Path) -> None:
        """Write a ``.npz`` file, with the trials joined in time and ``n_times`` to part them."""
        trials = self.trials
        arrays = {name: np.array([getattr(trial, name) for trial in trials]) for name in _LABELS}
        arrays |= {name: np.hstack([getattr(trial, name) for trial in trials]) for name in _SERIES}
        for kind in trials[0].ridge.keys() - {"best"}:
            arrays[f"ridge_{kind}"] = np.hstack([trial.ridge[kind] for trial in trials])
        arrays["n_times"] = np.array([trial.target.shape[1] for trial in trials])
        arrays |= {n: np.array(getattr(self, n)) for n in ("sfreq", "best_ridge", "simulated")}
        np.savez(path, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        """Read what `save` wrote."""
        with reading(path, "predictions"), np.load(path) as file:
            saved = dict(file)
        best = str(saved["best_ridge"])
        ridge = {k.removeprefix("ridge_"): v for k, v in saved.items() if k.startswith("ridge_")}
        ridge["best"] = ridge[best]
        trials = []
        for index, stop in enumerate(saved["n_times"].cumsum()):
            times = slice(stop - saved["n_times"][index], stop)
            labels = {name: saved[name][index].item() for name in _LABELS}
            series = {name: saved[name][:, times] for name in _SERIES}
            trials.append(
                Trial(**labels, **series, ridge={k: v[:, times] for k, v in ridge.items()})
            )
        return cls(trials, float(saved["sfreq"]), best, bool(saved["simulated"]))
