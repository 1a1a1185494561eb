"""From predictions to scores, each with its interval, its ridge baseline and its null."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.benji.evaluation.nuisances import CONDITION, POSITION, TIME, TIMING
from neurolingua.benji.evaluation.nulls import Exchanges, exchange
from neurolingua.benji.evaluation.predictions import Predictions, Ranked
from neurolingua.common import statistics
from neurolingua.common.evaluation.evidence import (
    SIGNIFICANCE,
    Evidence,
    Null,
    Scores,
    item_weights,
    weigh,
)
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.metrics import rank_accuracy, top_k
from neurolingua.common.statistics import Doubles

Summary = Callable[[pd.DataFrame], dict[str, float]]
Score = Callable[[Any, Any], Any]  # from ranks and numbers of candidates to a score per trial

SCORES: dict[str, tuple[str, Score]] = {
    "rank_accuracy": ("Rank accuracy", rank_accuracy),
    "top1": ("Top-1", lambda ranks, _: top_k(ranks, 1)),
    "top3": ("Top-3", lambda ranks, _: top_k(ranks, 3)),
    "top10": ("Top-10", lambda ranks, _: top_k(ranks, 10)),
}
# By whether the word, and whether the subject, is new.
CONDITIONS = {
    (False, False): "runs",
    (True, False): "words",
    (False, True): "subjects",
    (True, True): "subjects_and_words",
}

# Of the null, below which a design is called confounded: if the score fails, and if it passes.
_MIN_FREEDOM = 0.5, 0.15


def assess(folds: Mapping[int, Predictions]) -> Findings:
    """Score the trials of all ``folds`` together."""
    decoded = Ranked.join({at: fold.decoded for at, fold in folds.items()})
    exchanges = exchange(decoded.strata)
    names = _fitting(decoded.table[decoded.table["is_headline"]])
    evidence = [_weigh(f"test/{name}", *SCORES[name], decoded, exchanges) for name in names]
    confound = _confound(exchanges, evidence[0], decoded.table)
    extras = _by_slice(decoded.table, summarise)
    if (generated := join_generated(folds)) is not None:
        if [*map(id, generated.strata)] != [*map(id, decoded.strata)]:
            exchanges = exchange(generated.strata)
        titles = "test/generation_accuracy", "Generation: right word closer"
        evidence.append(_weigh(*titles, rank_accuracy, generated, exchanges))
        extras |= _by_slice(generated.table, summarise_generation)
    return Findings(
        evidence,
        extras,
        ridge_method="The baseline was a ridge regression from trials to word vectors, whose "
        "penalty was chosen on validation data.",
        null_method="To measure chance, the same rankings were scored with the words exchanged "
        "between trials. Where time, position or timing predicted the words, only exchanges that "
        "fitted them were made.",
        simulated=any(fold.simulated for fold in folds.values()),
        not_ruled_out=[
            "eye movements, and responses to how a word looks or sounds, not its meaning"
        ],
        confound=confound,
    )


def join_generated(folds: Mapping[int, Predictions]) -> Ranked | None:
    """Return the results of stage 2, if it has a headline."""
    parts = {at: fold.generated for at, fold in folds.items() if fold.generated is not None}
    has_headline = any(part.table["is_headline"].any() for part in parts.values())
    return Ranked.join(parts) if has_headline else None


def conditions(table: pd.DataFrame) -> pd.Series:
    """Name what is new about each trial."""
    pairs = zip(table["is_new_word"], table["is_new_subject"], strict=True)
    return pd.Series([CONDITIONS[pair] for pair in pairs], table.index)


def _by_slice(table: pd.DataFrame, summary: Summary) -> dict[str, float]:
    """Summarise the headline's trials, those of each modality in it, and of each condition."""
    headline = table[table["is_headline"]]
    slices = [*headline.groupby("modality"), *table.groupby(conditions(table))]
    named = {"": headline} | {f"/{name}": rows for name, rows in slices}
    return {
        f"test/{name}{suffix}": value
        for suffix, rows in named.items()
        for name, value in summary(rows).items()
    }


def _fitting(table: pd.DataFrame) -> list[str]:
    """Name the `SCORES` that can fail: a top-k needs more than k candidates."""
    most = table["n_candidates"].max()
    return [name for name in SCORES if not name.startswith("top") or int(name[3:]) < most]


def _auc(table: pd.DataFrame) -> dict[str, float]:
    """Return the area under the ROC curve of two candidates, averaged over subjects and folds."""
    from sklearn.metrics import roc_auc_score

    groups = table.groupby(["subject", "modality", *({"fold"} & {*table})])
    both = [own for _, own in groups if own["word"].nunique() == 2]
    if not both or (table["n_candidates"] > 2).any():
        return {}
    return {
        f"auc{name}": float(
            np.mean([roc_auc_score(own["word"], own[f"lead{name}"]) for own in both])
        )
        for name in ("", "_ridge")
    }


