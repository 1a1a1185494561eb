"""Continuing from a trained run: with new subjects, or as the teacher of a causal encoder."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from neurolingua.brain2text.data.batches import Batch
from neurolingua.brain2text.decoding.decoder import Decoder, tuned_decoder
from neurolingua.brain2text.network.causal import CausalEncoder
from neurolingua.brain2text.network.encoder import Encoded, Encoder
from neurolingua.brain2text.network.layers import MaskedBatchNorm
from neurolingua.brain2text.network.loss import distillation_loss
from neurolingua.brain2text.settings import Architecture
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.common.decoding.finetuning import Earlier, absent_subjects
from neurolingua.common.storage.checkpoints import Checkpoint, network_weights
from neurolingua.neurodata.errors import InputError


@dataclass(frozen=True)
class Teacher:
    """A frozen non-causal encoder, whose output a causal one learns to match.

    It is no ``nn.Module``, so that no checkpoint holds it.
    """

    encoder: Encoder

    def loss(self, encoded: Encoded, batch: Batch) -> Tensor:
        """Return the divergence of the student's output from the teacher's."""
        taught = self.encoder(batch.inputs).logits
        return distillation_loss(encoded.logits, taught, encoded.lengths, batch.targets)


def is_distillation(pretrained: Checkpoint, shape: Architecture) -> bool:
    """Return whether a causal encoder is to be made of a non-causal one."""
    kind = pretrained["decoder"]["encoder"]["shape"]["kind"]
    return (kind, shape.kind) == ("asynchronous", "causal")


def continued_decoder(
    pretrained: Checkpoint, shape: Architecture, data: Brain2TextDataModule
) -> tuple[Decoder, Teacher | None]:
    """Return the pretrained encoder with a layer for each subject of ``data``, and any teacher."""
    old, subjects = Decoder.from_checkpoint(pretrained), data.input_spec.subjects
    if old.alphabet != data.alphabet:
        raise InputError(f"The run's alphabet is {old.alphabet.letters}. Keep it, and its units.")
    longest = max(old.longest, *(sentence.duration for sentence in data.sentences("train")))
    described = data.input_spec, data.alphabet, longest
    if not is_distillation(pretrained, shape):
        lexicon = (writer := pretrained["writer"]) and writer["lexicon"]
        # The earlier model may serve nobody if it would write from another vocabulary.
        same_words = {*((lexicon and lexicon["allowed"]) or ())} == {*(data.vocabulary_words or ())}
        absent = absent_subjects(subjects, data.split) if writer and same_words else []
        kept = Earlier.keep(pretrained, absent, tuned_decoder)
        encoder = with_more_subjects(old.network, shape, len(subjects))
        return Decoder(encoder, *described, scales=data.scales, earlier=kept), None

    asked = replace(shape, kind="asynchronous", lookahead=old.network.shape.lookahead)
    teacher = with_more_subjects(old.network, asked, len(subjects)).requires_grad_(False).eval()
    causal = replace(teacher.shape, kind="causal", lookahead=shape.lookahead)
    settings: dict[str, Any] = teacher.settings | {"shape": causal}
    student = CausalEncoder(**settings)
    student.take_weights(teacher.state_dict())
    return Decoder(student, *described), Teacher(teacher)


def with_more_subjects(trained: Encoder, shape: Architecture, n_subjects: int) -> Encoder:
    """Copy an encoder, with the dropout of ``shape``. New subjects start as the generic one."""
    shape = trained.shape.with_dropout_of(shape)
    settings: dict[str, Any] = trained.settings | {"n_subjects": n_subjects, "shape": shape}
    encoder, weights = type(trained)(**settings), trained.state_dict()
    for name, own in weights.items():
        if name.startswith("sensors.own_"):
            weights[name] = torch.cat([own, own.mean(0).expand(n_subjects - len(own), -1, -1)])
    encoder.load_state_dict(weights)
    return encoder


class KeepPretrained(Callback):
    """Keeps fine-tuning from changing what belongs to the subjects whom its data lacks.

    Weight decay and the generic layer would move their input layers, and a few new subjects would
    move everyone's batch statistics. A distilled encoder must learn those statistics anew.
    """

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        present = {sentence.subject for sentence in pl_module.data.sentences("train")}
        subjects = pl_module.data.input_spec.subjects
        absent = [at for at, name in enumerate(subjects) if name not in present]
        self.rows = torch.tensor(absent, dtype=torch.int64, device=pl_module.device)
        self.layers = {
            name: own[absent].to(pl_module.device, pl_module.dtype)
            for name, own in network_weights(pl_module.pretrained).items()
            if name.startswith("sensors.own_")
        }
        for layer in pl_module.learner.modules():  # Lightning restores this after each validation
            if pl_module.is_fine_tuning and isinstance(layer, MaskedBatchNorm):
                layer.eval()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        for name, stored in self.layers.items():
            for encoder in (pl_module.learner, pl_module.network):
                encoder.get_parameter(name).data.index_copy_(0, self.rows, stored)
