"""Scoring two-talker trials: how often the decoder picks the attended talker.

Its nulls replace both talkers together, each in its own role. A decoder that only prefers the
kind of envelope that is attended, such as one voice's, then scores as well under them.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from neurolingua.common.evaluation.evidence import SIGNIFICANCE, Evidence, Null, Scores, weigh
from neurolingua.common.statistics import N_DRAWS, Doubles, Interval, subject_weights
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.decoding.attention import match_windows
from neurolingua.shine.decoding.cues import sound_cues
from neurolingua.shine.evaluation.nulls import SLOW_CHANGES, Nulls
from neurolingua.shine.evaluation.predictions import PredictedTrial

KEY = "test/attention_accuracy"
SECONDS = (1, 2, 5, 10, 20, 30, 60)

_N_SHIFTS = 8
_BLOCK = 5  # s; windows within it take the same decoy, as they are not independent


class Accuracy(NamedTuple):
    """The evidence at one window length, and the number of windows behind the headline."""

    seconds: int
    evidence: Evidence
    n_windows: int

    def metrics(self) -> dict[str, float]:
        """Return the limits of chance, and the controls under match-mismatch's kind of key."""
        e, length = self.evidence, f"{self.seconds}s"
        limits = {"": self.n_windows} | {
            f"/{noun}/{name}": n
            for noun, table in (("subject", e.subjects), ("condition", e.conditions))
            for name, n in table["n_windows"].items()
        }
        return {f"{e.key}_chance_limit{k}": chance_limit(n) for k, n in limits.items()} | {
            f"{KEY}_ridge/{length}": e.ridge.value,
            f"{KEY}_null/{length}": e.null.mean,
        }


def chance_limit(n_windows: int) -> float:
    """Return the accuracy that guessing exceeds with a probability of at most `SIGNIFICANCE`."""
    exceeding = special.bdtrc(np.arange(n_windows + 1), n_windows, 0.5)
    return int(np.argmax(exceeding <= SIGNIFICANCE)) / n_windows


def accuracies(
    trials: Sequence[PredictedTrial],
    items: pd.DataFrame,
    design: Sequence[Recording],
    with_decoys: bool = True,
) -> Iterator[Accuracy]:
    """Score ``trials``, all with a competitor, at each window length that some of them fit.

    ``items`` describes them, as for `weigh`. Only ``with_decoys`` are the nulls of any use.
    """
    nulls, sfreq = Nulls(trials, design, ("envelope",), in_pairs=True), design[0].sfreq
    cues_of = lru_cache(32)(lambda r: _cues([r.stimulus.read()[0], r.competitor.read()[0]], sfreq))
    outcomes: dict[int, dict[int, dict[str, Doubles]]] = {seconds: {} for seconds in SECONDS}
    for at, trial in enumerate(trials):
        assert trial.competitor is not None
        own, span = (
            _cues([trial.target[0], trial.competitor[0]], sfreq),
            slice(trial.start, trial.stop),
        )
        shifts = np.linspace(0, own.shape[-1], 1 + _N_SHIFTS, endpoint=False, dtype=int)
        pairs = {SLOW_CHANGES: [np.roll(own, n, -1) for n in shifts[: None if with_decoys else 2]]}
        for nuisance, choose in nulls.choosers.items() if with_decoys else ():
            if decoys := choose(trial):
                pairs[nuisance] = [own, *(cues_of(r)[..., samples[span]] for r, samples in decoys)]
        for seconds, nuisance in itertools.product(SECONDS, pairs):
            if (window := round(seconds * sfreq)) <= own.shape[-1]:
                decided = _decide(trial, np.stack(pairs[nuisance]), window)
                outcomes[seconds].setdefault(at, {})[nuisance] = decided
    for seconds, by_trial in outcomes.items():
        if (fitting := items.iloc[[*by_trial]])["is_headline"].any():
            yield _weigh(seconds, [*by_trial.values()], fitting, nulls.groups[[*by_trial]])


def _cues(envelopes: Sequence[Floats], sfreq: float) -> Floats:
    return np.stack([sound_cues(envelope, sfreq) for envelope in envelopes])


