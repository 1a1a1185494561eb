"""Bridging the stretches that are marked bad, so that filters cannot spread them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurolingua.neurodata.preprocessing.breaks import Run, find_runs, split_read
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Derived, Floats, Signal


def bridge_bad_spans(recording: Recording) -> Recording:
    """Replace each bad stretch, NaN and all, with a line between its neighbours."""
    return _fill(recording, _Bridged)


def blank_bad_spans(recording: Recording) -> Recording:
    """Replace each bad stretch and the sample after a break with NaN, for a causal filter."""
    return _fill(recording, _Blanked)


def _fill(recording: Recording, kind: type["_Filled"]) -> Recording:
    if not recording.bad_spans:
        return recording
    marked = replace(recording, bad_spans=tuple((a, b) for a, b in recording.bad_spans if a < b))
    good = [(piece.start, piece.stop) for piece in marked.whole().without_bad_spans()]
    edges = [0, *(edge for piece in good for edge in piece), recording.signal.n_times]
    gaps = [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
    return replace(recording, signal=kind(recording.signal, gaps, find_runs(recording)))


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
