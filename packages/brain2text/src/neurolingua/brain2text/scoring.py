"""From decoded sentences to scores, each with its interval, its ridge baseline and its null."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text.baseline import MAX_SENTENCES
from neurolingua.brain2text.confidence import matched_words
from neurolingua.brain2text.predictions import decoders_in
from neurolingua.common import statistics
from neurolingua.common.findings import Evidence, Findings
from neurolingua.common.metrics import subject_weights
from neurolingua.common.statistics import N_SHIFTS, Doubles, Interval, Null

Tokenizer = Callable[[str], Sequence[str]]

_RATES: dict[str, Tokenizer] = {"cer": str, "wer": str.split}
_ROUNDING = 1e-12  # keeps a tie from counting as a win
_MIN_UNITS = 5  # fewer give no usable interval
_BLOCK = 5  # sentences of similar length, among which the null swaps references


def assess(table: pd.DataFrame) -> Findings:
    """Score the rows of ``predictions.csv``."""
    headline = table[table["is_headline"]]
    extras: dict[str, float] = {}
    for decoder, scores in compare_decoders(headline).iterrows():
        if decoder != "ridge":
            suffix = "" if decoder == "prediction" else f"/{decoder}"
            extras |= {f"test/{name}{suffix}": value for name, value in scores.items()}
    each, kept = sentence_scores(headline, "prediction"), ~headline["abstained"]
    extras |= {f"test/{name}_by_sentence": each[name].mean() for name in _RATES}
    extras["test/coverage"] = kept.mean()
    if kept.any():
        extras |= {f"test/{name}_kept": each[name][kept].mean() for name in _RATES}
    extras["test/calibration_error"] = statistics.calibration_error(
        headline["confidence"], (1 - each["cer"]).clip(lower=0)
    )
    if len((words := word_outcomes(headline))[0]):
        extras["test/word_calibration_error"] = statistics.calibration_error(*words)
    return Findings(
        [_weigh(name, table) for name in _RATES],
        {key: float(value) for key, value in extras.items()},
        ridge_method="Ridge guesses each frame's character from the half second around it, with "
        f"no language model, and learns from up to {MAX_SENTENCES['train']} sentences a subject.",
        null_method="The same predictions against other test sentences of similar length, "
        f"in {N_SHIFTS} pairings.",
        simulated=bool(table["simulated"].any()),
    )


def sentence_scores(table: pd.DataFrame, decoder: str) -> pd.DataFrame:
    """Return each sentence's CER, WER, whether it is perfect or one word off, and any SemER."""
    texts = table[decoder].tolist(), table["reference"].tolist()
    rates = {name: _rates(*texts, tokenize) for name, tokenize in _RATES.items()}
    n_edits = np.rint(rates["wer"] * [len(reference.split()) for reference in texts[1]])
    scores = pd.DataFrame(rates | {"perfect": n_edits == 0, "one_edit": n_edits <= 1}, table.index)
    semer = f"semer_{decoder}"
    return scores.assign(semer=table[semer]) if semer in table else scores


def compare_decoders(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row of scores per decoder: means over each subject's sentences, then subjects."""
    means = {
        decoder: sentence_scores(table, decoder).groupby(table["subject"]).mean().mean()
        for decoder in decoders_in(table)
    }
    return pd.DataFrame(means).T


def word_outcomes(table: pd.DataFrame) -> tuple[Doubles, Doubles]:
    """Return the confidence of every decoded word, and whether it is right."""
    right = map(matched_words, table["prediction"], table["reference"])
    confidences = np.array(" ".join(table["word_confidences"]).split(), float)
    return confidences, np.concatenate(list(right)).astype(float)


def _rates(guesses: Sequence[str], references: Sequence[str], tokenize: Tokenizer) -> Doubles:
    wanted = list(map(tokenize, references))
    edits = process.cpdist(list(map(tokenize, guesses)), wanted, scorer=Levenshtein.distance)
    return edits / np.maximum(list(map(len, wanted)), 1)


def _null(table: pd.DataFrame, tokenize: Tokenizer) -> Null:
    """Shuffle the references within blocks of similar length.

    A decoder that knew only how long a sentence took would beat a free shuffle. All
    recordings of one sentence move together, since they are not independent evidence.
    """
    texts = sorted({*table["reference"]}, key=lambda text: (len(text), text))
    weights, rng = subject_weights(table["subject"].to_numpy()), np.random.default_rng(0)
    guesses, sentence = (
        table["prediction"].to_numpy(),
        pd.Index(texts).get_indexer(table["reference"]),
    )
    real, wrong, shuffled = 0.0, np.zeros(N_SHIFTS), np.zeros(N_SHIFTS)
    for block in np.array_split(np.arange(len(texts)), max(1, len(texts) // _BLOCK)):
        rows, own = np.isin(sentence, block), np.arange(n := len(block))
        # costs[i, j] is what the recordings of sentence i add to the score, if paired with j.
        costs = np.zeros((n, n))
        for j, text in enumerate(block):
            rates = _rates(guesses[rows].tolist(), [texts[text]] * rows.sum(), tokenize)
            costs[:, j] = np.bincount(sentence[rows] - block[0], weights[rows] * rates)
        real += costs[own, own].sum()
        shuffled += costs[own, rng.permuted(np.tile(own, (N_SHIFTS, 1)), axis=1)].sum(axis=1)
        others = (own + rng.integers(1, max(n, 2), (N_SHIFTS, n))) % n
        wrong += costs[own, others].sum(axis=1) if n > 1 else np.nan
    # The mean is of wrong pairs alone, but p is valid only if a shuffle may keep right ones.
    return Null(wrong, Null.against(real + _ROUNDING, shuffled, higher_is_better=False).p_value)


def _weigh(name: str, table: pd.DataFrame) -> Evidence:
    """Gather the evidence for one error rate."""
    model, ridge = (sentence_scores(table, decoder)[name] for decoder in ("prediction", "ridge"))
    subjects = []
    for (subject, is_new), own in table.groupby(["subject", "is_new"]):
        null = _null(own, _RATES[name])
        scores = model[own.index].mean(), ridge[own.index].mean(), null.mean, null.p_value
        subjects.append((subject, is_new, own["seconds"].sum(), *scores))
    columns = ["subject", "is_new", "seconds", "score", "ridge", "null", "p"]

    counted = table[table["is_headline"]]
    weights = subject_weights(counted["subject"].to_numpy())
    units, unit = counted["subject"], "subjects, so they hold for these test sentences"
    if units.nunique() < _MIN_UNITS:
        units, unit = counted["reference"], "sentences, so they hold for these subjects"

    def interval(values: "pd.Series[float]") -> Interval:
        return statistics.bootstrap(values[counted.index], units, weights)

    return Evidence(
        f"test/{name}",
        name.upper(),
        score=interval(model),
        ridge=interval(ridge),
        gain=interval(ridge - model),
        null=_null(counted, _RATES[name]),
        unit=f"{units.nunique()} {unit}",
        subjects=pd.DataFrame(subjects, columns=columns).set_index("subject"),
        higher_is_better=False,
    )