def _decide(trial: PredictedTrial, pairs: Floats, window: int) -> Doubles:
    """Return 1 where the first talker of a pair matches better, and a half for a tie.

    ``pairs`` is ``(n_pairs, 2, n_cues, n_times)``, and the result ``(2, n_pairs, n_windows)``: the
    model's, and then ridge's, which goes by the r of its reconstruction as is usual.
    """
    model = match_windows(trial.cues, pairs, window)
    ridge = match_windows(trial.ridge["best"][:1], pairs[:, :, :1], window)
    matches = np.stack([model, ridge])
    decided: Doubles = (1 + np.sign(matches[:, :, 0] - matches[:, :, 1])) / 2
    return decided


def _weigh(
    seconds: int, trials: Sequence[Mapping[str, Doubles]], items: pd.DataFrame, groups: np.ndarray
) -> Accuracy:
    """Gather each trial's outcomes, by nuisance. In each, the real pair comes first."""
    nulls = []
    for nuisance in dict.fromkeys(itertools.chain(*trials)):
        outcomes = [trial.get(nuisance, trial[SLOW_CHANGES]) for trial in trials]
        draws = [_draw(o[0], seconds, group) for o, group in zip(outcomes, groups, strict=True)]
        means = np.array([outcome[:, 1:].mean(axis=(1, 2)) for outcome in outcomes])
        nulls.append(Null(nuisance, np.array(draws), *means.T))
    real = [trial[SLOW_CHANGES][:, 0] for trial in trials]
    # An interval needs two units, which a lone trial lacks. The binomial then supplies it.
    model, ridge = np.array([outcome.mean(axis=1) for outcome in real]).T[..., None].repeat(2, -1)
    units = {"stimuli": groups, "half trials": np.arange(model.size).reshape(model.shape)}
    scores = Scores(f"{KEY}/{seconds}s", f"Attention, {seconds} s", model, ridge, nulls)
    evidence = weigh(scores, items, units)
    items = items.assign(n_windows=[outcome.shape[1] for outcome in real])
    n_windows = _count(counted := items[items["is_headline"]])
    of_subjects = items[items["is_headline"] | ~items["subject"].isin(counted["subject"])]
    evidence = replace(
        evidence,
        score=_widened(evidence.score, n_windows),
        ridge=_widened(evidence.ridge, n_windows),
        subjects=_widened_rows(evidence.subjects, of_subjects, "subject"),
        conditions=_widened_rows(evidence.conditions, counted, "condition"),
    )
    return Accuracy(seconds, evidence, n_windows)


def _draw(outcomes: Doubles, seconds: int, group: int) -> Doubles:
    """Let each block of ``(n_pairs, n_windows)`` take any pair. Listeners of a story draw alike."""
    n_pairs, n_windows = outcomes.shape
    sums = np.add.reduceat(outcomes, np.arange(0, n_windows, -(-_BLOCK // seconds)), axis=1)
    chosen = np.random.default_rng(group).random((sums.shape[1], N_DRAWS)) * n_pairs
    draws: Doubles = np.take_along_axis(sums.T, chosen.astype(int), 1).sum(axis=0) / n_windows
    return draws


def _count(items: pd.DataFrame) -> int:
    """Return the number of equally weighted windows that would make as precise a mean."""
    return round(1 / float((subject_weights(items["subject"]) ** 2 / items["n_windows"]).sum()))


def _widened(mean: Interval, n_windows: int) -> Interval:
    """Widen an interval to Clopper and Pearson's, since few trials may all agree by luck."""
    right, wrong = np.clip([mean.value, 1 - mean.value], 1e-9, 1) * n_windows
    low = np.fmin(mean.low, special.betaincinv(right, wrong + 1, SIGNIFICANCE))
    high = np.fmax(mean.high, special.betaincinv(right + 1, wrong, 1 - SIGNIFICANCE))
    return Interval(mean.value, max(float(low), 0.0), min(float(high), 1.0))


def _widened_rows(table: pd.DataFrame, items: pd.DataFrame, column: str) -> pd.DataFrame:
    table = table.assign(n_windows=[_count(items[items[column] == name]) for name in table.index])
    for columns in ["score", "low", "high"], ["ridge", "ridge_low", "ridge_high"]:
        rows = table[[*columns, "n_windows"]].to_numpy()
        widened = [astuple(_widened(Interval(*mean), n)) for *mean, n in rows]
        table[columns] = np.reshape(widened, (-1, 3))
    return table
