"""From predictions to scores, each with its interval, its ridge baseline and its null."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.benji.predictions import Predictions, Ranked
from neurolingua.benji.ranking import rank_accuracy
from neurolingua.common import statistics
from neurolingua.common.findings import Evidence, Findings
from neurolingua.common.statistics import Doubles, Null

Score = Callable[[Any, Any], Any]  # from ranks and numbers of candidates to a score per trial

SCORES: dict[str, tuple[str, Score]] = {
    "rank_accuracy": ("Rank accuracy", rank_accuracy),
    "top1": ("Top-1", lambda ranks, _: ranks <= 1),
    "top3": ("Top-3", lambda ranks, _: ranks <= 3),
    "top10": ("Top-10", lambda ranks, _: ranks <= 10),
}
# By whether the word, and whether the subject, is new.
CONDITIONS = {
    (False, False): "runs",
    (True, False): "words",
    (False, True): "subjects",
    (True, True): "subjects_and_words",
}

_MIN_UNITS = 5  # fewer give no usable interval


def assess(folds: Sequence[Predictions]) -> Findings:
    """Score the trials of all ``folds`` together."""
    decoded = Ranked.join([fold.decoded for fold in folds])
    evidence = [_weigh(f"test/{name}", *score, decoded) for name, score in SCORES.items()]
    extras = {
        f"test/{name}{suffix}": value
        for suffix, table in slices(decoded.table).items()
        for name, value in summarise(table).items()
    }
    if (generated := join_generated(folds)) is not None:
        label = "Generation: right word closer"
        evidence.append(_weigh("test/generation_accuracy", label, rank_accuracy, generated))
        extras |= {
            f"test/{name}{suffix}": value
            for suffix, table in slices(generated.table).items()
            for name, value in summarise_generation(table).items()
        }
    return Findings(
        evidence,
        extras,
        ridge_method="Ridge maps scaled trials to word vectors; validation chose its penalty.",
        null_method=f"The same rankings, for {statistics.N_SHIFTS} permutations of the words.",
        simulated=folds[0].simulated,
    )


def join_generated(folds: Sequence[Predictions]) -> Ranked | None:
    """Return the results of stage 2, if it has a headline."""
    parts = [fold.generated for fold in folds if fold.generated is not None]
    return Ranked.join(parts) if any(part.table["is_headline"].any() for part in parts) else None


def conditions(table: pd.DataFrame) -> pd.Series:
    """Name what is new about each trial."""
    pairs = zip(table["is_new_word"], table["is_new_subject"], strict=True)
    return pd.Series([CONDITIONS[pair] for pair in pairs], table.index)


def slices(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the headline's trials, those of each modality in it, and of each condition, by key."""
    headline = table[table["is_headline"]]
    return (
        {"": headline}
        | {f"/{name}": rows for name, rows in headline.groupby("modality")}
        | {f"/{name}": rows for name, rows in table.groupby(conditions(table))}
    )


def equal_weights(table: pd.DataFrame, *within: str) -> Doubles:
    """Weigh trials so that each subject counts equally in each modality, and so on ``within``."""
    weights, outer = np.ones(len(table)), ["subject", "modality"]
    for column in within:
        weights /= table.groupby(outer)[column].transform("nunique")
        outer.append(column)
    weights = np.asarray(weights / table.groupby(outer)["rank"].transform("size"))
    return weights / weights.sum()


