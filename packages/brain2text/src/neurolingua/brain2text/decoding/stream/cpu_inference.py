"""A copy of the encoder that is fast on the few time steps of a stream's block.

A short convolution is quicker as one matrix product. A large product is limited by reading its
weights, which oneDNN does faster than the default library. Calling a small module takes longer
than its arithmetic, so rows of them become plain functions.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.common.network.layers import TimeConv

Network = TypeVar("Network", bound=nn.Module)

_LARGE = 2**18  # weights in a layer; for fewer, calling oneDNN costs more than it saves


def packed(network: Network) -> Network:
    """Return a copy of ``network`` for inference, whose convolutions are never padded."""
    swaps: dict[int, Any] = {}
    for layer in network.modules():
        if isinstance(layer, TimeConv):
            swaps[id(layer)] = _Convolution(layer)
        elif isinstance(layer, nn.Sequential | nn.Dropout):
            swaps[id(layer)] = _Chain(layer)
    return copy.deepcopy(network, swaps).eval()


def _suits_onednn(weight: Tensor) -> bool:
    return weight.numel() >= _LARGE and weight.is_cpu and torch.backends.mkldnn.is_available()


class _Chain(nn.Module):
    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.steps: list[Callable[[Tensor], Tensor]] = []
        for layer in layers.children():
            if isinstance(layer, nn.Linear):
                self.steps.append(_Product(layer))
            elif isinstance(layer, nn.LayerNorm):
                settings: dict[str, Any] = {"weight": layer.weight, "bias": layer.bias}
                settings |= {"normalized_shape": layer.normalized_shape, "eps": layer.eps}
                self.steps.append(partial(torch.layer_norm, **settings))
            elif not isinstance(layer, nn.Dropout):
                self.steps.append(layer.forward)

    def __call__(self, x: Tensor) -> Tensor:
        for step in self.steps:
            x = step(x)
        return x


class _Product:
    def __init__(self, layer: nn.Linear | TimeConv) -> None:
        self.weight, self.bias = layer.weight.detach().flatten(1), layer.bias
        if _suits_onednn(self.weight):
            self.weight = self.weight.to_mkldnn()

    def __call__(self, x: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            return F.linear(x.to_mkldnn(), self.weight, self.bias).to_dense()
        return F.linear(x, self.weight, self.bias)


class _Convolution(nn.Module):
    def __init__(self, conv: TimeConv) -> None:
        super().__init__()
        self.span, self.dilation, self.product = conv.span, conv.dilation, _Product(conv)

    def __call__(self, x: Tensor, padded: bool) -> Tensor:
        return self.product(x.unfold(1, self.span + 1, 1)[..., :: self.dilation[0]].flatten(2))
