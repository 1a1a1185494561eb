"""The blocks that SHINE and its baselines share. All take ``(batch, n_times, width)``."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.common.network.layers import (
    DepthwiseConv,
    Dropout,
    Pointwise,
    PooledAttention,
    TimeConv,
)

Activation = Callable[[Tensor], Tensor]


def tanh(x: Tensor) -> Tensor:
    """Return tanh, by way of the sigmoid where that is faster and precise enough."""
    return (2 * x).sigmoid().mul(2).sub_(1) if x.is_cpu and x.dtype == torch.float32 else x.tanh()


class SensorAdapter(nn.Module):
    """Map sensors to features through a linear and a non-linear path."""

    def __init__(self, n_chans: int, width: int) -> None:
        super().__init__()
        self.linear = Pointwise(n_chans, width, bias=False)
        self.expand = Pointwise(n_chans, 2 * width, bias=False)
        self.project = Pointwise(2 * width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm((self.linear(x) + self.project(F.gelu(self.expand(x)))) * 2**-0.5)


class GatedFilter(nn.Module):
    """Depthwise filters whose outputs pass through sigmoid gates, unless ``is_gated`` is off."""

    def __init__(
        self,
        width: int,
        kernel_size: int,
        dilation: int,
        activation: Activation = tanh,
        is_gated: bool = True,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.value = DepthwiseConv(width, kernel_size, dilation)
        self.gate = DepthwiseConv(width, kernel_size, dilation) if is_gated else None

    def filter(self, h: Tensor) -> Tensor:
        """Return the gated features."""
        if self.gate is None:
            return self.activation(self.value(h))
        # The published wiring: the first half of the features gives the values and the
        # second half the gates, each through two filters.
        values, gates = (torch.cat([half, half], -1) for half in h.chunk(2, -1))
        return self.activation(self.value(values)) * self.gate(gates).sigmoid()


class DilatedBlock(GatedFilter):
    """Gated filters and an MLP, added to their input."""

    def __init__(self, width: int, dilation: int, is_gated: bool = True) -> None:
        super().__init__(width, 9, dilation, is_gated=is_gated)
        self.expand = Pointwise(width, 2 * width)
        self.project = Pointwise(2 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, h: Tensor) -> Tensor:
        return self.norm(h.add(self.project(F.gelu(self.expand(self.filter(h)))), alpha=0.5))


class GatedBlock(GatedFilter):
    """Gated filters and one linear map, added to their input with weight ``scale``."""

    def __init__(
        self,
        width: int,
        dilation: int,
        kernel_size: int = 9,
        activation: Activation = tanh,
        scale: float = 1.0,
    ) -> None:
        super().__init__(width, kernel_size, dilation, activation)
        self.scale = scale
        self.project = Pointwise(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, h: Tensor) -> Tensor:
        return self.norm(h.add(self.project(self.filter(h)), alpha=self.scale))


class ContextBlock(nn.Module):
    """A pre-norm transformer block whose only position signal is a depthwise convolution.

    The first layer of its MLP sees ``kernel_size`` samples.
    """

    def __init__(
        self, width: int, dropout: float, attention_dropout: float, kernel_size: int = 1
    ) -> None:
        super().__init__()
        self.position = DepthwiseConv(width, 31, bias=False)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = PooledAttention(width, n_heads=4, pool=8, dropout=attention_dropout)
        self.mlp_norm = nn.LayerNorm(width)
        shape = width, 4 * width
        self.expand = Pointwise(*shape) if kernel_size == 1 else TimeConv(*shape, kernel_size)
        self.project = Pointwise(4 * width, width)
        self.dropout = Dropout(dropout)

    def forward(self, h: Tensor) -> Tensor:
        h = h.add(self.position(h), alpha=0.2)
        h = h + self.dropout(self.attention(self.attention_norm(h)))
        hidden = self.dropout(F.gelu(self.expand(self.mlp_norm(h))))
        return h + self.dropout(self.project(hidden))
