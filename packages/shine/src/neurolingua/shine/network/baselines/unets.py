"""The two baselines that are built around a U-Net."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.common.network.layers import DepthwiseConv, Dropout, PooledAttention, TimeConv
from neurolingua.shine.network.blocks import GatedBlock
from neurolingua.shine.network.shine import Network

WIDTH = 96


def _stem(n_chans: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_chans, WIDTH), nn.LayerNorm(WIDTH), nn.GELU())


def _two_way_gru() -> nn.GRU:
    return nn.GRU(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True)


def _gelu_block(dilation: int) -> GatedBlock:
    return GatedBlock(WIDTH, dilation, kernel_size=5, activation=F.gelu)


class _UNet(nn.Module):
    """Halve the rate twice and restore it, with a ``block(dilation)`` at each level."""

    def __init__(self, block: Callable[[int], nn.Module], reuses_encoder: bool) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(map(block, (1, 2)))
        self.halve = nn.ModuleList(TimeConv(WIDTH, WIDTH, 4, stride=2) for _ in self.encoder)
        self.bottom = nn.Sequential(block(4), block(8))
        self.merge = nn.ModuleList(nn.Linear(2 * WIDTH, WIDTH) for _ in self.encoder)
        self.decoder = None if reuses_encoder else nn.ModuleList(map(block, (1, 2)))

    def forward(self, h: Tensor) -> Tensor:
        n_times, skips = h.shape[1], []
        h = F.pad(h, (0, 0, 0, max(0, 4 - n_times)))  # enough to halve twice
        for block, halve in zip(self.encoder, self.halve, strict=True):
            skips.append(block(h))
            h = halve(skips[-1])
        h = self.bottom(h)
        for level in (1, 0):
            doubled = F.interpolate(h.mT, skips[level].shape[1], mode="linear").mT
            merged = self.merge[level](torch.cat([doubled, skips[level]], -1))
            h = (self.decoder or self.encoder)[level](merged)
        return h[:, :n_times]


class _SlotAttention(nn.Module):
    """Attention over learned keys and values."""

    def __init__(self, n_slots: int = 32) -> None:
        super().__init__()
        self.keys, self.values = (nn.Parameter(0.02 * torch.randn(n_slots, WIDTH)) for _ in "kv")
        self.query, self.output = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in "qo")
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, h: Tensor) -> Tensor:
        weights = (self.query(h) @ self.keys.T * WIDTH**-0.5).softmax(-1)
        return self.norm(h + self.output(weights @ self.values))


class _RecurrentAttention(nn.Module):
    """A GRU and attention side by side, and then an MLP."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.gru = nn.LayerNorm(WIDTH), _two_way_gru()
        self.attention = PooledAttention(WIDTH, n_heads=4, pool=8)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            Dropout(0.1),
            nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, h: Tensor) -> Tensor:
        normed = self.norm(h)
        h = h + self.gru(normed)[0] + self.attention(normed)
        return h + self.mlp(h)


class Ssm2Mel(Network):
    """A U-Net, a learned memory, and two recurrent blocks. It has no state-space layer."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__(n_chans, n_outputs)
        self.stem, self.gains = _stem(n_chans), nn.Linear(WIDTH, WIDTH)
        self.layers = nn.Sequential(
            _UNet(lambda dilation: GatedBlock(WIDTH, dilation), reuses_encoder=False),
            _SlotAttention(),
            _RecurrentAttention(),
            _RecurrentAttention(),
            nn.Linear(WIDTH, n_outputs),
        )

    def reconstruct(self, x: Tensor) -> Tensor:
        h = self.stem(x)
        return self.layers(h * (1 + 0.5 * self.gains(h.mean(1, keepdim=True)).sigmoid()))


class _Contrast(nn.Module):
    """Gate, per feature and time step, between a moving average and the deviation from it."""

    def __init__(self) -> None:
        super().__init__()
        self.filter, self.gate = DepthwiseConv(WIDTH, 7), nn.Linear(2 * WIDTH, WIDTH)
        self.project, self.norm = nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, h: Tensor) -> Tensor:
        slow = F.avg_pool1d(h.mT, 17, stride=1, padding=8).mT
        fast = self.filter(h) - slow
        gate = self.gate(torch.cat([fast, slow], -1)).sigmoid()
        return self.norm(h + self.project(gate * fast + (1 - gate) * slow))


class _SplineAttention(nn.Module):
    """Attention on a linear map plus a learned sum of eight Gaussian bumps per feature."""

    def __init__(self) -> None:
        super().__init__()
        self.linear, self.heights = nn.Linear(WIDTH, WIDTH), nn.Parameter(torch.zeros(WIDTH, 8))
        self.attention = PooledAttention(WIDTH, n_heads=4, pool=8)
        self.query_norm, self.norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, h: Tensor) -> Tensor:
        centres = torch.linspace(-2, 2, 8, dtype=h.dtype, device=h.device)
        bumps = torch.exp(-(((h[..., None] - centres) / 0.75) ** 2))
        query = self.query_norm(self.linear(h) + (bumps * self.heights).sum(-1))
        return self.norm(h + self.attention(query))


class _ConvRecurrent(nn.Module):
    """A gated block followed by a GRU, with the outputs of both merged."""

    def __init__(self) -> None:
        super().__init__()
        self.block, self.gru = _gelu_block(2), _two_way_gru()
        self.merge, self.norm = nn.Linear(2 * WIDTH, WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, h: Tensor) -> Tensor:
        local = self.block(h)
        return self.norm(h + self.merge(torch.cat([local, self.gru(local)[0]], -1)))


class Dmf2Mel(Network):
    """Contrast blocks beside a U-Net, then attention and two recurrent blocks."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__(n_chans, n_outputs)
        self.stem = _stem(n_chans)
        self.contrast = nn.Sequential(_Contrast(), _Contrast())
        self.unet = _UNet(_gelu_block, reuses_encoder=True)
        self.layers = nn.Sequential(
            _SplineAttention(), _ConvRecurrent(), _ConvRecurrent(), nn.Linear(WIDTH, n_outputs)
        )

    def reconstruct(self, x: Tensor) -> Tensor:
        h = self.stem(x)
        return self.layers(self.contrast(h) + self.unet(h))
