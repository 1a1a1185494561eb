"""From decoded sentences to scores, each with its interval, its ridge baseline and its nulls."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from neurolingua.brain2text.decoding.confidence import matched_words
from neurolingua.brain2text.evaluation.baseline import MAX_SENTENCES
from neurolingua.brain2text.evaluation.nulls import Decoys
from neurolingua.brain2text.evaluation.predictions import Predictions, decoders_in
from neurolingua.common.evaluation.evidence import Scores, weigh
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.metrics import CharErrorRate, WordErrorRate, error_rates
from neurolingua.common.statistics import Doubles, calibration_error

_RATES = {"cer": CharErrorRate.tokenize, "wer": WordErrorRate.tokenize}
_WITHOUT_SIGNAL = (
    " They were also compared with the texts that the same search and language models wrote when "
    "told only the times of the characters and which of them were spaces."
)
_NOT_RULED_OUT = [
    "movements of the hands, face or eyes",
    "the rhythm of keys or sounds within a word",
]


def assess(folds: Mapping[int, Predictions]) -> Findings:
    """Score the sentences of all ``folds`` together."""
    table = pd.concat([fold.table.assign(fold=at) for at, fold in folds.items()], ignore_index=True)
    _, design, vocabulary = next(iter(folds.values()))
    decoys = Decoys(table, design, vocabulary)
    references, items = table["reference"], table.assign(item=table["reference"])
    units = {"sentences, so they hold for these subjects": references}
    evidence = []
    for name, tokenize in _RATES.items():
        model = error_rates(table["prediction"], references, tokenize)
        ridge = error_rates(table["ridge"], references, tokenize)
        each = Scores(f"test/{name}", name.upper(), model, ridge, decoys.nulls(tokenize), False)
        evidence.append(weigh(each, items, units))
    headline = table[table["is_headline"]]
    extras: dict[str, float] = {}
    for decoder, scores in compare_decoders(headline).iterrows():
        if decoder != "ridge":
            suffix = "" if decoder == "prediction" else f"/{decoder}"
            extras |= {f"test/{name}{suffix}": value for name, value in scores.items()}
    own, kept = sentence_scores(headline, "prediction"), ~headline["abstained"]
    extras |= {f"test/{name}_by_sentence": own[name].mean() for name in _RATES}
    extras["test/coverage"] = kept.mean()
    if kept.any():
        extras |= {f"test/{name}_kept": own[name][kept].mean() for name in _RATES}
    share_right = (1 - own["cer"]).clip(lower=0)
    extras["test/calibration_error"] = calibration_error(headline["confidence"], share_right)
    if len((words := word_outcomes(headline))[0]):
        extras["test/word_calibration_error"] = calibration_error(*words)
    return Findings(
        evidence,
        {key: float(value) for key, value in extras.items()},
        ridge_method="The baseline was a ridge regression that named each frame from the half "
        "second around it, with no language model, and learnt from up to "
        f"{MAX_SENTENCES['train']} sentences a subject.",
        null_method="To measure chance, the same predictions were scored against decoy sentences, "
        "in which each word was replaced by one of the same length, from a like context or from "
        "nearby in time." + _WITHOUT_SIGNAL * ("no_signal" in table),
        simulated=bool(table["simulated"].any()),
        confound=decoys.confound,
        not_ruled_out=_NOT_RULED_OUT,
    )


def sentence_scores(table: pd.DataFrame, decoder: str) -> pd.DataFrame:
    """Return each sentence's CER, WER, whether it is perfect or one word off, and any SemER."""
    texts = table[decoder].tolist(), table["reference"].tolist()
    rates = {name: error_rates(*texts, tokenize) for name, tokenize in _RATES.items()}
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