def _balanced_weights(table: pd.DataFrame) -> Doubles:
    """Weigh trials so that words count equally within each subject and modality."""
    n_words = table.groupby(["subject", "modality"])["word"].transform("nunique")
    n_trials = table.groupby(["subject", "modality", "word"])["rank"].transform("size")
    weights = 1 / (n_words * n_trials).to_numpy()
    return weights / weights.sum()


def summarise(table: pd.DataFrame) -> dict[str, float]:
    """Return the scores of some trials, each beside ridge and chance."""
    weights, balanced = item_weights(table), _balanced_weights(table)
    n, is_right = table["n_candidates"], table["rank"] == 1
    chance = {"rank_accuracy": 0.5 + 0 * n} | {f"top{k}": np.minimum(k / n, 1) for k in (1, 3, 10)}
    scores: dict[str, Any] = _auc(table)
    names = _fitting(table)
    for name, source, shares in [
        *((name, name, weights) for name in names),
        ("balanced_accuracy", "top1", balanced),
        *[("balanced_top10", "top10", balanced)] * ("top10" in names),
    ]:
        for suffix in ("", "_ridge", "_network"):
            scores[name + suffix] = shares @ SCORES[source][1](table[f"rank{suffix}"], n)
        scores[f"{name}_chance"] = shares @ chance[source]
    among_all = rank_accuracy(table["rank_among_all"].to_numpy(), table["n_words"].to_numpy())
    by_word = table.groupby(["subject", "modality", "word"])["rank"].transform("size")
    commonest = by_word.groupby([table["subject"], table["modality"]])
    scores |= {
        "top1_majority": weights @ (commonest.transform("max") / commonest.transform("size")),
        "rank_accuracy_among_all": weights @ among_all,
        "calibration_error": statistics.calibration_error(table["confidence"], is_right),
        "abstained": weights @ table["abstained"],
    }
    return {name: round(float(value), 12) for name, value in scores.items()}


def summarise_generation(table: pd.DataFrame) -> dict[str, float]:
    """Return the scores of stage 2. Explained variance is 0 for each subject's mean response."""
    weights, n = item_weights(table), table["n_candidates"].to_numpy()
    power = weights @ table["power"]
    scores = {
        "generation_accuracy": weights @ rank_accuracy(table["rank"].to_numpy(), n),
        "generation_accuracy_ridge": weights @ rank_accuracy(table["rank_ridge"].to_numpy(), n),
        "generation_r2": 1 - weights @ table["error"] / power,
        "generation_r2_shuffled": 1 - weights @ table["error_shuffled"] / power,
        "round_trip": weights @ table["round_trip"],
        "round_trip_chance": weights @ (1 / n),
    }
    return {name: round(float(value), 12) for name, value in scores.items()}


def _weigh(key: str, label: str, score: Score, ranked: Ranked, exchanges: Exchanges) -> Evidence:
    table = ranked.table
    each = score(ranked.rivals, table[["n_candidates"]].to_numpy())
    own = np.arange(len(table)), table["slot"].to_numpy()
    # Blocks differ in size, so an exchange changes how often each word occurs. Removing a
    # decoder's mean score of each word keeps its liking for common words from counting.
    groups = table.groupby(["stratum", "subject"]).ngroup().to_numpy()
    likings = np.stack([pd.DataFrame(s).groupby(groups).transform("mean") for s in each])
    balanced = each - likings + likings[:, *own, None]
    chosen = np.stack(
        [exchanges.slots[at][:, s] for at, s in zip(table["stratum"], own[1], strict=True)]
    )
    draws, by_ridge = (np.take_along_axis(s, chosen, axis=1) for s in balanced)
    names = [nuisance.name for nuisance in (TIME, CONDITION, POSITION, TIMING)]
    kept = ", ".join([*names, "and a liking for some words"])
    null = Null(kept, draws, draws.mean(axis=1), by_ridge.mean(axis=1))
    units = {
        "recordings, so they hold for these subjects": table["recording"],
        "words, so they hold for these recordings": table["word"],
        "trials, as if they were independent": table.index.to_series(),
    }
    items = table.assign(
        is_new=table["is_new_subject"], item=table["trial"].astype(str) + ": " + table["word"]
    )
    return weigh(Scores(key, label, each[0][own], each[1][own], [null]), items, units)


def _confound(exchanges: Exchanges, headline: Evidence, table: pd.DataFrame) -> str | None:
    """Say why the design cannot show decoding, if the null can hardly move a word."""
    if exchanges.nuisance and exchanges.freedom < _MIN_FREEDOM[headline.is_significant]:
        return f"{exchanges.nuisance.design} (Rows and epochs are taken to be in order of time.)"
    if exchanges.nuisance == TIME and (table["is_undated"] & table["is_new_word"]).all():
        return (
            "Related words were presented together, and the files do not say which training "
            "trials lay beside each test trial. Give all trials in one file, without a split."
        )
    if exchanges.unchanged < SIGNIFICANCE:
        return None
    of_words = table.groupby(["subject", "modality", "word"])
    if (of_words["slot"].nunique() == 1).all() and (of_words.size() > 1).all():
        return TIME.design
    return (
        "The test data has too few separate presentations: even a perfect decoder could not "
        "beat the null. Present each word several times, or hold out more."
    )
