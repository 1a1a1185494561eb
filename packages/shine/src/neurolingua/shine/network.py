"""The SHINE network (Xu et al. 2026, arXiv 2602.23960).

Inside, every tensor is time-major: ``(batch, n_times, width)``.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.common.layers import DepthwiseConv, Dropout, PooledAttention

N_DILATED_BLOCKS = 8
N_CONTEXT_BLOCKS = 2


class Reconstruction(NamedTuple):
    """SHINE's output and the two heads that it blends, each ``(batch, n_outputs, n_times)``."""

    fused: Tensor
    local: Tensor
    context: Tensor


class SensorAdapter(nn.Module):
    """Map sensors to features through a linear and a non-linear path."""

    def __init__(self, n_chans: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(n_chans, width, bias=False)
        self.expand = nn.Linear(n_chans, 2 * width, bias=False)
        self.project = nn.Linear(2 * width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm((self.linear(x) + self.project(F.gelu(self.expand(x)))) * 2**-0.5)


class DilatedBlock(nn.Module):
    """A gated depthwise convolution and an MLP, added to their input."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.value = DepthwiseConv(width, 9, dilation)
        self.gate = DepthwiseConv(width, 9, dilation)
        self.expand = nn.Linear(width, 2 * width)
        self.project = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, h: Tensor) -> Tensor:
        # The published wiring: the first half of the features gives the values and the
        # second half the gates, each through two filters.
        values, gates = (torch.cat([half, half], -1) for half in h.chunk(2, -1))
        gated = self.value(values).tanh() * self.gate(gates).sigmoid()
        return self.norm(h.add(self.project(F.gelu(self.expand(gated))), alpha=0.5))


class ContextBlock(nn.Module):
    """A pre-norm transformer block whose only position signal is a depthwise convolution."""

    def __init__(self, width: int, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        self.position = DepthwiseConv(width, 31, bias=False)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = PooledAttention(width, n_heads=4, pool=8, dropout=attention_dropout)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.project = nn.Linear(4 * width, width)
        self.dropout = Dropout(dropout)

    def forward(self, h: Tensor) -> Tensor:
        h = h.add(self.position(h), alpha=0.2)
        h = h + self.dropout(self.attention(self.attention_norm(h)))
        hidden = self.dropout(F.gelu(self.expand(self.mlp_norm(h))))
        return h + self.dropout(self.project(hidden))


class Shine(nn.Module):
    """Reconstruct speech features from EEG or MEG, sample by sample.

    A sensor adapter feeds eight dilated blocks. Every second block's output joins the
    adapter's in a local representation, which two attention blocks put in context. Each
    of the two has a head, and a gate blends the heads per target and time step. With the
    defaults there are ``612_993 + 288 * n_chans`` parameters.

    Parameters
    ----------
    n_chans : int
        Number of sensors.
    n_outputs : int
        Number of targets: 1 for the envelope, 11 with the Mel bands.
    width : int
        Number of features, a multiple of 4.
    dropout : float
        Dropout in the context blocks.
    attention_dropout : float
        Dropout on the attention weights; 0.1 in the paper.
    """

    def __init__(
        self,
        n_chans: int,
        n_outputs: int = 11,
        width: int = 96,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.n_outputs = n_outputs
        self.settings = {
            "n_chans": n_chans,
            "n_outputs": n_outputs,
            "width": width,
            "dropout": dropout,
            "attention_dropout": attention_dropout,
        }
        self.adapter = SensorAdapter(n_chans, width)
        self.blocks = nn.ModuleList(DilatedBlock(width, 2**i) for i in range(N_DILATED_BLOCKS))
        self.hierarchy = nn.Linear((1 + N_DILATED_BLOCKS // 2) * width, width)
        self.hierarchy_norm = nn.LayerNorm(width)
        self.context = nn.Sequential(
            *(ContextBlock(width, dropout, attention_dropout) for _ in range(N_CONTEXT_BLOCKS))
        )
        self.local_head = nn.Linear(width, n_outputs)
        self.context_head = nn.Linear(width, n_outputs)
        self.fusion = nn.Linear(2 * width, n_outputs)

    def forward(self, signal: Tensor) -> Reconstruction:
        """Reconstruct the targets from ``signal``, ``(batch, n_chans, n_times)``."""
        states = [self.adapter(signal.transpose(1, 2).contiguous())]
        for block in self.blocks:
            states.append(block(states[-1]))
        h_local = F.gelu(self.hierarchy_norm(self.hierarchy(torch.cat(states[::2], -1))))
        h_context = self.context(h_local)
        local, context = self.local_head(h_local), self.context_head(h_context)
        gate = self.fusion(torch.cat([h_local, h_context], -1)).sigmoid()
        return Reconstruction(*(y.mT for y in (local.lerp(context, gate), local, context)))
