"""The encoder for streams: the same layers, which read only a little of the future.

A layer that reads ahead gives its output that much later. Each keeps what it needs of the past
in a `Memory`, so training on a whole sentence and following a stream are one computation.
"""

from collections.abc import Hashable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from neurolingua.brain2text.data.batches import Inputs
from neurolingua.brain2text.network.encoder import AsynchronousEncoder, Encoded
from neurolingua.brain2text.network.layers import (
    ConformerLayer,
    ConvBlock,
    signal_mask,
    split_heads,
)
from neurolingua.common.network.layers import TimeConv

WINDOW = 64  # earlier frames that attention sees


class Memory(dict[Hashable, Tensor]):
    """The latest ``(batch, n_times, width)`` inputs of the layers."""

    def extend(self, key: Hashable, x: Tensor, n_past: int, padded: bool = True) -> Tensor:
        """Return ``x`` after the ``n_past`` steps before it; at first zeros, if ``padded``."""
        past = self[key] if key in self else x.new_zeros(len(x), n_past * padded, x.shape[2])
        joined = torch.cat([past, x], dim=1)
        self[key] = joined[:, max(0, joined.shape[1] - n_past) :]
        return joined

    def delay(self, key: Hashable, x: Tensor, n_steps: int) -> Tensor:
        """Return what ``x`` was ``n_steps`` ago."""
        return self.extend((key, "delay"), x, n_steps)[:, : x.shape[1]] if n_steps else x

    def window(self, x: Tensor, n_past: int) -> Tensor:
        """Return what each step of ``x`` attends to, among the ``n_past`` before it and its own."""
        steps = torch.arange(n_past + x.shape[1], device=x.device)
        ages = steps[n_past:, None] - steps
        return (ages >= 0) & (ages <= WINDOW)


class CausalEncoder(AsynchronousEncoder):
    """`AsynchronousEncoder` with a bounded look-ahead, and with its weights and frames.

    The convolutions and the Conformer's depthwise filters share the look-ahead. Attention sees
    a window of the past, and normalisation one frame.

    Attributes
    ----------
    lookahead : float
        Seconds past its centre that an output depends on.
    delay : int
        Frames that `step` gives before the signal's first.

    Examples
    --------
    >>> from neurolingua.brain2text import Architecture
    >>> encoder = CausalEncoder(6, 1, 28, 100, Architecture("causal", 8, 8, 1))
    >>> encoder.lookahead <= 0.32
    True
    """

    def build(self, n_classes: int) -> None:
        super().build(n_classes)
        stride, size = self.downsampling.stride, self.downsampling.size
        least = size - 1 - float(self.frame_centres(1))  # the downsampling filter's later half
        spare = max(0, int((self.shape.lookahead * self.sfreq - least) / stride + 1e-6))
        convs = [cast(ConvBlock, block).conv for block in self.blocks] + [self.widening]
        room = sum(conv.span // 2 for conv in convs)
        early = min(spare // 2, room // stride)
        # Taps ahead of the present, for each filter. The finest convolutions get theirs first.
        self.ahead: dict[str, int] = {}
        names, left = {module: name for name, module in self.named_modules()}, early * stride
        for conv in sorted(convs, key=lambda conv: -conv.dilation[0]):
            room, dilation = room - conv.span // 2, conv.dilation[0]
            self.ahead[names[conv]] = max(0, -((room - left) // dilation))
            left -= self.ahead[names[conv]] * dilation
        late = min(spare - early, 8 * self.n_layers)
        for at in range(self.n_layers):
            self.ahead[f"context.{at}.depthwise"] = (late + at) // self.n_layers
        self.delay = size // stride - 1 + early + late
        self.lookahead = (least + (early + late) * stride) / self.sfreq
        self._late = late

    def n_padded(self, n_times: int) -> int:
        """Return the samples that `step` needs to give all frames of a signal of ``n_times``."""
        n_frames = int(self.downsampling.n_frames(torch.tensor(n_times)))
        return (n_frames + self.delay) * self.downsampling.stride

    def forward(self, inputs: Inputs) -> Encoded:
        n_times = inputs.signal.shape[1]
        signal = F.pad(inputs.signal, (0, 0, 0, self.n_padded(n_times) - n_times))
        x = self.sensors(signal, inputs.subjects)
        logits, frames, early = self.step(x, Memory(), signal_mask(inputs.lengths, x))
        first = self.delay * self.n_labels
        early = early.narrow(1, first - self._late * self.n_labels, logits.shape[1] - first)
        return Encoded(logits[:, first:], self.n_frames(inputs.lengths), frames[:, first:], early)

    def step(
        self, x: Tensor, memory: Memory, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Continue with the input layer's ``(batch, n_times, width)``, a whole number of strides.

        Returns the logits, their features and the early logits, of a frame for each stride.
        In training, ``mask`` marks the samples that count for batch normalisation.
        """
        for at, module in enumerate(self.blocks):
            block = cast(ConvBlock, module)
            branch = _convolve(block.conv, block.input_dropout(x), memory)
            n_ahead = self.ahead[f"blocks.{at}.conv"] * block.conv.dilation[0]
            x = block.join(memory.delay(block, x, n_ahead), branch, cast(Tensor, mask))
        x, down = _convolve(self.widening, x, memory), self.downsampling
        x = self.norm(down(memory.extend(down, x, down.size - down.stride)))
        x, early_logits = self._condition(x)
        for at, layer in enumerate(self.context):
            n_ahead = self.ahead[f"context.{at}.depthwise"]
            x = _conform(cast(ConformerLayer, layer), x, memory, n_ahead)
        return *self._read(x), early_logits

    @torch.no_grad()
    def take_weights(self, weights: dict[str, Tensor]) -> None:
        """Start from an `AsynchronousEncoder`'s weights, less the taps that lie too far ahead."""
        self.load_state_dict(weights)
        for name, n_ahead in self.ahead.items():
            taps = self.get_parameter(f"{name}.weight")
            n_lost = taps.shape[-1] // 2 - n_ahead
            taps.copy_(F.pad(taps, (n_lost, -n_lost)))


def _convolve(conv: TimeConv, x: Tensor, memory: Memory) -> Tensor:
    return conv(memory.extend(conv, x, conv.span), padded=False)


def _conform(layer: ConformerLayer, x: Tensor, memory: Memory, n_ahead: int) -> Tensor:
    x = x.add(layer.first(x), alpha=0.5)
    heads = memory.extend(layer, layer.query_key_value(x), WINDOW, padded=False)
    (query, key, value), n_past = split_heads(heads, layer.n_heads), heads.shape[1] - x.shape[1]
    x = x + layer.attend(query[:, :, n_past:], key, value, memory.window(x, n_past))

    conv, norm = layer.depthwise, layer.group_norm
    gated = memory.extend(conv, layer.gated(x), (size := conv.weight.shape[1]) - 1)
    if x.shape[1] > size:
        filtered = conv(gated)[:, size // 2 : -(size // 2)]
    else:  # most of that would be spent on the memory's steps
        filtered = (gated.unfold(1, size, 1) * conv.weight).sum(dim=-1) + cast(Tensor, conv.bias)
    branch = layer.convolved(F.layer_norm(filtered, [len(norm.weight)], norm.weight, norm.bias))
    x = memory.delay(layer, x, n_ahead) + branch
    return layer.norm(x.add(layer.last(x), alpha=0.5))
