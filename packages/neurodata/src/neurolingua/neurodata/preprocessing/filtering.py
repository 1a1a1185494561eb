"""Notch, band-pass and resampling in one pass.

The filters are MNE's default zero-phase FIR filters, joined into one kernel. Each block
is transformed once; only the bins below the new Nyquist frequency are then weighted and
transformed back, so all work but that first transform is at the new rate.

Signals are mirrored at their ends, so the first and last seconds differ from MNE's. Without a
low-pass near the new Nyquist frequency, the top 20% of the band is rolled off against aliasing.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing.breaks import Run, find_runs, n_resampled, split_read
from neurolingua.neurodata.preprocessing.kernels import design
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal, Derived, Finite, Floats, Signal

MAINS = 50.0, 60.0  # Hz
MAX_UPSAMPLING = 16
_MAX_VALUES = 20_000_000  # per transform; longer blocks go a few channels at a time
_REACHES_PER_BLOCK = 16
_BLOCKS_IN_FLIGHT = 2  # one is read while the other is transformed


def filter_recording(
    recording: Recording,
    notch: float | None = None,
    highpass: float | None = None,
    lowpass: float | None = None,
    sfreq: float | None = None,
) -> Recording:
    """Filter and resample the signal, refusing NaN, and resample the stimulus with it."""
    old, new = recording.sfreq, sfreq or recording.sfreq
    check_rates(recording, highpass, new)
    signal: Signal = Finite(recording.signal, recording.name, old)
    if length := recording.epoch_length:  # leave out the filters that an epoch cannot resolve
        notch = notch if length >= old else None
        highpass = highpass if highpass and highpass * length >= old else None
    kernel, keeps_mean = design(old, new, notch, highpass, lowpass), not highpass
    if length:
        return _by_epoch(replace(recording, signal=signal), kernel, keeps_mean, new)
    talkers = resample_talkers(recording, new)
    if len(kernel) > 1:
        signal = Filtered(signal, old, new, kernel, keeps_mean, find_runs(recording))
    blur = recording.blur + len(kernel) // 2 / old
    return replace(recording, signal=signal, sfreq=new, blur=blur, **talkers)


def resample_talkers(recording: Recording, sfreq: float) -> dict[str, Any]:
    """Return the stimulus and the competitor at ``sfreq``, by name, refusing NaN."""
    old = recording.sfreq
    return {
        role: resample(Finite(talker, f"The {role} of {recording.name}", old), old, sfreq)
        for role in ("stimulus", "competitor")
        if (talker := getattr(recording, role))
    }


def check_rates(recording: Recording, highpass: float | None, new_sfreq: float) -> None:
    """Refuse a recording whose rate is too low for the settings."""
    if new_sfreq > MAX_UPSAMPLING * recording.sfreq or (highpass or 0) >= recording.sfreq / 2:
        raise InputError(
            f"{recording.name} is sampled at {recording.sfreq:g} Hz, too slowly for these "
            "settings. Check that sfreq is in samples per second."
        )


def resample(signal: Signal, sfreq: float, new_sfreq: float) -> Signal:
    """Return ``signal`` at another rate. The first samples coincide, and any ratio is exact."""
    if sfreq == new_sfreq:
        return signal
    return Filtered(signal, sfreq, new_sfreq, design(sfreq, new_sfreq), keeps_mean=True)


def _by_epoch(recording: Recording, kernel: np.ndarray, keeps_mean: bool, new: float) -> Recording:
    """Filter each epoch alone."""
    if len(kernel) == 1:
        return recording
    n_chans, length = recording.signal.n_chans, recording.epoch_length or 1
    rows = ArraySignal(recording.signal.read().reshape(-1, length))
    epochs = Filtered(rows, recording.sfreq, new, kernel, keeps_mean).read()
    return with_epochs(recording, epochs.reshape(n_chans, -1, epochs.shape[1]), new)


def with_epochs(recording: Recording, epochs: Floats, new: float) -> Recording:
    """Replace the epochs with ``(n_chans, n_epochs, n_times)`` at the ``new`` rate."""
    old, length = recording.sfreq, recording.epoch_length or 1
    # Each epoch's length is rounded up, which moves the later ones.
    events, gain = recording.events, epochs.shape[2] / new - length / old
    onsets = events["onset"] + (events["onset"] * old + 0.5) // length * gain
    return replace(
        recording,
        signal=ArraySignal(epochs.reshape(len(epochs), -1)),
        sfreq=new,
        epoch_length=epochs.shape[2],
        events=events.assign(onset=onsets),
    )


class Filtered(Derived):
    """``source`` through a symmetric ``kernel``, at ``new_sfreq``, mirrored at its ends.

    Each of its ``runs`` is filtered alone. Reading it in pieces gives the same samples as
    reading it whole, to within the kernel's stop band.
    """

    def __init__(
        self,
        source: Signal,
        sfreq: float,
        new_sfreq: float,
        kernel: NDArray[np.float64],
        keeps_mean: bool,
        runs: Sequence[Run] = (),
    ) -> None:
        super().__init__(source)
        self.kernel, self.keeps_mean, self.runs = kernel, keeps_mean, runs or [(0, source.n_times)]
        self.reach, self.step = len(kernel) // 2, sfreq / new_sfreq  # in source samples
        self.n_times = n_resampled(source.n_times, self.step)
        # With a simple ratio the grids coincide often, and a plain inverse FFT resamples.
        ratio = Fraction(1 / self.step).limit_denominator(1000)
        self.ratio = ratio if math.isclose(ratio, 1 / self.step, rel_tol=1e-12) else None

    @property
    def block_length(self) -> int:
        n_source = max(self.source.block_length, _REACHES_PER_BLOCK * self.reach)
        return math.ceil(n_source / max(self.step, 1))

    def blocks(self) -> Iterator[tuple[int, Floats]]:
        pending: deque[tuple[int, Future[Floats]]] = deque()
        with ThreadPoolExecutor(_BLOCKS_IN_FLIGHT) as pool:
            for start in range(0, self.n_times, self.block_length):
                stop = min(start + self.block_length, self.n_times)
                pending.append((start, pool.submit(self.read, start, stop)))
                while len(pending) > _BLOCKS_IN_FLIGHT * (stop < self.n_times):
                    first, block = pending.popleft()
                    yield first, block.result()

    def _read(self, start: int, stop: int) -> Floats:
        pieces = [self._filter(*piece) for piece in split_read(self.runs, self.step, start, stop)]
        return np.hstack([np.empty((self.n_chans, 0), np.float32), *pieces])

    def _filter(self, run: Run, start: int, stop: int) -> Floats:
        from scipy import fft

        period = self.ratio.denominator if self.ratio else 1
        first = (math.floor(start * self.step) - self.reach) // period * period
        last = math.ceil(stop * self.step) + self.reach + 1
        n_fft = period * fft.next_fast_len(math.ceil((last - first) / period), real=True)
        centred = np.roll(np.pad(self.kernel, (0, n_fft - len(self.kernel))), -self.reach)
        response = fft.rfft(centred).real[: int(n_fft / max(self.step, 1) / 2) + 1]

        output = np.empty((self.n_chans, stop - start), np.float32)
        n_rows = max(1, _MAX_VALUES // n_fft)
        for row in range(0, self.n_chans, n_rows):
            rows = range(row, min(row + n_rows, self.n_chans))
            block, level = self._read_around_level(rows, run, first, last, n_fft)
            spectrum = fft.rfft(block, workers=-1)[:, : len(response)] * response.astype("f4")
            del block
            samples = self._sample(spectrum, n_fft, start * self.step - first, stop - start)
            output[row : rows.stop] = samples + level * self.keeps_mean
        return output

    def _read_around_level(
        self, rows: range, run: Run, first: int, last: int, n_fft: int
    ) -> tuple[Floats, Floats]:
        """Return samples less each channel's level, which float32 would otherwise round to."""
        inside = max(first, run[0]), min(last, run[1])
        samples = self.source.pick(rows).read(*inside)
        probes = samples[:, :: max(1, samples.shape[1] // 64)]
        level = probes.mean(axis=1, dtype=np.float64, keepdims=True).astype(np.float32)
        if inside != (first, last):
            samples = np.pad(samples, ((0, 0), (inside[0] - first, last - inside[1])), "reflect")
        block = np.zeros((len(rows), n_fft), np.float32)
        np.subtract(samples, level, out=block[:, : last - first])
        return block, level

    def _sample(self, spectrum: NDArray[np.complex64], n_fft: int, begin: float, n: int) -> Floats:
        """Evaluate a block's Fourier series at ``n`` steps from ``begin``, in source samples."""
        from scipy import fft

        if self.ratio:
            index = round(begin / self.step)
            whole = fft.irfft(spectrum, int(n_fft * self.ratio), workers=-1)
            return whole[:, index : index + n] / np.float32(self.step)
        from scipy.signal import CZT  # slow to import

        spectrum[:, 1:] *= 2  # for the negative frequencies
        turn = 2j * np.pi / n_fft
        transform = CZT(spectrum.shape[1], n, np.exp(turn * self.step), np.exp(-turn * begin))
        return np.array([transform(row).real / n_fft for row in spectrum], dtype=np.float32)
