"""Time-domain features of muscle activity."""

import math
from dataclasses import replace

import numpy as np

from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import Derived, Floats, Signal

FEATURES = ("low mean", "low power", "high power", "crossings")
_FRAME = 0.027  # s
_SMOOTHING = 0.015  # s; a moving average this long, applied twice, gives the low band


def emg_features(recording: Recording, sfreq: float) -> Recording:
    """Replace each channel with its `FEATURES`, in frames centred on ``k / sfreq`` seconds.

    They are the mean and log power of the low band, and the log power and zero-crossing
    rate of the rest.
    """
    names = recording.channels or [f"EMG {row + 1}" for row in range(recording.signal.n_chans)]
    return replace(
        recording,
        signal=_Frames(recording.signal, recording.sfreq, sfreq),
        sfreq=sfreq,
        modality="emg",
        channels=tuple(f"{name} {feature}" for name in names for feature in FEATURES),
        channel_types=None,
        positions=None,
        blur=recording.blur + _FRAME / 2 + _SMOOTHING,
    )


class _Frames(Derived):
    def __init__(self, source: Signal, sfreq: float, new_sfreq: float) -> None:
        super().__init__(source)
        self.step = sfreq / new_sfreq
        self.n_chans, self.n_times = 4 * source.n_chans, math.ceil(source.n_times / self.step)
        self.frame, self.smoothing = (int(t * sfreq) // 2 * 2 + 1 for t in (_FRAME, _SMOOTHING))
        total = sum(block.sum(axis=1, dtype=np.float64) for _, block in source.blocks())
        self.mean = np.reshape(total, (-1, 1)) / source.n_times

    @property
    def block_length(self) -> int:
        return math.ceil(self.source.block_length / max(self.step, 4))

    def _read(self, start: int, stop: int) -> Floats:
        from scipy.ndimage import correlate1d

        def average(values: np.ndarray, length: int) -> np.ndarray:
            return correlate1d(values, np.full(length, 1 / length))

        centres = (
            np.rint(np.arange(start, stop) * self.step)
            .astype(int)
            .clip(max=self.source.n_times - 1)
        )
        reach = self.frame + self.smoothing
        first, last = max(0, centres[0] - reach), min(self.source.n_times, centres[-1] + reach + 1)
        raw = self.source.read(first, last) - self.mean
        low = average(average(raw, self.smoothing), self.smoothing)
        high = raw - low
        crossings = np.diff(high > 0, prepend=high[:, :1] > 0).astype(float)
        series = np.stack([low, low**2, high**2, crossings], axis=1)
        features = average(series, self.frame)[..., centres - first]
        features[:, 1:3] = np.log(features[:, 1:3] + np.finfo(np.float32).tiny)
        return features.reshape(self.n_chans, -1).astype(np.float32)
