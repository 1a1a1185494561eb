"""A fitted model of stories: shared features, and each subject's weights and noise."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from neurolingua.benji.data.layouts import Layout
from neurolingua.benji.data.lexicon import Joined, Lexicon, VectorSource
from neurolingua.benji.stories.features import Delays, Features
from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.checkpoints import Checkpoint, converted, stamp
from neurolingua.neurodata import Cache, Preprocessing
from neurolingua.neurodata.recordings.recording import Recording, Segment

KEY = "stories"  # in a checkpoint
SENSOR_SFREQ = 32.0  # Hz, about, to which EEG and MEG are averaged
MAX_SAMPLE = 1024  # voxels

_ROWS_PER_READ = 512


def samples_per_row(source: Recording | Layout) -> int:
    """Return how many samples are averaged into one row of the design."""
    return max(1, round(source.sfreq / SENSOR_SFREQ))


def row_times(segment: Segment) -> Doubles:
    """Return the second of the recording at which each row of ``segment`` lies."""
    step = samples_per_row(segment.recording)
    starts = segment.start + step * np.arange(segment.n_times // step)
    return (starts + (step - 1) / 2) / segment.recording.sfreq


def read_rows(segment: Segment, channels: range | None = None) -> Tensor:
    """Return the signal at `row_times`, ``(n_rows, n_chans)``."""
    step, signal = samples_per_row(segment.recording), segment.signal
    signal = signal.pick(channels) if channels else signal
    rows = torch.empty(signal.n_times // step, signal.n_chans)
    for number, block in enumerate(rows.split(_ROWS_PER_READ)):
        start = number * _ROWS_PER_READ * step
        samples = signal.read(start, start + len(block) * step).T
        block[:] = torch.from_numpy(samples).unflatten(0, (-1, step)).mean(dim=1)
    return rows


def innovations(rows: Tensor, carry: float) -> Tensor:
    """Take from each row the share ``carry`` of the one before, which flattens slow noise."""
    new = rows.clone()
    new[:1] *= (1 - carry**2) ** 0.5
    new[1:].sub_(rows[:-1], alpha=carry)
    return new


def sampled(n_chans: int) -> range:
    """Return evenly spaced channels, or all if they are few."""
    return range(0, n_chans, -(-n_chans // MAX_SAMPLE))


def traits(rows: Tensor, patterns: Tensor) -> Tensor:
    """Return how smooth `sampled` rows are, and how strong ``patterns``; both 0 in white noise."""
    unit = normalize(rows - rows.mean(dim=0), dim=0)
    smoothness = (unit[1:] * unit[:-1]).sum() / unit.square().sum()
    return torch.stack([smoothness, (unit @ patterns).square().sum(dim=0).mean().log()])


@dataclass(frozen=True)
class Listener:
    """One subject's model. It works on the signal divided by ``scale``.

    Attributes
    ----------
    layout : Layout
    scale : Tensor, shape (n_chans,)
    mean : Tensor, shape (n_columns,)
        Of the design, in training.
    weights : Tensor, shape (n_columns, n_chans)
        In bfloat16, since they are nearly all of a model's size.
    plain : Tensor, shape (n_narrow, n_chans)
        The weights of a second model, which has word rate and sound but no meaning.
    mixing : tuple of float
        The shares in its targets of the subject, the others' mean and the shared response.
    carry, noise_axes, noise_gains, noise_level
        The noise: its autocorrelation, its strongest patterns ``(n_chans, n_patterns)``, the
        factor by which each is damped, and the deviation that then remains.
    patterns, usual : Tensor
        The strongest patterns in half of the training signal, and the `traits` of the other half.
    """

    layout: Layout
    scale: Tensor
    mean: Tensor
    weights: Tensor
    plain: Tensor
    mixing: tuple[float, ...]
    carry: float
    noise_axes: Tensor
    noise_gains: Tensor
    noise_level: float
    patterns: Tensor
    usual: Tensor

    def is_plausible(self, rows: Tensor) -> bool:
        """Tell whether the `traits` of ``rows`` are nearer to the usual ones than to noise's."""
        leeway = (self.usual / 2).clamp(min=3 * len(rows) ** -0.5)
        own = traits(rows[:, sampled(rows.shape[1])], self.patterns)
        return bool((own > self.usual - leeway).all())

    def predict(self, design: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return ``(n_rows, n_chans)``. Other ``weights`` may be those of the last columns."""
        weights = self.weights if weights is None else weights
        columns = (design - self.mean).nan_to_num()[:, -len(weights) :]
        return torch.hstack([columns @ part.float() for part in weights.split(MAX_SAMPLE, dim=1)])

    def damp(self, values: Tensor) -> Tensor:
        """Weaken the noise's strongest patterns in ``(..., n_chans)``."""
        change = (values @ self.noise_axes * (self.noise_gains - 1)) @ self.noise_axes.T
        return change.add_(values).div_(self.noise_level)

    def whiten(self, rows: Tensor) -> Tensor:
        """Make the noise in ``(n_rows, n_chans)`` more alike over time and channels."""
        return self.damp(innovations(rows, self.carry))


@dataclass(frozen=True)
class StoryModel:
    """All that predicts the signal from a story. ``words`` are the commonest of training."""

    lexicons: list[Lexicon]
    features: Features
    listeners: dict[str, Listener]
    preprocessing: Preprocessing
    words: list[str]
    simulated: bool

    def to_checkpoint(self) -> Checkpoint:
        """Return tensors and plain values."""
        tensors = partial(converted, kind=np.ndarray, convert=torch.tensor)
        values = vars(self) | {
            "lexicons": [tensors(own.to_dict()) for own in self.lexicons],
            "features": vars(self.features) | {"delays": vars(self.features.delays)},
            "listeners": {
                name: vars(own) | {"layout": tensors(asdict(own.layout))}
                for name, own in self.listeners.items()
            },
            "preprocessing": vars(self.preprocessing),
        }
        return stamp("benji") | {KEY: values}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        """Undo `to_checkpoint`."""
        arrays = partial(converted, kind=Tensor, convert=Tensor.numpy)
        features = (stored := checkpoint[KEY])["features"]
        return replace(
            cls(**stored),
            lexicons=[Lexicon.from_dict(own) for own in arrays(stored["lexicons"])],
            features=Features(**features | {"delays": Delays(**features["delays"])}),
            listeners={
                name: Listener(**own | {"layout": Layout.from_dict(arrays(own["layout"]))})
                for name, own in stored["listeners"].items()
            },
            preprocessing=Preprocessing(**stored["preprocessing"]),
        )

    def with_vectors(self, files: Sequence[VectorSource], cache: Cache | None = None) -> Self:
        """Add the words of ``files`` to the stored vectors that came from them."""
        joined: Lexicon = Joined.of(self.lexicons)
        for file in files:
            joined = joined.covering([], file, cache)
        return replace(self, lexicons=[*joined.sources])

    def blocks(self) -> list[tuple[str, int | None]]:
        """Return the encoder and layer of each block of vectors that is used; "" for a file."""
        every = [(own.encoder or "", at) for own in self.lexicons for at in own.layers or [None]]
        return [every[block] for block in self.features.blocks]
