"""BENJI's LightningModule for stage 1."""

import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from neurolingua.benji.batches import Batch
from neurolingua.benji.data import BenjiDataModule
from neurolingua.benji.generators import Generators
from neurolingua.benji.layouts import FMRI
from neurolingua.benji.loss import BandLoss, adversarial, supervised_contrastive
from neurolingua.benji.model import NETWORK, ByExpert, Model, joined
from neurolingua.benji.network import Benji, Shape, take_weights
from neurolingua.benji.ranking import rank_accuracy, ranks_of, unit
from neurolingua.benji.reconstruction import ReconstructionModule
from neurolingua.benji.stage import Stage
from neurolingua.benji.trials import ANYONE, Key, by_key
from neurolingua.benji.views import View, with_generic
from neurolingua.common.checkpoints import Checkpoint
from neurolingua.neurodata.errors import InputError, check_choice
from neurolingua.neurodata.recording import Part

logger = logging.getLogger(__name__)


class BenjiModule(Stage):
    """Trains the encoders and the projector on a `BenjiDataModule`, which sets their shapes.

    Parameters
    ----------
    width : int
        Size of the shared space.
    n_components : int
        Principal components of each subject's voxels, for the fMRI networks.
    hidden : list of int
        Sizes of the fMRI encoder's hidden layers and, reversed, of the generators'.
    dropout : float
        Dropout in the encoders.
    subject_layers : bool
        Give each subject an input layer, and an output layer, of their own.
    linear_path : bool
        Also fit the linear paths, and weigh them with the networks on validation trials.
    cross_modal_weight : float
        Weight of the loss that draws a word's trials together across modalities.
    adversarial_weight : float
        Weight of the loss that hides the subject from the shared space.
    lr : float
        AdamW's learning rate in stage 1.
    weight_decay : float
        AdamW's weight decay, in both stages.
    warmup_epochs : int
        Epochs over which the learning rate rises, and then the adversary's strength.
    average_decay : float
        Decay per step of the running average of the weights; 0 keeps the latest weights.
    generator_epochs : int
        Most epochs of stage 2; 0 leaves generation to the linear paths.
    generator_lr : float
        AdamW's learning rate in stage 2.
    band_weight : float
        Weight of the loss over frequency bands, in EEG and MEG.
    band_loss : {"error", "power"}
        Compare the bands by the power of the error, or by their own power.
    smoothness_weight : float
        Weight of the loss on differences between neighbouring voxels.
    """

    learner: Benji
    network: Benji

    def __init__(
        self,
        width: int = 64,
        n_components: int = 128,
        hidden: tuple[int, ...] = (128,),
        dropout: float = 0.25,
        subject_layers: bool = True,
        linear_path: bool = True,
        cross_modal_weight: float = 0.5,
        adversarial_weight: float = 0.1,
        lr: float = 3e-3,
        weight_decay: float = 0.01,
        warmup_epochs: int = 1,
        average_decay: float = 0.95,
        generator_epochs: int = 15,
        generator_lr: float = 3e-3,
        band_weight: float = 0.1,
        band_loss: BandLoss = "error",
        smoothness_weight: float = 0.05,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        check_choice("band_loss", band_loss, BandLoss)
        if not hidden or min(width, n_components, *hidden) < 2:
            raise InputError("width, n_components and the sizes in hidden must be at least 2.")
        for name in ("dropout", "lr", "generator_lr", "average_decay"):
            if not 0 <= self.hparams[name] < 1:
                raise InputError(f"{name} must be from 0 to below 1, got {self.hparams[name]}.")
        for name, value in self.hparams.items():
            if ("weight" in name or "epochs" in name) and not value >= 0:
                raise InputError(f"{name} must not be negative, got {value}.")
        self._embedded: dict[int, ByExpert] = {}

    def setup(self, stage: str) -> None:
        data = self._data
        if not hasattr(self, "model"):
            self.model = self._new_model(data, self.origin and Model.from_checkpoint(self.origin))
            self.adopt(self.model.network)
        if data.preprocessing != self.model.preprocessing or not all(
            (view := self.model.views.get(self.model.known(key)))
            and view.layout.equals(own[0].layout)
            for trials in data.trials.values()
            for key, own in by_key(trials).items()
        ):
            raise InputError(
                "The data differs from the model's in its preprocessing or channels. To apply a "
                "model to other data, use the test command or load(), which adapt the data to it."
            )

    def reconstruction(self) -> ReconstructionModule:
        """Return the module that trains stage 2, and adds it to this module's model."""
        return ReconstructionModule(self.model, dict(self.hparams))

    def describe(self) -> Checkpoint:
        return {"network": self.network.settings}

    def rebuild(self, checkpoint: Checkpoint) -> None:
        self.adopt(Benji(**checkpoint["network"]))

    def export(self) -> Checkpoint:
        return super().export() | {"model": self.model.to_dict()}

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["model"] = self.model.to_dict()

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_load_checkpoint(checkpoint)
        self.model = Model.from_checkpoint(checkpoint)
        self.model.network = self.network

    def forward(self, name: str, inputs: Tensor, subjects: Tensor) -> Tensor:
        """Return unit vectors for what `View.inputs` made of trials of the layout ``name``."""
        return self.network(name, inputs, subjects)

    def training_step(self, batch: Batch) -> Tensor:
        learner, settings = self.learner, self.hparams
        embedded, words, modalities, hiding = [], [], [], []
        for name, share in self.by_layout(batch, View.inputs).items():
            embedded.append(learner(name, share.signals, share.masked_subjects()))
            words += share.words
            modalities += [share.layout.modality] * len(share.words)
            adversary, classes = learner.adversaries[name], share.subjects - 1
            hiding.append(adversarial(adversary, embedded[-1], classes, self._ramp(after=1)))
        trials, projected = (
            torch.cat(embedded),
            learner.project(self.tensor(self.model.vectors(words))),
        )
        is_match, is_same_modality = (
            self.tensor(np.equal.outer(x, x)) for x in (np.array(words), np.array(modalities))
        )
        logits = trials @ projected.T / learner.temperature
        loss = (
            supervised_contrastive(logits, is_match) / 2
            + supervised_contrastive(logits.T, is_match) / 2
            + settings["cross_modal_weight"]
            * supervised_contrastive(
                trials @ trials.T / learner.temperature, is_match, ~is_same_modality
            )
            + settings["adversarial_weight"] * torch.stack(hiding).mean()
        )
        return self.finish_step(loss)

    def validation_step(self, batch: Batch) -> None:
        self._embedded |= self._embed(batch, lambda key: [NETWORK])

    def test_step(self, batch: Batch) -> None:
        self._embedded |= self.predict_step(batch)

    def predict_step(self, batch: Batch) -> dict[int, ByExpert]:
        """Return each expert's vector by each test trial's position."""
        return self._embed(batch, lambda key: list(self.model.experts(key)))

    def on_validation_epoch_end(self) -> None:
        self.log("val/score", self._log_scores("val"))

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.make_optimizer(self.hparams["lr"], self.hparams["weight_decay"])
        warmup = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._ramp(0, step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": warmup, "interval": "step"}}

    def _ramp(self, after: int, step: int | None = None) -> float:
        """Rise from 0 to 1 over the warm-up's length, starting ``after`` that many lengths."""
        per_epoch = self._data.n_training_batches / self.trainer.world_size
        length = max(1.0, self.hparams["warmup_epochs"] * per_epoch)
        return float(
            np.clip((1 + (self.global_step if step is None else step)) / length - after, 0, 1)
        )

    def _embed(self, batch: Batch, experts: Callable[[Key], list[str]]) -> dict[int, ByExpert]:
        embedded = {}
        for group in batch:
            key = self.model.known(group.key)
            vectors = self.model.embed_trials(key, group.windows, experts(key))
            for row, position in enumerate(group.positions):
                embedded[position] = {name: rows[row] for name, rows in vectors.items()}
        return embedded

    def _log_scores(self, part: Part) -> float:
        """Rank the part's words of each modality, and return the mean rank accuracy of subjects."""
        embedded = {at: own for share in self.gathered(self._embedded) for at, own in share.items()}
        self._embedded, trials, model = {}, self._data.trials[part], self.model
        positions, scores = defaultdict(list), []
        for position in sorted(embedded):
            positions[trials[position].key].append(position)
        for key, own in positions.items():
            seen_as = model.known(key)
            weights = (part == "test" and model.fusion.get(seen_as)) or {NETWORK: 1.0}
            words = sorted({trial.word for trial in trials if trial.layout.name == key.layout})
            vectors = model.centred(self._data.lexicon.vectors.lookup(words))
            ranks = ranks_of(
                joined(
                    {name: np.stack([embedded[at][name] for at in own]) for name in weights},
                    weights,
                ),
                joined(model.embed_words(seen_as, vectors, weights), weights),
                np.searchsorted(words, [[trials[at].word] for at in own]),
            )
            scores.append([np.mean(ranks == 1), rank_accuracy(ranks, len(words)).mean()])
        top1, accuracy = np.mean(scores, axis=0).tolist()
        self.log(f"{part}/top1", top1)
        self.log(f"{part}/rank_accuracy", accuracy, prog_bar=True)
        return accuracy

    def _new_model(self, data: BenjiDataModule, origin: Model | None) -> Model:
        """Build a model for ``data``, which keeps the subjects and weights of ``origin``."""
        train, val = data.trials["train"], data.trials["val"]
        learnt = defaultdict(set)
        for trial in train + val:
            learnt[trial.layout.name].add(trial.word)
        views = (
            {key: view for key, view in origin.views.items() if key.layout in learnt}
            if origin
            else {}
        )
        n_components = self.hparams["n_components"]
        for key, own in with_generic(train).items():
            if key not in views:
                n_before = sum(k.layout == key.layout and k.subject != ANYONE for k in views)
                index = 0 if key.subject == ANYONE else 1 + n_before
                views[key] = View.fit(own, index, data.preprocessing, n_components)
        shapes: dict[str, Shape] = {
            key.layout: {
                "n_chans": view.layout.n_chans if view.axes is None else view.axes.shape[1],
                "n_times": view.layout.n_times,
                "sfreq": float(view.layout.sfreq),
                "n_subjects": max(v.index for k, v in views.items() if k.layout == key.layout),
            }
            for key, view in views.items()
        }
        vectors = data.lexicon.vectors.lookup(sorted({trial.word for trial in train}))
        sizes = {name: self.hparams[name] for name in ("width", "hidden", "subject_layers")}
        network = Benji(shapes, vectors.shape[1], dropout=self.hparams["dropout"], **sizes)
        in_use = {trial.word for trials in data.trials.values() for trial in trials}
        centre, fingerprints, paths = unit(vectors).mean(axis=0), data.fingerprints, {}
        if origin:
            _check_same_sizes(origin, sizes, n_components)
            take_weights(network, origin.network)
            for name in origin.words.keys() - learnt.keys():
                logger.warning("The new data has no %s, so the new model will not take it.", name)
            for name, words in learnt.items():
                words.update(origin.words.get(name, ()))
            centre, fingerprints = origin.centre, fingerprints | origin.fingerprints
            paths = {key: path for key, path in origin.paths.items() if key in views}
        return Model(
            network,
            data.preprocessing,
            data.lexicon.excerpt(in_use.union(*learnt.values())),
            centre,
            views,
            {name: tuple(sorted(words)) for name, words in learnt.items()},
            fingerprints,
            data.schema.simulated,
            origin and origin.generators and _grown(origin.generators, network),
            paths if self.hparams["linear_path"] else {},
        )


def _check_same_sizes(origin: Model, sizes: dict[str, Any], n_components: int) -> None:
    settings = origin.network.settings
    was = [*settings["hidden"], settings["width"], settings["subject_layers"]]
    n_before = settings["shapes"].get(FMRI, {}).get("n_chans", n_components)
    if [*was, n_before] != [
        *sizes["hidden"],
        sizes["width"],
        sizes["subject_layers"],
        n_components,
    ]:
        raise InputError(
            "Fine-tuning keeps the run's width, hidden, n_components and subject_layers. "
            "Leave them out."
        )


def _grown(generators: Generators, network: Benji) -> Generators:
    grown = Generators(network.settings).eval()
    take_weights(grown, generators)
    return grown
