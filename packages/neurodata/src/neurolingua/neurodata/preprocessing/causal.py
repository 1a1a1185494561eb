"""Filtering and resampling a signal as it arrives, in chunks of any size.

The high-pass and the notch are recursive, and read no later sample. The low-pass, which also
resamples, and the EMG features are short and centred, so events keep their times. Their reach
is the look-ahead. Spikes and high gamma are smoothed in place of the low-pass.

A sample is missing if it is not finite, or if its channel is flat. It comes out as 0, as the
samples of a bad channel do, and nothing else does.

The high-pass is a second-order Butterworth filter. The low-pass reads two periods of its cut-off
ahead, and is gentle: it starts to fall at half the cut-off, so mains hum needs the notch.
A live signal cannot be searched for its hum, so ``clean`` adds both kinds of mains to the notch.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.preprocessing import emg, implants
from neurolingua.neurodata.preprocessing.breaks import (
    blank_bad_spans,
    bridge_bad_spans,
    find_runs,
    n_resampled,
)
from neurolingua.neurodata.preprocessing.filtering import (
    MAINS,
    check_rates,
    resample_talkers,
    with_epochs,
)
from neurolingua.neurodata.preprocessing.reference import reference_rows
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Derived, Doubles, Finite, Floats, Signal

FLAT = 0.5  # s without any change, after which a channel is flat
_SPARSE_FLAT = 20  # times as long, for a channel that often rests, as spike counts do
_CHANGES_PER_REST = 6  # fewer make a channel sparse
_PERIODS = 2  # of its cut-off, which the low-pass reaches to either side
_NOTCH_WIDTH = 2.0  # Hz
_EMG_MEMORY = 3.0  # s, of the running mean that EMG features leave out
_OUTPUTS_AT_ONCE = 64
_TINY = np.finfo(np.float32).tiny


@dataclass(frozen=True, match_args=False)  # makes the fields read-only, as in Preprocessing
class FilterSettings(Protocol):
    """The fields of `Preprocessing` that a causal filter follows."""

    reference: str | None
    notch: float | None
    highpass: float | None
    lowpass: float | None
    sfreq: float | None
    emg_features: bool
    causal: bool
    clean: bool
    activity: implants.Activity
    smoothing: float


class CausalFilter:
    """All steps of ``settings`` between the choice of channels and the scaling.

    ``recording`` gives the rate, the channels and the breaks, at which the filters start anew.
    Its samples are not read.

    Attributes
    ----------
    lookahead : float
        Seconds past its own time that an output sample depends on.
    n_chans : int
        Channels of the output.
    """

    def __init__(self, recording: Recording, settings: FilterSettings) -> None:
        old, new = recording.sfreq, settings.sfreq or recording.sfreq
        is_open = settings.activity == "auto"
        activity = implants.activity_of(recording) if is_open else settings.activity
        highpass = settings.highpass if activity == "voltage" else None
        check_rates(recording, highpass, new)
        self.n_chans, self.step = recording.signal.n_chans, old / new
        self._n_in = self._n_out = 0
        self._windows: list[_Windows] = []
        rate = old if settings.emg_features else new
        nyquist = min(old, rate) / 2
        cutoff = min(settings.lowpass or nyquist, nyquist)
        if activity != "voltage":
            # However short the window is asked to be, it takes in every sample.
            reach = max(implants.DEVIATIONS * settings.smoothing * old, self.step, 1)
            mean = implants.smooth if activity == "spikes" else implants.amplitude
            self._windows.append(_Windows(partial(mean, reach), self.step, reach, extends=True))
        elif rate != old or cutoff < nyquist:
            reach = _PERIODS * old / cutoff
            self._windows.append(_Windows(partial(_low_pass, reach), old / rate, reach))
        # Higher harmonics fall in the low-pass's stop band.
        top = min(1.5 * cutoff, old / 2 - _NOTCH_WIDTH)
        lines = np.empty(0)
        if activity == "voltage" and settings.notch:
            for mains in (settings.notch, *MAINS * settings.clean):
                lines = np.union1d(lines, np.arange(mains, top, mains))
        if activity == "high-gamma":
            lines = implants.lines_near_high_gamma(recording)
        if settings.emg_features:
            features = partial(emg.features_at, old)
            self._windows.append(_Windows(features, self.step, emg.reach(old), len(emg.FEATURES)))
            self.n_chans *= len(emg.FEATURES)
        self.lookahead = sum(windows.reach for windows in self._windows) / old
        self._new_steps = lambda: (
            _Recursive(recording.signal.n_chans, old, highpass, lines, activity, settings.causal),
            _Centring(_EMG_MEMORY * old) if settings.emg_features else None,
        )
        self._recursive, self._centring = self._new_steps()
        self._breaks = [first for first, _ in find_runs(recording)[1:]]
        reference = settings.reference or ""
        kinds = implants.referenced_kinds(recording, activity, reference)
        self._reference = reference and reference_rows(recording, reference, kinds=kinds)

    @property
    def is_flat(self) -> NDArray[np.bool_]:
        """Whether each input channel has kept one value for `FLAT` seconds, or longer if sparse."""
        recursive = self._recursive
        limits = recursive.flat_limits(recursive.activity)
        has_changed = recursive.n_same < self._n_in
        # A channel that has never changed is given as long as any that has.
        grace = limits[has_changed].max(initial=recursive.n_flat)
        return (recursive.n_same >= limits) & (has_changed | (self._n_in > grace))

    def push(self, samples: Floats, is_last: bool = False) -> Floats:
        """Take ``(n_chans, n_times)`` samples, and return the output that they complete.

        The last chunk completes all of it, as if the signal kept its final value.
        """
        outputs = []
        while self._breaks and (n := self._breaks[0] - self._n_in) < samples.shape[1]:
            outputs.append(self._push(samples[:, :n], False))
            samples, self._breaks = samples[:, n:], self._breaks[1:]
            self._recursive, self._centring = self._new_steps()
        return np.hstack([*outputs, self._push(samples, is_last)])

    def _push(self, samples: Floats, is_last: bool) -> Floats:
        self._n_in += samples.shape[1]
        block = self._recursive.push(samples)
        if self._reference:
            rows, sources = self._reference
            block[rows] -= np.ma.masked_invalid(block[sources]).mean(axis=0).filled(np.nan)
        if self._centring and block.size:
            block = self._centring.push(block)
        for windows in self._windows:
            block = windows.push(block, is_last)
        output = block[:, : n_resampled(self._n_in, self.step) - self._n_out].astype(np.float32)
        self._n_out += output.shape[1]
        output[output == 0] = _TINY
        output[~np.isfinite(output)] = 0
        return output


class _Recursive:
    """High-pass, band-pass and notches. Missing samples pass them by, and come out as NaN."""

    def __init__(
        self,
        n_chans: int,
        sfreq: float,
        highpass: float | None,
        lines: Doubles,
        activity: str,
        is_live: bool,
    ) -> None:
        from scipy import signal  # slow to import

        notches = [signal.iirnotch(line, line / _NOTCH_WIDTH, sfreq) for line in lines]
        sections = [np.concatenate(notch) for notch in notches]
        if highpass:
            sections += [*signal.butter(2, highpass, "highpass", fs=sfreq, output="sos")]
        if is_band := activity == "high-gamma":
            sections += [*signal.butter(4, implants.HIGH_GAMMA, "bandpass", fs=sfreq, output="sos")]
        self.filter = partial(signal.sosfilt, np.array(sections)) if sections else None
        self.state, self.keeps_mean = (
            np.zeros((len(sections), n_chans, 2)),
            not (highpass or is_band),
        )
        self.may_be_silent, self.is_live = activity == "spikes", is_live
        self.n_flat = max(2, round(FLAT * sfreq))
        self.activity = np.zeros(n_chans, int)  # changes so far, less some for each rest
        self.n_same = self.flat_limits(self.activity)  # a channel is flat until it first changes
        self.last: Doubles | None = None
        self.is_missing = np.ones(n_chans, bool)
        # The filters last got `held`. They get a sample less `level`, which takes up any jump
        # over missing samples, so that they do not ring.
        self.held, self.level = np.zeros((2, n_chans))

    def push(self, samples: Floats) -> Doubles:
        block = np.array(samples, np.float64, order="C")
        if not block.size:
            return block
        block[np.isinf(samples)] = np.nan
        rows, times = self._blank_flat(block) if self.is_live else np.empty((2, 0), np.intp)
        if not self.filter:
            return block
        outputs = []
        for start, stop in itertools.pairwise(sorted({0, *times, block.shape[1]})):
            # The step to a rail is forgotten, or it would still ring when the channel returns.
            self.state[:, rows[times == start]] = self.held[rows[times == start]] = 0
            outputs.append(self._apply(block[:, start:stop]))
        return np.hstack(outputs)

    def _apply(self, block: Doubles) -> Doubles:
        assert self.filter is not None
        is_missing = np.isnan(block)
        steady = block - self.level[:, None]
        if len(rows := np.flatnonzero(self.is_missing | is_missing.any(axis=1))):
            before = np.where(self.is_missing, np.nan, self.held + self.level)[rows, None]
            steps = np.nan_to_num(np.diff(block[rows], prepend=before))
            steady[rows] = self.held[rows, None] + steps.cumsum(axis=1)
            self.level[rows] = np.nan_to_num(block[rows, -1] - steady[rows, -1])
        self.held, self.is_missing = steady[:, -1].copy(), is_missing[:, -1]
        output: Doubles
        output, self.state = self.filter(steady, zi=self.state)
        if self.keeps_mean:
            output += block - steady
        output[is_missing] = np.nan
        return output

    def flat_limits(self, activity: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the repeats that make a channel flat. It is sparse until it shows otherwise."""
        return np.where(activity > _CHANGES_PER_REST, 1, _SPARSE_FLAT) * self.n_flat

    def _blank_flat(self, block: Doubles) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Write NaN where channels are flat, and return the rows and times of its onsets."""
        last = block[:, :1] if self.last is None else self.last
        is_same = np.hstack([block[:, :1] == last, block[:, 1:] == block[:, :-1]])
        if self.may_be_silent:  # one channel may; all at once are a fault
            is_same &= is_same.all(axis=0)
        rows, times = np.flatnonzero(is_same.any(axis=1)), np.arange(block.shape[1])
        changes = np.where(is_same[rows], -1 - self.n_same[rows, None], times)
        n_same = times - np.maximum.accumulate(changes, axis=1)
        self.last, self.n_same = block[:, -1:].copy(), np.zeros_like(self.n_same)
        self.n_same[rows] = n_same[:, -1]
        if not (len(rows) or np.isnan(block).any()):  # as in most blocks
            self.activity += block.shape[1]
            return rows, rows
        steps = (~is_same & ~np.isnan(block)).astype(np.int8)
        steps[rows] -= _CHANGES_PER_REST * (n_same == 1)
        limits = self.flat_limits(self.activity[rows, None] + steps[rows].cumsum(axis=1))
        self.activity += steps.sum(axis=1)
        block[rows] = np.where(n_same < limits, block[rows], np.nan)
        turned, times = np.nonzero(n_same == limits)
        return rows[turned], times


class _Centring:
    """Subtracts a running mean. Unlike a high-pass, it is not misled by a noisy first sample."""

    def __init__(self, n_remembered: float) -> None:
        self.decay, self.state = math.exp(-1 / n_remembered), np.zeros(1)

    def push(self, block: Doubles) -> Doubles:
        from scipy.signal import lfilter

        terms = np.stack([np.nan_to_num(block), ~np.isnan(block)])
        state = np.broadcast_to(self.state, (2, len(block), 1))
        (total, count), self.state = lfilter([1], [1, -self.decay], terms, zi=state)
        return block - total / count.clip(1)


class _Windows:
    """Evaluates ``function(samples, centres)``, which reads within ``reach``, at each ``step``.

    It gives ``n_features`` rows a channel, which are NaN where a sample within reach is. What
    precedes the signal is missing, unless it ``extends`` its first sample backwards.
    """

    def __init__(
        self,
        function: Callable[[Doubles, Doubles], Doubles],
        step: float,
        reach: float,
        n_features: int = 1,
        extends: bool = False,
    ) -> None:
        self.function, self.step, self.reach, self.n_features = function, step, reach, n_features
        self.margin, self.extends = math.ceil(reach), extends
        self.kept: Doubles | None = None
        self.first, self.n_done = -self.margin, 0  # the sample that `kept` starts with; outputs

    def push(self, block: Doubles, is_last: bool) -> Doubles:
        outputs = [np.empty((self.n_features * len(block), 0))]
        if self.kept is None:
            if not block.size:
                return outputs[0]
            self.kept = np.full((len(block), self.margin), block[:, :1] if self.extends else np.nan)
        kept = np.hstack([self.kept, block])
        if is_last:
            kept = np.pad(kept, ((0, 0), (0, self.margin)), "edge")
        n_ready = n_resampled(self.first + kept.shape[1] - self.reach, self.step)
        for at in range(self.n_done, n_ready, _OUTPUTS_AT_ONCE):
            centres = np.arange(at, min(at + _OUTPUTS_AT_ONCE, n_ready)) * self.step - self.first
            outputs.append(self._evaluate(kept, centres))
        first = min(int(n_ready * self.step) - self.margin, self.first + kept.shape[1] - 1)
        self.kept, self.first, self.n_done = kept[:, first - self.first :], first, n_ready
        return np.hstack(outputs)

    def _evaluate(self, kept: Doubles, centres: Doubles) -> Doubles:
        starts = np.ceil((centres - self.reach).round(6)).astype(int)
        stops = np.floor((centres + self.reach).round(6)).astype(int) + 1
        first = starts[0]
        samples = kept[:, first : stops[-1]]
        if not (is_missing := np.isnan(samples)).any():
            return self.function(samples, centres - first)
        output = self.function(np.where(is_missing, 0, samples), centres - first)
        counts = np.pad(is_missing.cumsum(axis=1), ((0, 0), (1, 0)))
        is_touched = counts[:, stops - first] > counts[:, starts - first]
        return np.where(is_touched.repeat(self.n_features, axis=0), np.nan, output)


def _low_pass(reach: float, samples: Doubles, centres: Doubles) -> Doubles:
    return samples @ _taps(reach, samples.shape[1], tuple(centres.tolist()))


@lru_cache(maxsize=4)  # at a simple ratio of rates, the same few recur
def _taps(reach: float, n_times: int, centres: tuple[float, ...]) -> Doubles:
    """Interpolate with a sinc in a Hann window, which halves the amplitude at its cut-off."""
    distances = (np.arange(n_times)[:, None] - np.array(centres)) / reach
    weights = np.sinc(2 * _PERIODS * distances) * np.cos(np.pi / 2 * distances) ** 2
    weights[np.abs(distances) >= 1] = 0
    return weights / weights.sum(axis=0)


def filter_causally(recording: Recording, settings: FilterSettings) -> Recording:
    """Send a stored recording, or each of its epochs, through a `CausalFilter`.

    If ``settings`` are causal, its bad spans count as missing. NaN elsewhere is refused.
    """
    old, new = recording.sfreq, settings.sfreq or recording.sfreq
    finite = Finite(bridge_bad_spans(recording).signal, recording.name, old)
    source = (
        blank_bad_spans(replace(recording, signal=finite)).signal if settings.causal else finite
    )
    new_filter = partial(CausalFilter, recording, settings)
    talkers = resample_talkers(recording, new)
    recording = replace(recording, stimulus=None, competitor=None)
    signal = _Replayed(source, new_filter)
    if settings.emg_features:
        recording = emg.with_features(recording, signal)
    if length := recording.epoch_length:
        starts = range(0, source.n_times, length)
        epochs = [new_filter().push(source.read(at, at + length), True) for at in starts]
        return with_epochs(recording, np.stack(epochs, axis=1), new)
    blur = signal.filter.lookahead + (1 / settings.highpass if settings.highpass else 0)
    return replace(recording, signal=signal, sfreq=new, blur=blur, **talkers)


class _Replayed(Derived):
    """``source`` through a filter. Reading on is cheap; reading back starts it anew."""

    def __init__(self, source: Signal, new_filter: Callable[[], CausalFilter]) -> None:
        super().__init__(source)
        self.new_filter = new_filter
        self._rewind()
        self.n_chans = self.filter.n_chans
        self.n_times = n_resampled(source.n_times, self.filter.step)

    def _rewind(self) -> None:
        self.filter, self.n_read, self.first = self.new_filter(), 0, 0
        self.kept = np.empty((self.filter.n_chans, 0), np.float32)

    def _read(self, start: int, stop: int) -> Floats:
        if start < self.first:
            self._rewind()
        length = max(1, self.source.block_length // 8)  # the filter works on several copies
        pieces, end = [self.kept[:, start - self.first :]], self.first + self.kept.shape[1]
        while end < stop:
            at, self.n_read = self.n_read, min(self.n_read + length, self.source.n_times)
            is_last = self.n_read == self.source.n_times
            block = self.filter.push(self.source.read(at, self.n_read), is_last)
            if end + block.shape[1] > start:
                pieces.append(block[:, max(0, start - end) :])
            end += block.shape[1]
        joined = np.hstack(pieces)
        self.kept, self.first = joined[:, stop - start :].copy(), stop
        return joined[:, : stop - start]
