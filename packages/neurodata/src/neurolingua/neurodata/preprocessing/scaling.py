"""Scaling each channel by its own statistics."""

import math

import numpy as np

from neurolingua.neurodata.recordings.signals import Derived, Doubles, Floats, Signal

_MAX_SORTED = 2**26  # values; quantiles of a longer signal come from evenly spaced samples


class Scaled(Derived):
    """``source`` with each channel at centre 0 and spread 1; flat ones are 0.

    These are the mean and standard deviation or, if ``robust``, the median and interquartile
    range. There is no floor on the spread, so the unit of the signal does not matter.
    They are measured on ``source`` itself, or on a ``sample`` of it.
    """

    def __init__(
        self,
        source: Signal,
        clip: float | None = None,
        robust: bool = False,
        sample: Signal | None = None,
    ) -> None:
        super().__init__(source)
        self.clip = clip
        centre, spread = (_quartiles if robust else _moments)(sample or source)
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        self.centre, self.gain = (values.astype(np.float32)[:, None] for values in (centre, gain))

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        block -= self.centre
        block *= self.gain
        return block if self.clip is None else block.clip(-self.clip, self.clip, out=block)


def _moments(signal: Signal) -> tuple[Doubles, Doubles]:
    origin = signal.read(0, 1).astype(np.float64)  # near the mean, so sums do not cancel
    total, squares = np.zeros((2, signal.n_chans))
    for _, block in signal.blocks():
        centred = block - origin
        total += centred.sum(axis=1)
        squares += np.einsum("ct,ct->c", centred, centred)
    mean = total / signal.n_times
    return origin[:, 0] + mean, np.sqrt(np.maximum(squares / signal.n_times - mean**2, 0))


def _quartiles(signal: Signal) -> tuple[Doubles, Doubles]:
    stride = math.ceil(signal.n_chans * signal.n_times / _MAX_SORTED)
    kept = np.hstack([block[:, -at % stride :: stride].copy() for at, block in signal.blocks()])
    low, median, high = np.quantile(kept, [0.25, 0.5, 0.75], axis=1, overwrite_input=True)
    return median.astype(np.float64), (high - low).astype(np.float64)
