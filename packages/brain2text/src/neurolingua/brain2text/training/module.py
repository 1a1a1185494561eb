"""The LightningModule: the encoder's training, which the LLM's losses may join."""

from collections.abc import Sequence
from dataclasses import asdict, is_dataclass, replace
from typing import Any, Literal, TypeVar

import torch
from lightning import Callback
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from neurolingua.brain2text.data.batches import Batch
from neurolingua.brain2text.data.phones import Phones
from neurolingua.brain2text.decoding.decoder import Decoder, tuned_decoder
from neurolingua.brain2text.decoding.sentence_decoder import Decoded
from neurolingua.brain2text.network.augmentation import augment
from neurolingua.brain2text.network.encoder import AsynchronousEncoder, Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.network.loss import ctc_loss, frames_needed, phone_loss, timing_loss
from neurolingua.brain2text.settings import (
    Architecture,
    Augmentation,
    Language,
    Search,
    check_least,
    check_shares,
)
from neurolingua.brain2text.training import building, finetuning
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.brain2text.training.optimizer import Muon, group_parameters, warm_cosine
from neurolingua.brain2text.training.tuning import train_search, tune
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
        The beam search and its language models.
    llm : Language
        The large language model.
    early_weight : float
        Share of the CTC loss that falls on the intermediate output before the Conformer.
    timing_weight : float
        Weight of a loss on the character of each frame, where events give their times.
        Phonemes need none, since their own loss follows the times.
    slack : float
        Seconds by which the encoder may move a phone from its given time, as it realigns them.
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

    Examples
    --------
    >>> from lightning import Trainer
    >>> module, data = Brain2TextModule(), Brain2TextDataModule("manifest.csv")
    >>> Trainer(max_epochs=8, gradient_clip_val=1.0).fit(module, data)  # doctest: +SKIP
    >>> print(module.tune(data)("new_raw.fif"))  # doctest: +SKIP
    """

    package = "brain2text"
    data_class = Brain2TextDataModule
    decoder: Decoder
    log_prior: Tensor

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
        slack: float = 0.04,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        # Checkpoints hold plain values only, and bring the groups back as dictionaries.
        self.hparams.update({k: asdict(v) for k, v in self.hparams.items() if is_dataclass(v)})  # type: ignore[arg-type]
        self.shape, self.search = _group(Architecture, encoder), _group(Search, search)
        self.augmentation, self.llm = _group(Augmentation, augmentation), _group(Language, llm)
        check_choice("optimizer", optimizer, OptimizerName)
        check_least(0, self.hparams, "timing_weight", "teacher_weight", "warmup")
        check_least(0, self.hparams, "weight_decay", "shared_rate")
        check_shares(self.hparams, "early_weight", "lr", "average_decay", "slack")
        self.reader: LlmDecoder | None = None  # only while it trains along with the encoder
        self.timing: nn.Linear | None = None
        self.teacher: finetuning.Teacher | None = None
        self.sentences: tuple[str, ...] = ()  # of this and all earlier training, for the n-gram
        self._tuned: Checkpoint = {"writer": None, "reader": None}

    @property
    def is_fine_tuning(self) -> bool:
        """Whether training continues a pretrained encoder, rather than distilling it."""
        start = self.pretrained
        return start is not None and not finetuning.is_distillation(start, self.shape)

    def start_from(self, checkpoint: Checkpoint) -> None:
        super().start_from(checkpoint)
        if checkpoint["reader"]:  # the LLM is trained already, so its losses need not wait
            llm = self.llm  # None stays None
            self.llm = replace(llm, align_from=llm.align_from and 0, read_from=llm.read_from and 0)

    def setup(self, stage: str) -> None:
        start = self.llm.last_start
        if stage == "fit" and start and self.trainer.max_epochs in range(start + 1):
            raise InputError(f"An LLM loss starts at epoch {start}. Raise --trainer.max_epochs.")
        super().setup(stage)

    def create(self, data: Brain2TextDataModule) -> None:
        if self.pretrained:
            decoder, self.teacher = finetuning.continued_decoder(self.pretrained, self.shape, data)
        else:
            decoder = building.new_decoder(self.shape, data)
        building.check_targets(decoder.network, data)
        earlier = self.pretrained["sentences"] if self.pretrained else ()
        self._use(decoder, sorted({*earlier, *(s.text for s in data.sentences("train"))}))
        if self.llm.last_start is not None:
            self.reader = building.new_llm_decoder(self.llm, decoder, self.pretrained)
            self.reader.adapter.requires_grad_(self.llm.read_from is not None)

    def rebuild(self, checkpoint: Checkpoint) -> None:
        rebuilt = tuned_decoder if checkpoint["writer"] else Decoder.from_checkpoint
        self._use(rebuilt(checkpoint), checkpoint["sentences"])
        if checkpoint["writer"]:
            self._tuned = {key: checkpoint[key] for key in self._tuned}

    def _use(self, decoder: Decoder, sentences: Sequence[str]) -> None:
        self.decoder, self.sentences = decoder, tuple(sentences)
        self.adopt(decoder.network)
        if self.hparams["freeze_context"]:
            self.learner.get_submodule("context").requires_grad_(False)
        if self.hparams["timing_weight"]:
            self.timing = building.new_timing_head(decoder, self.pretrained)

    def check_data(self, data: Brain2TextDataModule) -> None:
        building.check_data(self.decoder, data)

    def tune(self, data: Brain2TextDataModule) -> Decoder:
        """After a plain ``Trainer.fit``: train the n-gram, tune the decoder, and return it."""
        llm = None
        if self.reader and self.llm.read_from is not None:
            llm = self.reader.place(self.device).eval()  # the Trainer moves only the adapter
        finder = train_search(data, self.search, self.sentences)
        tuned = tune(self.decoder, data.examples("val"), finder, llm)
        self._tuned = {"writer": tuned.to_checkpoint(), "reader": llm and llm.export()}
        self.decoder = replace(self.decoder, sentence_decoder=tuned)
        return self.decoder

    def describe(self) -> Checkpoint:
        return self.decoder.describe()

    def learned(self) -> Checkpoint:
        return self.decoder.learned() | self._tuned | {"sentences": list(self.sentences)}

    def restore(self, checkpoint: Checkpoint) -> None:
        if self.reader is None:  # the tuned decoder has its own LLM, with the adapter merged
            weights = checkpoint["state_dict"].items()
            checkpoint["state_dict"] = {k: v for k, v in weights if not k.startswith("reader.")}

    def export(self) -> Checkpoint:
        checkpoint = super().export()
        if self.timing:  # for fine-tuning
            weights = self.timing.state_dict(prefix="timing.").items()
            checkpoint["state_dict"] |= {name: tensor.cpu().clone() for name, tensor in weights}
        if self.reader and not checkpoint["writer"]:
            checkpoint["reader"] = self.reader.export()
        return checkpoint

    def configure_callbacks(self) -> list[Callback]:
        return [finetuning.KeepPretrained()] if self.pretrained else []

    def on_fit_start(self) -> None:
        self.log_prior = building.log_prior(self.data).to(self.device)
        if self.reader:
            self.reader.place(self.device)
        if self.teacher:
            self.teacher.encoder.to(self.device)

    def training_step(self, batch: Batch) -> Tensor:
        batch = augment(batch, self.augmentation, self.data.sfreq)
        encoded = self.learner(batch.inputs)
        losses = self.losses(encoded, batch, self.current_epoch)
        total = sum(LOSS_WEIGHTS[name] * loss for name, loss in losses.items())
        loss = total / sum(LOSS_WEIGHTS[name] for name in losses)
        if self.timing:
            assert isinstance(self.network, AsynchronousEncoder)
            timing = timing_loss(self.timing(encoded.frames), encoded.lengths, batch, self.network)
            loss += self.hparams["timing_weight"] * timing
        if self.teacher and (weight := self.hparams["teacher_weight"]):
            loss += weight * self.teacher.loss(encoded, batch)
        if self.reader:  # with several processes, every parameter must get a gradient
            loss += 0 * sum(p.sum() for p in self.reader.parameters() if p.requires_grad)
        impossible = (frames_needed(batch.targets) > encoded.lengths).float().mean()
        logged = {"train/loss": losses["ctc"], "train/impossible": impossible}
        self.log_dict(logged, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
        return loss  # type: ignore[return-value]

    def losses(self, encoded: Encoded, batch: Batch, epoch: int) -> dict[str, Tensor]:
        """Return the paper's losses that have begun by ``epoch``, unweighted."""
        if encoded.early_logits is not None and (share := self.hparams["early_weight"]):
            both = torch.stack([encoded.logits, encoded.early_logits])
            final, early = self._label_loss(both, encoded.lengths, batch)
            ctc = final.lerp(early, share)
        else:
            ctc = self._label_loss(encoded.logits, encoded.lengths, batch)
        aligns = self.llm.align_from is not None and epoch >= self.llm.align_from
        reads = self.llm.read_from is not None and epoch >= self.llm.read_from
        losses = {"ctc": ctc}
        if self.reader and (aligns or reads):
            prompts = self.reader.prompts(encoded)
            if aligns:
                losses["alignment"] = self.reader.alignment_loss(prompts, batch.texts)
            if reads:
                losses["reading"] = self.reader.reading_loss(prompts, batch.texts)
        return losses

    def _label_loss(self, logits: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        if not isinstance(self.decoder.alphabet, Phones):
            return ctc_loss(logits, lengths, batch.targets)
        assert isinstance(self.network, AsynchronousEncoder)
        slack = self.hparams["slack"]
        return phone_loss(logits, lengths, batch, self.network, self.log_prior, slack)

    def on_validation_epoch_start(self) -> None:
        n_groups = len(self.decoder.input_spec.subjects) + 1  # the last is everyone new
        rates = {"cer": CharErrorRate, "wer": WordErrorRate}
        if isinstance(self.decoder.alphabet, Phones):
            rates["per"] = CharErrorRate  # of texts with a character for each phone
        self._rates = {k: rate("sentence", n_groups).to(self.device) for k, rate in rates.items()}

    def validation_step(self, batch: Batch | None) -> None:
        if batch:
            encoded = self.decoder.run(batch.inputs, lambda encoded: encoded)
            texts = dict.fromkeys(self._rates, (self.decoder.guess(encoded), batch.texts))
            if isinstance(phones := self.decoder.alphabet, Phones):
                heard = [phones.sounds(rows.argmax(axis=1)) for rows in encoded.log_probs()]
                texts["per"] = heard, [phones.sounds(phones.encode(text)) for text in batch.texts]
            groups = batch.inputs.subjects % (len(self.decoder.input_spec.subjects) + 1)
            for name, rate in self._rates.items():
                rate.update(*texts[name], groups)

    def on_validation_epoch_end(self) -> None:
        error = self._log_rates("val")
        is_early = self.current_epoch < (self.llm.last_start or 0)
        self.log("val/score", _TOO_EARLY + self.current_epoch if is_early else -error)

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step

    def on_test_epoch_end(self) -> None:
        self._log_rates("test")

    def _log_rates(self, part: str) -> float:
        rates = {name: float(rate.compute()) for name, rate in self._rates.items()}
        for name, value in rates.items():
            self.log(f"{part}/greedy_{name}", value, prog_bar=name == "cer")
        return rates.get("per", rates["cer"])

    def on_predict_start(self) -> None:
        self.decoder.to(self.device)

    def predict_step(self, batch: Batch | None) -> dict[int, Decoded]:
        """Return the decoded sentences by their positions in the test part."""
        if not batch:
            return {}
        return dict(zip(batch.positions, self.decoder.decode_batch(batch.inputs), strict=True))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings, n_steps = self.hparams, self.trainer.estimated_stepping_batches
        if not 0 <= n_steps < float("inf"):
            raise InputError("The rate follows the length of training. Set --trainer.max_epochs.")
        uses_muon = settings["optimizer"] == "muon"
        shared_rate = settings["shared_rate"] if self.is_fine_tuning else 1
        optimizer = Muon(
            group_parameters(self, settings["lr"], shared_rate, uses_muon),
            betas=(0.9, 0.98 if uses_muon else 0.999),
            weight_decay=settings["weight_decay"],
            fused=self.trainer.precision != "16-mixed",  # whose gradients must be unscaled first
        )
        return warm_cosine(optimizer, min(settings["warmup"], int(n_steps) // 4), int(n_steps))


def _group(kind: type[Group], value: Group | dict[str, Any]) -> Group:
    return kind(**value) if isinstance(value, dict) else value
