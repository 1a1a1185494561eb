"""The baselines that are made of convolutions alone."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.common.network.layers import DepthwiseConv, Dropout, TimeConv
from neurolingua.shine.network.blocks import GatedBlock, SensorAdapter
from neurolingua.shine.network.shine import Network

WIDTH = 64


def _activated(*layers: nn.Module, width: int = WIDTH) -> nn.Sequential:
    return nn.Sequential(*layers, nn.LayerNorm(width), nn.LeakyReLU(0.1))


def _long_filter() -> nn.Sequential:
    return _activated(DepthwiseConv(WIDTH, 33), nn.Linear(WIDTH, WIDTH))


class BrainMagick(Network):
    """Six gated blocks, whose outputs are summed."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__(n_chans, n_outputs)
        self.adapter = SensorAdapter(n_chans, WIDTH)
        self.blocks = nn.ModuleList(GatedBlock(WIDTH, d, scale=0.5) for d in (1, 2, 4, 8, 1, 2))
        self.head = nn.Sequential(
            nn.GELU(), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, n_outputs)
        )

    def reconstruct(self, x: Tensor) -> Tensor:
        total = h = self.adapter(x)
        for block in self.blocks:
            total = total + (h := block(h))
        return self.head(total * (1 + len(self.blocks)) ** -0.5)


class Vlaai(Network):
    """Four residual stacks of dense convolutions, each closed by a long filter."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__(n_chans, n_outputs)
        shapes = list(itertools.pairwise((WIDTH, 128, 128, 96, WIDTH)))
        self.adapter = SensorAdapter(n_chans, WIDTH)
        stacks = ([_activated(TimeConv(a, b, 9), width=b) for a, b in shapes] for _ in range(4))
        self.blocks = nn.ModuleList(nn.Sequential(*stack, _long_filter()) for stack in stacks)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in self.blocks)
        self.head = nn.Linear(WIDTH, n_outputs)

    def reconstruct(self, x: Tensor) -> Tensor:
        h = self.adapter(x)
        for block, norm in zip(self.blocks, self.norms, strict=True):
            h = norm(h.add(block(h), alpha=0.5))
        return self.head(F.gelu(h))


class _DenseStage(nn.Module):
    """Four layers that each read all earlier features, and a long filter."""

    def __init__(self, growth: int = 32) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            _activated(DepthwiseConv(n_in, 9), nn.Linear(n_in, growth), width=growth)
            for n_in in range(WIDTH, WIDTH + 4 * growth, growth)
        )
        self.merge = nn.Sequential(nn.Linear(WIDTH + 4 * growth, WIDTH), _long_filter())

    def forward(self, h: Tensor) -> Tensor:
        features = h
        for layer in self.layers:
            features = torch.cat([features, layer(features)], -1)
        return h + self.merge(features)


class ConvConcatNet(Network):
    """Six densely connected stages, whose outputs are concatenated."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__(n_chans, n_outputs)
        self.stem = _activated(nn.Linear(n_chans, WIDTH))
        self.stages = nn.ModuleList(_DenseStage() for _ in range(6))
        self.head = nn.Sequential(
            nn.Linear(7 * WIDTH, 128), nn.GELU(), Dropout(0.15), nn.Linear(128, n_outputs)
        )

    def reconstruct(self, x: Tensor) -> Tensor:
        states = [self.stem(x)]
        for stage in self.stages:
            states.append(stage(states[-1]))
        return self.head(torch.cat(states, -1))


class AWaveNet(Network):
    """Three cycles of twelve gated, dilated convolutions, with skip connections."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__(n_chans, n_outputs)
        self.stem = nn.Linear(n_chans, WIDTH)
        dilations = [2**i for i in range(12)] * 3
        self.filters = nn.ModuleList(TimeConv(WIDTH, 2 * WIDTH, 3, dilation=d) for d in dilations)
        # Each computes the residual and the skip output together. The last residual is unused.
        self.outputs = nn.ModuleList(nn.Linear(WIDTH, 2 * WIDTH) for _ in self.filters)
        self.head = nn.Sequential(
            nn.GELU(), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, n_outputs)
        )

    def reconstruct(self, x: Tensor) -> Tensor:
        h = self.stem(x)
        skips = torch.zeros_like(h)
        for convolve, output in zip(self.filters, self.outputs, strict=True):
            value, gate = convolve(h).chunk(2, -1)
            residual, skip = output(value.tanh() * gate.sigmoid()).chunk(2, -1)
            h, skips = (h + residual) * 2**-0.5, skips + skip
        return self.head(skips * len(self.filters) ** -0.5)


class DilatedConv(Network):
    """A spatial filter and three dilated convolutions."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__(n_chans, n_outputs)
        convolutions = (TimeConv(WIDTH, WIDTH, 3, dilation=d) for d in (1, 3, 9))
        self.layers = nn.ModuleList([nn.Linear(n_chans, WIDTH), *convolutions])
        self.head = nn.Linear(WIDTH, n_outputs)

    def reconstruct(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x).relu()
        return self.head(x)
