"""SHINE's LightningModule."""

from typing import Any, Literal

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from neurolingua.common.checkpoints import Checkpoint
from neurolingua.common.metrics import PearsonR
from neurolingua.common.module import AveragingModule, compiled
from neurolingua.neurodata.errors import InputError, check_choice
from neurolingua.neurodata.recording import Part
from neurolingua.neurodata.signals import Floats
from neurolingua.shine.batches import Example
from neurolingua.shine.data import ShineDataModule
from neurolingua.shine.decoder import Decoder
from neurolingua.shine.loss import shine_loss
from neurolingua.shine.network import Shine

Schedule = Literal["warmup", "plateau"]
Scoring = Literal["subject", "pooled"]

_WARMUP_STEPS = 20


class ShineModule(AveragingModule):
    """Trains SHINE on a `ShineDataModule`, from which it takes the numbers of channels and targets.

    Parameters
    ----------
    width : int
        Features per time step, a multiple of 4.
    dropout : float
        Dropout in the context blocks.
    attention_dropout : float
        Dropout on the attention weights, which keeps a CPU from its fused kernel.
    auxiliary_weight : float
        Weight of the local and context heads' own losses.
    mixing : float
        Largest share, from 0 to 1, of another window that is mixed into each training window.
    lr : float
        AdamW's learning rate.
    weight_decay : float
        AdamW's weight decay, on every parameter.
    schedule : {"warmup", "plateau"}
        A short warm-up and then a constant rate; or halve it when validation stalls.
    average_decay : float
        Decay per step of the running average of the weights; 0 keeps the latest weights.
    overlap : float
        Share by which windows overlap in decoding.
    scoring : {"subject", "pooled"}
        Validate by r per recording, averaged over subjects; or by r over all samples.
    compile : bool
        Compile the training step. It takes over a minute, and is slower on an AVX2 CPU.
    """

    package = "shine"
    decoder: Decoder

    def __init__(
        self,
        width: int = 96,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        auxiliary_weight: float = 0.2,
        mixing: float = 0.5,
        lr: float = 2e-3,
        weight_decay: float = 0.01,
        schedule: Schedule = "warmup",
        average_decay: float = 0.98,
        overlap: float = 0.5,
        scoring: Scoring = "subject",
        compile: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        check_choice("schedule", schedule, Schedule)
        check_choice("scoring", scoring, Scoring)
        if min(weight_decay, auxiliary_weight) < 0:
            raise InputError("weight_decay and auxiliary_weight must not be negative.")
        if width < 4 or width % 4:
            raise InputError(f"width must be a positive multiple of 4, got {width}.")
        for name in ("dropout", "attention_dropout", "mixing", "lr", "average_decay", "overlap"):
            if not 0 <= self.hparams[name] < 1:
                raise InputError(f"{name} must be from 0 to below 1, got {self.hparams[name]}.")

    def setup(self, stage: str) -> None:
        data, settings = self._data, self.hparams
        if hasattr(self, "decoder"):
            self.decoder.schema.check_same_input(data.schema)
            if stage != "predict" and data.n_outputs != (n := self.decoder.network.n_outputs):
                raise InputError(f"The model has {n} targets, and the data {data.n_outputs}.")
            return
        if self.origin:
            network = Decoder.from_checkpoint(self.origin).network
            if data.n_outputs != network.n_outputs:
                raise InputError(
                    f"The model has {network.n_outputs} targets, and the data {data.n_outputs}."
                )
        else:
            shape = (settings[name] for name in ("width", "dropout", "attention_dropout"))
            network = Shine(data.schema.n_chans, data.n_outputs, *shape)
        hop = max(1, round(data.window * (1 - settings["overlap"])))
        self.decoder = Decoder(self.adopt(network), data.schema, data.window, hop)

    def describe(self) -> Checkpoint:
        return self.decoder.describe()

    def rebuild(self, checkpoint: Checkpoint) -> None:
        self.decoder = Decoder.from_checkpoint(checkpoint)
        self.adopt(self.decoder.network)

    def forward(self, signal: Tensor) -> Tensor:
        """Map preprocessed ``(batch, n_chans, n_times)`` to ``(batch, n_outputs, n_times)``."""
        return self.network(signal).fused

    def loss(self, signal: Tensor, target: Tensor) -> Tensor:
        """Return the training loss of one batch."""
        return shine_loss(self.learner(signal), target, self.hparams["auxiliary_weight"])

    def on_train_start(self) -> None:
        self._loss = compiled(self.loss) if self.hparams["compile"] else self.loss

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        signal, target = mix_windows(*batch, self.hparams["mixing"])
        loss = self._loss(signal, target)
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_validation_epoch_start(self) -> None:
        self._start_scoring("val")

    def on_test_epoch_start(self) -> None:
        self._start_scoring("test")

    def validation_step(self, batch: list[Example]) -> None:
        for position, signal, target in batch:
            prediction = torch.from_numpy(self.decoder.reconstruct(signal))
            self._r.update(prediction[None], torch.from_numpy(target.read())[None], position)

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self.log("val/score", self._log_scores("val"))

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def predict_step(self, batch: list[Example]) -> dict[int, Floats]:
        """Return ``(n_outputs, n_times)`` by each test segment's position."""
        return {position: self.decoder.reconstruct(signal) for position, signal, _ in batch}

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.make_optimizer(self.hparams["lr"], self.hparams["weight_decay"])
        schedulers = torch.optim.lr_scheduler
        if self.hparams["schedule"] == "plateau":
            every = self.trainer.check_val_every_n_epoch or 1
            plateau = schedulers.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=2)
            return {
                "optimizer": optimizer,
                "lr_scheduler": {"scheduler": plateau, "monitor": "val/score", "frequency": every},
            }
        warmup = schedulers.LinearLR(optimizer, 1 / _WARMUP_STEPS, total_iters=_WARMUP_STEPS)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": warmup, "interval": "step"}}

    @property
    def _data(self) -> ShineDataModule:
        data: Any = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, ShineDataModule):
            raise TypeError("Pass a ShineDataModule to the Trainer, as datamodule.")
        return data

    def _start_scoring(self, part: Part) -> None:
        subjects = [segment.subject for segment in self._data.split.parts[part]]
        average: Any = self.hparams["scoring"] if part == "val" else "subject"
        metric = PearsonR(subjects, self.decoder.network.n_outputs, average)
        self._r = metric.to(self.device if self.device.type == "cuda" else "cpu")

    def _log_scores(self, part: Part) -> float:
        """Log the envelope's r and the bands' mean r, and return their sum."""
        r = self._r.compute().reshape(-1)
        scores = {"envelope_r": r[0]} | ({"mel_r": r[1:].mean()} if len(r) > 1 else {})
        for name, value in scores.items():
            self.log(f"{part}/{name}", float(value), prog_bar=name == "envelope_r")
        return float(sum(scores.values()))


def mix_windows(signal: Tensor, target: Tensor, mixing: float) -> tuple[Tensor, Tensor]:
    """Mix each window with its neighbour in the batch, signal and target alike, keeping power.

    The response is nearly linear in the stimulus, so the pair stays true, while its target
    is one that the network has never met and cannot recall.
    """
    if not mixing:
        return signal, target
    angle = torch.rand(len(signal), 1, 1, device=signal.device) * (mixing * torch.pi / 2)
    own, other = angle.cos().to(signal), angle.sin().to(signal)
    return own * signal + other * signal.roll(1, 0), own * target + other * target.roll(1, 0)
