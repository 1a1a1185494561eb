"""The LightningModule: the encoder's training, which the LLM's losses may join."""

from dataclasses import asdict, is_dataclass, replace
from typing import Any, Literal, TypeVar

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from neurolingua.brain2text.data.batches import Batch
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.decoding.sentence_decoder import Decoded
from neurolingua.brain2text.network.augmentation import augment
from neurolingua.brain2text.network.encoder import AsynchronousEncoder, Encoded
from neurolingua.brain2text.network.layers import MaskedBatchNorm, length_mask
from neurolingua.brain2text.network.llm.decoder import Reader
from neurolingua.brain2text.network.loss import (
    UNKNOWN,
    ctc_loss,
    distillation_loss,
    frames_needed,
    label_frames,
    timing_loss,
)
from neurolingua.brain2text.settings import Architecture, Augmentation, Language, Search
from neurolingua.brain2text.training.building import check_keys, check_targets, new_decoder
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.brain2text.training.finetuning import (
    becomes_causal,
    continued_decoder,
    continued_reader,
    continued_teacher,
)
from neurolingua.brain2text.training.optimizer import Muon, group_parameters, warm_cosine
from neurolingua.brain2text.training.tuning import train_ngram, tune_writer
from neurolingua.brain2text.training.validation import Validation
from neurolingua.common.metrics import CharErrorRate, WordErrorRate
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.module import AveragingModule
from neurolingua.neurodata.errors import InputError, check_choice

Group = TypeVar("Group")
OptimizerName = Literal["muon", "adamw"]

LOSS_WEIGHTS = {"ctc": 0.89, "alignment": 0.10, "reading": 0.01}
_TOO_EARLY = -1e4  # a score that any epoch with all of its losses beats


