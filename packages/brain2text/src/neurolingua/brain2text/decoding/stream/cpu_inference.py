"""A copy of the encoder that is fast on the few time steps of a stream's block.

A short convolution is quicker as one matrix product. A large product is limited by reading its
weights, which oneDNN does faster than the default library.
"""

import copy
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
        elif isinstance(layer, nn.Linear) and _suits_onednn(layer.weight):
            swaps[id(layer)] = _Product(layer)
        elif isinstance(layer, nn.Dropout):
            swaps[id(layer)] = nn.Identity()
    return copy.deepcopy(network, swaps).eval()


def _suits_onednn(weight: Tensor) -> bool:
    return weight.numel() >= _LARGE and weight.is_cpu and torch.backends.mkldnn.is_available()


class _Product(nn.Module):
    def __init__(self, layer: nn.Linear | TimeConv) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight.detach().flatten(1), layer.bias
        if _suits_onednn(self.weight):
            self.weight = self.weight.to_mkldnn()

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            return F.linear(x.to_mkldnn(), self.weight, self.bias).to_dense()
        return F.linear(x, self.weight, self.bias)


class _Convolution(nn.Module):
    def __init__(self, conv: TimeConv) -> None:
        super().__init__()
        self.span, self.dilation, self.product = conv.span, conv.dilation, _Product(conv)

    def forward(self, x: Tensor, padded: bool) -> Tensor:
        return self.product(x.unfold(1, self.span + 1, 1)[..., :: self.dilation[0]].flatten(2))
