"""From predictions to scores, each with its interval, its ridge baseline and its null."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch

from neurolingua.common import statistics
from neurolingua.common.baseline import KINDS, MAX_LAG
from neurolingua.common.findings import Evidence, Findings
from neurolingua.common.metrics import PearsonR, subject_weights
from neurolingua.common.statistics import Doubles, Interval
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal, Floats
from neurolingua.neurodata.stimuli import group_by_stimulus
from neurolingua.shine.predictions import Predictions, Trial

_SCORES = {"envelope_r": ("Envelope r", slice(0, 1)), "mel_r": ("Mel r", slice(1, None))}
_MIN_UNITS = 5  # fewer give no usable interval
_N_STRETCHES = 5


def assess(folds: Sequence[Predictions]) -> Findings:
    """Score the trials of all ``folds`` together."""
    trials, sfreq = [trial for fold in folds for trial in fold.trials], folds[0].sfreq
    headline = [trial for trial in trials if trial.is_headline]
    kinds = [kind for kind in KINDS if all(kind in trial.ridge for trial in trials)]
    pooled = _pearson(headline, lambda trial: trial.prediction, pooled=True)
    ridges = {kind: _pearson(headline, lambda trial, k=kind: trial.ridge[k]) for kind in kinds}
    table = pd.DataFrame(
        [(t.subject, t.is_new, t.is_headline, t.target.shape[1] / sfreq) for t in trials],
        columns=["subject", "is_new", "is_headline", "seconds"],
    ).assign(stimulus=_number_stimuli(trials, sfreq))

    evidence, extras = [], {}
    for name, (label, rows) in _SCORES.items():
        if len(pooled[rows]):
            evidence.append(_weigh(f"test/{name}", label, rows, trials, table))
            extras[f"test/{name}_pooled"] = float(pooled[rows].mean())
            extras |= {f"test/{name}_ridge/{k}": float(r[rows].mean()) for k, r in ridges.items()}
    chosen = " or ".join(sorted({KINDS[fold.best_ridge] for fold in folds}))
    return Findings(
        evidence,
        extras,
        ridge_method=f"Ridge sees lags to {MAX_LAG * 1000:.0f} ms; validation chose {chosen}.",
        null_method=f"The same predictions at {statistics.N_SHIFTS} circular shifts of the target.",
        simulated=folds[0].simulated,
    )


def _pearson(
    trials: Sequence[Trial], output: Callable[..., Floats], pooled: bool = False
) -> torch.Tensor:
    subjects = [trial.subject for trial in trials]
    metric = PearsonR(
        subjects, len(trials[0].target), "pooled" if pooled else "subject", sync_on_compute=False
    )
    for index, trial in enumerate(trials):
        metric.update(torch.tensor(output(trial))[None], torch.tensor(trial.target)[None], index)
    return metric.compute().reshape(-1)


def _number_stimuli(trials: Sequence[Trial], sfreq: float) -> np.ndarray:
    targets = [ArraySignal(trial.target) for trial in trials]
    return np.array(
        group_by_stimulus([Recording("", t, sfreq, stimulus=t).whole() for t in targets])
    )


def _independent_units(table: pd.DataFrame) -> tuple[np.ndarray, str]:
    """Label each ``(trial, stretch)`` with the largest unit of which there are enough."""
    stimuli = table[["stimulus"]].to_numpy()
    candidates = {
        "subjects, so they hold for these test stimuli": table[["subject"]].to_numpy(),
        "stimuli, so they hold for these subjects": stimuli,
        "stretches of time, so they hold for these subjects and stimuli": (
            stimuli * _N_STRETCHES + np.arange(_N_STRETCHES)
        ),
    }
    name, labels = next(c for c in candidates.items() if len(np.unique(c[1])) >= _MIN_UNITS)
    units = np.broadcast_to(labels, (len(table), _N_STRETCHES))
    return units, f"{len(np.unique(units))} {name}"


def _shares_of_r(output: Floats, target: Floats) -> Doubles:
    """Return r per stretch of time, moved so that the mean is the whole trial's r."""

    def r(x: Floats, y: Floats) -> float:
        return float((statistics.standardise(x) * statistics.standardise(y)).mean())

    stretches = (np.array_split(series, _N_STRETCHES, axis=1) for series in (output, target))
    each = np.array(list(map(r, *stretches)))
    return each - each.mean() + r(output, target)


def _weigh(
    key: str, label: str, rows: slice, trials: Sequence[Trial], table: pd.DataFrame
) -> Evidence:
    """Gather the evidence for the mean r of the target ``rows``."""
    model = np.array([_shares_of_r(t.prediction[rows], t.target[rows]) for t in trials])
    ridge = np.array([_shares_of_r(t.ridge["best"][rows], t.target[rows]) for t in trials])
    shifted = np.array(
        [
            statistics.shifted_correlations(t.prediction[rows], t.target[rows]).mean(0)
            for t in trials
        ]
    )

    subjects = []
    for (subject, is_new), own in table.groupby(["subject", "is_new"]):
        null = statistics.shift_null(shifted[own.index], own["stimulus"], np.ones(len(own)))
        scores = model[own.index].mean(), ridge[own.index].mean(), null.mean, null.p_value
        subjects.append((subject, is_new, own["seconds"].sum(), *scores))
    columns = ["subject", "is_new", "seconds", "score", "ridge", "null", "p"]

    counted = table["is_headline"].to_numpy()
    weights = subject_weights(table["subject"].to_numpy()[counted])

    units, unit = _independent_units(table[counted])

    def interval(shares: Doubles) -> Interval:
        spread = weights.repeat(_N_STRETCHES)
        return statistics.bootstrap(shares[counted].ravel(), units.ravel(), spread)

    return Evidence(
        key,
        label,
        score=interval(model),
        ridge=interval(ridge),
        gain=interval(model - ridge),
        null=statistics.shift_null(shifted[counted], table["stimulus"][counted], weights),
        unit=unit,
        subjects=pd.DataFrame(subjects, columns=columns).set_index("subject"),
    )
