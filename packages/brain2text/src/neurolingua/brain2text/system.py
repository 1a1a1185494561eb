"""Brain2Qwerty's steps in the commands ``demo``, ``fit`` and ``test``."""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from jsonargparse import Namespace

from neurolingua.brain2text.data.corpus import fingerprints
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.decoding.sentence_decoder import Decoded
from neurolingua.brain2text.evaluation import scoring
from neurolingua.brain2text.evaluation.baseline import fit_ridge, ridge_texts
from neurolingua.brain2text.evaluation.methods import describe_model
from neurolingua.brain2text.evaluation.predictions import Predictions, tabulate
from neurolingua.brain2text.evaluation.semantics import load_embedder
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.settings import Language
from neurolingua.brain2text.training.building import new_llm_decoder
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.brain2text.training.llm.stages import train_llm_stages
from neurolingua.brain2text.training.module import Brain2TextModule
from neurolingua.brain2text.training.tuning import train_search, tune
from neurolingua.common.cli.system import System
from neurolingua.common.evaluation.findings import Findings, Section
from neurolingua.common.linear.baseline import RidgeBaseline
from neurolingua.common.storage.checkpoints import Checkpoint, read_checkpoint
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.common.training.processes import once
from neurolingua.common.training.stages import Stages
from neurolingua.neurodata.io.tables import write_table
from neurolingua.neurodata.simulators import Typing

_RIDGE, _PREDICTIONS, _SAMPLE = "ridge.npz", "predictions.csv", "sample.npy"
_STREAM, _N_STREAMED = "sample_raw.fif", 5


class Brain2TextSystem(System[Brain2TextDataModule, Predictions]):
    """Sentence decoding, with ridge over lags as its baseline."""

    title = "Brain2Qwerty"
    module_class = Brain2TextModule
    has_neural_delay = False  # the brain and the muscles lead a key press
    free_in_test = ("data.semantic_model",)
    path_options = (
        *("data.lm_text", "data.semantic_model", "data.lexicon", "data.vocabulary"),
        *("model.search.arpa", "model.search.language_model", "model.llm.name"),
    )
    hidden_options = tuple(
        f"data.preprocessing.{name}" for name in ("speech", "detrend", "confounds", "lag", "causal")
    )
    rare_options = (
        *("data.splicing", "data.rest", "model.augmentation", "model.optimizer", "model.warmup"),
        *("model.early_weight", "model.timing_weight", "model.teacher_weight", "model.slack"),
        *("model.average_decay", "model.search.max_labels", "model.search.bonus"),
        *(f"model.encoder.{name}" for name in ("virtual_channels", "projection")),
        *(f"model.encoder.{name}_dropout" for name in ("attention", "conv", "input")),
        *(f"model.llm.{key}" for key in vars(Language()) if key not in ("name", "epochs", "rank")),
    )

    def link_options(self, config: Namespace) -> None:
        config.data.preprocessing.causal |= config.model.encoder.kind == "causal"

    def describe(self, config: Mapping[str, Any], data: Brain2TextDataModule) -> list[str]:
        return [*describe_model(config, read_checkpoint(config["out"], "brain2text"), data)]

    def train(
        self, module: Brain2TextModule, data: Brain2TextDataModule, stages: Stages
    ) -> Checkpoint:
        """Train the encoder, and then any LLM behind it."""
        once(lambda: _read_early(module, data))
        if not module.llm.name:
            return stages.fit(module, data)
        llm = module.reader or new_llm_decoder(module.llm, module.decoder, module.pretrained)

        checkpoint = stages.fit(module, data)
        module.reader = None  # tuning loads the LLM again, and two copies may not fit
        if checkpoint["reader"]:
            llm.load(checkpoint["reader"])
        decoder = Decoder.from_checkpoint(checkpoint).to(stages.device)
        return checkpoint | {"reader": train_llm_stages(llm, decoder, data, stages)}

    def calibrate(
        self,
        checkpoint: Checkpoint,
        module: Brain2TextModule,
        data: Brain2TextDataModule,
        stages: Stages,
    ) -> Checkpoint:
        """Tune the search, the ranking and the confidence for the best encoder."""
        decoder, saved = Decoder.from_checkpoint(checkpoint).to(stages.device), checkpoint["reader"]
        gc.collect()  # the Trainers of the LLM's stages still hold it
        llm = saved and LlmDecoder.from_checkpoint(saved, data.alphabet)
        finder = train_search(data, module.search, module.sentences)
        tuned = tune(decoder, data.examples("val"), finder, llm)
        corpus = torch.tensor(fingerprints(data.corpus), dtype=torch.int64)
        return checkpoint | {"writer": tuned.to_checkpoint(), "corpus": corpus}

    def fit_baseline(self, data: Brain2TextDataModule, run: RunFolder) -> None:
        decoder = Decoder.from_checkpoint(read_checkpoint(run.path, "brain2text"))
        fit_ridge(data, decoder).save(run.path / _RIDGE)

    def collect(
        self, outputs: Sequence[dict[int, Decoded]], data: Brain2TextDataModule, run: RunFolder
    ) -> Predictions:
        decoded = {position: result for batch in outputs for position, result in batch.items()}
        ridge = ridge_texts(RidgeBaseline.load(run.path / _RIDGE), data)
        return tabulate([decoded[position] for position in sorted(decoded)], ridge, data)

    def save(self, predictions: Predictions, data: Brain2TextDataModule, run: RunFolder) -> None:
        write_table(run.path / _PREDICTIONS, predictions.table)
        if data.reader == "simulated":  # something to try decode on
            np.save(run.path / _SAMPLE, data.split.test[0].signal.read())
            if data.preprocessing.causal:
                _save_stream(data, run.path / _STREAM)

    def assess(self, folds: Mapping[int, Predictions]) -> Findings:
        return scoring.assess(folds)

    def illustrate(self, folds: Sequence[Predictions]) -> list[Section]:
        from neurolingua.brain2text.evaluation.report import illustrate  # slow: matplotlib

        table = pd.concat([fold.table for fold in folds], ignore_index=True)
        return illustrate(table, folds[0].vocabulary)


def _read_early(module: Brain2TextModule, data: Brain2TextDataModule) -> None:
    """Read whatever may be missing or malformed, before the hours of training."""
    train_search(data, module.search, module.sentences)
    if data.semantic_model:
        load_embedder(data.semantic_model)


def _save_stream(data: Brain2TextDataModule, path: Path) -> None:
    """Have a simulated typist type some test sentences anew, in one recording."""
    assert isinstance(data.simulation, Typing)
    test = data.sentences("test")
    prompts = [*dict.fromkeys(sentence.text for sentence in test)][:_N_STREAMED]
    raw, events = data.simulation.record(int(test[0].subject) - 1, prompts)
    raw.info["description"] = f"Simulated typist {test[0].subject}"
    for onset, duration, text, kind, _ in events:
        if kind == "sentence":
            raw.annotations.append(onset, duration, f"sentence: {text}")
    raw.save(path, overwrite=True, verbose="error")


SYSTEM = Brain2TextSystem()
