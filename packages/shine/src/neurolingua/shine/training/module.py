"""SHINE's LightningModule."""

import logging
from dataclasses import replace
from typing import Literal

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from neurolingua.common.metrics import PearsonR
from neurolingua.common.network.allocator import keep_freed_memory
from neurolingua.common.statistics import subject_weights
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.hardware import gathered
from neurolingua.common.training.module import AveragingModule, compiled
from neurolingua.neurodata.errors import InputError, check_choice
from neurolingua.neurodata.recordings.recording import Part
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.data.batches import SpeechExample, mix_windows
from neurolingua.shine.data.targets import rows_of
from neurolingua.shine.decoding.blend import SHARES, Blend, Outputs
from neurolingua.shine.decoding.decoder import Decoder, Readout
from neurolingua.shine.decoding.detection import macro_f1
from neurolingua.shine.network.baselines import NETWORKS
from neurolingua.shine.network.loss import shine_loss
from neurolingua.shine.network.shine import Ablation
from neurolingua.shine.training.building import build_decoder, check_targets
from neurolingua.shine.training.datamodule import ShineDataModule
from neurolingua.shine.upgrade import has_other_default_sizes

logger = logging.getLogger(__name__)

Correlation = Literal["batch", "window"]
Schedule = Literal["warmup", "plateau"]
Scoring = Literal["subject", "pooled"]

_WARMUP_STEPS = 20
_LUCKY_R = 0.5  # on a second of speech, at two standard errors; it falls with the root of time