def summarise(table: pd.DataFrame) -> dict[str, float]:
    """Return the scores of some trials, each beside ridge and chance."""
    weights, balanced = equal_weights(table), equal_weights(table, "word")
    n, is_right = table["n_candidates"], table["rank"] == 1
    chance = {"rank_accuracy": 0.5 + 0 * n} | {f"top{k}": np.minimum(k / n, 1) for k in (1, 3, 10)}
    scores = {}
    for name, source, shares in [
        *((name, name, weights) for name in SCORES),
        ("balanced_accuracy", "top1", balanced),
        ("balanced_top10", "top10", balanced),
    ]:
        for suffix in ("", "_ridge", "_network"):
            scores[name + suffix] = shares @ SCORES[source][1](table[f"rank{suffix}"], n)
        scores[f"{name}_chance"] = shares @ chance[source]
    by_word = table.groupby(["subject", "modality", "word"])["rank"].transform("size")
    commonest = by_word.groupby([table["subject"], table["modality"]])
    scores |= {
        "top1_majority": weights @ (commonest.transform("max") / commonest.transform("size")),
        "rank_accuracy_among_all": weights
        @ rank_accuracy(table["rank_among_all"].to_numpy(), table["n_words"].to_numpy()),
        "calibration_error": statistics.calibration_error(table["confidence"], is_right),
        "abstained": weights @ table["abstained"],
    }
    return {name: round(float(value), 12) for name, value in scores.items()}


def summarise_generation(table: pd.DataFrame) -> dict[str, float]:
    """Return the scores of stage 2. Explained variance is 0 for each subject's mean response."""
    weights, n = equal_weights(table), table["n_candidates"].to_numpy()
    scores = {
        "generation_accuracy": weights @ rank_accuracy(table["rank"].to_numpy(), n),
        "generation_accuracy_ridge": weights @ rank_accuracy(table["rank_ridge"].to_numpy(), n),
        "generation_r2": 1 - weights @ table["error"] / (weights @ table["power"]),
        "generation_r2_shuffled": 1
        - weights @ table["error_shuffled"] / (weights @ table["power"]),
        "round_trip": weights @ table["round_trip"],
        "round_trip_chance": weights @ (1 / n),
    }
    return {name: round(float(value), 12) for name, value in scores.items()}


def _independent_units(table: pd.DataFrame) -> tuple[np.ndarray, str]:
    """Label each trial with the largest unit of which there are enough."""
    candidates = {
        "subjects, so they hold for these words": table["subject"],
        "recordings, so they hold for these subjects": table["recording"],
        "words, so they hold for these recordings": table["word"],
    }
    enough = ((name, units) for name, units in candidates.items() if units.nunique() >= _MIN_UNITS)
    name, units = next(enough, ("trials, as if they were independent", table.index.to_series()))
    return units.to_numpy(), f"{units.nunique()} {name}"


def _weigh(key: str, label: str, score: Score, ranked: Ranked) -> Evidence:
    def controls(rows: Ranked) -> tuple[Doubles, Doubles, Doubles, Null]:
        table, weights = rows.table, equal_weights(rows.table)
        n = table["n_candidates"].to_numpy()
        model, ridge = (
            1.0 * score(table[column].to_numpy(), n) for column in ("rank", "rank_ridge")
        )
        # Equal sums must compare as equal, in whatever order they were added.
        null = Null.against(
            (weights @ model).round(12), (weights @ score(rows.null, n[:, None])).round(12)
        )
        return model, ridge, weights, null

    table, subjects = ranked.table, {}
    has_headline = table.groupby("subject")["is_headline"].transform("any")
    for subject in table["subject"].unique():
        own = ranked.where((table["subject"] == subject) & (table["is_headline"] | ~has_headline))
        model, ridge, weights, null = controls(own)
        about = own.table["is_new_subject"].all(), own.table["seconds"].sum()
        subjects[subject] = (*about, weights @ model, weights @ ridge, null.mean, null.p_value)
    columns = ["is_new", "seconds", "score", "ridge", "null", "p"]

    headline = ranked.where(table["is_headline"])
    model, ridge, weights, null = controls(headline)
    units, unit = _independent_units(headline.table)
    return Evidence(
        key,
        label,
        score=statistics.bootstrap(model, units, weights),
        ridge=statistics.bootstrap(ridge, units, weights),
        gain=statistics.bootstrap(model - ridge, units, weights),
        null=null,
        unit=unit,
        subjects=pd.DataFrame.from_dict(subjects, "index", columns=columns).sort_index(),
    )
