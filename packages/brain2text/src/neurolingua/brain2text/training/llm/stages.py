"""The LLM's stages, behind a frozen encoder whose output is computed once."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text.data.batches import Example, spread_out
from neurolingua.brain2text.data.noise import with_noise
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import Clue, Reader
from neurolingua.brain2text.network.llm.model import Adapter, average_factors, average_products
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.brain2text.training.llm.data import Lesson, Lessons
from neurolingua.brain2text.training.llm.modules import Adaptation, Alignment
from neurolingua.brain2text.training.validation import Validation
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.stages import Stages

logger = logging.getLogger(__name__)

_MAX_VALIDATED = 32  # sentences; they only choose among a few epochs
_ALIGNMENT_BATCH = 16
_N_PROBED = 64

Parts = list[list[Lesson]]  # for training and for validation


def train_reader(
    reader: Reader,
    decoder: Decoder,
    data: Brain2TextDataModule,
    stages: Stages,
    val: Validation | None = None,
) -> Checkpoint:
    """Align the word vectors and train the adapter as far as the settings ask; export them.

    ``val`` spares the encoding of the validation sentences.
    """
    settings, device = reader.settings, decoder.encoder.device
    aligns = settings.neuro_tokens and settings.align_epochs > 0
    if not (aligns or settings.epochs):
        return reader.export()
    train, val = data.examples("train"), val or Validation.encode(decoder, data.examples("val"))
    if settings.match_errors:
        level = _matching_noise(decoder, spread_out(train, _N_PROBED), val)
        train = [with_noise(example, level, seed) for seed, example in enumerate(train)]

    def lessons(train: list[Example], keep: Callable[[Encoded], Sequence[Any]]) -> Parts:
        return [
            [Lesson(given, e.text, e.subject) for given, e in zip(outputs, examples, strict=True)]
            for outputs, examples in (
                (decoder.apply(train, keep), train),
                (val.apply(keep), val.examples),
            )
        ]

    def clues(encoded: Encoded) -> list[Clue]:
        return [Clue(guess, vectors.cpu()) for guess, vectors in reader.clues(encoded)]

    if aligns:
        logger.info("Aligning word vectors with %s.", settings.name)
        parts = lessons(train, _compact_rows)
        rows = Lessons(parts[0], parts[1], _ALIGNMENT_BATCH)
        best = stages.fit(Alignment(reader), rows, "alignment", settings.align_epochs)
        reader.words.load_state_dict(best["learned"])
        reader.place(device)
        with torch.no_grad():
            parts = [
                [one._replace(given=clues(Encoded.join([one.given], device))[0]) for one in part]
                for part in (spread_out(parts[0], settings.max_sentences), parts[1])
            ]
    else:
        reader.place(device)
        parts = lessons(spread_out(train, settings.max_sentences), clues)
    return _adapt(reader, parts, stages) if settings.epochs else reader.export()


def _adapt(reader: Reader, parts: Parts, stages: Stages) -> Checkpoint:
    """Train one adapter, or one per subject from the same start, and export the reader."""
    settings, start = reader.settings, reader.copy_adapter()

    def adapt(name: str, train: list[Lesson], val: list[Lesson]) -> Adapter:
        logger.info("Training %s on %d sentences.", name, len(train))
        reader.llm.load_adapter(start)
        rows = Lessons(train, spread_out(val, _MAX_VALIDATED), settings.batch_size)
        return stages.fit(Adaptation(reader), rows, name, settings.epochs)["learned"]

    if settings.adapters == "joint":
        return reader.export() | {"adapter": adapt("adapter", *parts)}
    adapters = []
    for subject in sorted({lesson.subject for lesson in parts[0]}):
        own = [[lesson for lesson in part if lesson.subject == subject] for part in parts]
        adapters.append(adapt(f"adapter-{subject}", own[0], own[1] or spread_out(parts[1], 8)))
    return with_soup(reader.export(), adapters, settings.average)


def with_soup(saved: Checkpoint, adapters: Sequence[Adapter], average: str) -> Checkpoint:
    """Return an exported reader whose adapter is the average of ``adapters``."""
    adapter = (average_factors if average == "factors" else average_products)(adapters)
    rank = next(len(tensor) for key, tensor in adapter.items() if "lora_A" in key)
    return saved | {"adapter": adapter, "settings": saved["settings"] | {"rank": rank}}


def _matching_noise(decoder: Decoder, train: Sequence[Example], val: Validation) -> float:
    """Find the noise at which the encoder reads its training data no better than new data.

    Without it the LLM meets guesses that are too good, and learns only to copy them.
    """

    def error(guesses: Sequence[str], examples: Sequence[Example]) -> float:
        pairs = zip(guesses, examples, strict=True)
        return float(np.mean([Levenshtein.distance(g, e.text) / len(e.text) for g, e in pairs]))

    wanted = error(val.apply(decoder.guess), val.examples)
    levels, errors = (0, 0.125, 0.25, 0.5, 1), []
    for level in levels:
        noisy = [with_noise(example, level, seed) for seed, example in enumerate(train)]
        errors.append(error(decoder.apply(noisy, decoder.guess), train))
        if errors[-1] >= wanted:
            break
    return float(np.interp(wanted, np.maximum.accumulate(errors), levels[: len(errors)]))


def _compact_rows(encoded: Encoded) -> list[Encoded]:
    """Halve the frames' memory, since all training sentences are held at once."""
    return encoded._replace(frames=encoded.frames.bfloat16()).rows()
