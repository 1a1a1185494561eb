"""The steps of ``fit`` and ``test`` for stories, and the choice between them and word trials."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule

from neurolingua.benji.data.lexicon import LABELS
from neurolingua.benji.stories import scoring
from neurolingua.benji.stories.datamodule import StoryDataModule, is_continuous
from neurolingua.benji.stories.fitting import DRIFT_PERIOD, fit_model, fit_ridges
from neurolingua.benji.stories.model import KEY, StoryModel, row_times
from neurolingua.benji.stories.scoring import Predictions
from neurolingua.common.cli.settings import RunSettings
from neurolingua.common.cli.system import System
from neurolingua.common.evaluation.findings import Findings, Section
from neurolingua.common.storage import checkpoints
from neurolingua.common.storage.checkpoints import Checkpoint, read_checkpoint
from neurolingua.common.storage.run_folder import MONITOR, RunFolder, write_text
from neurolingua.common.training.processes import idle_cores
from neurolingua.common.training.stages import Stages
from neurolingua.neurodata.errors import InputError

logger = logging.getLogger(__name__)

_RIDGE, _PREDICTIONS, _MAPS = "ridge.ckpt", "predictions.npz", "maps"


@dataclass(frozen=True)
class StorySettings(RunSettings):
    """BENJI's settings, which build the data of stories, and no network."""

    def build(self, fold: int | None) -> tuple[Any, Any]:
        return _NoNetwork(), StoryDataModule.like(super().build(fold)[1])


class _NoNetwork(LightningModule):
    def build(self, data: StoryDataModule) -> None:
        """Do nothing: the model is fitted in closed form."""


def for_stories(settings: RunSettings) -> StorySettings | None:
    """Return the settings of a story model if that is what to fit, and note the choice in them."""
    config, own = settings.config, StorySettings(**vars(settings))
    asked, earlier = config.data, config.get("from")
    if earlier and KEY in read_checkpoint(earlier, "benji"):
        raise InputError("A story model is not fine-tuned. Leave --from out, and fit all subjects.")
    has_trials = asked.unseen_words or asked.fmri_window or asked.vectors == LABELS
    if earlier or has_trials or asked.split == "word" or not config.model.linear_path:
        if asked.continuous:
            logger.warning("Each word is a trial, since an option does not suit a story model.")
        asked.continuous = False
    elif asked.continuous is None:
        asked.continuous = _suits(own)
    return own if asked.continuous else None


def _suits(settings: StorySettings) -> bool:
    """Tell whether the data is continuous language, which can be split as a story model needs."""
    asked, fold = settings.config.data, 0 if settings.config.data.folds else None
    if asked.max_words or asked.test_subjects or asked.split in ("subject", "both"):
        return False
    data = RunSettings.build(settings, fold)[1]
    # The word trials would be cached alike, so looking costs them nothing.
    loaded = (r for one in data.listings() for r in data.cache.load(one, data.preprocessing))
    paces = (is_continuous(r) for r in loaded if (r.events["kind"] == "word").any())
    if not (next(paces, False) and all(paces)):
        return False
    try:
        logging.disable(logging.WARNING)  # the fit will say all this
        settings.build(fold)[1].divide()
    except InputError as error:
        logging.disable(logging.NOTSET)
        logger.warning("Each word is a trial, since a story model does not suit: %s", error)
        return False
    finally:
        logging.disable(logging.NOTSET)
    logger.info("The words' responses overlap, so they are modelled as a story.")
    return True


class StorySystem(System[StoryDataModule, Predictions]):
    """An encoding model of continuous language, with plain ridge as its baseline."""

    title = "BENJI"

    def describe(self, config: Mapping[str, Any], data: StoryDataModule) -> list[str]:
        waves, names = data.waves, [own.encoder or "a vector file" for own in data.lexicons]
        shape = "haemodynamic responses" if waves.is_fmri else "Gaussian waves, at about 32 Hz,"
        drift = f"Changes slower than {DRIFT_PERIOD:g} s were left out of the fit."
        has_audio = all(story.audio for story in data.stories.values())
        return [
            f"The signal was modelled as a sum over all words of {shape} that peak after "
            f"{', '.join(f'{peak:g}' for peak in waves.seconds)} s, scaled by word rate, by sound "
            f"(the words' durations and lengths{', and the audio' * has_audio}) and by meaning "
            f"(principal components of vectors from {' and '.join(names)}).",
            *[drift] * waves.is_fmri,
            "Each channel had its own ridge penalty for each of the three, averaged over a grid by "
            "five-fold cross-validation within the training data, which also chose any encoder's "
            "layer, and how much of the other subjects' training signal to mix into the targets.",
            f"Passages of {scoring.PASSAGE_SECONDS:g} s were matched by the cosine of their "
            "measured and predicted signal, after partial whitening of the noise.",
        ]

    def train(self, module: Any, data: StoryDataModule, stages: Stages) -> Checkpoint:
        module.trainer = stages.trainers.for_training(stages.run.path, [], stages.loggers)
        if not module.trainer.is_global_zero:
            return {}  # only the first process writes the model
        write_text(stages.run.history, f"epoch,{MONITOR}\n")  # there are no epochs
        is_half = "bf16" in module.trainer.precision
        self._like = torch.empty(0, device=stages.device, dtype=torch.bfloat16 if is_half else None)
        with idle_cores():
            return fit_model(data, self._like).to_checkpoint()

    def predict(self, data: StoryDataModule, run: RunFolder, stages: Stages) -> list[Any]:
        """Leave that to `collect`: one product is not worth sharing among processes."""
        return []

    def fit_baseline(self, data: StoryDataModule, run: RunFolder) -> None:
        ridges = fit_ridges(_read_model(run).features, data, self._like)
        checkpoints.write_checkpoint(run.path / _RIDGE, checkpoints.stamp("benji") | {KEY: ridges})

    def collect(self, outputs: Sequence[Any], data: StoryDataModule, run: RunFolder) -> Predictions:
        ridges = read_checkpoint(run.path / _RIDGE, "benji")[KEY]
        return scoring.evaluate(_read_model(run), ridges, data)

    def save(self, predictions: Predictions, data: StoryDataModule, run: RunFolder) -> None:
        spans = [one.span for one in predictions.tested]
        arrays: dict[str, Any] = {
            "subjects": [span.subject for span in spans],
            "recordings": [span.recording.name for span in spans],
            "step": predictions.step,
        }
        for n, one in enumerate(predictions.tested):
            arrays[f"times_{n}"] = row_times(one.span)
            arrays |= {f"measured_{n}": one.measured, f"predicted_{n}": one.predicted}
        np.savez(run.path / _PREDICTIONS, **arrays)

    def save_joint(self, folds: Sequence[Predictions], run: RunFolder) -> None:
        from neurolingua.benji.stories.report import write_maps  # matplotlib is slow to import

        write_maps(folds, run.path / _MAPS)

    def assess(self, folds: Mapping[int, Predictions]) -> Findings:
        return scoring.assess(folds)

    def illustrate(self, folds: Sequence[Predictions]) -> list[Section]:
        from neurolingua.benji.stories.report import illustrate

        return illustrate(folds)


def _read_model(run: RunFolder) -> StoryModel:
    return StoryModel.from_checkpoint(read_checkpoint(run.model, "benji"))
