"""The report's sections on text: the decoders side by side, their edits, and when to trust them."""

from collections.abc import Collection
from dataclasses import astuple

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text.evaluation import scoring
from neurolingua.brain2text.evaluation.predictions import DECODERS, decoders_in
from neurolingua.common.evaluation.findings import Section
from neurolingua.common.evaluation.report.figures import (
    INK,
    MODEL,
    NEW,
    NULL,
    WIDTH,
    error_bars,
    style,
)
from neurolingua.common.statistics import subject_weights, t_interval

_SCORES = {
    "cer": "CER",
    "wer": "WER",
    "perfect": "Perfect",
    "one_edit": "Within one word",
    "semer": "SemER",
}
_EXPLAINED = {
    "ridge": "Ridge is a linear baseline.",
    "no_signal": "A language model may have read the test sentences. The row with no signal shows "
    "what that is worth: the search was told only when characters came and which were spaces.",
    "greedy": "Greedy takes the network's best guess at each moment.",
    "ngram": "The n-gram adds which sequences are usual in text.",
    "lexicon": "The lexicon adds which words exist.",
    "llm": "The LLM is a large language model that was trained to mend the greedy text.",
    "prediction": "The default decoder, which all other results use, weighs the signal against "
    "all of the run's language models.",
}
_RANKS = {"Best": 0.0, "Upper quartile": 0.25, "Median": 0.5, "Lower quartile": 0.75, "Worst": 1.0}


def illustrate(table: pd.DataFrame, vocabulary: Collection[str] | None = None) -> list[Section]:
    """Compare the decoders on the headline sentences, and show what confidence is worth."""
    table = table[table["is_headline"]]
    scores = scoring.compare_decoders(table).rename(index=DECODERS, columns=_SCORES)
    with style():
        errors, figure = _plot_decoders(table), _plot_confidence(table)
    closed = f" The search could write only {len(vocabulary)} words." if vocabulary else ""
    return [
        Section(
            "Decoders",
            f"Each way of turning the signal into text, on the same {len(table)} sentences. "
            "Scores are averaged within subjects and then over them, and bars are 95% intervals "
            "over sentences. CER and WER are the shares of wrong characters and words. "
            + " ".join(_EXPLAINED[name] for name in decoders_in(table))
            + closed,
            errors,
            table=scores.reset_index(names="Decoder"),
        ),
        Section(
            "Sentences",
            "Five true sentences, from the best decoded to the worst, and what each decoder wrote. "
            "Marked characters are wrong or extra, and a marked dot stands for a missing one.",
            table=_examples(table),
        ),
        Section(
            "Error against coverage",
            "Left: the error if only the most confident sentences are kept. The decoder marks "
            f"{table['abstained'].mean():.0%} as too doubtful, past the dotted line; the other "
            "scores count those too. Right: a confidence means what it says if it lies on the "
            "diagonal. Bands and bars are 95% intervals over sentences.",
            figure,
        ),
    ]


def mark_edits(text: str, reference: str) -> Markup:
    """Return ``text`` as HTML, with its edits from ``reference`` marked."""
    pieces = []
    for edit in Levenshtein.opcodes(text, reference):
        piece = text[edit.src_start : edit.src_end]
        shown = piece.replace(" ", "\N{OPEN BOX}") or "·" * (edit.dest_end - edit.dest_start)
        pieces.append(piece if edit.tag == "equal" else Markup("<mark>{}</mark>").format(shown))
    return Markup().join(pieces)


def _examples(table: pd.DataFrame) -> pd.DataFrame:
    ordered = table.loc[scoring.sentence_scores(table, "prediction")["cer"].sort_values().index]
    rows: list[tuple[str, str, str]] = []
    for rank, share in _RANKS.items():
        row = ordered.iloc[round(share * (len(ordered) - 1))]
        heading = Markup("<b>{}</b>").format
        rows.append((heading(rank), heading(row["reference"]), f"subject {row['subject']}"))
        verdict = f"confidence {row['confidence']:.2f}" + ", abstained" * bool(row["abstained"])
        for name in decoders_in(table)[1:]:
            note = verdict if name == "prediction" else ""
            rows.append((DECODERS[name], mark_edits(row[name], row["reference"]), note))
    return pd.DataFrame(rows, columns=["Decoder", "Text", ""])


def _plot_decoders(table: pd.DataFrame) -> Figure:
    figure, names = Figure(figsize=(WIDTH, 2.8)), decoders_in(table)
    axes, x, weights = figure.subplots(), np.arange(len(names)), subject_weights(table["subject"])
    scores = [scoring.sentence_scores(table, name) for name in names]
    for rate, shift, color in (("cer", -0.1, MODEL), ("wer", 0.1, NEW)):
        means = [t_interval(each[rate], table["reference"], weights) for each in scores]
        error_bars(axes, x + shift, means, color=color, label=rate.upper())
    axes.set_xticks(x, [DECODERS[name].replace(", ", ",\n") for name in names])
    axes.set(ylabel="Error", ylim=0)
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _plot_confidence(table: pd.DataFrame) -> Figure:
    table = table.sort_values("confidence", ascending=False)
    scores = scoring.sentence_scores(table, "prediction")
    figure = Figure(figsize=(WIDTH, 3))
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    kept = np.unique(np.linspace(1, len(table), 100).astype(int))
    coverage, references = kept / len(table), pd.factorize(table["reference"])[0]
    for name, color in (("cer", MODEL), ("wer", NEW)):
        curve = (t_interval(scores[name].iloc[:n], references[:n]) for n in kept)
        mean, low, high = np.transpose([astuple(each) for each in curve])
        left.plot(coverage, mean, color=color, label=name.upper())
        left.fill_between(coverage, low, high.clip(max=max(1, *mean)), color=color, alpha=0.15)
    left.axvline((~table["abstained"]).mean(), color=INK, linestyle=":", label="Threshold")
    left.set(xlabel="Share of sentences kept, the surest first", ylabel="Error", ylim=0)
    left.legend()

    right.plot([0, 1], [0, 1], color=NULL, linewidth=1)
    sentences = table["confidence"].to_numpy(), (1 - scores["cer"]).clip(lower=0).to_numpy()
    words = scoring.word_outcomes(table)
    owners = np.repeat(table["reference"], table["prediction"].str.split().map(len))
    groups = ("Sentences", sentences, table["reference"], MODEL), ("Words", words, owners, NEW)
    for label, (sure, outcomes), units, color in groups:
        items = pd.DataFrame({"sure": sure, "right": outcomes, "unit": np.asarray(units)})
        if bins := [rows for _, rows in items.groupby((sure * 10).clip(max=9).astype(int))]:
            means = [t_interval(rows["right"], rows["unit"]) for rows in bins]
            x = [rows["sure"].mean() for rows in bins]
            error_bars(right, x, means, ".-", color=color, label=label)
    right.set(xlabel="Confidence", ylabel="Share right", ylim=(-0.05, 1.05))
    right.legend()
    return figure
