"""Scaling each channel by the statistics of its past."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.recordings.signals import Derived, Floats, Signal

_PERIOD = 2.0  # s between renewals of the statistics
_GROWTH = 8  # until then, they are renewed whenever the past has grown by an eighth
_MEMORY = 120.0  # s in which a sample's weight falls to 1/e
_MIN_SAMPLES = 4
_MIN_VARIANCE = 1e-70  # below it, the gain would overflow float32
_FADE = 1.0  # s over which the output fades in; the first statistics would make it wild
_OUTLIER = 3.0  # deviations; a sample counts as lying no farther out
_COLLAPSE = 5.0  # a stretch this many times quieter shows that the past was an artefact
_QUARTILES = 1.349  # the interquartile range of a normal distribution, in deviations


class RunningScale:
    """Scales chunks by a running mean and deviation. Zeros are missing samples, and stay 0.

    ``clip`` limits the scaled samples. If ``robust``, normal noise gets an interquartile range
    of 1, instead of a deviation of 1. If ``sparse``, as spikes are, neither a burst nor a silence
    counts as an artefact.
    """

    def __init__(
        self, n_chans: int, sfreq: float, clip: float | None, robust: bool, sparse: bool = False
    ) -> None:
        self.clip, self.unit = clip, 1 / _QUARTILES if robust else 1.0
        self.period, self.memory = max(_MIN_SAMPLES, round(_PERIOD * sfreq)), _MEMORY * sfreq
        self.fade, self.sparse = _FADE * sfreq, sparse
        self.count, self.mean, self.variance = np.zeros((3, n_chans, 1))
        self.statistics = np.zeros((2, n_chans, 1), np.float32)  # the centre and the gain
        self.n_seen, self.renewal = 0, 1
        self._held: list[Floats] = []

    def push(self, block: Floats) -> Floats:
        """Return ``(n_chans, n_times)`` scaled, each sample by what came before it."""
        return np.hstack([block[:, :0], *(self.apply(*pair) for pair in self.follow(block))])

    def follow(self, block: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Learn from ``block``, yielding it in pieces, each with the statistics that scale it."""
        while block.size:
            piece, block = np.hsplit(block, [self.renewal - self.n_seen])
            yield piece, self.statistics
            self._held.append(piece)
            self.n_seen += piece.shape[1]
            if self.n_seen == self.renewal:
                self._learn(np.hstack(self._held, dtype=np.float64))
                self._held = []
                self.renewal += min(max(1, self.n_seen // _GROWTH), self.period)

    def apply(self, piece: Floats, statistics: Floats) -> Floats:
        """Scale and clip ``piece``."""
        scaled = (piece - statistics[0]) * statistics[1]
        scaled[piece == 0] = 0
        return scaled if self.clip is None else scaled.clip(-self.clip, self.clip, out=scaled)

    def _learn(self, piece: NDArray[np.float64]) -> None:
        is_present = piece != 0
        n = is_present.sum(axis=1, keepdims=True)
        quietest = self.variance / _COLLAPSE**2
        has_collapsed = (2 * n >= self.period) & (piece.var(axis=1, keepdims=True) < quietest)
        if not self.sparse:
            self.count[has_collapsed | (self.variance == 0) & (self.count >= self.period)] = 0
        is_limited = (self.count >= self.period) & (not self.sparse)
        limit = np.where(is_limited, _OUTLIER * self.variance**0.5, np.inf)
        deviations = (piece - self.mean).clip(-limit, limit) * is_present
        self.count = np.minimum(self.count + n, self.memory)
        weight = 1 / self.count.clip(1)
        shift = deviations.sum(axis=1, keepdims=True) * weight
        squares = np.einsum("ct,ct->c", deviations, deviations)[:, None]
        self.mean += shift
        self.variance = (self.variance * (1 - n * weight) + squares * weight - shift**2).clip(0)
        is_known = (self.count >= _MIN_SAMPLES) & (self.variance > _MIN_VARIANCE)
        power = (self.count / self.fade).clip(max=1) / np.where(is_known, self.variance, np.inf)
        self.statistics = np.array([self.mean, self.unit * power**0.5], np.float32)


class RunningScaled(Derived):
    """``source`` as a new ``scale`` would give it, learning only where ``is_usable``.

    The statistics of each period are kept, so that any stretch can be read.
    """

    def __init__(self, source: Signal, scale: RunningScale, is_usable: NDArray[np.bool_]) -> None:
        super().__init__(source)
        self.apply, self.starts, self.statistics = scale.apply, [0], [scale.statistics]
        for at, block in source.blocks():
            block[:, ~is_usable[at : at + block.shape[1]]] = 0
            for _, statistics in scale.follow(block):
                if statistics is not self.statistics[-1]:
                    self.starts.append(scale.n_seen)
                    self.statistics.append(statistics)
        self.gain = scale.statistics[1]

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        first, last = bisect_right(self.starts, start), bisect_right(self.starts, stop)
        pieces = np.hsplit(block, [at - start for at in self.starts[first:last]])
        for piece, statistics in zip(pieces, self.statistics[first - 1 : last], strict=True):
            piece[:] = self.apply(piece, statistics)
        return block
