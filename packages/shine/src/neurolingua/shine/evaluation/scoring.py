"""From predictions to scores, each with its interval, its ridge baseline and its nulls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from neurolingua.common.evaluation.evidence import Evidence, Scores, weigh
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.linear.baseline import KINDS, MAX_LAG
from neurolingua.common.statistics import Doubles, subject_weights
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.data.targets import Kind, rows_of
from neurolingua.shine.evaluation.attention import accuracies
from neurolingua.shine.evaluation.matching import match_mismatch
from neurolingua.shine.evaluation.measures import MEASURES, Measure
from neurolingua.shine.evaluation.nulls import POSITION, RHYTHM, Nulls
from neurolingua.shine.evaluation.predictions import PredictedTrial, Predictions

_N_STRETCHES = 5
_COMPETITOR = MEASURES["envelope"]._replace(key="test/competitor_r", label="Ignored talker's r")

# A metric's suffix and the report's label, by (the subject is new, the stimulus was trained on).
FAMILIARITY = {
    (False, True): ("both_seen", "Subject and stimulus"),
    (True, True): ("stimulus_seen", "The stimulus"),
    (False, False): ("subject_seen", "The subject"),
    (True, False): ("neither_seen", "Neither"),
}


def assess(folds: Mapping[int, Predictions]) -> Findings:
    """Score the trials of all ``folds`` together."""
    trials = [replace(trial, fold=at) for at, fold in folds.items() for trial in fold.trials]
    first = next(iter(folds.values()))
    headline = [trial for trial in trials if trial.is_headline]
    ridges = [name for name in KINDS if all(name in trial.ridge for trial in trials)]
    items, nulls = _item_table(trials, first), Nulls(trials, first.design, first.kinds)
    evidence, extras = [], {}
    for kind, rows in rows_of(first.kinds).items():
        key = (measure := MEASURES[kind]).key
        evidence.append(_weigh(measure, rows, nulls, items))
        outputs = np.hstack([trial.prediction[rows] for trial in headline])
        targets = np.hstack([trial.target[rows] for trial in headline])
        extras[f"{key}_pooled"] = measure(outputs, targets)
        extras |= {f"{key}_ridge/{r}": mean_score(kind, rows, headline, r) for r in ridges}
        for (name, _), group in by_familiarity(trials).items():
            extras[f"{key}/{name}"] = mean_score(kind, rows, group)
            extras[f"{key}_ridge/{name}"] = mean_score(kind, rows, group, "best")
    if "envelope" in first.kinds:
        for seconds, row in match_mismatch(headline, first.sfreq).iterrows():
            extras[f"test/match_mismatch/{seconds:g}s"] = float(row["score"])
            extras[f"test/match_mismatch_ridge/{seconds:g}s"] = float(row["ridge"])
    chosen = " or ".join(sorted({KINDS[fold.best_ridge] for fold in folds.values()}))
    is_group = len({recording.subject for recording in first.design}) > 1
    open_causes = ["eye or muscle movements that follow the sound"]
    if any(trial.competitor is not None for trial in headline):
        pairs = [trial for trial in trials if trial.competitor is not None]
        items = _item_table(pairs, first)
        evidence.append(_weigh_competitor(pairs, items, first))
        for accuracy, limits in accuracies(pairs, items, first.design):
            evidence.append(accuracy)
            extras |= limits
        open_causes.append("a stronger response to the attended talker's loudness, voice or side")
    if not {POSITION, RHYTHM} & {chance.nuisance for chance in evidence[0].chances}:
        open_causes.append("the position in a trial, as there is no other stimulus to compare with")
    return Findings(
        evidence,
        extras,
        ridge_method=f"The baseline was a ridge regression over lags of 0 to {MAX_LAG:g} s; "
        f"validation data chose its penalty{f', and favoured {chosen}' * is_group}.",
        null_method="To measure chance, the same reconstructions were scored against other "
        "stimuli at the same position in the trial, and against their own at other times.",
        simulated=first.simulated,
        not_ruled_out=open_causes,
    )


def _weigh_competitor(
    trials: Sequence[PredictedTrial], items: pd.DataFrame, first: Predictions
) -> Evidence:
    """Score the reconstructions as if the ignored talkers had been the stimuli."""
    turned = [replace(t, target=t.competitor) for t in trials if t.competitor is not None]
    design = [recording.with_roles_swapped() for recording in first.design]
    return _weigh(_COMPETITOR, slice(1), Nulls(turned, design, ("envelope",)), items)


def _weigh(measure: Measure, rows: slice, nulls: Nulls, items: pd.DataFrame) -> Evidence:
    """Return the evidence for one score of the trials of ``nulls``."""
    units = {
        "stimuli, so they hold for these subjects": nulls.groups,
        "stretches of time, so they hold for these subjects and stimuli": (
            nulls.groups[:, None] * _N_STRETCHES + np.arange(_N_STRETCHES)
        ),
    }
    each = [
        [_by_stretch(measure, y, t.target[rows]) for y in t.outputs[:, rows]] for t in nulls.trials
    ]
    model, ridge = np.array(each).swapaxes(0, 1)
    scores = Scores(measure.key, measure.label, model, ridge, nulls(measure, rows))
    return weigh(scores, items, units)


def mean_score(kind: Kind, rows: slice, trials: Sequence[PredictedTrial], ridge: str = "") -> float:
    """Average the model's score, or that of a kind of ``ridge``, with subjects counting equally."""
    outputs = [trial.ridge[ridge] if ridge else trial.prediction for trial in trials]
    each = [MEASURES[kind](y[rows], t.target[rows]) for y, t in zip(outputs, trials, strict=True)]
    return float(subject_weights([trial.subject for trial in trials]) @ each)


def by_familiarity(trials: Sequence[PredictedTrial]) -> dict[tuple[str, str], list[PredictedTrial]]:
    """Group trials under their names in `FAMILIARITY`, if any has a stimulus from training."""
    if not any(trial.is_trained for trial in trials):
        return {}
    groups = {
        names: [trial for trial in trials if (trial.is_new, trial.is_trained) == flags]
        for flags, names in FAMILIARITY.items()
    }
    return {names: group for names, group in groups.items() if group}


def _item_table(trials: Sequence[PredictedTrial], predictions: Predictions) -> pd.DataFrame:
    sfreq = predictions.sfreq
    return pd.DataFrame(
        {
            "subject": trial.subject,
            "condition": predictions.design[trial.place].condition,
            "fold": trial.fold,
            "recording": predictions.design[trial.place].name,
            "item": f"{trial.start / sfreq:g} to {trial.stop / sfreq:g} s",
            "seconds": (trial.stop - trial.start) / sfreq,
            "is_new": trial.is_new,
            "is_headline": trial.is_headline,
        }
        for trial in trials
    )


def _by_stretch(measure: Measure, output: Floats, target: Floats) -> Doubles:
    """Return a score per stretch of time, shifted so that their mean is the trial's score."""
    stretches = (np.array_split(series, _N_STRETCHES, axis=1) for series in (output, target))
    each = np.array([measure(*pair) for pair in zip(*stretches, strict=True)])
    return each - each.mean() + measure(output, target)
