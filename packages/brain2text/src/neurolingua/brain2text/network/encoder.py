"""The encoders: from a padded batch of signals to a distribution over characters per frame."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from neurolingua.brain2text.data.batches import Inputs
from neurolingua.brain2text.network import layers
from neurolingua.brain2text.network.sensors import InputLayer, MergingLayer, SubjectLayer
from neurolingua.brain2text.settings import Architecture
from neurolingua.common.network.layers import TimeConv
from neurolingua.neurodata.recordings.signals import Floats

FRAME_RATE, PHONE_FRAME_RATE = 25, 50  # Hz


class Encoded(NamedTuple):
    """An encoder's output.

    Attributes
    ----------
    logits : Tensor, shape (batch, n_frames, n_classes)
    lengths : Tensor, shape (batch,)
        Frames of each sentence.
    frames : Tensor, shape (batch, n_frames, width)
        The features from which ``logits`` are read.
    early_logits : Tensor or None
        The guess that the Conformer is conditioned on.
    """

    logits: Tensor
    lengths: Tensor
    frames: Tensor
    early_logits: Tensor | None = None

    def log_probs(self) -> list[Floats]:
        """Return each sentence's ``(n_frames, n_classes)`` log-probabilities."""
        padded = self.logits.float().log_softmax(dim=-1).cpu().numpy()
        return [rows[:n] for rows, n in zip(padded, self.lengths.tolist(), strict=True)]

    def rows(self) -> list["Encoded"]:
        """Return each sentence alone, on the CPU, without its padding or a batch axis."""
        rows = zip(self.logits.cpu(), self.lengths.cpu(), self.frames.cpu(), strict=True)
        return [Encoded(logits[:n].clone(), n, frames[:n].clone()) for logits, n, frames in rows]

    @staticmethod
    def join(rows: Sequence["Encoded"], device: torch.device) -> "Encoded":
        """Undo `rows`, in float32."""
        return Encoded(
            pad_sequence([row.logits for row in rows], True).to(device),
            torch.stack([row.lengths for row in rows]).to(device),
            pad_sequence([row.frames for row in rows], True).to(device, torch.float32),
        )


class Encoder(nn.Module):
    """The base of all encoders: their arguments, and the input layer.

    ``sfreq`` is the input's rate in Hz, ``shape`` must have all its sizes filled in, and
    ``has_positions`` says whether the sensors' positions are known.
    """

    def __init__(
        self,
        n_chans: int,
        n_subjects: int,
        n_classes: int,
        sfreq: float,
        shape: Architecture,
        has_positions: bool = False,
    ) -> None:
        super().__init__()
        self.settings: dict[str, Any] = {
            "n_chans": n_chans,
            "n_subjects": n_subjects,
            "n_classes": n_classes,
            "sfreq": sfreq,
            "shape": asdict(shape),
            "has_positions": has_positions,
        }
        if not (shape.conv_width and shape.width) or shape.n_layers is None:
            raise ValueError("The architecture has open sizes. Fill them in, or call sized().")
        self.shape, self.sfreq = shape, sfreq
        self.conv_width, self.width, self.n_layers = shape.conv_width, shape.width, shape.n_layers
        self.sensors: InputLayer
        if shape.virtual_channels:
            sizes = shape.virtual_channels, shape.projection, self.conv_width
            self.sensors = MergingLayer(n_chans, n_subjects, *sizes, has_positions)
        else:
            self.sensors = SubjectLayer(n_chans, n_subjects, self.conv_width)
        self.build(n_classes)

    def build(self, n_classes: int) -> None:
        """Create the layers that follow the input layer."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def conv_blocks(
        self, n_blocks: int, kernel_size: int, bare_last: bool = False
    ) -> nn.ModuleList:
        """Return residual convolutions whose dilations cycle through 1, 2 and 4."""
        return nn.ModuleList(
            layers.ConvBlock(
                self.conv_width,
                kernel_size,
                2 ** (index % 3),
                self.shape.conv_dropout,
                self.shape.input_dropout * (index == 0),
                bare=bare_last and index == n_blocks - 1,
            )
            for index in range(n_blocks)
        )


class AsynchronousEncoder(Encoder):
    """Brain2Qwerty v2 (Zhang, Lévy et al., 2026): convolutions, a Conformer, and CTC.

    One head guesses characters before the Conformer and after it, and the first guess is
    fed into the Conformer.

    Examples
    --------
    >>> encoder = AsynchronousEncoder(6, 1, 28, 100, Architecture(conv_width=8).sized(hours=1))
    >>> encoder(Inputs(torch.randn(1, 200, 6), torch.tensor([200]), torch.tensor([0]))).lengths
    tensor([47])
    """

    def build(self, n_classes: int) -> None:
        self.blocks = self.conv_blocks(self.shape.n_blocks, 5)
        self.widening = TimeConv(self.conv_width, self.width, 5)
        stride = frame_stride(self.sfreq, self.shape.frame_rate or FRAME_RATE)
        self.downsampling = layers.Downsampling(self.width, stride)
        self.n_labels = self.shape.labels_per_frame
        self.norm = nn.LayerNorm(self.width)
        self.head = nn.Linear(self.width, self.n_labels * n_classes)
        self.feedback = nn.Linear(self.n_labels * n_classes, self.width)
        dropouts = self.shape.dropout, self.shape.attention_dropout
        self.context = nn.ModuleList(
            layers.ConformerLayer(self.width, 4, 17, *dropouts) for _ in range(self.n_layers)
        )

    @property
    def frame_rate(self) -> float:
        """Outputs per second."""
        return self.n_labels * self.sfreq / self.downsampling.stride

    def n_frames(self, n_times: Tensor) -> Tensor:
        """Return the lengths of the output for those of the input."""
        return self.n_labels * self.downsampling.n_frames(n_times)

    def frame_centres(self, n_frames: int) -> Tensor:
        """Return the input sample at the middle of each output."""
        stride, size = self.downsampling.stride, self.downsampling.size
        places = (torch.arange(n_frames, device=self.device) + 0.5) / self.n_labels - 0.5
        return places * stride + (size - 1) / 2

    def forward(self, inputs: Inputs) -> Encoded:
        x = self.sensors(inputs.signal, inputs.subjects)
        mask = layers.signal_mask(inputs.lengths, x)
        for block in self.blocks:
            x = block(x, mask)
        x = self.norm(self.downsampling(self.widening(x * mask) * mask))
        mask = layers.signal_mask(self.downsampling.n_frames(inputs.lengths), x)
        x, early_logits = self._condition(x)
        for layer in self.context:
            x = layer(x, mask)
        logits, frames = self._read(x)
        return Encoded(logits, self.n_frames(inputs.lengths), frames, early_logits)

    def _condition(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Conformer's input, and the guess that is fed into it."""
        logits = self._guess(x)
        return x + self.feedback(logits.softmax(dim=-1).view(*x.shape[:2], -1)), logits

    def _read(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits for the Conformer's output, and the features of each."""
        frames = x.unsqueeze(2).expand(-1, -1, self.n_labels, -1).flatten(1, 2)
        return self._guess(self.norm(x)), frames

    def _guess(self, x: Tensor) -> Tensor:
        return self.head(x).view(len(x), self.n_labels * x.shape[1], -1)


def frame_stride(sfreq: float, frame_rate: float = FRAME_RATE) -> int:
    """Return the samples per frame that come nearest to ``frame_rate``."""
    return max(1, round(sfreq / frame_rate))
