"""The linear baseline: ridge decoders, pooled and per subject, tuned on validation data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

import numpy as np

from neurolingua.common.linear.memory import remembered
from neurolingua.common.linear.ridge import PENALTIES, Moments, Ridge
from neurolingua.common.linear.toeplitz import EXACT
from neurolingua.common.statistics import Doubles, standardise
from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.io.console import track
from neurolingua.neurodata.recordings.signals import Signal

Pairs = Sequence[tuple[Signal, Signal]]

MAX_LAG = 0.5  # s by which the signal may follow the target
KINDS = {
    "pooled": "one model for all subjects",
    "subject": "a model per subject",
    "blended": "a model per subject, blended with the one for all",
}
_OWN_SHARES = {"subject": 1.0, "blended": 0.5}
_MAX_MEASURED_APART = 16  # segments of a subject; more are measured faster together


@dataclass(frozen=True)
class RidgeBaseline:
    """Three kinds of ridge decoder, and which of them validated best.

    Attributes
    ----------
    subjects : list of str
        The subjects in training. Anyone else gets the pooled decoder.
    decoders : mapping of str to list of Ridge
        Per kind, the pooled decoder and then the subjects' own. ``"blended"`` averages a
        subject's moments half and half with the pooled ones.
    best : str
        The kind whose first target scored highest on validation data.
    penalties : mapping of str to array, shape (n_targets,)
        What each kind chose.
    moments : list of Moments
        Of each subject's training data. Like the penalties, they serve `refit` and are not saved.
    """

    subjects: list[str]
    decoders: Mapping[str, list[Ridge]]
    best: str
    penalties: Mapping[str, Doubles] = field(default_factory=dict)
    moments: Sequence[Moments] = ()

    @classmethod
    def fit(
        cls,
        train: Mapping[str, Pairs],
        val: Mapping[str, Pairs],
        sfreq: float,
        tolerance: float = EXACT,
    ) -> "RidgeBaseline":
        """Fit (signal, target) pairs by subject, with a penalty per kind and target."""
        n_lags = math.ceil(MAX_LAG * sfreq) + 1
        subjects = sorted(train)
        own = [_measure(train[subject], n_lags) for subject in subjects]
        everyone = Moments.mix(own)
        pooled = everyone.solve(tolerance=tolerance)
        pooled_scores = {subject: score(pooled, pairs) for subject, pairs in val.items()}
        (fallback,), penalty, pooled_r = _choose([pooled], list(pooled_scores.values()))
        decoders = {"pooled": [fallback] * (1 + len(subjects))}
        val_r, penalties = {"pooled": pooled_r}, {"pooled": penalty}
        # Decoders per subject need several subjects, each with validation data.
        if len(subjects) > 1 and (validated := [s for s in subjects if s in val]):
            for kind, share in _OWN_SHARES.items():
                paths = [
                    Moments.mix([m, everyone], [share, 1 - share]).solve(tolerance=tolerance)
                    for m in track(own, "Ridge")
                ]
                scores = {s: score(paths[subjects.index(s)], val[s]) for s in validated}
                each = list((pooled_scores | scores).values())
                chosen, penalties[kind], val_r[kind] = _choose(paths, each)
                decoders[kind] = [fallback, *chosen]
        return cls(subjects, decoders, max(val_r, key=val_r.__getitem__), penalties, own)

    def refit(self, more: Mapping[str, Pairs]) -> "RidgeBaseline":
        """Add pairs to the fit, at the chosen penalties. New subjects join the pooled decoder."""
        n_lags = len(self.decoders["pooled"][0].weights)
        own = dict(zip(self.subjects, self.moments, strict=True))
        for subject in sorted(more):
            added = _measure(more[subject], n_lags)
            own[subject] = Moments.mix([own[subject], added]) if subject in own else added
        everyone = Moments.mix(list(own.values()))
        fallback = _solve(everyone, self.penalties["pooled"])
        decoders = {"pooled": [fallback] * (1 + len(self.subjects))}
        for kind in list(self.decoders)[1:]:
            shares = [_OWN_SHARES[kind], 1 - _OWN_SHARES[kind]]
            mixed = (Moments.mix([own[s], everyone], shares) for s in track(self.subjects, "Ridge"))
            decoders[kind] = [fallback, *(_solve(m, self.penalties[kind]) for m in mixed)]
        return replace(self, decoders=decoders)

    def predict(self, signal: Signal, subject: str) -> dict[str, Doubles]:
        """Return each kind's ``(n_targets, n_times)`` prediction."""
        index = 1 + self.subjects.index(subject) if subject in self.subjects else 0
        return {kind: ridges[index].predict(signal) for kind, ridges in self.decoders.items()}

    def save(self, path: Path) -> None:
        """Write the decoders as a ``.npz`` file."""
        np.savez_compressed(
            path,
            subjects=self.subjects,
            kinds=list(self.decoders),
            best=self.best,
            weights=[[ridge.weights for ridge in ridges] for ridges in self.decoders.values()],
            bias=[[ridge.bias for ridge in ridges] for ridges in self.decoders.values()],
        )

    @classmethod
    def load(cls, path: Path) -> "RidgeBaseline":
        """Read what `save` wrote."""
        with reading(path, "ridge decoders"), np.load(path) as saved:
            stored = zip(saved["kinds"].tolist(), saved["weights"], saved["bias"], strict=True)
            decoders = {kind: list(map(Ridge, weights, bias)) for kind, weights, bias in stored}
            return cls(saved["subjects"].tolist(), decoders, str(saved["best"]))


def score(path: Ridge, pairs: Pairs) -> Doubles:
    """Return mean Pearson r of a solution for many penalties, ``(n_penalties, n_targets)``."""
    scores = []
    for signal, target in pairs:
        predictions = standardise(path.predict(signal)).reshape(-1, target.n_chans, signal.n_times)
        scores.append((predictions * standardise(target.read())).mean(axis=-1))
    mean: Doubles = np.mean(scores, axis=0)
    return mean


def _measure(pairs: Pairs, n_lags: int) -> Moments:
    groups = [pairs] if len(pairs) > _MAX_MEASURED_APART else [[pair] for pair in pairs]
    parts = (remembered(Moments.measure, group, n_lags) for group in groups)
    return reduce(lambda a, b: Moments.mix([a, b]), parts)


def _solve(moments: Moments, penalties: Doubles) -> Ridge:
    """Solve for each target at its own penalty."""
    distinct, places = np.unique(penalties, return_inverse=True)
    return moments.solve(distinct.tolist()).select(places * len(places) + np.arange(len(places)))


def _choose(paths: Sequence[Ridge], scores: list[Doubles]) -> tuple[list[Ridge], Doubles, float]:
    """Keep each target's best penalty. Subjects share it, as one's validation data is short."""
    mean = np.mean(scores, axis=0)
    n_targets = mean.size // len(PENALTIES)
    columns = mean.argmax(axis=0) * n_targets + np.arange(n_targets)
    penalties = np.take(PENALTIES, mean.argmax(axis=0))
    return [path.select(columns) for path in paths], penalties, float(mean[:, 0].max())