class ShineModule(AveragingModule[ShineDataModule]):
    """Trains SHINE on a `ShineDataModule`, from which it takes the numbers of channels and targets.

    Parameters
    ----------
    network : str or None
        shine, or one of the paper's baselines: brainmagick, vlaai, happyquokka, convconcatnet,
        awavenet, cnn-lstm, dilatedconv, ssm2mel, dmf2mel. null fits only the linear path.
    ablations : list of str or None
        Changes to SHINE: single_projection, no_gate, no_hierarchy, no_context, fixed_fusion,
        guidance.
    linear : bool
        Blend the network with a linear filter per listener.
    probation : float or None
        Stop once the network has seen the training data this many times, if it has earned no
        share of the blend. On two hours or more, it always gets 2,000 steps.
    width : int or None
        SHINE's features per time step, a multiple of 4; by default 32 to 96, by the amount of data.
    dropout : float
        Dropout in SHINE's context blocks.
    attention_dropout : float
        Dropout on the attention weights; above 0 a CPU cannot use its fused kernel.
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

    Examples
    --------
    >>> from lightning import Trainer
    >>> module, data = ShineModule(width=32), ShineDataModule("manifest.csv")
    >>> Trainer(max_epochs=8, gradient_clip_val=5.0).fit(module, data)  # doctest: +SKIP
    """

    package = "shine"
    data_class = ShineDataModule
    decoder: Decoder
    with_cues = False

    def __init__(
        self,
        network: str | None = "shine",
        ablations: list[Ablation] | None = None,
        linear: bool = True,
        width: int | None = None,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        auxiliary_weight: float = 0.2,
        correlation: Correlation = "batch",
        mixing: float = 0.5,
        lr: float = 2e-3,
        weight_decay: float = 0.01,
        schedule: Schedule = "warmup",
        average_decay: float | None = None,
        overlap: float = 0.5,
        scoring: Scoring = "subject",
        compile: bool = False,
        probation: float | None = 10.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        check_choice("schedule", schedule, Schedule)
        check_choice("scoring", scoring, Scoring)
        check_choice("correlation", correlation, Correlation)
        if network is None and not linear:
            raise InputError("With no network and no linear path, nothing decodes. Keep either.")
        if network is not None and network not in NETWORKS:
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

    def create(self, data: ShineDataModule) -> None:
        if self.hparams["average_decay"] is None:
            self.hparams["average_decay"] = data.sizes.average_decay
        self.decoder = build_decoder(self.hparams, data, self.pretrained)
        self.adopt(self.decoder.network)

    def refit(self, data: ShineDataModule) -> None:
        """Add the validation data to the linear path. Call this once, after all training."""
        if linear := self.decoder.linear:
            is_new = not (self.pretrained and self.pretrained["linear"])  # else the generic stays
            refitted = linear.refit(data.refit_pairs(), data.sfreq, generic=is_new)
            self.decoder = replace(self.decoder, linear=refitted)

    def check_data(self, data: ShineDataModule) -> None:
        self.decoder.input_spec.check_same_input(data.input_spec)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "predict":  # which also serves data that lacks the model's Mel bands
            check_targets(self.decoder, self.data)
        self._outputs: dict[int, Outputs] = {}
        self._linear_outputs: dict[int, Floats] = {}

    def describe(self) -> Checkpoint:
        return self.decoder.describe()

    def rebuild(self, checkpoint: Checkpoint) -> None:
        self.decoder = Decoder.from_checkpoint(checkpoint)
        self.adopt(self.decoder.network)

    def learned(self) -> Checkpoint:
        return self.decoder.learned()

    def restore(self, checkpoint: Checkpoint) -> None:
        self.decoder = self.decoder.with_learned(checkpoint)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        expected = self.decoder.input_spec if self.is_built else None
        if has_other_default_sizes(checkpoint):
            self.is_built = False  # so that it is rebuilt at the checkpoint's sizes
        super().on_load_checkpoint(checkpoint)
        if expected:
            expected.check_same_input(self.decoder.input_spec)

    def forward(self, signal: Tensor) -> Tensor:
        """Apply the network alone: ``(batch, n_chans, n_times)`` to ``(batch, n_outputs, ...)``."""
        return self.network(signal).fused

    def loss(self, signal: Tensor, target: Tensor) -> Tensor:
        """Return the training loss of one batch."""
        output, per_window = self.learner(signal), self.hparams["correlation"] == "window"
        weight, n_bands = self.hparams["auxiliary_weight"], self.decoder.n_bands
        return shine_loss(output, target, weight, per_window, n_bands)

    def on_train_start(self) -> None:
        if self.device.type == "cpu":
            keep_freed_memory()
        self._loss = compiled(self.loss) if self.hparams["compile"] else self.loss
        if not self.trainer.fit_loop.restarted_mid_epoch:
            self._stop_if_useless()  # a resumed run may have stopped already

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        signal, target = mix_windows(*batch, self.hparams["mixing"])
        loss = self._loss(signal, target)
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch: list[SpeechExample]) -> None:
        for position, subject, signal, target in batch:
            paths = [self.decoder.apply_network(signal)] if self.decoder.has_network else []
            if linear := self.decoder.linear:
                if position not in self._linear_outputs:  # it does not change in training
                    self._linear_outputs[position] = linear.predict(signal, subject)
                paths.append(self._linear_outputs[position])
            self._outputs[position] = Outputs(subject, paths, target.read())

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        segments = self._all_outputs()
        if self.trainer.state.fn == "fit":
            seconds = sum(segment.target.shape[1] for segment in segments) / self.decoder.sfreq
            has_share = self.decoder.blend.weights and self.decoder.blend.share > SHARES[0]
            luck = _LUCKY_R**2 / seconds if self._is_past_probation() and not has_share else 0
            blend = Blend.choose(segments, self.decoder.targets, luck)
            generic = self._choose_generic_blend(segments)
            self.decoder = replace(self.decoder, blend=blend, generic_blend=generic)
            self._stop_if_useless()
        if self.decoder.linear and self.decoder.has_network:
            self.log("val/network_share", self.decoder.blend.share)
        self.log("val/score", self._log_scores("val", segments, self.hparams["scoring"]))

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", self._all_outputs(), "subject")

    def predict_step(self, batch: list[SpeechExample]) -> dict[int, Floats | Readout]:
        """Return the output by each test segment's position; if `with_cues`, as a `Readout`."""
        apply = self.decoder.read_out if self.with_cues else self.decoder.reconstruct
        return {e.position: apply(e.signal, e.subject) for e in batch}

    def configure_optimizers(self) -> OptimizerLRScheduler:
        if not self.decoder.has_network:
            raise InputError("There is no network to train. Call the Trainer's test, not its fit.")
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

    def _choose_generic_blend(self, segments: list[Outputs]) -> Blend | None:
        """Return the blend for new listeners, or None if validation was on new ones anyway.

        Listeners in training flatter the network, which has learnt their heads. It therefore gets
        a share for others only if it adds to their own filters by two standard errors. A gain
        can be one sound's luck, however many heard it, so each sound counts once.
        """
        if not {segment.subject for segment in segments} & {*self.decoder.input_spec.subjects}:
            return None
        n_times = sum({s.target.tobytes(): s.target.shape[1] for s in segments}.values())
        luck = _LUCKY_R**2 * self.decoder.sfreq / n_times
        return Blend.choose(segments, self.decoder.targets, luck)

    def _is_past_probation(self) -> bool:
        """Return whether the network has had its chance. A pretrained one is exempt."""
        if self.pretrained or self.hparams["probation"] is None:
            return False
        if self.global_step < self.data.sizes.probation_steps:
            return False
        n_windows = self.global_step * self.data.batch_size  # of one process, lest more train less
        n_times = sum(segment.n_times for segment in self.data.split.train)
        return bool(n_windows * self.decoder.window > self.hparams["probation"] * n_times)

    def _stop_if_useless(self) -> None:
        if self.decoder.blend.share == SHARES[0] and self._is_past_probation():
            logger.info("The network adds nothing to the linear path, so its training stops.")
            self.trainer.should_stop = True

    def _all_outputs(self) -> list[Outputs]:
        """Return the outputs of all processes, in the order of their segments."""
        merged = {at: outputs for own in gathered(self._outputs) for at, outputs in own.items()}
        self._outputs = {}
        return [merged[position] for position in sorted(merged)]

    def _log_scores(self, part: Part, segments: list[Outputs], average: Scoring) -> float:
        """Log a score for each kind of target, and return their sum."""
        scores = score_outputs(segments, self.decoder, average)
        for index, (name, value) in enumerate(scores.items()):
            self.log(f"{part}/{name}", value, prog_bar=index == 0)
        return sum(scores.values())


def score_outputs(segments: list[Outputs], decoder: Decoder, average: Scoring) -> dict[str, float]:
    """Return r for the envelope and the bands, and macro F1 for speech, after blending."""
    kinds, subjects = decoder.targets, [segment.subject for segment in segments]
    metric, f1 = PearsonR(subjects, decoder.network.n_outputs, average, sync_on_compute=False), []
    for index, (subject, paths, target) in enumerate(segments):
        output = decoder.combine(paths, subject)
        metric.update(torch.from_numpy(output)[None], torch.from_numpy(target)[None], index)
        f1.append(macro_f1(output[-1] > 0.5, target[-1] > 0))
    r = metric.compute().reshape(-1)
    scores = {f"{k}_r": float(r[at].mean()) for k, at in rows_of(kinds).items() if k != "speech"}
    if "speech" in kinds:
        scores["speech_f1"] = float(subject_weights(subjects) @ f1)
    return scores
