"""The table of decoded test sentences, ``predictions.csv``."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import pandas as pd

from neurolingua.brain2text.data.sentences import Sentence
from neurolingua.brain2text.decoding.sentence_decoder import Decoded
from neurolingua.brain2text.evaluation.semantics import load_embedder
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.common.evaluation.evidence import in_headline
from neurolingua.common.storage.run_folder import read_csv

# The columns that hold a decoder's text, with its name in reports.
DECODERS = {
    "ridge": "Ridge",
    "no_signal": "Language model, no signal",
    "greedy": "Greedy CTC",
    "ngram": "N-gram",
    "lexicon": "N-grams and lexicon",
    "llm": "LLM",
    "prediction": "Default",
}
_TEXTS = ("subject", "condition", "recording", "reference", "word_confidences", *DECODERS)


class Predictions(NamedTuple):
    """The rows of ``predictions.csv``; all sentences' ``subject`` and ``text``; any vocabulary."""

    table: pd.DataFrame
    design: pd.DataFrame
    vocabulary: Collection[str] | None = None


def tabulate(
    decoded: Sequence[Decoded], ridge: Sequence[str], data: Brain2TextDataModule
) -> Predictions:
    """Return a row per test sentence, with each decoder's text and, if asked for, its SemER."""
    sentences = data.sentences("test")
    table = pd.DataFrame(
        {
            "subject": sentence.subject,
            "reference": sentence.text,
            "prediction": result.text,
            "confidence": round(result.confidence, 4),
            "abstained": result.abstained,
            "word_confidences": " ".join(f"{p:.3f}" for p in result.word_confidences),
            **result.alternatives,
            "ridge": linear,
            "recording": sentence.recording.name,
            "condition": sentence.recording.condition,
            "onset": round(sentence.onset, 3),
            "seconds": sentence.duration,
            "is_new": sentence.subject not in data.input_spec.subjects,
        }
        for sentence, result, linear in zip(sentences, decoded, ridge, strict=True)
    )
    # After fine-tuning, the earlier model serves some subjects, and may have other decoders.
    table = table.drop(columns=[name for name in decoders_in(table) if table[name].isna().any()])
    table["is_headline"] = in_headline(table["is_new"].tolist(), data.split.holds_out_subjects)
    table["simulated"] = data.input_spec.simulated or any(s.recording.simulated for s in sentences)
    if data.semantic_model:
        embedder = load_embedder(data.semantic_model)
        for name in decoders_in(table):
            texts = [*table[name]], [*table["reference"]]
            table[f"semer_{name}"] = embedder.distances(*texts, data.device)
    design = [(s.subject, s.text) for s in cast(Sequence[Sentence], data.design)]
    return Predictions(
        table, pd.DataFrame(design, columns=["subject", "text"]), data.vocabulary_words
    )


def decoders_in(table: pd.DataFrame) -> list[str]:
    """Return the columns that hold a decoder's text, the simplest decoder first."""
    return [name for name in DECODERS if name in table]


def read_predictions(path: Path) -> pd.DataFrame:
    """Read the table back. A sentence such as "null" stays text."""
    return read_csv(path, _TEXTS)
