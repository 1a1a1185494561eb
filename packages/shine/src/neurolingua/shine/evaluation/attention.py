"""Scoring two-talker trials: how often the decoder picks the attended talker.

Its nulls replace both talkers together, each in its own role. A decoder that only prefers the
kind of envelope that is attended, such as one voice's, then scores as well under them.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import special

from neurolingua.common.evaluation.evidence import SIGNIFICANCE, Evidence, Null, Scores, weigh
from neurolingua.common.statistics import N_DRAWS, Doubles, Interval, subject_weights
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.decoding.attention import match_windows, talker_cues
from neurolingua.shine.evaluation.nulls import SLOW_CHANGES, Nulls
from neurolingua.shine.evaluation.predictions import PredictedTrial

KEY = "test/attention_accuracy"
SECONDS = (1, 2, 5, 10, 20, 30, 60)

_N_SHIFTS = 8
_BLOCK = 5  # s; windows within it take the same decoy, as they are not independent


def chance_limit(n_windows: int) -> float:
    """Return the accuracy that guessing exceeds with a probability of at most `SIGNIFICANCE`."""
    exceeding = special.bdtrc(np.arange(n_windows + 1), n_windows, 0.5)
    return int(np.argmax(exceeding <= SIGNIFICANCE)) / n_windows


def accuracies(
    trials: Sequence[PredictedTrial], items: pd.DataFrame, design: Sequence[Recording]
) -> Iterator[tuple[Evidence, dict[str, float]]]:
    """Yield the evidence, and the limits of chance, at each window length that some trial fits.

    All ``trials`` have a competitor. ``items`` describes them, as for `weigh`.
    """
    nulls, sfreq = Nulls(trials, design, ("envelope",), in_pairs=True), design[0].sfreq
    cues_of = lru_cache(32)(
        lambda r: talker_cues([r.stimulus.read()[0], r.competitor.read()[0]], sfreq)
    )
    outcomes: dict[int, dict[int, dict[str, Doubles]]] = {seconds: {} for seconds in SECONDS}
    for at, trial in enumerate(trials):
        assert trial.competitor is not None
        own = talker_cues([trial.target[0], trial.competitor[0]], sfreq)
        span = slice(trial.start, trial.stop)
        shifts = np.linspace(0, own.shape[-1], 1 + _N_SHIFTS, endpoint=False, dtype=int)
        pairs = {SLOW_CHANGES: [np.roll(own, n, -1) for n in shifts]}
        for nuisance, choose in nulls.choosers.items():
            if decoys := choose(trial):
                pairs[nuisance] = [own, *(cues_of(r)[..., samples[span]] for r, samples in decoys)]
        for seconds, nuisance in itertools.product(SECONDS, pairs):
            if (window := round(seconds * sfreq)) <= own.shape[-1]:
                decided = _decide(trial, np.stack(pairs[nuisance]), window)
                outcomes[seconds].setdefault(at, {})[nuisance] = decided
    for seconds, by_trial in outcomes.items():
        if (fitting := items.iloc[[*by_trial]])["is_headline"].any():
            yield _weigh(seconds, [*by_trial.values()], fitting, nulls.groups[[*by_trial]])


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
) -> tuple[Evidence, dict[str, float]]:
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
    limits = {"_n_windows": n_windows, "_chance_limit": chance_limit(n_windows)}
    for noun, table in ("subject", evidence.subjects), ("condition", evidence.conditions):
        limits |= {f"_chance_limit/{noun}/{name}": at for name, at in table["limit"].items()}
    return evidence, {evidence.key + suffix: value for suffix, value in limits.items()}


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
    counts = [_count(items[items[column] == name]) for name in table.index]
    table = table.assign(n_windows=counts, limit=[*map(chance_limit, counts)])
    for columns in ["score", "low", "high"], ["ridge", "ridge_low", "ridge_high"]:
        rows = table[[*columns, "n_windows"]].to_numpy()
        widened = [astuple(_widened(Interval(*mean), n)) for *mean, n in rows]
        table[columns] = np.reshape(widened, (-1, 3))
    return table
