"""Scoring the forward model on test data: r per channel, and what each group of predictors adds."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, special

from neurolingua.common.evaluation.evidence import MIN_UNITS, SPREAD_OVER_FOLDS
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.linear.forward import spans
from neurolingua.common.statistics import (
    N_DRAWS,
    Doubles,
    p_value,
    standardise,
    subject_weights,
    t_interval,
)
from neurolingua.neurodata.io.threads import in_threads
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus
from neurolingua.shine.evaluation.forward import ForwardModel, good_channels

logger = logging.getLogger(__name__)

_N_STRETCHES = 5
_R, _GAIN, _KEYS = "test/trf_r", "test/trf_gain", ["subject", "channel"]
_LONGEST = 120  # s; a longer trial is scored in equal pieces, which bounds memory


class TrialScores(NamedTuple):
    """How well one test segment's signal is predicted.

    Attributes
    ----------
    channels : DataFrame
        A row per channel, NaN if it is bad: ``r``, its variance by ``chance``, and ``gain_GROUP``.
    stretches : DataFrame
        A row per stretch of time: its part in the mean over channels of ``r`` and each gain.
    shifted : array, shape (N_DRAWS,)
        The mean r with the prediction shifted circularly, by ever larger steps.
    """

    channels: pd.DataFrame
    stretches: pd.DataFrame
    shifted: Doubles


class Responses(NamedTuple):
    """A forward model, and its scores of the test ``segments``, whose ``stimuli`` are numbered."""

    model: ForwardModel
    trials: Sequence[TrialScores]
    segments: Sequence[Segment]
    stimuli: Sequence[int]
    is_headline: Sequence[bool]

    @classmethod
    def measure(
        cls, model: ForwardModel, test: list[Segment], scaling: Preprocessing, counted: list[bool]
    ) -> "Responses | None":
        """Score the model, if ``test`` has its predictors. The headline is of those ``counted``."""
        if not all(model.predictors.are_in(segment.recording) for segment in test):
            logger.info("The data lacks some predictors, so response functions are not scored.")
            return None
        weights = lru_cache(1)(model.weights_of)
        trials = in_threads(lambda s: _score(model, weights(s.subject), s, scaling), test)
        return cls(model, [*trials], test, group_by_stimulus(test), counted)


def _score(
    model: ForwardModel, weights: Floats, segment: Segment, scaling: Preprocessing
) -> TrialScores:
    scaled = scaling.scale(segment.signal)
    is_good = good_channels(segment.recording, scaled) & np.isfinite(weights[0, 0])
    mean = is_good / max(1, is_good.sum())
    pieces = spans(segment.n_times, 1, math.ceil(segment.duration / _LONGEST))
    channels, shifted, courses = np.zeros(weights.shape[::2]), np.zeros((len(mean), N_DRAWS)), []
    for span in pieces:
        signal = standardise(scaled.read(span.start, span.stop))
        outputs, n_times = standardise(model.predict(weights, segment, span)), signal.shape[1]
        circular = fft.irfft(fft.rfft(outputs[0]) * fft.rfft(signal).conj(), n_times) / n_times
        steps = np.rint(np.arange(1, 1 + N_DRAWS) * n_times / (1 + N_DRAWS)).astype(int) % n_times
        shifted += circular[:, steps] / len(pieces)
        outputs[1:] = outputs[0] - outputs[1:]  # what each group adds
        channels += (products := outputs * signal).mean(axis=2) / len(pieces)
        courses.append(mean @ products)
    parts = np.array_split(np.hstack(courses), _N_STRETCHES, axis=1)
    stretches = np.array([part.mean(axis=1) for part in parts])
    stretches += channels @ mean - stretches.mean(axis=0)
    names = ["r", *(f"gain_{g}" for g in dict.fromkeys(model.predictors.groups))][: len(weights)]
    table = pd.DataFrame(channels.T, columns=names)
    table.insert(1, "chance", shifted.var(axis=1))
    table.loc[~is_good] = np.nan
    return TrialScores(table, pd.DataFrame(stretches, columns=names), mean @ shifted)


class ResponseScores:
    """The forward models' scores over all ``folds``."""

    def __init__(self, folds: Sequence[Responses]) -> None:
        self.trials = [trial for fold in folds for trial in fold.trials]
        self._channels = folds[0].segments[0].recording.row_names
        self._subjects = np.array([s.subject for fold in folds for s in fold.segments])
        keys = [(at, stimulus) for at, fold in enumerate(folds) for stimulus in fold.stimuli]
        self._stimuli = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        self._counted, self._n_folds = np.hstack([f.is_headline for f in folds]), len(folds)
        self._weights = subject_weights(self._subjects[self._counted])
        # A group that was constant in some fold's training data adds nothing there.
        table = pd.concat([trial.stretches for trial in self.trials]).fillna(0)
        self._r, *gains = table.to_numpy().T.reshape(table.shape[1], -1, _N_STRETCHES)
        self._gains = dict(zip(table.columns[1:].str.removeprefix("gain_"), gains, strict=True))
        self.gains = {group: self._estimate(values) for group, values in self._gains.items()}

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

    def extend(self, findings: Findings) -> Findings:
        """Add these scores to those of the decoder, which has the same test items."""
        metrics = {f"{_R}{suffix}": value for suffix, value in self.overall().items()}
        labels = findings.evidence[0].items.loc[:, :"is_headline"]
        null = [trial.shifted.mean() for trial in self.trials]
        tables = [labels.assign(score=_R, model=self._r.mean(axis=1), null=null)]
        for group, gain in self.gains.items():
            metrics |= {f"{_GAIN}{suffix}/{group}": value for suffix, value in gain.items()}
            each = self._gains[group].mean(axis=1)
            tables.append(labels.assign(score=f"{_GAIN}/{group}", model=each, null=0.0))
        rows = [*findings.extra_scores, *tables]
        return replace(findings, extras={**findings.extras, **metrics}, extra_scores=rows)

    def channels(self) -> pd.DataFrame:
        """Return a row per subject and channel: r, its limit of chance, and each group's gain."""
        index = pd.MultiIndex.from_product([self._subjects, self._channels], names=_KEYS)
        rows = pd.concat([trial.channels for trial in self.trials]).set_index(index)
        each = rows.groupby(_KEYS, sort=False)
        table = each.mean()
        table["chance"] = special.ndtri(0.975) * np.sqrt(table["chance"] / each["r"].count())
        return table.reset_index()
