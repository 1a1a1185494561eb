"""Scoring the forward model on test data: r per channel, and what each group of predictors adds."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import fft, special

from neurolingua.common.evaluation.evidence import MIN_UNITS, SPREAD_OVER_FOLDS
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.linear.forward import Array, spans
from neurolingua.common.statistics import (
    N_DRAWS,
    Doubles,
    p_value,
    subject_weights,
    t_interval,
)
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus
from neurolingua.shine.evaluation.forward import ForwardModel, Heard

logger = logging.getLogger(__name__)

_N_STRETCHES = 5
_R, _GAIN, _KEYS = "test/trf_r", "test/trf_gain", ["subject", "channel"]
_LONGEST = 120  # s; a longer trial is scored in equal pieces, which bounds memory


class TrialScores(NamedTuple):
    """How well one test segment's signal is predicted.

    Attributes
    ----------
    channels : array, shape (n_models, n_chans)
        Pearson r of the full model, and of any without a group. NaN where a channel is bad.
    stretches : array, shape (n_models, n_stretches)
        Each stretch of time's part in the mean over channels, which is their mean.
    shifted : array, shape (N_DRAWS,)
        The full model's mean r with its prediction shifted circularly, by ever larger steps.
    noise : array, shape (n_chans,)
        The variance of each channel's r over those shifts.
    """

    channels: Doubles
    stretches: Doubles
    shifted: Doubles
    noise: Doubles


@dataclass(frozen=True)
class Responses:
    """A forward model, and its scores of the test ``segments``."""

    model: ForwardModel
    trials: Sequence[TrialScores]
    segments: Sequence[Segment]
    is_headline: Sequence[bool]

    @classmethod
    def measure(
        cls, model: ForwardModel, test: Sequence[Heard], is_headline: Sequence[bool]
    ) -> "Responses | None":
        """Score the model, if the ``test`` data has its predictors."""
        segments = [heard.segment for heard in test]
        if not all(model.predictors.are_in(segment.recording) for segment in segments):
            logger.info("The data lacks some predictors, so response functions are not scored.")
            return None
        weights = lru_cache(1)(model.weights_of)
        trials = [_score(model, weights(heard.segment.subject), heard) for heard in test]
        return cls(model, trials, segments, is_headline)


def _score(model: ForwardModel, weights: Floats, heard: Heard) -> TrialScores:
    segment, is_good = heard.segment, heard.is_good & np.isfinite(weights[0, 0])
    mean = is_good / max(1, is_good.sum())
    pieces = spans(segment.n_times, 1, math.ceil(segment.duration / _LONGEST))
    channels, shifted, courses = np.zeros(weights.shape[::2]), np.zeros((len(mean), N_DRAWS)), []
    for span in pieces:
        signal = _standard(heard.signal.read(span.start, span.stop))
        outputs, n_times = _standard(model.predict(weights, segment, span)), signal.shape[1]
        channels += (products := outputs * signal).mean(axis=2) / len(pieces)
        courses.append(mean.astype(np.float32) @ products)
        circular = fft.irfft(fft.rfft(outputs[0]) * fft.rfft(signal).conj(), n_times) / n_times
        steps = np.rint(np.arange(1, 1 + N_DRAWS) * n_times / (1 + N_DRAWS)).astype(int) % n_times
        shifted += circular[:, steps] / len(pieces)
    parts = np.array_split(np.hstack(courses), _N_STRETCHES, axis=1)
    stretches = np.stack([part.mean(axis=1) for part in parts], axis=1, dtype=float)
    stretches += (channels @ mean - stretches.mean(axis=1))[:, None]
    gaps = np.where(is_good, 0, np.nan)
    return TrialScores(channels + gaps, stretches, mean @ shifted, shifted.var(axis=1) + gaps)


def _standard(series: Array) -> Array:
    """Standardise in place and in single precision, which `standardise` would copy to double."""
    series -= series.mean(axis=-1, keepdims=True)
    deviations = np.sqrt(np.vecdot(series, series) / series.shape[-1])[..., None]
    return np.divide(series, np.where(deviations > 0, deviations, np.inf), out=series)


class ResponseScores:
    """The forward models' scores over all ``folds``."""

    def __init__(self, folds: Sequence[Responses]) -> None:
        self.trials = [trial for fold in folds for trial in fold.trials]
        self._channels = folds[0].segments[0].recording.row_names
        self._subjects = np.array([s.subject for fold in folds for s in fold.segments])
        keys = [(at, n) for at, fold in enumerate(folds) for n in group_by_stimulus(fold.segments)]
        self._stimuli = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        self._counted, self._n_folds = np.hstack([f.is_headline for f in folds]), len(folds)
        self._weights = subject_weights(self._subjects[self._counted])
        # A group that was constant in some fold's training data is missing from its models.
        groups = [[*dict.fromkeys(f.model.predictors.groups)] for f in folds for _ in f.trials]
        self._without = {
            group: [1 + own.index(group) if group in own and own[1:] else 0 for own in groups]
            for group in max(groups, key=len)
            if any(own[1:] for own in groups)
        }
        self._r = np.array([trial.stretches[0] for trial in self.trials])
        self._gains = {g: self._gain(g, "stretches") for g in self._without}

    def _gain(self, group: str, of: str) -> Doubles:
        scores = (getattr(trial, of) for trial in self.trials)
        return np.array([r[0] - r[at] for r, at in zip(scores, self._without[group], strict=True)])

    def _estimate(self, values: Doubles) -> dict[str, float]:
        """Return the mean of ``(n_trials, n_stretches)``, its interval, and p for a mean of 0."""
        subjects, stimuli = pd.factorize(self._subjects)[0][:, None], self._stimuli[:, None]
        for labels in subjects, stimuli, stimuli * _N_STRETCHES + np.arange(_N_STRETCHES):
            units = np.broadcast_to(labels, values.shape)[self._counted].ravel()
            if (n_units := len(np.unique(units))) >= MIN_UNITS:
                break
        mean = t_interval(values[self._counted].ravel(), units, self._weights.repeat(_N_STRETCHES))
        error = (mean.high - mean.value) / special.stdtrit(n_units - 1, 0.975)
        p = special.stdtr(n_units - 1, -mean.value / error) if error else 1
        return {"": mean.value, "_low": mean.low, "_high": mean.high, "_p": float(p)}

    def overall(self) -> dict[str, float]:
        """Return the mean r over channels, by the suffix of its key, with its null."""
        # Listeners of one stimulus are not independent evidence, so they share their draws.
        orders = np.tile(np.arange(N_DRAWS), (self._stimuli.max() + 1, 1))
        orders = np.random.default_rng(0).permuted(orders, axis=1)[self._stimuli]
        shifted = np.take_along_axis(np.array([t.shifted for t in self.trials]), orders, axis=1)
        draws, r = self._weights @ shifted[self._counted], self._estimate(self._r)
        spread = SPREAD_OVER_FOLDS if self._n_folds > 1 else 1
        return r | {"_null": float(draws.mean()), "_p": p_value(r[""], spread * draws)}

    def gains(self) -> dict[str, dict[str, float]]:
        """Return what each group adds to the others, by the suffix of its key."""
        return {group: self._estimate(values) for group, values in self._gains.items()}

    def extend(self, findings: Findings) -> Findings:
        """Add these scores to those of the decoder, which has the same test items."""
        metrics = {f"{_R}{suffix}": value for suffix, value in self.overall().items()}
        labels = findings.evidence[0].items.loc[:, :"is_headline"]
        null = [trial.shifted.mean() for trial in self.trials]
        tables = [labels.assign(score=_R, model=self._r.mean(axis=1), null=null)]
        for group, gain in self.gains().items():
            metrics |= {f"{_GAIN}{suffix}/{group}": value for suffix, value in gain.items()}
            each = self._gains[group].mean(axis=1)
            tables.append(labels.assign(score=f"{_GAIN}/{group}", model=each, null=0.0))
        rows = [*findings.extra_scores, *tables]
        return replace(findings, extras={**findings.extras, **metrics}, extra_scores=rows)

    def channels(self) -> pd.DataFrame:
        """Return a row per subject and channel: r, its limit of chance, and each group's gain."""
        columns: dict[str, ArrayLike] = {
            "r": [trial.channels[0] for trial in self.trials],
            "chance": [trial.noise for trial in self.trials],
            **{f"gain_{group}": self._gain(group, "channels") for group in self._without},
        }
        index = pd.MultiIndex.from_product([self._subjects, self._channels], names=_KEYS)
        each = pd.DataFrame({k: np.ravel(v) for k, v in columns.items()}, index).groupby(
            _KEYS, sort=False
        )
        table = each.mean()
        table["chance"] = special.ndtri(0.975) * np.sqrt(table["chance"] / each["r"].count())
        return table.reset_index()
