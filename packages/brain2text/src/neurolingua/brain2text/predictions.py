"""The table of decoded test sentences, ``predictions.csv``."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from neurolingua.brain2text.data import Brain2TextDataModule
from neurolingua.brain2text.semantics import load_meanings
from neurolingua.brain2text.writer import Decoded
from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.tables import unquote

# The columns that hold a decoder's text, with its name in reports.
DECODERS = {
    "ridge": "Ridge",
    "greedy": "Greedy CTC",
    "ngram": "N-gram",
    "llm": "LLM",
    "prediction": "Default",
}
_TEXTS = ("subject", "recording", "reference", "word_confidences", *DECODERS)


def tabulate(
    decoded: Sequence[Decoded], ridge: Sequence[str], data: Brain2TextDataModule
) -> pd.DataFrame:
    """Return a row per test sentence, with each decoder's text and, if asked for, its SemER."""
    sentences = data.sentences("test")
    table = pd.DataFrame(
        {
            "subject": sentence.subject,
            "reference": sentence.text,
            **_cells(result),
            "ridge": linear,
            "recording": sentence.recording.name,
            "onset": round(sentence.onset, 3),
            "seconds": sentence.duration,
            "is_new": sentence.subject not in data.schema.subjects,
        }
        for sentence, result, linear in zip(sentences, decoded, ridge, strict=True)
    )
    only_new = data.split.holds_out_subjects and table["is_new"].any()
    table["is_headline"] = table["is_new"] | (not only_new)
    table["simulated"] = data.schema.simulated or any(s.recording.simulated for s in sentences)
    if data.semantic_model:
        meanings = load_meanings(data.semantic_model)
        for name in decoders_in(table):
            table[f"semer_{name}"] = meanings.distances([*table[name]], [*table["reference"]])
    return table


def _cells(result: Decoded) -> dict[str, object]:
    return {
        "prediction": result.text,
        "confidence": round(result.confidence, 4),
        "abstained": result.abstained,
        "word_confidences": " ".join(f"{p:.3f}" for p in result.word_confidences),
        **result.alternatives,
    }


def decoders_in(table: pd.DataFrame) -> list[str]:
    """Return the columns that hold a decoder's text, the simplest decoder first."""
    return [name for name in DECODERS if name in table]


def read_predictions(path: Path) -> pd.DataFrame:
    """Read the table back. A sentence such as "null" stays text."""
    with reading(path, "a run's predictions"):
        return pd.read_csv(path, converters=dict.fromkeys(_TEXTS, unquote), keep_default_na=False)
