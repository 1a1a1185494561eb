"""The linear baseline: ridge decoders, pooled and per subject, tuned on validation data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path

import numpy as np

from neurolingua.common.linear.memory import remembered
from neurolingua.common.linear.ridge import PENALTIES, Moments, Ridge
from neurolingua.common.linear.spectra import apply_filters
from neurolingua.common.linear.toeplitz import EXACT
from neurolingua.common.statistics import Doubles, standardise
from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.io.console import track
from neurolingua.neurodata.io.threads import groups_in_threads, in_threads
from neurolingua.neurodata.recordings.signals import Signal

Pairs = Sequence[tuple[Signal, Signal]]

MAX_LAG = 0.5  # s by which the signal may follow the target
KINDS = {
    "pooled": "one model for all subjects",
    "subject": "a model per subject",
    "blended": "a model per subject, blended with the one for all",
}
_OWN_SHARES = {"subject": 1.0, "blended": 0.5}
_MANY, _SHORT = 16, 2**14  # segments of a subject, and samples; such are measured faster together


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
        subjects, own = sorted(train), [*_measure(train, n_lags).values()]
        everyone = Moments.mix(own)
        pooled = everyone.solve(tolerance=tolerance)
        pooled_scores = score(dict.fromkeys(val, pooled), val)
        (fallback,), penalty, pooled_r = _choose([pooled], list(pooled_scores.values()))
        decoders = {"pooled": [fallback] * (1 + len(subjects))}
        val_r, penalties = {"pooled": pooled_r}, {"pooled": penalty}
        # Decoders per subject need several subjects, each with validation data.
        if len(subjects) > 1 and (validated := [s for s in subjects if s in val]):
            for kind, share in _OWN_SHARES.items():
                paths = _solve_each(own, everyone, share, lambda m: m.solve(tolerance=tolerance))
                scores = score({s: paths[subjects.index(s)] for s in validated}, val)
                each = list((pooled_scores | scores).values())
                chosen, penalties[kind], val_r[kind] = _choose(paths, each)
                decoders[kind] = [fallback, *chosen]
        return cls(subjects, decoders, max(val_r, key=val_r.__getitem__), penalties, own)

    def refit(self, more: Mapping[str, Pairs]) -> "RidgeBaseline":
        """Add pairs to the fit, at the chosen penalties. New subjects join the pooled decoder."""
        n_lags = len(self.decoders["pooled"][0].weights)
        own = dict(zip(self.subjects, self.moments, strict=True))
        for subject, added in _measure(more, n_lags).items():
            own[subject] = Moments.mix([own[subject], added]) if subject in own else added
        everyone = Moments.mix(list(own.values()))
        fallback = _solve(everyone, self.penalties["pooled"])
        decoders = {"pooled": [fallback] * (1 + len(self.subjects))}
        for kind in list(self.decoders)[1:]:
            solve = partial(_solve, penalties=self.penalties[kind])
            each = _solve_each([own[s] for s in self.subjects], everyone, _OWN_SHARES[kind], solve)
            decoders[kind] = [fallback, *each]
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


def score(paths: Mapping[str, Ridge], pairs: Mapping[str, Pairs]) -> dict[str, Doubles]:
    """Return each subject's mean r with a path of many penalties, ``(n_penalties, n_targets)``."""

    def correlate(subject: str, pair: tuple[Signal, Signal]) -> Doubles:
        (signal, target), weights = pair, paths[subject].weights.T.astype(np.float32)
        # Single precision will do to choose a penalty, and the bias does not change r.
        outputs = apply_filters(np.concatenate([0 * weights, weights], axis=2), signal)
        outputs = outputs.reshape(-1, target.n_chans, signal.n_times)
        heard = standardise(target.read()) / signal.n_times
        return np.array([np.vecdot(standardise(output), heard) for output in outputs])

    scores = groups_in_threads(correlate, {subject: pairs[subject] for subject in paths})
    return {subject: np.mean([*own], axis=0) for subject, own in scores}


def _measure(pairs: Mapping[str, Pairs], n_lags: int) -> dict[str, Moments]:
    def group(own: Pairs) -> list[Pairs]:
        is_together = len(own) > _MANY and np.mean([s.n_times for s, _ in own]) < _SHORT
        return [own] if is_together else [[pair] for pair in own]

    groups = {subject: group(own) for subject, own in pairs.items()}
    parts = groups_in_threads(lambda _, g: remembered(Moments.measure, g, n_lags), groups)
    return {subject: reduce(lambda a, b: Moments.mix([a, b]), own) for subject, own in parts}


def _solve_each(
    own: Sequence[Moments], everyone: Moments, share: float, solve: Callable[[Moments], Ridge]
) -> list[Ridge]:
    """Solve each subject's moments, of which all but ``share`` is everyone's."""
    solved = in_threads(lambda m: solve(Moments.mix([m, everyone], [share, 1 - share])), own)
    return [next(solved) for _ in track(own, "Ridge")]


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
