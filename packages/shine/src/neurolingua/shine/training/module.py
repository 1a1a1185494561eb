"""SHINE's LightningModule."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from neurolingua.common.decoding.finetuning import Earlier, absent_subjects
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.metrics import PearsonR
from neurolingua.common.statistics import subject_weights
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.hardware import gathered
from neurolingua.common.training.module import AveragingModule, compiled
from neurolingua.neurodata.errors import InputError, check_choice
from neurolingua.neurodata.recordings.recording import Part
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.data.batches import SpeechExample
from neurolingua.shine.data.targets import count_rows, rows_of
from neurolingua.shine.decoding.blend import Blend, Outputs
from neurolingua.shine.decoding.decoder import Decoder, read_settings
from neurolingua.shine.decoding.detection import macro_f1
from neurolingua.shine.decoding.linear import LinearPath
from neurolingua.shine.network.baselines import NETWORKS
from neurolingua.shine.network.loss import shine_loss
from neurolingua.shine.network.shine import Ablation, Network, Shine
from neurolingua.shine.training.datamodule import ShineDataModule

Correlation = Literal["batch", "window"]
Schedule = Literal["warmup", "plateau"]
Scoring = Literal["subject", "pooled"]

_WARMUP_STEPS = 20


class ShineModule(AveragingModule[ShineDataModule]):
    """Trains SHINE on a `ShineDataModule`, from which it takes the numbers of channels and targets.

    Parameters
    ----------
    network : str
        shine, or one of the paper's baselines: brainmagick, vlaai, happyquokka, convconcatnet,
        awavenet, cnn-lstm, dilatedconv, ssm2mel, dmf2mel.
    ablations : list of str or None
        Changes to SHINE: single_projection, no_gate, no_hierarchy, no_context, fixed_fusion,
        guidance.
    linear : bool
        Blend the network with a linear filter per listener.
    width : int or None
        SHINE's features per time step, a multiple of 4; by default 32 to 96, by the amount of data.
    dropout : float
        Dropout in SHINE's context blocks.
    attention_dropout : float
        Dropout on their attention weights, which keeps a CPU from its fused kernel.
    auxiliary_weight : float
        Weight of the local and context heads' own losses.
    correlation : {"batch", "window"}
        Whether the loss takes r over a whole batch, or per window.
    mixing : float
        Largest share, from 0 to 1, of another window that is mixed into each training window.
    lr : float
        AdamW's learning rate.
    weight_decay : float
        AdamW's weight decay, on every parameter.
    schedule : {"warmup", "plateau"}
        A short warm-up and then a constant rate; or halve it when validation stalls.
    average_decay : float or None
        Decay per step of the running average of the weights; 0 keeps the latest weights. By
        default 0.98 to 0.999, by the amount of data.
    overlap : float
        Share by which windows overlap in decoding.
    scoring : {"subject", "pooled"}
        Validate by r per recording, averaged over subjects; or by r over all samples.
    compile : bool
        Compile the training step. It takes over a minute, and is slower on an AVX2 CPU.
    """

    package = "shine"
    data_class = ShineDataModule
    decoder: Decoder

    def __init__(
        self,
        width: int | None = None,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        auxiliary_weight: float = 0.2,
        mixing: float = 0.5,
        lr: float = 2e-3,
        weight_decay: float = 0.01,
        schedule: Schedule = "warmup",
        average_decay: float | None = None,
        overlap: float = 0.5,
        scoring: Scoring = "subject",
        compile: bool = False,
        network: str = "shine",
        ablations: list[Ablation] | None = None,
        linear: bool = True,
        correlation: Correlation = "batch",
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        check_choice("schedule", schedule, Schedule)
        check_choice("scoring", scoring, Scoring)
        check_choice("correlation", correlation, Correlation)
        if network not in NETWORKS:
            raise InputError(f"network must be one of {', '.join(NETWORKS)}; got {network!r}.")
        if ablations and network != "shine":
            raise InputError(f"ablations change the network shine, not {network}.")
        if min(weight_decay, auxiliary_weight) < 0:
            raise InputError("weight_decay and auxiliary_weight must not be negative.")
        if width is not None and (width < 4 or width % 4):
            raise InputError(f"width must be a positive multiple of 4, got {width}.")
        for name in ("dropout", "attention_dropout", "mixing", "lr", "average_decay", "overlap"):
            if not 0 <= (self.hparams[name] or 0) < 1:
                raise InputError(f"{name} must be from 0 to below 1, got {self.hparams[name]}.")

    def setup(self, stage: str) -> None:
        data, settings = self.data, self.hparams
        self._linear_outputs: dict[tuple[Part, int], Floats] = {}
        if hasattr(self, "decoder"):
            self.decoder.input_spec.check_same_input(data.input_spec)
            if stage != "predict":
                self._check_targets(self.decoder)
            return
        if settings["average_decay"] is None:
            settings["average_decay"] = data.sizes.average_decay
        earlier = Decoder.from_checkpoint(self.pretrained) if self.pretrained else None
        if earlier:
            self._check_targets(earlier)
        network = self.adopt(self._continued(earlier) if earlier else self._make_network())
        hop = max(1, round(data.window * (1 - settings["overlap"])))
        self.decoder = Decoder(network, data.input_spec, data.window, hop, data.kinds)
        if settings["linear"]:
            pairs = data.pairs("train"), data.pairs("val")
            linear = LinearPath.fit(*pairs, data.sfreq, earlier.linear if earlier else None)
            self.decoder = replace(self.decoder, linear=linear)
        if earlier and bool(earlier.linear) == settings["linear"]:
            self.decoder = replace(self.decoder, blend=earlier.blend)
        if self.pretrained:
            absent = absent_subjects(data.input_spec.subjects, data.split)
            kept = Earlier.keep(self.pretrained, absent, Decoder.from_checkpoint)
            self.decoder = replace(self.decoder, earlier=kept)

    def _make_network(self, width: int | None = None) -> Network:
        data, settings = self.data, self.hparams
        shape = data.input_spec.n_chans, count_rows(data.kinds)
        if settings["network"] != "shine":
            return NETWORKS[settings["network"]](*shape)
        width, ablations = settings["width"] or width or data.sizes.width, settings["ablations"]
        return Shine(
            *shape, width, settings["dropout"], settings["attention_dropout"], ablations or ()
        )

    def _continued(self, earlier: Decoder) -> Network:
        """Return the network that the settings describe, with the weights of ``earlier``."""
        network = self._make_network(earlier.network.settings.get("width"))
        try:
            network.load_state_dict(earlier.network.state_dict())
        except RuntimeError:
            raise InputError(
                "Fine-tuning keeps the run's network, width and ablations. Leave them out."
            ) from None
        return network

    def _check_targets(self, decoder: Decoder) -> None:
        if decoder.targets != self.data.kinds:
            own, given = (" and ".join(kinds) for kinds in (decoder.targets, self.data.kinds))
            raise InputError(f"The model's targets are {own}, and the data's {given}.")

    def describe(self) -> Checkpoint:
        return self.decoder.describe()

    def rebuild(self, checkpoint: Checkpoint) -> None:
        self.decoder = Decoder.from_checkpoint(checkpoint)
        self.adopt(self.decoder.network)

    def export(self) -> Checkpoint:
        return super().export() | self.decoder.learned()

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint |= self.decoder.learned()

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint["decoder"] = read_settings(checkpoint)
        if checkpoint["format"] == 1 and hasattr(self, "decoder"):  # it had other default sizes
            self.decoder.input_spec.check_same_input(InputSpec.from_dict(checkpoint["schema"]))
            self.rebuild(checkpoint)
        super().on_load_checkpoint(checkpoint)
        self.decoder = self.decoder.with_learned(checkpoint)

    def forward(self, signal: Tensor) -> Tensor:
        """Apply the network alone: ``(batch, n_chans, n_times)`` to ``(batch, n_outputs, ...)``."""
        return self.network(signal).fused

    def loss(self, signal: Tensor, target: Tensor) -> Tensor:
        """Return the training loss of one batch."""
        per_window = self.hparams["correlation"] == "window"
        return shine_loss(
            self.learner(signal), target, self.hparams["auxiliary_weight"], per_window
        )

    def on_train_start(self) -> None:
        self._loss = compiled(self.loss) if self.hparams["compile"] else self.loss

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        signal, target = mix_windows(*batch, self.hparams["mixing"])
        loss = self._loss(signal, target)
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_validation_epoch_start(self) -> None:
        self._outputs: dict[int, Outputs] = {}

    on_test_epoch_start = on_validation_epoch_start

    def validation_step(self, batch: list[SpeechExample]) -> None:
        self._keep_outputs(batch, "val")

    def test_step(self, batch: list[SpeechExample]) -> None:
        self._keep_outputs(batch, "test")

    def on_validation_epoch_end(self) -> None:
        segments = self._all_outputs()
        if self.trainer.state.fn == "fit":
            self.decoder = replace(self.decoder, blend=Blend.choose(segments, self.decoder.targets))
        if self.decoder.linear:
            self.log("val/network_share", self.decoder.blend.share)
        self.log("val/score", self._log_scores("val", segments))

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", self._all_outputs())

    def predict_step(self, batch: list[SpeechExample]) -> dict[int, Floats]:
        """Return ``(n_outputs, n_times)`` by each test segment's position."""
        return {e.position: self.decoder.reconstruct(e.signal, e.subject) for e in batch}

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

    def _keep_outputs(self, batch: list[SpeechExample], part: Part) -> None:
        for position, subject, signal, target in batch:
            paths = [self.decoder.apply_network(signal)]
            if linear := self.decoder.linear:
                if (part, position) not in self._linear_outputs:  # it does not change in training
                    self._linear_outputs[part, position] = linear.predict(signal, subject)
                paths.append(self._linear_outputs[part, position])
            self._outputs[position] = Outputs(subject, paths, target.read())

    def _all_outputs(self) -> list[Outputs]:
        """Return the outputs of all processes, in the order of their segments."""
        merged = {at: outputs for own in gathered(self._outputs) for at, outputs in own.items()}
        self._outputs = {}
        return [merged[position] for position in sorted(merged)]

    def _log_scores(self, part: Part, segments: list[Outputs]) -> float:
        """Log a score for each kind of target, and return their sum."""
        kinds, subjects = self.decoder.targets, [segment.subject for segment in segments]
        average: Any = self.hparams["scoring"] if part == "val" else "subject"
        metric = PearsonR(subjects, count_rows(kinds), average, sync_on_compute=False)
        f1 = np.zeros(len(segments))
        for index, (_, paths, target) in enumerate(segments):
            output = self.decoder.blend(paths, kinds)
            metric.update(torch.from_numpy(output)[None], torch.from_numpy(target)[None], index)
            f1[index] = macro_f1(output[-1] > 0.5, target[-1] > 0)
        r = metric.compute().reshape(-1)
        scores = {f"{k}_r": r[rows].mean() for k, rows in rows_of(kinds).items() if k != "speech"}
        if "speech" in kinds:
            scores["speech_f1"] = torch.tensor(subject_weights(subjects) @ f1)
        for index, (name, value) in enumerate(scores.items()):
            self.log(f"{part}/{name}", float(value), prog_bar=index == 0)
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
