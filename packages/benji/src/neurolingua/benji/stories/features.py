"""From a timed transcript to a design matrix: meaning, word rate and sound, at several delays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse, stats
from torch import Tensor

from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import Floats

FMRI_DELAYS = (3.5, 5.0, 6.5)  # s
SENSOR_DELAYS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)

_USUAL_WORD = 0.3, 4.0  # seconds and letters; less these, they do not repeat the word rate
_HAEMODYNAMIC_SECONDS = 32.0
_UNDERSHOOT = 15.0  # s; it is a sixth of the response


@dataclass(frozen=True, eq=False)
class Story:
    """What one recording's subject heard or read, in seconds from its first sample.

    Attributes
    ----------
    words : tuple of str
    onsets, durations : array, shape (n_words,)
    audio : (array, array) or None
        The times of the sound's frames, and their ``(n_frames, n_features)``.
    anchors : dict of str to float
        When each passage of words begins, by its hash. They align two hearings of a story.
    """

    words: tuple[str, ...]
    onsets: Doubles
    durations: Doubles
    audio: tuple[Doubles, Floats] | None = None
    anchors: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, events: pd.DataFrame) -> Self:
        """Take the words, and the hashes of passages, from an events table."""
        words, marks = (events[events["kind"] == kind] for kind in ("word", "passage"))
        anchors = dict(zip(marks.get("group", ()), marks["onset"], strict=False))
        times = words["onset"].to_numpy(float), words["duration"].to_numpy(float)
        return cls(tuple(words["text"]), *times, anchors=anchors)

    def on_clock_of(self, other: "Story", times: Doubles) -> Doubles | None:
        """Return when ``other`` was at the words that this is at ``times``; None if it never is."""
        if other is self:
            return times
        if not (shared := [name for name in self.anchors if name in other.anchors]):
            return None
        own, others = (np.array([s.anchors[name] for name in shared]) for s in (self, other))
        moved: Doubles = times + np.interp(times, own, others - own)
        return moved


@dataclass(frozen=True)
class Delays:
    """Waves that peak ``seconds`` after a word: haemodynamic responses, or else Gaussian bumps."""

    seconds: tuple[float, ...]
    is_fmri: bool

    @property
    def reach(self) -> float:
        """The seconds after which every wave has died down."""
        return max(self.seconds) + _HAEMODYNAMIC_SECONDS if self.is_fmri else 2 * max(self.seconds)

    def waves(self, times: Doubles, onsets: Doubles) -> list[Any]:
        """Return for each delay a sparse ``(n_times, n_onsets)``: each onset's wave."""
        first, last = np.searchsorted(times, onsets), np.searchsorted(times, onsets + self.reach)
        counts = last - first
        columns = np.repeat(np.arange(len(onsets)), counts)
        rows = np.arange(counts.sum()) + np.repeat(last - counts.cumsum(), counts)
        lags, shape = times[rows] - onsets[columns], (len(times), len(onsets))
        heights = (self._wave(lags, peak).astype(np.float32) for peak in self.seconds)
        return [sparse.csr_array((height, (rows, columns)), shape) for height in heights]

    def _wave(self, lags: Doubles, peak: float) -> Any:
        if self.is_fmri:
            return stats.gamma.pdf(lags, peak + 1) - stats.gamma.pdf(lags, _UNDERSHOOT + 1) / 6
        spacing = min((abs(peak - other) for other in {*self.seconds} - {peak}), default=peak / 2)
        return np.exp(-0.5 * ((lags - peak) / (0.6 * spacing)) ** 2)


@dataclass(frozen=True)
class Features:
    """Turns a story into the columns of meaning, word rate and sound, in that order.

    Attributes
    ----------
    delays : Delays
    blocks : tuple of int
        Which of the blocks from `read_in_context` are used.
    means, scales : list of Tensor
        Of each of those blocks, in training.
    axes : Tensor, shape (n_joined, n_dims)
        The principal axes of the blocks side by side.
    n_audio : int
        Features of the audio; 0 if training had none.
    """

    delays: Delays
    blocks: tuple[int, ...]
    means: list[Tensor]
    scales: list[Tensor]
    axes: Tensor
    n_audio: int

    @classmethod
    def fit(
        cls, delays: Delays, vectors: Sequence[Tensor], blocks: Sequence[int], n_dims: int, n: int
    ) -> Self:
        """Scale and reduce the training words' ``vectors``. The audio has ``n`` features."""
        kept = [vectors[block] for block in blocks]
        means, scales = [x.mean(dim=0) for x in kept], [x.std(dim=0).clamp(1e-8) for x in kept]
        joined = _join(kept, means, scales)
        axes = torch.linalg.eigh(joined.T @ joined).eigenvectors[:, -n_dims:].clone()
        return cls(delays, tuple(blocks), means, scales, axes, n)

    @property
    def widths(self) -> list[int]:
        """The number of columns of meaning, word rate and sound."""
        return [len(self.delays.seconds) * n for n in (self.axes.shape[1], 1, 2 + self.n_audio)]

    def meanings(self, vectors: Sequence[Tensor]) -> Tensor:
        """Return ``(n_words, n_dims)``, from all blocks of the words' vectors."""
        return _join([vectors[at] for at in self.blocks], self.means, self.scales) @ self.axes

    def word_waves(self, story: Story, times: Doubles) -> list[Any]:
        """Return `Delays.waves` of the words. Blood flow follows a word's middle, not its onset."""
        return self.delays.waves(times, story.onsets + self.delays.is_fmri * story.durations / 2)

    def design(self, story: Story, vectors: Sequence[Tensor], times: Doubles) -> Tensor:
        """Return ``(n_times, sum(widths))``. Audio that the story lacks is NaN."""
        waves, lengths = self.word_waves(story, times), [*map(len, story.words)]
        sizes = np.c_[story.durations, lengths] - _USUAL_WORD
        bands = self.meanings(vectors).numpy(), np.ones((len(sizes), 1)), sizes
        columns = [wave @ band.astype(np.float32) for band in bands for wave in waves]
        if story.audio and story.audio[1].shape[1] == self.n_audio:
            columns += [wave @ story.audio[1] for wave in self.delays.waves(times, story.audio[0])]
        else:
            columns.append(np.full((len(times), len(waves) * self.n_audio), np.nan))
        return torch.from_numpy(np.hstack(columns, dtype=np.float32))


def read_in_context(lexicons: Iterable[Lexicon], words: Sequence[str], *args: Any) -> list[Tensor]:
    """Return a block of ``(n_words, n_dims)`` for each vector file, and each encoder's layer."""
    return [torch.tensor(layer) for own in lexicons for layer in own.in_context(words, *args)]


def _join(blocks: Sequence[Tensor], means: Sequence[Tensor], scales: Sequence[Tensor]) -> Tensor:
    """Give each block unit length, so that all count alike. A missing vector stays zero."""
    scaled = (
        (x - mean) / scale * x.any(dim=1, keepdim=True)
        for x, mean, scale in zip(blocks, means, scales, strict=True)
    )
    return torch.cat([torch.nn.functional.normalize(block) for block in scaled], dim=1)
