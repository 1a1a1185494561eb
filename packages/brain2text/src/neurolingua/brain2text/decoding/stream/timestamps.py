"""Telling gaps from jitter, in samples that each have a time stamp."""

import logging
from collections.abc import Iterator

import numpy as np

from neurolingua.common.statistics import Doubles

logger = logging.getLogger(__name__)

JITTER = 0.05  # s by which a time may be late without a gap
_BEFORE, _AFTER = 2.0, 1.0  # s of samples that are compared
_MEASURED, _TOLERANCE = 20.0, 0.05  # s over which the rate is checked; by what share it may be off


class GapFinder:
    """After a gap, the stamps stay later than the count of samples says. After jitter they return.

    A sample that is later than all recent ones is held back, until the next ones show which it is.
    """

    def __init__(self, n_chans: int, sfreq: float) -> None:
        self.sfreq, self._drift = sfreq, 0.0  # s by which the lags have moved, but for gaps
        self.n_before, self.n_after = round(_BEFORE * sfreq), round(_AFTER * sfreq)
        self._held, self._n_in, self._time = np.empty((n_chans, 0)), 0, 0.0
        self._lags, self._recent = np.empty((2, 0))  # of the held samples, and of those before

    def push(
        self, samples: np.ndarray, stamps: Doubles, is_last: bool = False
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Take ``(n_chans, n_times)`` samples, and yield chunks with times that have no jitter."""
        n_earlier = self._n_in - len(self._lags)
        lags = stamps - (self._n_in + np.arange(len(stamps))) / self.sfreq
        self._held, self._lags = np.hstack([self._held, samples]), np.r_[self._lags, lags]
        self._n_in += len(stamps)
        while len(self._lags):
            recent = self._recent if len(self._recent) else self._lags[:1]
            limit, coming = recent.max() + JITTER, self._lags[: self.n_after]
            if coming[0] <= limit:
                n_ready = int(np.r_[coming > limit, True].argmax())
            elif coming.min() <= limit:
                n_ready = int((coming <= limit).argmax())
            elif len(coming) < self.n_after and not is_last:
                return
            else:
                gap = coming.min() - recent.min()
                n_ready, recent, self._time = 1, recent + gap, self._time + gap
            chunk, self._held = np.hsplit(self._held, [n_ready])
            self._recent = np.r_[recent, self._lags[:n_ready]][-self.n_before :]
            self._drift += self._recent[-1] - recent[-1]
            self._lags, time = self._lags[n_ready:], self._time
            self._time += n_ready / self.sfreq
            yield chunk, time
        n_done = self._n_in - len(self._lags)
        if n_earlier < _MEASURED * self.sfreq <= n_done:
            rate = (n_done - 1) / max((n_done - 1) / self.sfreq + self._drift, JITTER)
            if abs(rate / self.sfreq - 1) > _TOLERANCE:
                message = "The time stamps give %.4g Hz, not %g. Check the rate, or expect errors."
                logger.warning(message, rate, self.sfreq)
