"""Finding copies of a signal, whatever their gain, offset, sign, type or channel order.

None of those moves the times at which a channel's curvature changes sign, and cropping
moves them all alike. A *mark* is a hash of eight intervals between such times, to a tenth
of a sample. A copy repeats most marks of a stretch, all at one lag. Another recording of
the same response does not, since a few percent of noise changes nearly every mark.
Marks cover too little of too few channels to give the signal back.

A copy must agree to about 1% in its faster changes, for some 250 samples, 50 fMRI volumes or half
an epoch. One that was re-referenced, filtered differently, given noise or coarsely rounded is
missed. Beyond 8,192 voxels it must keep their order, and tiny epochs must be exact copies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.corrected import uncleaned
from neurolingua.neurodata.recordings.recording import Recording, Segment
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import grouped

Integers = NDArray[np.int64]

_SMOOTHING = 1.6  # samples; leaves nothing that resampling at another phase would change
_N_INTERVALS = 8
_RESOLUTION = 28  # steps per unit of the square root of an interval, in half samples
_MARKED_CHANNELS, _MARKED_IF_BRIEF, _SEARCHED_CHANNELS = 8, 64, 8192
_SPACING, _MIN_MARKS = 16, 32  # samples per mark, and marks per recording or epoch
_MAX_REPEATS = 4  # of a mark in one recording
_MIN_HITS, _MIN_SHARE = 12, 0.45  # of the marks from the first hit to the last
_REACH = 128  # samples by which a copy may extend past its outermost hits
_BLOCK = 4096  # samples
_VOXEL_DRAWS = np.arange(1024) ** 3 % 1_000_003  # scattered, and the same in every release


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Hashes of some segments' signal, by which copies of it are found.

    Attributes
    ----------
    marks : array, shape (5, n_marks)
        Each mark's hash and sample, the number of its recording, and the start and stop of
        the piece that it lies in: its epoch, or else its recording.
    spans : array, shape (3, n_segments)
        Each segment's recording number, start and stop.
    """

    marks: Integers
    spans: Integers

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> "Fingerprints":
        """Mark a few channels of each recording, from its first segment to its last."""
        marks, numbers = [np.empty((5, 0), np.int64)], dict[Recording, int]()
        for recording, own in grouped(segments, lambda s: s.recording).items():
            numbers[recording] = len(numbers)
            is_brief = recording.modality == "fmri" or (recording.epoch_length or _BLOCK) < _REACH
            n_chans, spacing = (_MARKED_IF_BRIEF, 1) if is_brief else (_MARKED_CHANNELS, _SPACING)
            found = np.hstack([*_scan(recording, own, n_chans)])
            # What recurs, or is on two channels at once, is hum or a response without noise.
            is_rare = _count(found[0]) <= _MAX_REPEATS
            is_rare &= _count(found[0] + (found[1] << 32)) == 1
            digest, time, period = found[:, is_rare]
            start = time // period * period
            rows = np.stack([digest, time, 0 * time + numbers[recording], start, start + period])
            rows = rows[:, np.lexsort((time, start, period))]
            for piece in np.split(rows, np.flatnonzero(np.diff(rows[3:]).any(axis=0)) + 1, axis=1):
                n_kept = max(_MIN_MARKS, np.ptp(piece[1]) // spacing) if piece.size else 1
                # Neighbours share intervals, and would survive noise together.
                marks.append(piece[:, :: max(_N_INTERVALS // 2, piece.shape[1] // n_kept)])
        spans = [(numbers[s.recording], s.start, s.stop) for s in segments]
        return cls(np.hstack(marks), np.array(spans, np.int64).reshape(-1, 3).T)

    def __add__(self, other: "Fingerprints") -> "Fingerprints":
        marks, spans = other.marks.copy(), other.spans.copy()
        for numbers in (marks[2], spans[0]):
            numbers += self.spans[0].max(initial=-1) + 1
        return Fingerprints(np.hstack([self.marks, marks]), np.hstack([self.spans, spans]))

    def find(self, segments: Sequence[Segment]) -> Iterator[tuple[Segment, Integers]]:
        """Yield the segments that copy marked signal, each with the source of every sample.

        A source is the index of a marked segment, the last if there are several, or -1.
        """
        by_digest = np.argsort(self.marks[0], kind="stable")
        digests, firsts, counts = np.unique(self.marks[0, by_digest], True, return_counts=True)
        index, spans_of = pd.Index(digests), pd.Series(self.spans[0]).groupby(self.spans[0]).indices
        for recording, own in grouped(segments, lambda s: s.recording).items():
            hits = []
            for digest, time, period in _scan(recording, own, _SEARCHED_CHANNELS):
                (at,) = np.nonzero((kinds := index.get_indexer(digest)) >= 0)
                for repeat in range(2 * _MAX_REPEATS):  # a limit that keeps the time linear
                    at = at[counts[kinds[at]] > repeat]
                    hits.append([by_digest[firsts[kinds[at]] + repeat], time[at], period[at]])
            sources = np.full(recording.signal.n_times, -1)
            for number, start, stop, lag in self._copies(*np.hstack(hits)):
                spans = spans_of[number]
                clipped = self.spans[1:, spans].clip(start, stop) + lag
                is_inside = clipped[0] < clipped[1]
                for span, first, last in zip(spans[is_inside], *clipped[:, is_inside], strict=True):
                    sources[first:last] = sources[first:last].clip(span)
            yield from ((s, part) for s in own if ((part := sources[s.start : s.stop]) >= 0).any())

    def _copies(self, mark: Integers, time: Integers, period: Integers) -> Iterator[list[int]]:
        """Yield the number, start and stop of each marked stretch that recurs, and its lag."""
        pieces, lags = self.marks[2:, mark], time - self.marks[1, mark]
        order = np.lexsort((lags, *pieces))
        is_new = np.diff(pieces[:, order]).any(axis=0) | (np.diff(lags[order]) > 1)
        edges = np.r_[0, np.flatnonzero(is_new) + 1, len(order)]
        for group in np.flatnonzero(np.diff(edges) >= _MIN_HITS):
            hits = order[edges[group] : edges[group + 1]]
            if len({*mark[hits]}) >= max(_MIN_HITS, _MIN_SHARE * np.ptp(mark[hits])):
                number, start, stop = pieces[:, hits[0]]
                lag, length = int(np.median(lags[hits])), period[hits[0]]
                first, last = time[hits].min(), time[hits].max()
                first = max(first - _REACH, first // length * length, start + lag)
                last = min(last + _REACH, (last // length + 1) * length, stop + lag)
                yield [number, first - lag, last - lag, lag]


def _count(values: Integers) -> Integers:
    """Return how often each value occurs."""
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[kinds]


def _scan(recording: Recording, segments: Sequence[Segment], n_chans: int) -> Iterator[Integers]:
    """Yield ``(3, n_marks)`` hashes, samples and lengths of pieces, in and around segments."""
    signal, is_fmri = uncleaned(recording.signal), recording.modality == "fmri"
    epoch = None if is_fmri else recording.epoch_length
    step = epoch or _BLOCK
    first = max(0, min(s.start for s in segments) - _REACH) // (epoch or 1) * (epoch or 1)
    last = min(signal.n_times, max(s.stop for s in segments) + _REACH)
    for start in range(first, last, step):
        piece = signal.crop(start, min(start + step, signal.n_times if epoch else last))
        (live,) = np.nonzero(np.ptp(piece.read(0, min(piece.n_times, 64)), axis=1))
        rows = live[np.linspace(0, len(live) - 1, min(n_chans, len(live)), dtype=int)]
        digests, _, times = _hash(np.hstack([block[rows] for _, block in piece.blocks()]))
        yield np.stack([digests, start + times, np.full_like(times, epoch or signal.n_times)])
    if is_fmri and recording.epoch_length:  # a table's rows may come in any order
        voxels = signal.pick((_VOXEL_DRAWS % signal.n_chans).tolist())
        for table in (voxels, Scaled(voxels)):
            digests, rows, _ = _hash(np.hstack([block for _, block in table.blocks()]).T)
            yield np.stack([digests, rows, np.ones_like(rows)])


def _hash(series: Floats) -> tuple[Integers, Integers, Integers]:
    """Return the hash, row and first sample of every mark in ``(n_rows, n_times)``."""
    from scipy.ndimage import correlate1d

    curvature = np.diff(np.ascontiguousarray(series), 2)
    kernels = (np.exp(-0.5 * (np.arange(-t, t + 1) / _SMOOTHING) ** 2) for t in (7.5, 8))
    halves = np.stack([correlate1d(curvature, k) for k in kernels], -1)  # every half sample
    flat, n_times = halves.ravel(), max(1, curvature.shape[1])
    (at,) = np.nonzero(np.diff(flat[1:-1] > 0))
    a, b, c, d = (flat[at + shift] for shift in range(4))
    place = b / (b - c)  # between b and c on a straight line, and then on a cubic
    bend = (2 - place) * (a - 2 * b + c) + (1 + place) * (b - 2 * c + d)
    place = (place + place * (place - 1) * (bend / (b - c)) / 6).clip(0, 1)
    steps = (_RESOLUTION * np.sqrt(np.diff(at + place))).astype(np.uint32)
    digests = np.zeros(max(0, len(at) - _N_INTERVALS), np.uint32)
    for shift in range(_N_INTERVALS):
        digests = (digests + steps[shift : shift + len(digests)]) * np.uint32(2654435761)
    rows, times = np.divmod((at + 1) // 2, n_times)
    # A mark stays in one row, and avoids the still stretches of a signal without noise.
    floor = 0.003 * np.abs(halves).sum(axis=(1, 2)) / (2 * n_times)
    stretches = rows + np.cumsum(np.abs(b - c) < floor[rows])
    (kept,) = np.nonzero(stretches[: len(digests)] == stretches[_N_INTERVALS:])
    return digests[kept].astype(np.int64), rows[kept], times[kept]
