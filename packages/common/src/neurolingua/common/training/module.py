"""The base LightningModule: a network with a running average of its weights."""

import copy
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import lightning
import torch
from lightning import LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import nn
from torch.optim import AdamW, Optimizer
from torch.optim.swa_utils import get_ema_multi_avg_fn

from neurolingua.common.network.allocator import release_freed_memory
from neurolingua.common.storage.checkpoints import Checkpoint, check_intact, stamp
from neurolingua.common.storage.upgrade import upgrade_checkpoint
from neurolingua.common.training.datamodule import RecordingDataModule
from neurolingua.common.training.hardware import has_compiler
from neurolingua.neurodata.errors import InputError

logger = logging.getLogger(__name__)

Data = TypeVar("Data", bound=RecordingDataModule)
Network = TypeVar("Network", bound=nn.Module)


class AveragingModule(LightningModule, Generic[Data]):
    """Trains ``learner``, and keeps its running average in ``network``, which is what decodes.

    The size of a network depends on the data, so a subclass makes it in `create`, or in `rebuild`
    from a checkpoint, and passes it to `adopt`. Its hyperparameters include ``average_decay``.

    Attributes
    ----------
    pretrained : dict or None
        The checkpoint that fine-tuning starts from.
    is_built : bool
        Whether the networks exist yet.
    """

    package: ClassVar[str]
    data_class: type[Data]
    learner: nn.Module
    network: nn.Module
    pretrained: Checkpoint | None = None
    is_built = False

    @property
    def data(self) -> Data:
        """The Trainer's DataModule, which must be a ``data_class``."""
        data: Any = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, self.data_class):
            raise TypeError(f"Pass a {self.data_class.__name__} to the Trainer, as datamodule.")
        return data

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Fine-tune the model in ``checkpoint``. Call this before `build`."""
        self.pretrained = checkpoint

    def build(self, data: Data) -> None:
        """Make the networks and any closed-form fit, unless they exist, and check the data."""
        if not self.is_built:
            self.create(data)
        self.check_data(data)

    def setup(self, stage: str) -> None:
        self.build(self.data)

    def on_train_end(self) -> None:
        release_freed_memory()

    def create(self, data: Data) -> None:
        """Make the model for ``data``, from `pretrained` if there is one."""

    def check_data(self, data: Data) -> None:
        """Refuse data that the model cannot take."""

    def adopt(self, network: Network) -> Network:
        """Start training from a copy of ``network``, and return it: it now holds the average."""
        self.learner = copy.deepcopy(network).requires_grad_().train()
        self.network = network.requires_grad_(False).eval()
        self.is_built = True
        return network

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.is_built:
            self.network.eval()
        return self

    def describe(self) -> Checkpoint:
        """Return the plain values, besides the hyperparameters, from which `rebuild` works."""
        raise NotImplementedError

    def rebuild(self, checkpoint: Checkpoint) -> None:
        """`adopt` a network of the shape that ``checkpoint`` describes."""
        raise NotImplementedError

    def learned(self) -> Checkpoint:
        """Return what checkpoints hold besides the weights, such as linear filters."""
        return {}

    def restore(self, checkpoint: Checkpoint) -> None:
        """Take back what `learned` put in ``checkpoint``."""

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        # Early on the average follows closely, so that it soon forgets the random start.
        decay = min(self.hparams["average_decay"], self.global_step / (self.global_step + 4))
        average, current = list(self.network.parameters()), list(self.learner.parameters())
        get_ema_multi_avg_fn(decay)(average, current, None)
        for kept, latest in zip(self.network.buffers(), self.learner.buffers(), strict=True):
            kept.copy_(latest)

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # In mixed precision Lightning refuses to clip for a fused optimiser, whose gradients
        # may still be scaled. Only float16 scales them, and `make_optimizer` does not fuse then.
        algorithm = GradClipAlgorithmType(gradient_clip_algorithm or "norm")
        plugin = self.trainer.precision_plugin
        Precision.clip_gradients(plugin, optimizer, gradient_clip_val or 0, algorithm)

    def make_optimizer(self, lr: float, weight_decay: float) -> Optimizer:
        """Return AdamW over all that learns."""
        fused = self.trainer.precision != "16-mixed"
        learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return AdamW(learning, lr, weight_decay=weight_decay, fused=fused)

    def export(self) -> Checkpoint:
        """Return a checkpoint with all that decoding needs, and nothing for resuming."""
        weights = self.network.state_dict(prefix="network.")
        return {
            **stamp(self.package),
            **self.describe(),
            **self.learned(),
            "pytorch-lightning_version": lightning.__version__,
            "hyper_parameters": dict(self.hparams),
            "state_dict": {name: tensor.cpu().clone() for name, tensor in weights.items()},
        }

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint |= stamp(self.package) | self.describe() | self.learned()

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        _refuse_damage(checkpoint_path)
        # Lightning's wrapper inspects the whole call stack, which takes longer than the loading.
        load = inspect.unwrap(super().load_from_checkpoint)
        return cast(Self, load(cls, checkpoint_path, *args, **kwargs))

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        _refuse_damage(self._trainer and self._trainer.ckpt_path)
        upgrade_checkpoint(checkpoint, self.package)
        if not self.is_built:
            self.rebuild(checkpoint)
        elif any(checkpoint[key] != value for key, value in self.describe().items()):
            raise InputError("The checkpoint was trained on other channels, subjects or targets.")
        weights = checkpoint["state_dict"]
        for name in self.network.state_dict():  # an exported checkpoint has only the average
            weights.setdefault(f"learner.{name}", weights[f"network.{name}"])
        self.restore(checkpoint)


def _refuse_damage(checkpoint: object) -> None:
    """Check a checkpoint that is a local file. Lightning also takes URLs and open files."""
    if isinstance(checkpoint, str | Path) and Path(checkpoint).is_file():
        check_intact(Path(checkpoint))


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return ``function`` under `torch.compile`, or as it is where nothing can compile it."""
    if not has_compiler():
        logger.warning("No C++ compiler was found, so the training step runs uncompiled.")
        return function
    return torch.compile(function, dynamic=False)