class Brain2TextModule(AveragingModule[Brain2TextDataModule]):
    """Trains an encoder on a `Brain2TextDataModule`, from which it takes its sizes.

    Parameters
    ----------
    encoder : Architecture
        The encoder's shape.
    augmentation : Augmentation
        How training signals are varied.
    search : Search
        The character n-gram and its beam search.
    llm : Language
        The large language model.
    early_weight : float
        Share of the CTC loss that falls on the guess before the Conformer.
    timing_weight : float
        Weight of a loss that tells when each character was produced, where events say so.
    optimizer : {"muon", "adamw"}
        Orthogonalised momentum for the weight matrices, or AdamW for everything.
    lr : float
        Peak learning rate, from which it falls along a cosine.
    warmup : int
        Steps in which the rate rises to its peak.
    weight_decay : float
        Weight decay, on every parameter.
    average_decay : float
        Decay per step of the running average of the weights; 0 keeps the latest weights.
    shared_rate : float
        With --from: the share of the learning rate for all but the subjects' own layers.
    freeze_context : bool
        Leave the Conformer as it is, for fine-tuning with --from.
    teacher_weight : float
        For a causal encoder --from a non-causal one: weight of the divergence from its output.
    """

    package = "brain2text"
    data_class = Brain2TextDataModule
    decoder: Decoder

    def __init__(
        self,
        encoder: Architecture = Architecture(),
        augmentation: Augmentation = Augmentation(),
        search: Search = Search(),
        llm: Language = Language(),
        early_weight: float = 0.3,
        timing_weight: float = 1.0,
        optimizer: OptimizerName = "muon",
        lr: float = 6e-3,
        warmup: int = 50,
        weight_decay: float = 0.05,
        average_decay: float = 0.0,
        shared_rate: float = 0.1,
        freeze_context: bool = False,
        teacher_weight: float = 0.5,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        # Checkpoints hold plain values only, and bring the groups back as dictionaries.
        self.hparams.update({k: asdict(v) for k, v in self.hparams.items() if is_dataclass(v)})  # type: ignore[arg-type]
        self.shape, self.search = _group(Architecture, encoder), _group(Search, search)
        self.augmentation, self.llm = _group(Augmentation, augmentation), _group(Language, llm)
        check_choice("optimizer", optimizer, OptimizerName)
        if min(timing_weight, warmup, weight_decay, shared_rate, teacher_weight) < 0:
            raise InputError(
                "timing_weight, teacher_weight, warmup, weight_decay and shared_rate must be 0 "
                "or more."
            )
        for name in ("early_weight", "lr", "average_decay"):
            if not 0 <= self.hparams[name] < 1:
                raise InputError(f"{name} must be from 0 to below 1, got {self.hparams[name]}.")
        self.reader: Reader | None = None  # here only while it trains along with the encoder
        self.timing: nn.Linear | None = None
        self._teacher: Decoder | None = None  # no submodule, so that no checkpoint holds it
        self.sentences: list[str] = []
        self._stored: Checkpoint = {}

    def build(self, data: Brain2TextDataModule) -> None:
        """Make the networks for ``data``, unless they exist."""
        data.with_presses = self.shape.kind == "synchronous"
        if data.with_presses:
            check_keys(data)
        if (self.shape.kind == "causal") != data.preprocessing.causal:
            raise InputError(
                "encoder.kind causal and preprocessing.causal go together. Use --config causal."
            )
        if hasattr(self, "decoder"):
            self.decoder.input_spec.check_same_input(data.input_spec)
            return
        train, origin = data.sentences("train"), self.pretrained or {}
        if origin:
            self._take(continued_decoder(origin, self.shape, data))
            if not self._is_fine_tuning and self.hparams["teacher_weight"]:
                teacher = continued_teacher(origin, self.shape, len(data.input_spec.subjects))
                self._teacher = replace(self.decoder, encoder=teacher)
        else:
            self._take(new_decoder(self.shape, data))
        if isinstance(encoder := self.decoder.encoder, AsynchronousEncoder):
            check_targets(encoder, data)
        self.sentences = sorted({*(s.text for s in train), *origin.get("sentences", ())})
        present = {sentence.subject for sentence in train}
        self._absent = [
            at for at, name in enumerate(data.input_spec.subjects) if name not in present
        ]
        if self.llm.last_start is not None:
            self.reader = self.new_reader()

    @property
    def _is_fine_tuning(self) -> bool:
        """Whether the origin's encoder is kept as it is. One that turns causal must relearn."""
        return self.pretrained is not None and not becomes_causal(self.pretrained, self.shape)

    def new_reader(self) -> Reader:
        """Load the LLM, with the origin's adapter if there is one."""
        if self.pretrained and self.pretrained.get("reader"):
            return continued_reader(self.pretrained, self.llm, self.decoder)
        return Reader(self.llm, self.decoder.encoder.width, self.decoder.alphabet)

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Losses that would join late are there from the start, if they have a trained reader."""
        super().start_from(checkpoint)
        if checkpoint.get("reader"):
            llm = self.llm  # None stays None
            self.llm = replace(llm, align_from=llm.align_from and 0, read_from=llm.read_from and 0)

    def _take(self, decoder: Decoder) -> None:
        self.decoder, encoder = decoder, self.adopt(decoder.encoder)
        if self.hparams["freeze_context"]:
            self.learner.get_submodule("context").requires_grad_(False)
        if self.hparams["timing_weight"] and isinstance(encoder, AsynchronousEncoder):
            self.timing = nn.Linear(encoder.width, decoder.alphabet.n_classes)
            if self.pretrained and "timing.bias" in (weights := self.pretrained["state_dict"]):
                self.timing.load_state_dict({k: weights[f"timing.{k}"] for k in ("weight", "bias")})

    def setup(self, stage: str) -> None:
        start = self.llm.last_start
        if stage == "fit" and start and self.trainer.max_epochs in range(start + 1):
            raise InputError(f"An LLM loss starts at epoch {start}. Raise --trainer.max_epochs.")
        self.build(self.data)

    def tune(self, data: Brain2TextDataModule) -> Decoder:
        """After a plain ``Trainer.fit``: train the n-gram, tune the decoder, and return it."""
        reader = self.reader.eval() if self.reader and self.llm.read_from is not None else None
        if reader:  # the Trainer has moved its adapter to the CPU, but not the LLM
            reader.place(self.device)
        ngram = train_ngram(data, self.search, self.sentences)
        val = Validation.encode(self.decoder, data.examples("val"))
        writer = tune_writer(self.decoder, val, ngram, self.search, reader)
        self.decoder = replace(self.decoder, writer=writer)
        self._stored = {"writer": writer.to_checkpoint(), "reader": reader and reader.export()}
        return self.decoder

    def describe(self) -> Checkpoint:
        return self.decoder.describe()

    def rebuild(self, checkpoint: Checkpoint) -> None:
        self._take(Decoder.from_checkpoint(checkpoint))
        self.sentences = checkpoint["sentences"]
        if "writer" in checkpoint:
            self.decoder = self.decoder.with_writer(checkpoint)
            self._stored = {key: checkpoint.get(key) for key in ("writer", "reader")}

    def export(self) -> Checkpoint:
        checkpoint: Checkpoint = super().export() | self._learned()
        if self.timing:  # for fine-tuning
            weights = self.timing.state_dict(prefix="timing.").items()
            checkpoint["state_dict"] |= {name: tensor.cpu().clone() for name, tensor in weights}
        return checkpoint | {"reader": self.reader and self.reader.export()} | self._stored

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint |= self._stored | self._learned()

    def _learned(self) -> Checkpoint:
        earlier = self.decoder.earlier
        return {"sentences": self.sentences, "earlier": earlier and earlier.to_dict()}

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        encoder = checkpoint["decoder"]["encoder"]  # an older one lacks the newer settings
        encoder["shape"] = asdict(Architecture(**encoder["shape"]))
        super().on_load_checkpoint(checkpoint)
        if self.reader is None:  # a decoder has its own, with the adapter merged
            weights = checkpoint["state_dict"].items()
            checkpoint["state_dict"] = {k: v for k, v in weights if not k.startswith("reader.")}

    def on_fit_start(self) -> None:
        if self.reader:
            self.reader.place(self.device)
        if self._teacher:
            self._teacher.to(self.device)

    def on_train_start(self) -> None:
        if self.pretrained:
            self._absent_rows = torch.tensor(self._absent, dtype=torch.int64, device=self.device)
            self._absent_layers = {
                name.removeprefix("network."): own[self._absent].to(self.device, self.dtype)
                for name, own in self.pretrained["state_dict"].items()
                if name.startswith("network.sensors.own_")
            }

    def on_train_epoch_start(self) -> None:
        if self._is_fine_tuning:  # a few new subjects must not move everyone's statistics
            for layer in self.learner.modules():
                if isinstance(layer, MaskedBatchNorm):
                    layer.eval()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if (
            self.pretrained
        ):  # decay and the generic layer would wear the absent subjects' layers down
            for name, stored in self._absent_layers.items():
                for encoder in (self.learner, self.network):
                    encoder.get_parameter(name).data.index_copy_(0, self._absent_rows, stored)

    def training_step(self, batch: Batch) -> Tensor:
        batch = augment(batch, self.augmentation, self.data.sfreq)
        encoded = self.learner(batch.inputs)
        losses = self.losses(encoded, batch, self.current_epoch)
        total = sum(LOSS_WEIGHTS[name] * loss for name, loss in losses.items())
        loss = total / sum(LOSS_WEIGHTS[name] for name in losses)
        if self.timing:
            loss += self.hparams["timing_weight"] * self._timing_loss(self.timing, encoded, batch)
        if self._teacher:
            taught = self._teacher.encoder(batch.inputs).logits
            divergence = distillation_loss(encoded.logits, taught, encoded.lengths, batch.targets)
            loss += self.hparams["teacher_weight"] * divergence
        if self.reader:  # with several processes, every parameter must get a gradient
            loss += 0 * sum(parameter.sum() for parameter in self.reader.parameters())
        impossible = (frames_needed(batch.targets) > encoded.lengths).float().mean()
        logged = {"train/loss": losses["ctc"], "train/impossible": impossible}
        self.log_dict(logged, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
        return loss  # type: ignore[return-value]

    def losses(self, encoded: Encoded, batch: Batch, epoch: int) -> dict[str, Tensor]:
        """Return the paper's losses that have begun by ``epoch``, unweighted."""
        ctc = ctc_loss(encoded.logits, encoded.lengths, batch.targets)
        if encoded.early_logits is not None and (share := self.hparams["early_weight"]):
            ctc = ctc.lerp(ctc_loss(encoded.early_logits, encoded.lengths, batch.targets), share)
        aligns, reads = (
            start is not None and epoch >= start
            for start in (self.llm.align_from, self.llm.read_from)
        )
        losses = {"ctc": ctc}
        if self.reader and (aligns or reads):
            clues = self.reader.clues(encoded)
            if aligns:
                losses["alignment"] = self.reader.alignment_loss(clues, batch.texts)
            if reads:
                losses["reading"] = self.reader.reading_loss(clues, batch.texts)
        return losses

    def _timing_loss(self, head: nn.Linear, encoded: Encoded, batch: Batch) -> Tensor:
        encoder = self.decoder.encoder
        assert isinstance(encoder, AsynchronousEncoder)
        n_frames = encoded.frames.shape[1]
        centres = encoder.frame_centres(n_frames)
        labels = label_frames(centres, batch.targets, batch.times, self.data.sfreq)
        is_padding = ~length_mask(encoded.lengths, n_frames)
        return timing_loss(head(encoded.frames), labels.masked_fill(is_padding, UNKNOWN))

    def on_validation_epoch_start(self) -> None:
        n_groups = len(self.decoder.input_spec.subjects) + 1  # the last is everyone new
        rates = {"cer": CharErrorRate, "wer": WordErrorRate}
        self._rates = {k: rate("sentence", n_groups).to(self.device) for k, rate in rates.items()}

    def validation_step(self, batch: Batch | None) -> None:
        if batch:
            guesses = self.decoder.run(batch.inputs, self.decoder.guess)
            groups = batch.inputs.subjects % (len(self.decoder.input_spec.subjects) + 1)
            for rate in self._rates.values():
                rate.update(guesses, batch.texts, groups)

    def on_validation_epoch_end(self) -> None:
        cer = self._log_rates("val")
        is_early = self.current_epoch < (self.llm.last_start or 0)
        self.log("val/score", _TOO_EARLY + self.current_epoch if is_early else -cer)

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step

    def on_test_epoch_end(self) -> None:
        self._log_rates("test")

    def _log_rates(self, part: str) -> float:
        rates = {name: float(rate.compute()) for name, rate in self._rates.items()}
        for name, value in rates.items():
            self.log(f"{part}/greedy_{name}", value, prog_bar=name == "cer")
        return rates["cer"]

    def on_predict_start(self) -> None:
        if self.decoder.writer is None:
            raise InputError("The decoder is not tuned yet. Call the module's tune(data) first.")
        self.decoder.to(self.device)

    def predict_step(self, batch: Batch | None) -> dict[int, Decoded]:
        """Return the decoded sentences by their positions in the test part."""
        if not batch:
            return {}
        return dict(zip(batch.positions, self.decoder.write(batch.inputs), strict=True))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings, n_steps = self.hparams, self.trainer.estimated_stepping_batches
        if not 0 <= n_steps < float("inf"):
            raise InputError("The rate follows the length of training. Set --trainer.max_epochs.")
        uses_muon = settings["optimizer"] == "muon"
        shared_rate = settings["shared_rate"] if self._is_fine_tuning else 1
        optimizer = Muon(
            group_parameters(self, settings["lr"], shared_rate, uses_muon),
            betas=(0.9, 0.98 if uses_muon else 0.999),
            weight_decay=settings["weight_decay"],
            fused=self.trainer.precision != "16-mixed",  # whose gradients must be unscaled first
        )
        return warm_cosine(optimizer, min(settings["warmup"], int(n_steps) // 4), int(n_steps))


def _group(kind: type[Group], value: Group | dict[str, Any]) -> Group:
    return kind(**value) if isinstance(value, dict) else value
