"""The LLM's stages, behind a frozen encoder whose output is computed once."""

import gc
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device

from neurolingua.brain2text.data.examples import GENERIC, Example, with_noise
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.decoding.tuning import MAX_VALIDATION
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder, Prompt
from neurolingua.brain2text.network.llm.model import Adapter, average_factors, average_products
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.brain2text.training.llm import modules
from neurolingua.brain2text.training.llm.corruption import Corruption, phrases
from neurolingua.brain2text.training.llm.modules import StageData, StageSample
from neurolingua.common.metrics import error_rates
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.stages import Stages
from neurolingua.neurodata.recordings.windows import evenly_spaced

logger = logging.getLogger(__name__)

_MAX_VALIDATED = 32  # sentences; they only choose among a few epochs
_ALIGNMENT_BATCH = 16
_N_PROBED = 64
_MAX_PASSES = 3  # over plain text; with more, the LLM would learn it by heart


def train_llm_stages(
    llm_decoder: LlmDecoder, decoder: Decoder, data: Brain2TextDataModule, stages: Stages
) -> Checkpoint:
    """Align the word vectors and train the adapter as far as the settings ask; export them."""
    settings, device = llm_decoder.settings, decoder.device
    aligns = settings.neuro_tokens and settings.align_epochs > 0
    if not (aligns or settings.epochs):
        return llm_decoder.export()
    train, val = data.examples("train"), evenly_spaced(data.examples("val"), MAX_VALIDATION)
    if settings.text_sentences and settings.epochs and data.corpus:
        _practise(llm_decoder, decoder.apply(val, decoder.guess), val, data.corpus, stages)
    if settings.match_errors:
        level = _matching_noise(decoder, evenly_spaced(train, _N_PROBED), val)
        train = [with_noise(example, level, seed) for seed, example in enumerate(train)]

    def samples(part: list[Example], keep: Callable[[Encoded], Sequence[Any]]) -> list[StageSample]:
        pairs = zip(decoder.apply(part, keep), part, strict=True)
        return [StageSample(features, example.text, example.subject) for features, example in pairs]

    def cpu_prompts(encoded: Encoded) -> list[Prompt]:
        return move_data_to_device(llm_decoder.prompts(encoded), torch.device("cpu"))

    def with_prompt(sample: StageSample) -> StageSample:
        with torch.no_grad():
            return sample._replace(features=cpu_prompts(Encoded.join([sample.features], device))[0])

    if aligns:
        logger.info("Aligning word vectors with %s.", settings.name)
        train_rows, val_rows = samples(train, _compact_rows), samples(val, _compact_rows)
        rows = StageData(train_rows, val_rows, _ALIGNMENT_BATCH)
        best = stages.fit(modules.Alignment(llm_decoder), rows, "alignment", settings.align_epochs)
        llm_decoder.place(device).words.load_state_dict(best["learned"])
        train_rows = evenly_spaced(train_rows, settings.max_sentences)
        parts = [list(map(with_prompt, part)) for part in (train_rows, val_rows)]
    else:
        llm_decoder.place(device)
        train = evenly_spaced(train, settings.max_sentences)
        parts = [samples(part, cpu_prompts) for part in (train, val)]
    return _adapt(llm_decoder, parts, stages) if settings.epochs else llm_decoder.export()


def _practise(
    llm_decoder: LlmDecoder,
    guesses: Sequence[str],
    val: Sequence[Example],
    corpus: Sequence[str],
    stages: Stages,
) -> None:
    """Train the adapter on plain text, corrupted as the encoder's ``guesses`` of ``val`` are."""
    settings, rng = llm_decoder.settings, np.random.default_rng(0)
    texts = [example.text for example in val]
    corrupt, lengths = Corruption(guesses, texts), [len(text.split()) for text in texts]
    drawn = (text for _ in range(_MAX_PASSES) for text in phrases(corpus, lengths, rng))
    train = [
        StageSample(Prompt(corrupt(text, rng)), text, GENERIC)
        for text in itertools.islice(drawn, settings.text_sentences)
    ]
    real = [StageSample(Prompt(g), text, GENERIC) for g, text in zip(guesses, texts, strict=True)]
    logger.info("Training the adapter on %d corrupted sentences of plain text.", len(train))
    rows = StageData(train, evenly_spaced(real, _MAX_VALIDATED), 2 * settings.batch_size)
    best = stages.fit(modules.Adaptation(llm_decoder), rows, "text", 1)
    llm_decoder.llm.load_adapter(best["learned"])


def _adapt(llm_decoder: LlmDecoder, parts: list[list[StageSample]], stages: Stages) -> Checkpoint:
    """Train one adapter, or one per subject from the same start, and export the result."""
    settings, start = llm_decoder.settings, llm_decoder.copy_adapter()

    def adapt(name: str, train: list[StageSample], val: list[StageSample]) -> Adapter:
        logger.info("Training %s on %d sentences.", name, len(train))
        gc.collect()  # the last Trainer, whose optimiser and best epoch may hold gigabytes
        llm_decoder.llm.load_adapter(start)
        rows = StageData(train, evenly_spaced(val, _MAX_VALIDATED), settings.batch_size)
        return stages.fit(modules.Adaptation(llm_decoder), rows, name, settings.epochs)["learned"]

    if settings.adapters == "joint":
        return llm_decoder.export() | {"adapter": adapt("adapter", *parts)}

    def adapt_to(subject: int) -> Adapter:
        own = [[sample for sample in part if sample.subject == subject] for part in parts]
        return adapt(f"adapter-{subject}", own[0], own[1] or evenly_spaced(parts[1], 8))

    adapters = map(adapt_to, sorted({sample.subject for sample in parts[0]}))
    return with_soup(llm_decoder.export() | {"adapter": None}, adapters, settings.average)


def with_soup(saved: Checkpoint, adapters: Iterable[Adapter], average: str) -> Checkpoint:
    """Give an exported LLM decoder the average of ``adapters``, which is called a model soup."""
    adapter = (average_factors if average == "factors" else average_products)(adapters)
    rank = next(len(tensor) for key, tensor in adapter.items() if "lora_A" in key)
    return saved | {"adapter": adapter, "settings": saved["settings"] | {"rank": rank}}


def _matching_noise(decoder: Decoder, train: Sequence[Example], val: Sequence[Example]) -> float:
    """Find the noise at which the encoder decodes its training data no better than new data.

    Without it the LLM's training prompts are nearly right, and it learns only to copy them.
    """

    def error(examples: Sequence[Example]) -> float:
        guesses, references = decoder.apply(examples, decoder.guess), [e.text for e in examples]
        return float(error_rates(guesses, references, str).mean())

    wanted = error(val)
    levels, errors = (0, 0.125, 0.25, 0.5, 1), []
    for level in levels:
        errors.append(error([with_noise(e, level, seed) for seed, e in enumerate(train)]))
        if errors[-1] >= wanted:
            break
    return float(np.interp(wanted, np.maximum.accumulate(errors), levels[: len(errors)]))


def _compact_rows(encoded: Encoded) -> list[Encoded]:
    """Halve the frames' memory, since all training sentences are held at once."""
    return encoded._replace(frames=encoded.frames.bfloat16()).rows()
