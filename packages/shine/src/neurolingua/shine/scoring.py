"""From predictions to scores, each with its interval, its ridge baseline and its null."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from neurolingua.common import statistics
from neurolingua.common.baseline import KINDS, MAX_LAG
from neurolingua.common.findings import Evidence, Findings
from neurolingua.common.metrics import subject_weights
from neurolingua.common.statistics import Doubles, Interval
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal, Floats
from neurolingua.neurodata.stimuli import group_by_stimulus
from neurolingua.shine.detection import macro_f1, shifted_macro_f1
from neurolingua.shine.matching import match_mismatch
from neurolingua.shine.predictions import Predictions, Trial
from neurolingua.shine.targets import Kind, rows_of

_MIN_UNITS = 5  # fewer give no usable interval
_N_STRETCHES = 5


class Score(NamedTuple):
    """A score of an output against its target, both ``(n_rows, n_times)``; and at all shifts."""

    key: str
    label: str
    measure: Callable[[Floats, Floats], float]
    shifted: Callable[[Floats, Floats], Doubles]


def _r(output: Floats, target: Floats) -> float:
    return float((statistics.standardise(output) * statistics.standardise(target)).mean())


def _shifted_r(output: Floats, target: Floats) -> Doubles:
    r: Doubles = statistics.shifted_correlations(output, target).mean(axis=0)
    return r


SCORES: dict[Kind, Score] = {
    "envelope": Score("test/envelope_r", "Envelope r", _r, _shifted_r),
    "mel": Score("test/mel_r", "Mel r", _r, _shifted_r),
    "speech": Score(
        "test/speech_f1",
        "Speech macro F1",
        lambda output, target: macro_f1(output[0] > 0.5, target[0] > 0.5),
        lambda output, target: shifted_macro_f1(output[0] > 0.5, target[0] > 0.5),
    ),
}
# What training had of a test recording, by whether its subject is new and its stimulus trained.
FAMILIARITY = {
    (False, True): ("both_seen", "Subject and stimulus"),
    (True, True): ("stimulus_seen", "The stimulus"),
    (False, False): ("subject_seen", "The subject"),
    (True, False): ("neither_seen", "Neither"),
}


def assess(folds: Sequence[Predictions]) -> Findings:
    """Score the trials of all ``folds`` together."""
    trials, sfreq = [trial for fold in folds for trial in fold.trials], folds[0].sfreq
    headline = [trial for trial in trials if trial.is_headline]
    ridges = [kind for kind in KINDS if all(kind in trial.ridge for trial in trials)]
    table = pd.DataFrame(
        [(t.subject, t.is_new, t.is_headline, t.target.shape[1] / sfreq) for t in trials],
        columns=["subject", "is_new", "is_headline", "seconds"],
    ).assign(stimulus=_number_stimuli(trials, sfreq))

    evidence, extras = [], {}
    for kind, rows in rows_of(folds[0].kinds).items():
        key = (score := SCORES[kind]).key
        evidence.append(_weigh(score, rows, trials, table))
        outputs = np.hstack([trial.prediction[rows] for trial in headline])
        targets = np.hstack([trial.target[rows] for trial in headline])
        extras[f"{key}_pooled"] = score.measure(outputs, targets)
        extras |= {f"{key}_ridge/{r}": mean_score(score, rows, headline, r) for r in ridges}
        for (name, _), group in by_familiarity(trials).items():
            extras[f"{key}/{name}"] = mean_score(score, rows, group)
            extras[f"{key}_ridge/{name}"] = mean_score(score, rows, group, "best")
    if "envelope" in folds[0].kinds:
        for seconds, row in match_mismatch(headline, sfreq).iterrows():
            extras[f"test/match_mismatch/{seconds:g}s"] = float(row["score"])
            extras[f"test/match_mismatch_ridge/{seconds:g}s"] = float(row["ridge"])
    chosen = " or ".join(sorted({KINDS[fold.best_ridge] for fold in folds}))
    return Findings(
        evidence,
        extras,
        ridge_method=f"Ridge sees lags to {MAX_LAG * 1000:.0f} ms; validation chose {chosen}.",
        null_method=f"The same predictions at {statistics.N_SHIFTS} circular shifts of the target.",
        simulated=folds[0].simulated,
    )


def mean_score(score: Score, rows: slice, trials: Sequence[Trial], ridge: str = "") -> float:
    """Average the model's score, or that of a kind of ``ridge``, with subjects counting equally."""
    outputs = [trial.ridge[ridge] if ridge else trial.prediction for trial in trials]
    each = [score.measure(y[rows], t.target[rows]) for y, t in zip(outputs, trials, strict=True)]
    return float(subject_weights([trial.subject for trial in trials]) @ each)


def by_familiarity(trials: Sequence[Trial]) -> dict[tuple[str, str], list[Trial]]:
    """Group trials under their names in `FAMILIARITY`, if any has a stimulus from training."""
    if not any(trial.is_trained for trial in trials):
        return {}
    groups = {
        names: [trial for trial in trials if (trial.is_new, trial.is_trained) == flags]
        for flags, names in FAMILIARITY.items()
    }
    return {names: group for names, group in groups.items() if group}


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


def _by_stretch(score: Score, output: Floats, target: Floats) -> Doubles:
    """Return the score per stretch of time, moved so that the mean is the whole trial's."""
    stretches = (np.array_split(series, _N_STRETCHES, axis=1) for series in (output, target))
    each = np.array(list(map(score.measure, *stretches)))
    return each - each.mean() + score.measure(output, target)


def _weigh(score: Score, rows: slice, trials: Sequence[Trial], table: pd.DataFrame) -> Evidence:
    """Gather the evidence for the score of the target ``rows``."""
    model = np.array([_by_stretch(score, t.prediction[rows], t.target[rows]) for t in trials])
    ridge = np.array([_by_stretch(score, t.ridge["best"][rows], t.target[rows]) for t in trials])
    shifted = np.array([score.shifted(t.prediction[rows], t.target[rows]) for t in trials])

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
        score.key,
        score.label,
        score=interval(model),
        ridge=interval(ridge),
        gain=interval(model - ridge),
        null=statistics.shift_null(shifted[counted], table["stimulus"][counted], weights),
        unit=unit,
        subjects=pd.DataFrame(subjects, columns=columns).set_index("subject"),
    )
