"""Resampling and scaling. Both stream, so a recording of any length fits in memory."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import Derived, Finite, Floats, Signal

_FILTER_REACH = 10  # samples of the lower rate to either side, as scipy's resample_poly designs it
_MAX_UPSAMPLING = 16


@dataclass(frozen=True)
class Preprocessing:
    """How a signal is prepared, in training and in decoding alike.

    Attributes
    ----------
    sfreq : float
        Rate to resample to, in Hz.
    clip : float or None
        Limit on scaled samples, in standard deviations.
    """

    sfreq: float = 64.0
    clip: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"preprocessing.{name} must be above 0, got {value}.")

    def prepare(self, recording: Recording) -> Recording:
        """Check the samples and resample them. Event times, being seconds, do not change."""
        if self.sfreq > _MAX_UPSAMPLING * recording.sfreq:
            raise InputError(
                f"{recording.name} is sampled at {recording.sfreq:g} Hz, too slowly to resample "
                f"to {self.sfreq:g} Hz. Check that sfreq is in samples per second."
            )
        is_resampled = recording.sfreq != self.sfreq

        def convert(signal: Signal, name: str) -> Signal:
            finite = Finite(signal, name, recording.sfreq)
            return Resampled(finite, recording.sfreq, self.sfreq) if is_resampled else finite

        stimulus = recording.stimulus
        return replace(
            recording,
            sfreq=self.sfreq,
            signal=convert(recording.signal, recording.name),
            stimulus=stimulus and convert(stimulus, f"The stimulus of {recording.name}"),
            blur=recording.blur + is_resampled * _FILTER_REACH / min(recording.sfreq, self.sfreq),
        )

    def scale(self, signal: Signal) -> "Scaled":
        """Standardise ``signal`` by its own statistics.

        Call this on each segment after splitting, so that no part's scaling knows another's.
        """
        return Scaled(signal, self.clip)


class Resampled(Derived):
    """``source`` at another rate, through a zero-phase polyphase filter.

    Reading it in pieces gives the same samples as reading it whole.
    """

    def __init__(self, source: Signal, sfreq: float, new_sfreq: float) -> None:
        super().__init__(source)
        ratio = Fraction(new_sfreq / sfreq).limit_denominator(100_000)
        self.up, self.down = ratio.as_integer_ratio()
        self.n_times = math.ceil(source.n_times * ratio)
        # Each filter phase has a slightly different gain, which would turn a large offset
        # into ripple. Filtering around the first sample also keeps a flat channel flat.
        self._offset = source.read(0, 1)

    @property
    def block_length(self) -> int:
        return max(1, self.source.block_length * min(self.up, self.down) // self.down)

    def _read(self, start: int, stop: int) -> Floats:
        from scipy.signal import resample_poly  # slow to import, and often not needed

        reach = math.ceil(_FILTER_REACH * max(self.up, self.down) / self.up)
        # The two grids coincide every `down` source samples, so start on such a sample.
        period = max(0, (start * self.down // self.up - reach) // self.down)
        last = min(self.source.n_times, stop * self.down // self.up + reach + 1)
        block = self.source.read(period * self.down, last) - self._offset
        resampled: Floats = resample_poly(block, self.up, self.down, axis=1, padtype="edge")
        return resampled[:, start - period * self.up : stop - period * self.up] + self._offset


class Scaled(Derived):
    """``source`` with each channel at mean 0 and standard deviation 1; flat ones are 0.

    There is no floor on the deviation, so the unit of the signal does not matter.
    """

    def __init__(self, source: Signal, clip: float | None = None) -> None:
        super().__init__(source)
        self.clip = clip
        origin = source.read(0, 1).astype(np.float64)  # near the mean, so sums do not cancel
        total, squares = np.zeros((2, self.n_chans))
        for _, block in source.blocks():
            centred = block - origin
            total += centred.sum(axis=1)
            squares += np.einsum("ct,ct->c", centred, centred)
        mean = total / self.n_times
        std = np.sqrt(np.maximum(squares / self.n_times - mean**2, 0))[:, None]
        self.mean = (origin + mean[:, None]).astype(np.float32)
        self.gain = np.divide(1, std, out=np.zeros_like(std), where=std > 0).astype(np.float32)

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        block -= self.mean
        block *= self.gain
        return block if self.clip is None else block.clip(-self.clip, self.clip, out=block)
