"""Batches of preprocessed signal and speech features.

A batch depends only on its epoch and number, so workers and resumed runs see the same ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from neurolingua.neurodata.recordings.signals import Floats, Signal
from neurolingua.neurodata.recordings.windows import Indices, fixed_windows, random_crops

_MAX_HELD = 2**27  # values; less data gets a small network, beside whose step reading is slow


class SpeechExample(NamedTuple):
    """A scaled segment's signal and targets. ``position`` is its index in its part of the split."""

    position: int
    subject: str
    signal: Signal
    target: Signal


class _WindowBatches(Dataset[tuple[Tensor, Tensor]]):
    """Signal ``(batch, n_chans, window)`` and targets ``(batch, n_outputs, window)``."""

    n_batches: int

    def __init__(self, examples: Sequence[SpeechExample], window: int, batch_size: int) -> None:
        self.examples, self.window, self.batch_size = examples, window, batch_size
        self.lengths = [example.signal.n_times for example in examples]
        is_small = sum(e.signal.n_times * e.signal.n_chans for e in examples) <= _MAX_HELD
        self._held = [(e.signal.read(), e.target.read()) for e in examples if is_small]

    def _cut(self, windows: Indices) -> tuple[Tensor, Tensor]:
        crops = (self._crop(at, start, start + self.window) for at, start in windows.tolist())
        signal, target = map(np.stack, zip(*crops, strict=True))
        return torch.from_numpy(signal), torch.from_numpy(target)

    def _crop(self, index: int, start: int, stop: int) -> list[Floats]:
        if self._held:
            return [array[:, start:stop] for array in self._held[index]]
        *_, signal, target = self.examples[index]
        return [signal.read(start, stop), target.read(start, stop)]


class RandomCrops(_WindowBatches):
    """Random windows. An epoch has as many samples as the data, and ``at_least`` batches."""

    def __init__(
        self,
        examples: Sequence[SpeechExample],
        window: int,
        batch_size: int,
        seed: int,
        at_least: int = 1,
    ) -> None:
        super().__init__(examples, window, batch_size)
        self.seed = seed
        self.n_batches = max(at_least, sum(self.lengths) // (window * batch_size))

    def __getitem__(self, key: tuple[int, int]) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([self.seed, *key])
        return self._cut(random_crops(self.lengths, self.window, self.batch_size, rng))


class FixedWindows(_WindowBatches):
    """The paper's half-overlapping windows, never shuffled. An incomplete batch is dropped."""

    def __init__(self, examples: Sequence[SpeechExample], window: int, batch_size: int) -> None:
        super().__init__(examples, window, batch_size)
        self.windows = fixed_windows(self.lengths, window, window // 2)
        self.n_batches = max(1, len(self.windows) // batch_size)

    def __getitem__(self, key: tuple[int, int]) -> tuple[Tensor, Tensor]:
        first = key[1] % self.n_batches * self.batch_size
        return self._cut(self.windows[first : first + self.batch_size])


class WholeExamples(Dataset[list[SpeechExample]]):
    """One whole example per batch, for scoring. Batches past the last are empty."""

    def __init__(self, examples: Sequence[SpeechExample]) -> None:
        self.examples, self.n_batches = list(examples), len(examples)

    def __getitem__(self, key: tuple[int, int]) -> list[SpeechExample]:
        return self.examples[key[1] : key[1] + 1]


def mix_windows(signal: Tensor, target: Tensor, mixing: float) -> tuple[Tensor, Tensor]:
    """Mix each window with its neighbour in the batch, signal and target alike, keeping power.

    The response is nearly linear in the stimulus, so the mixed pair is still valid, and its
    target is new to the network, which therefore cannot memorise it.
    """
    if not mixing:
        return signal, target
    angle = torch.rand(len(signal), 1, 1, device=signal.device) * (mixing * torch.pi / 2)
    own, other = angle.cos().to(signal), angle.sin().to(signal)
    return own * signal + other * signal.roll(1, 0), own * target + other * target.roll(1, 0)
