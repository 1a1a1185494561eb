"""BENJI's LightningModule for stage 1."""

from dataclasses import replace

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from neurolingua.benji.data.batches import Batch, ByEncoder
from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.data.trials import Key, by_key, words_by_layout
from neurolingua.benji.decoding.experts import NETWORK, ByExpert, Ensemble, NetworkExpert
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.decoding.ranking import ranks_of
from neurolingua.benji.network.encoders import Benji
from neurolingua.benji.network.loss import BandLoss, adversarial, supervised_contrastive
from neurolingua.benji.training.base import TrialModule
from neurolingua.benji.training.building import new_model
from neurolingua.benji.training.context import occurrence_vectors
from neurolingua.benji.training.datamodule import BenjiDataModule
from neurolingua.benji.training.reconstruction import ReconstructionModule
from neurolingua.common.decoding.input_spec import is_same_preprocessing
from neurolingua.common.metrics import rank_accuracy
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.hardware import gathered
from neurolingua.neurodata.errors import InputError, check_choice
from neurolingua.neurodata.recordings.recording import Part
from neurolingua.neurodata.recordings.signals import Floats


class BenjiModule(TrialModule):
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

    Examples
    --------
    >>> from lightning import Trainer
    >>> from neurolingua.benji import BenjiDataModule, BenjiModule
    >>> module, data = BenjiModule(width=32), BenjiDataModule("manifest.csv")
    >>> Trainer(max_epochs=8).fit(module, data)  # doctest: +SKIP
    """

    learner: Benji
    network: Benji
    prepare = staticmethod(SubjectTransform.inputs)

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
        generator_lr: float = 5e-4,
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
        self._embedded: dict[int, Floats] = {}  # by the trial's position in its part

    def create(self, data: BenjiDataModule) -> None:
        self.model = new_model(data, self.hparams, self.pretrained)
        self.adopt(self.model.network)

    def check_data(self, data: BenjiDataModule) -> None:
        layouts = {trial.key: trial.layout for trials in data.trials.values() for trial in trials}
        fitted = {key: self.model.transforms.get(self.model.known(key)) for key in layouts}
        is_alike = all(own and own.layout.equals(layouts[key]) for key, own in fitted.items())
        if not (is_alike and is_same_preprocessing(self.model.preprocessing, data.preprocessing)):
            raise InputError(
                "The data differs from the model's in its preprocessing or channels. To apply a "
                "model to other data, use the test command or load(), which adapt the data to it."
            )

    def reconstruction(self) -> ReconstructionModule:
        """Return the module that trains stage 2 of this module's model."""
        return ReconstructionModule(self.model, dict(self.hparams))

    def describe(self) -> Checkpoint:
        return {"network": self.network.settings}

    def rebuild(self, checkpoint: Checkpoint) -> None:
        self.adopt(Benji(**checkpoint["network"]))

    def learned(self) -> Checkpoint:
        earlier = self.model.earlier
        return {"model": self.model.to_dict(), "earlier": earlier and earlier.to_dict()}

    def restore(self, checkpoint: Checkpoint) -> None:
        self.model = replace(Model.from_checkpoint(checkpoint), network=self.network)

    def forward(self, name: str, inputs: Tensor, subjects: Tensor) -> Tensor:
        """Return unit vectors for `SubjectTransform.inputs` of the encoder ``name``."""
        return self.network(name, inputs, subjects)

    def in_context(self) -> dict[str, Floats]:
        return occurrence_vectors(self.data.learnt, self.model, self.data.cache)

    def training_step(self, batch: ByEncoder) -> Tensor:
        learner, settings = self.learner, self.hparams
        strength = min(1, max(0, self._warmed(self.global_step) - 1))
        kinds = [own.modality for own in batch.values()]
        embedded, modalities, subject_losses = [], [], []
        for name, own in batch.items():
            embedded.append(learner(name, own.signals, own.masked_subjects(name)))
            modalities.append(torch.full_like(own.words, kinds.index(own.modality)))
            adversary, classes = learner.adversaries[name], own.subjects - 1
            subject_losses.append(adversarial(adversary, embedded[-1], classes, strength))
        trials, temperature = torch.cat(embedded), learner.temperature
        is_match, is_alike = _pairs([own.words for own in batch.values()]), _pairs(modalities)
        # A trial matches the word alone, as in decoding, and any vector of it in its context.
        vectors = torch.cat([own.vectors for own in batch.values()], dim=1)
        logits = trials @ learner.project(vectors.flatten(0, 1)).T / temperature
        is_right = is_match.repeat(1, len(vectors))
        pairs = (logits, is_right), (logits.T, is_right.T)
        loss = torch.stack([supervised_contrastive(*pair) for pair in pairs]).mean()
        across = supervised_contrastive(trials @ trials.T / temperature, is_match, ~is_alike)
        loss += settings["cross_modal_weight"] * across
        loss += settings["adversarial_weight"] * torch.stack(subject_losses).mean()
        return self.finish_step(loss)

    def validation_step(self, batch: ByEncoder) -> None:
        for name, own in batch.items():
            with torch.autocast(self.device.type, enabled=False):
                vectors = self.network(name, own.signals, own.subjects).cpu().numpy()
            self._embedded.update(zip(own.positions, vectors, strict=True))

    def test_step(self, batch: Batch) -> None:
        for own in batch:
            vectors = self._ensemble(own.key).embed_trials(own.windows)
            self._embedded.update(zip(own.positions, vectors, strict=True))

    def predict_step(self, batch: Batch) -> dict[int, ByExpert]:
        """Return each expert's vector, by the test trial's position."""
        embedded: dict[int, ByExpert] = {at: {} for own in batch for at in own.positions}
        for own in batch:
            for name, expert in self.model.ensemble(own.key).experts.items():
                for at, vector in zip(own.positions, expert.embed_trials(own.windows), strict=True):
                    embedded[at][name] = vector
        return embedded

    def on_validation_epoch_end(self) -> None:
        self.log("val/score", self._log_scores("val"))

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def configure_optimizers(self) -> OptimizerLRScheduler:
        self._epoch_steps = len(self.data.train_dataloader())
        optimizer = self.make_optimizer(self.hparams["lr"], self.hparams["weight_decay"])
        warmup = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(1, self._warmed(n)))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": warmup, "interval": "step"}}

    def _warmed(self, step: int) -> float:
        """Return ``step`` in units of the warm-up's length."""
        return float((1 + step) / max(1, self.hparams["warmup_epochs"] * self._epoch_steps))

    def _ensemble(self, key: Key) -> Ensemble:
        """Return the calibrated experts in a test and, in validation, the network alone."""
        ensemble = self.model.ensemble(key)
        if self.trainer.testing:
            return ensemble
        network = NetworkExpert(ensemble.transform, self.network, None)
        return replace(ensemble, experts={NETWORK: network}, decoding_weights={NETWORK: 1.0})

    def _log_scores(self, part: Part) -> float:
        """Rank the part's words of each modality, and return the mean rank accuracy of subjects."""
        trials, scores = self.data.trials[part], []
        embedded = {trials[at]: x for own in gathered(self._embedded) for at, x in own.items()}
        self._embedded, candidates = {}, words_by_layout(trials)
        for key, own in by_key(filter(embedded.__contains__, trials)).items():
            words = sorted(candidates[key.layout])
            vectors = self.model.centred(self.data.lexicon.vectors.lookup(words))
            ranks = ranks_of(
                np.stack([embedded[trial] for trial in own]),
                self._ensemble(key).embed_words(vectors),
                np.searchsorted(words, [[trial.word] for trial in own]),
            )
            scores.append([np.mean(ranks == 1), rank_accuracy(ranks, len(words)).mean()])
        top1, accuracy = np.mean(scores, axis=0).tolist()
        self.log(f"{part}/top1", top1)
        self.log(f"{part}/rank_accuracy", accuracy, prog_bar=True)
        return accuracy


def _pairs(labels: list[Tensor]) -> Tensor:
    return (joined := torch.cat(labels))[:, None] == joined
