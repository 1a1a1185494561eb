"""Keeping filters from crossing breaks, and from spreading the stretches that are marked bad.

A break is a join whose two sides were not recorded in a row.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Derived, Floats, Signal

Run = tuple[int, int]

_STEP = 5.0  # deviations of the second on either side


def find_runs(recording: Recording) -> list[Run]:
    """Return the first sample and the end of each stretch between breaks."""
    n_times = recording.signal.n_times
    breaks = {n_resampled(a * recording.sfreq, 1) for a, b in recording.bad_spans if a == b}
    return [*pairwise([0, *sorted(at for at in breaks if 0 < at < n_times), n_times])]


def split_read(
    runs: Sequence[Run], step: float, start: int, stop: int
) -> Iterator[tuple[Run, int, int]]:
    """Divide output samples ``start`` to ``stop``, which are ``step`` apart, among the runs."""
    for run in runs:
        first, last = max(start, n_resampled(run[0], step)), min(stop, n_resampled(run[1], step))
        if first < last:
            yield run, first, last


def n_resampled(n_times: float, step: float) -> int:
    """Count the multiples of ``step`` from 0 to below ``n_times``."""
    return max(0, math.ceil(round(n_times / step, 6)))


def break_at_steps(recording: Recording) -> Recording:
    """Add a break within each bad span, such as a pause, across which a channel's level changes."""
    read, n, breaks = recording.signal.read, int(recording.sfreq) + 1, []
    runs = find_runs(recording)
    for (first, start), (stop, last) in pairwise(_good_runs(recording)):
        if any(start <= at <= stop for at, _ in runs):
            continue
        before, after = read(max(first, start - n), start), read(stop, min(last, stop + n))
        deviation = np.maximum(before.std(axis=1), after.std(axis=1))
        if (np.abs(after.mean(axis=1) - before.mean(axis=1)) > _STEP * deviation).any():
            breaks.append((start + stop) // 2 / recording.sfreq)
    return replace(recording, bad_spans=(*recording.bad_spans, *((at, at) for at in breaks)))


def bridge_bad_spans(recording: Recording) -> Recording:
    """Replace each bad stretch, NaN and all, with a line between its neighbours."""
    return _fill(recording, _Bridged)


def blank_bad_spans(recording: Recording) -> Recording:
    """Replace each bad stretch and the sample after a break with NaN, for a causal filter."""
    return _fill(recording, _Blanked)


def _fill(recording: Recording, kind: type["_Filled"]) -> Recording:
    if not recording.bad_spans:
        return recording
    edges = [0, *chain(*_good_runs(recording)), recording.signal.n_times]
    gaps = [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
    return replace(recording, signal=kind(recording.signal, gaps, find_runs(recording)))


def _good_runs(recording: Recording) -> list[Run]:
    marked = replace(recording, bad_spans=tuple((a, b) for a, b in recording.bad_spans if a < b))
    return [(piece.start, piece.stop) for piece in marked.whole().without_bad_spans()]


class _Filled(Derived):
    def __init__(self, source: Signal, gaps: Sequence[Run], runs: Sequence[Run]) -> None:
        super().__init__(source)
        self.gaps, self.runs = gaps, runs

    def pick(self, rows: Sequence[int]) -> Signal:
        return type(self)(self.source.pick(rows), self.gaps, self.runs)


class _Blanked(_Filled):
    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        for first, last in [*self.gaps, *((at, at + 1) for at, _ in self.runs[1:])]:
            block[:, max(0, first - start) : max(0, last - start)] = np.nan
        return block


class _Bridged(_Filled):
    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        for gap in (gap for gap in self.gaps if gap[0] < stop and start < gap[1]):
            for (begin, end), first, last in split_read(self.runs, 1, *gap):
                times = np.arange(max(first, start), min(last, stop))
                sides = [t for t in (first - 1, last) if begin <= t < end]
                ends = [self.source.read(t, t + 1) for t in sides] or [np.zeros((1, 1), np.float32)]
                shares = (times - first + 1) / (last - first + 1)
                block[:, times - start] = ends[0] + (ends[-1] - ends[0]) * shares
        return block
