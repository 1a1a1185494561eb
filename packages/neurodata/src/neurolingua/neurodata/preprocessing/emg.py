"""Time-domain features of muscle activity."""

from dataclasses import replace

import numpy as np

from neurolingua.neurodata.preprocessing.breaks import Run, find_runs, n_resampled, split_read
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Derived, Doubles, Floats, Signal

FEATURES = ("low mean", "low power", "high power", "crossings")
_FRAME = 0.027  # s
_SMOOTHING = 0.015  # s; a moving average this long, applied twice, gives the low band


def emg_features(recording: Recording, sfreq: float) -> Recording:
    """Replace each channel with its `FEATURES`, in frames centred on ``k / sfreq`` seconds.

    They are the mean and log power of the low band, and the log power and zero-crossing
    rate of the rest.
    """
    frames = _Frames(recording.signal, recording.sfreq, sfreq, find_runs(recording))
    blur = recording.blur + _FRAME / 2 + _SMOOTHING
    return replace(with_features(recording, frames), sfreq=sfreq, blur=blur)


def with_features(recording: Recording, features: Signal) -> Recording:
    """Replace the signal with its ``features``, named after their channels."""
    names = recording.channels or [f"EMG {row + 1}" for row in range(recording.signal.n_chans)]
    return replace(
        recording,
        signal=features,
        modality="emg",
        channels=tuple(f"{name} {feature}" for name in names for feature in FEATURES),
        channel_types=None,
        positions=None,
    )


def electrodes(features: tuple[str, ...]) -> tuple[str, ...]:
    """Return the channels that `with_features` named ``features`` after."""
    return tuple(name.removesuffix(f" {FEATURES[0]}") for name in features[:: len(FEATURES)])


def features_at(sfreq: float, raw: Doubles, centres: Doubles) -> Doubles:
    """Return ``(4 * n_chans, n_centres)``, from samples without a mean, within `reach`."""
    from scipy.ndimage import correlate1d

    def average(values: np.ndarray, seconds: float) -> np.ndarray:
        length = 2 * _half(seconds, sfreq) + 1
        return correlate1d(values, np.full(length, 1 / length))

    low = average(average(raw, _SMOOTHING), _SMOOTHING)
    high = raw - low
    crossings = np.diff(high > 0, prepend=high[:, :1] > 0).astype(float)
    series = np.stack([low, low**2, high**2, crossings], axis=1)
    features = average(series, _FRAME)[..., (centres.round(6) + 0.5).astype(int)]
    features[:, 1:3] = np.log(features[:, 1:3] + np.finfo(np.float32).tiny)
    return features.reshape(len(FEATURES) * len(raw), -1)


def reach(sfreq: float) -> int:
    """Return how many samples to either side of its centre a frame may depend on."""
    return _half(_FRAME, sfreq) + 2 * _half(_SMOOTHING, sfreq) + 2


def _half(seconds: float, sfreq: float) -> int:
    return int(seconds * sfreq) // 2


class _Frames(Derived):
    def __init__(self, source: Signal, sfreq: float, new_sfreq: float, runs: list[Run]) -> None:
        super().__init__(source)
        self.sfreq, self.step, self.runs = sfreq, sfreq / new_sfreq, runs
        self.n_chans, self.n_times = 4 * source.n_chans, n_resampled(source.n_times, self.step)
        self.means = {}
        for first, last in runs:
            sums = [b.sum(axis=1, dtype=np.float64) for _, b in source.crop(first, last).blocks()]
            self.means[first] = np.sum(sums, axis=0)[:, None] / (last - first)

    @property
    def block_length(self) -> int:
        return n_resampled(self.source.block_length, max(self.step, 4))

    def _read(self, start: int, stop: int) -> Floats:
        pieces = [self._frame(*piece) for piece in split_read(self.runs, self.step, start, stop)]
        return np.hstack(pieces)

    def _frame(self, run: Run, start: int, stop: int) -> Floats:
        (begin, end), margin = run, reach(self.sfreq)
        centres = np.rint(np.arange(start, stop) * self.step).clip(max=end - 1)
        first, last = max(begin, int(centres[0]) - margin), min(end, int(centres[-1]) + margin + 1)
        raw = self.source.read(first, last) - self.means[begin]
        return features_at(self.sfreq, raw, centres - first).astype(np.float32)
