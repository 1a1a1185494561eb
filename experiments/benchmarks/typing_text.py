"""Training the n-gram, and scoring sentences with their nulls, on real text."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from experiments.benchmarks.timing import DATA, race
from neurolingua.brain2text import Alphabet, NGram, Search
from neurolingua.brain2text.data.corpus import read_corpus
from neurolingua.brain2text.evaluation.predictions import Predictions
from neurolingua.brain2text.evaluation.scoring import assess
from neurolingua.common.statistics import N_DRAWS

ALPHABET, ORDER = Alphabet(), Search().order


def count_ngrams(sentences: Sequence[str]) -> Counter[str]:
    """Count the n-grams of all lengths: the first step of a plain trainer."""
    counts: Counter[str] = Counter()
    for text in (f"^{sentence}$" for sentence in sentences):
        for n in range(1, ORDER + 1):
            counts.update([text[at : at + n] for at in range(len(text) - n + 1)])
    return counts


def shuffled_rates(table: pd.DataFrame) -> None:
    """Score each shuffle of the references in one call, for CER and for WER."""
    rng = np.random.default_rng(0)
    for tokenize in (str, str.split):
        guesses, references = (table[name].map(tokenize) for name in ("prediction", "reference"))
        lengths = references.map(len).to_numpy()
        for order in (rng.permutation(len(table)) for _ in range(N_DRAWS)):
            pairs = guesses.to_numpy(), references.to_numpy()[order]
            np.mean(process.cpdist(*pairs, scorer=Levenshtein.distance) / lengths[order])


def predictions(sentences: Sequence[str], n_subjects: int) -> pd.DataFrame:
    """Return a table in which each subject gets about a quarter of the characters wrong."""
    rng, letters = np.random.default_rng(0), list(ALPHABET.letters)
    references = list(sentences) * n_subjects
    guesses = [
        "".join(np.where(rng.random(len(text)) < 0.25, rng.choice(letters, len(text)), [*text]))
        for text in references
    ]
    columns = {
        "subject": np.repeat(np.arange(n_subjects), len(sentences)).astype(str),
        "reference": references,
        "word_confidences": [" ".join("0.5" for _ in text.split()) for text in guesses],
        **dict.fromkeys(("prediction", "greedy", "ngram", "ridge"), guesses),
        **dict.fromkeys(("abstained", "is_new", "simulated"), False),
    }
    return pd.DataFrame(columns).assign(
        is_headline=True, confidence=0.5, seconds=10, recording="", condition=""
    )


def run() -> None:
    """Race on a tenth of the text and on all of it; then on 300 and 3,000 test sentences."""
    folder = DATA / "text"
    sentences = read_corpus(folder, ALPHABET, held_out=())
    for part, rounds in (sentences[::10], 1), (sentences, 0):
        work = f"Training the {ORDER}-gram on {sum(map(len, part)) / 1e6:.1f} M characters"
        ours = partial(NGram.train, part, ALPHABET, ORDER)
        race(work, "Only counting, with `Counter`", partial(count_ngrams, part), ours, rounds)

    short = [sentence for sentence in sentences if 5 <= len(sentence.split()) <= 12]
    for n_sentences, n_subjects, rounds in (100, 3, 1), (300, 10, 0):
        table = predictions(short[:n_sentences], n_subjects)
        work = f"All scores, intervals and nulls, {len(table)} sentences"
        peer = partial(shuffled_rates, table)
        design = table[["subject", "reference"]].rename(columns={"reference": "text"})
        ours = partial(assess, {0: Predictions(table, design)})
        race(work, "Only shuffling, with RapidFuzz", peer, ours, rounds)
