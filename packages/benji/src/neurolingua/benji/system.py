"""BENJI's steps in the commands ``demo``, ``fit`` and ``test``."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from lightning.fabric.utilities.seed import reset_seed

from neurolingua.benji.data.trials import Trial, by_key, read_windows
from neurolingua.benji.decoding.experts import ByExpert
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.evaluation import scoring
from neurolingua.benji.evaluation.baseline import fit_ridges, load_ridges, save_ridges
from neurolingua.benji.evaluation.nuisances import load_learnt, save_learnt
from neurolingua.benji.evaluation.predictions import Predictions
from neurolingua.benji.evaluation.ranks import evaluate
from neurolingua.benji.stories.system import StorySystem, for_stories
from neurolingua.benji.training.calibration import calibrate
from neurolingua.benji.training.datamodule import BenjiDataModule
from neurolingua.benji.training.module import BenjiModule
from neurolingua.benji.training.reconstruction import ReconstructionModule
from neurolingua.common.cli.settings import RunSettings
from neurolingua.common.cli.system import AnySystem, System
from neurolingua.common.evaluation.findings import Findings, Section
from neurolingua.common.evaluation.report.methods import say_all
from neurolingua.common.storage.checkpoints import Checkpoint, network_weights, read_checkpoint
from neurolingua.common.storage.configs import read_config
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.common.training.stages import Stages
from neurolingua.neurodata.io.tables import write_table

logger = logging.getLogger(__name__)

_RIDGE, _LEARNT, _SAMPLE = "ridge.npz", "trials.npz", "sample.npy"
_PREDICTIONS, _TABLE = "predictions.npz", "predictions.csv"


class BenjiSystem(System[BenjiDataModule, Predictions]):
    """Word decoding and generation, with ridge in either direction as their baselines."""

    title = "BENJI"
    module_class = BenjiModule
    free_in_test = ("data.vectors",)
    path_options = ("data.vectors", "data.text_encoder")
    hidden_options = tuple(
        f"data.preprocessing.{name}"
        for name in ("speech", "causal", "emg_features", "activity", "smoothing")
    )
    rare_options = (
        *("data.datasets", "model.subject_layers", "model.warmup_epochs", "model.average_decay"),
        *("model.cross_modal_weight", "model.adversarial_weight", "model.smoothness_weight"),
        *("model.band_weight", "model.band_loss"),
    )

    def specialise(self, settings: RunSettings) -> tuple[AnySystem, RunSettings]:
        own = for_stories(settings)
        return (StorySystem(), own) if own else (self, settings)

    def describe(self, config: Mapping[str, Any], data: BenjiDataModule) -> list[str]:
        return [*_describe(config["model"], data)]

    def train(self, module: BenjiModule, data: BenjiDataModule, stages: Stages) -> Checkpoint:
        best = stages.fit(module, data)
        if n_epochs := module.hparams["generator_epochs"]:
            logger.info("Stage 2: generating responses from words.")
            second = ReconstructionModule(Model.from_checkpoint(best), dict(module.hparams))
            reset_seed()  # so that a resumed run starts it as an unbroken one would
            generators = network_weights(stages.fit(second, data, "generator", n_epochs))
            return best | {"model": best["model"] | {"generators": generators}}
        return best

    def calibrate(
        self, checkpoint: Checkpoint, module: BenjiModule, data: BenjiDataModule, stages: Stages
    ) -> Checkpoint:
        logger.info("Calibrating on the validation trials.")
        model = Model.from_checkpoint(checkpoint).to(stages.device)
        calibrate(model, data.trials, module.hparams["linear_path"], data.cache)
        return checkpoint | {"model": model.to("cpu").to_dict()}

    def fit_baseline(self, data: BenjiDataModule, run: RunFolder) -> None:
        model = _read_model(run)
        ridges = fit_ridges(model, data.trials["train"], data.trials["val"])
        if pretrained := read_config(run.config).get("from"):  # keep the absent subjects' ridges
            earlier = load_ridges(RunFolder(pretrained).path / _RIDGE)
            ridges = {key: earlier[key] for key in model.transforms if key in earlier} | ridges
        save_ridges(run.path / _RIDGE, ridges)

    def collect(
        self, outputs: Sequence[dict[int, ByExpert]], data: BenjiDataModule, run: RunFolder
    ) -> Predictions:
        model, trials = _read_model(run).to(data.device), data.trials["test"]
        model.lexicon = data.lexicon
        embedded = {trials[position]: own for batch in outputs for position, own in batch.items()}
        earlier = None if data.learnt else load_learnt(run.path / _LEARNT)
        return evaluate(model, load_ridges(run.path / _RIDGE), embedded, data, earlier)

    def save(self, predictions: Predictions, data: BenjiDataModule, run: RunFolder) -> None:
        predictions.save(run.path / _PREDICTIONS)
        save_learnt(run.path / _LEARNT, cast(list[Trial], data.design), data.learnt)
        write_table(run.path / _TABLE, predictions.decoded.table)
        for name, course in predictions.courses.items():
            write_table(run.path / f"time-{name}.csv", course.curve())
        sensors = [own for own in by_key(data.trials["test"]).values() if not own[0].layout.is_fmri]
        if data.reader == "simulated" and sensors:  # something to try decode on
            np.save(run.path / _SAMPLE, read_windows(sensors[0]))

    def assess(self, folds: Mapping[int, Predictions]) -> Findings:
        return scoring.assess(folds)

    def illustrate(self, folds: Sequence[Predictions]) -> list[Section]:
        from neurolingua.benji.evaluation.report import illustrate  # matplotlib is slow to import

        return illustrate(folds)


def _describe(model: Mapping[str, Any], data: BenjiDataModule) -> Iterator[str]:
    for trial, *_ in by_key(data.trials["train"]).values():
        own, lag = trial.layout, data.preprocessing.lag
        if not own.is_fmri:
            window = f"from {own.tmin:.2g} to {own.tmin + own.duration:.2g} s around a word's onset"
            yield f"A trial was the {own.modality.upper()} {window}, less its baseline."
        elif not trial.recording.epoch_length:
            yield f"A trial was the mean of {own.duration:g} s of fMRI from {lag:g} s after a word."
    names = [own.encoder or "a file" for own in data.lexicon.sources]
    if data.lexicon.has_labels:
        yield "The classes were labels, each with a one-hot vector."
    else:
        yield f"Word vectors came from {say_all(names)}."
    if len(names) > 1 or len(data.lexicon.layers) > 1:
        yield "Their weights, and any layer that was not given, were chosen on the training data."
    if any(trial.context for trial in data.trials["train"]):
        yield "In training, but not as candidates, words were read after their sentence's start."
    kinds = {"an MLP" if trial.layout.is_fmri else "an EEGNet" for trial in data.trials["train"]}
    encoders = say_all(sorted(kinds)) + ", with a layer per subject" * model["subject_layers"]
    yield f"A network ({encoders}) learnt to match trials and vectors, by a contrastive loss."
    if model["linear_path"]:
        yield (
            "Linear models regressed both on codes from the similarities of the vectors and of any "
            "other subjects' responses, and were weighted with the network on held-out trials."
        )
    if model["generator_epochs"]:
        yield "A second network was then trained to generate the response to a word."
    yield "Rank accuracy was the share of the other candidates that ranked below the right one."


def _read_model(run: RunFolder) -> Model:
    return Model.from_checkpoint(read_checkpoint(run.model, "benji"))


SYSTEM = BenjiSystem()
