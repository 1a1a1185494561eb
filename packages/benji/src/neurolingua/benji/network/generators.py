"""Stage 2: networks that predict a subject's response from a word, and from nothing else.

They predict how the response departs from the subject's mean, and start from that mean.

A FiLM network generates fMRI as principal components, and EEG and MEG as 32 time courses that are
mixed into channels. Both need far fewer weights than an output for every voxel or channel.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.benji.data.layouts import FMRI
from neurolingua.benji.network.encoders import Shape, SubjectLinear

SUBJECT_WIDTH = 64
N_MAPS = 32  # time courses that a temporal generator mixes into channels

_STRIDES = (4, 2)


class FilmMlp(nn.Module):
    """An MLP with FiLM: a subject's embedding scales and shifts each layer's output."""

    def __init__(self, sizes: Sequence[int], n_subjects: int) -> None:
        super().__init__()
        self.subjects = nn.Parameter(torch.randn(n_subjects, SUBJECT_WIDTH))
        self.layers = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.films = nn.ModuleList(nn.Linear(SUBJECT_WIDTH, 2 * size) for size in sizes[1:])
        for weights in self.films.parameters():
            nn.init.zeros_(weights)

    def forward(self, x: Tensor, subjects: Tensor) -> Tensor:
        """Map ``(batch, sizes[0])`` to ``(batch, sizes[-1])``. Subject 0 is the mean of all."""
        who = torch.cat([self.subjects.mean(0, keepdim=True), self.subjects])[subjects]
        for layer, film in zip(self.layers, self.films, strict=True):
            gain, shift = film(who).chunk(2, dim=1)
            x = F.gelu((1 + gain) * layer(x) + shift)
        return x


class Generator(nn.Module):
    """One layout's responses: transposed convolutions in time or, for fMRI, an MLP alone."""

    def __init__(self, name: str, shape: Shape, sizes: Sequence[int], subject_layers: bool) -> None:
        super().__init__()
        self.n_times = shape["n_times"]
        layers: list[nn.Module]
        if name == FMRI:
            n_maps, layers = sizes[-1], [nn.Unflatten(1, (-1, 1))]
        else:
            n_maps, n_seeds = N_MAPS, math.ceil(self.n_times / math.prod(_STRIDES))
            layers = [nn.Linear(sizes[-1], n_maps * n_seeds), nn.Unflatten(1, (n_maps, -1))]
            for stride in _STRIDES:
                upsample = nn.ConvTranspose1d(n_maps, n_maps, 2 * stride, stride, stride // 2)
                layers += [nn.GELU(), upsample]
        self.film, self.maps = FilmMlp(sizes, shape["n_subjects"]), nn.Sequential(*layers)
        self.mixing = SubjectLinear(n_maps, shape["n_chans"], shape["n_subjects"] * subject_layers)
        nn.init.zeros_(self.mixing.shared)

    def forward(self, words: Tensor, subjects: Tensor) -> Tensor:
        """Map projected words, ``(batch, width)``, to ``(batch, n_chans, n_times)``."""
        maps = self.maps(self.film(words * words.shape[1] ** 0.5, subjects))
        return self.mixing(maps[..., : self.n_times], subjects)


class Generators(nn.ModuleDict):
    """A `Generator` for each encoder of a `Benji`, from whose ``settings`` they are built."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        sizes = [settings["width"], *reversed(settings["hidden"])]
        super().__init__()
        for name, shape in settings["shapes"].items():
            self[name] = Generator(name, shape, sizes, settings["subject_layers"])
