"""Finding stimuli that share content, whatever they are called.

Two envelopes share content if they are equal, or if they rise and fall alike for two
seconds. Comparing all pairs at all lags would take too long. Instead, the seconds
around each peak make a vector, and a tree finds the vectors that nearly coincide. Peaks
move with the sound, so this survives cropping, resampling, scaling and slight noise.
A short clip is aligned by half a second around a peak, and then compared as a whole.

This may miss a shared stretch of under five seconds in two long stories, a cropped or resampled
clip of under a second, and features that were computed from the same audio in different ways. A
jingle is a shared stretch within the first or last 60 s, and 45%, of both stories. It is cut from
every story that has it, with up to 2.5 s more, unless shared stimuli are allowed.
"""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from neurolingua.neurodata.io.files import digest_file
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.recordings.signals import Doubles, Floats

Cut = tuple[int, int]  # samples at the head and at the tail

_OFFSETS = np.linspace(-1, 1, 49)  # s around a peak
_SMOOTHING = 0.02  # s; leaves only what every sampling of a sound agrees on
_PEAK_SPACING = 0.15  # s
_MIN_CORRELATION = 0.985
_MIN_ACTIVE_POINTS = 7  # a lone burst in silence is like any other
_N_NEIGHBOURS = 8
_JINGLE_SECONDS = 60.0
_JINGLE_MARGIN = 2.5  # s past a jingle's last shared peak, which lies a second or two inside it
_CLIP_SECONDS = 6.0
_CLIP_OFFSETS = np.linspace(-0.25, 0.25, 13)  # s around a peak
_CLIP_CYCLES = 4.5  # rises and falls, with which two clips must correlate by 0.99


def read_envelope(segment: Segment) -> Floats | None:
    """Return the first row of the segment's stimulus, ``(n_times,)``."""
    stimulus = segment.stimulus
    return None if stimulus is None else stimulus.pick([0]).read()[0]


def shared_content(segments: Sequence[Segment], jingles: bool = True) -> Iterator[tuple[int, int]]:
    """Yield pairs of indices that link all segments with a stretch of stimulus in common.

    Segments without stimulus features are compared by their sounds, the text of their
    sentences, and the ``group`` of their events. Unless ``jingles``, stories that share
    only their first or last seconds are not linked.

    A competitor links too, if it is anyone's stimulus. One that is only ever ignored may recur,
    since nothing is fitted to it.
    """
    talkers, owners = _with_competitors(segments)
    links = list(_links(talkers, jingles))
    groups = _connect(len(talkers), links)
    attended = {*groups[: len(segments)]}
    yield from ((owners[a], owners[b]) for a, b in links if groups[a] in attended)


def _with_competitors(segments: Sequence[Segment]) -> tuple[list[Segment], list[int]]:
    """Append a copy of each segment with its competitor as the stimulus; and say whose each is."""
    owners = [at for at, segment in enumerate(segments) if segment.competitor]
    turned = [
        replace(s, recording=s.recording.with_roles_swapped()) for s in segments if s.competitor
    ]
    return [*segments, *turned], [*range(len(segments)), *owners]


def _links(segments: Sequence[Segment], jingles: bool) -> Iterator[tuple[int, int]]:
    labelled = defaultdict(list)
    for index, segment in enumerate(segments):
        for label in () if segment.stimulus else labels(segment):
            labelled[label].append(index)
    envelopes = _distinct_envelopes(segments)
    for indices in (*labelled.values(), *(envelope.owners for envelope in envelopes)):
        yield from itertools.pairwise(indices)
    for first, second, cuts in _shared_stretches(envelopes):
        if jingles or cuts is None:
            yield first.owners[0], second.owners[0]
    yield from _copied_clips(envelopes)


def without_jingles(segments: Sequence[Segment], known: Sequence[Segment] = ()) -> list[Segment]:
    """Cut off jingles: openings and endings shared with another story, or one of ``known``."""
    everything, owners = _with_competitors([*segments, *known])
    edges = np.zeros((len(everything), 2), int)
    for first, second, cuts in _shared_stretches(_distinct_envelopes(everything)):
        if min(first.owners[0], second.owners[0]) >= len(segments) + len(known):
            continue  # two stretches of a masker
        for envelope, cut in zip((first, second), cuts or (), strict=False):
            rows = [owners[at] for at in envelope.owners]
            edges[rows] = np.maximum(edges[rows], cut)
    return [
        replace(s, start=s.start + head, stop=s.stop - tail) if head or tail else s
        for s, (head, tail) in zip(segments, edges.tolist(), strict=False)
    ]


def group_by_stimulus(segments: Sequence[Segment]) -> list[int]:
    """Number the segments' stimuli from 0, in order of appearance; shared content is one."""
    return _connect(len(segments), shared_content(segments, jingles=False))


def number_talkers(segments: Sequence[Segment]) -> tuple[list[int], list[int]]:
    """Number each segment's stimulus, and its competitor (or -1), by their own content alone."""
    talkers, owners = _with_competitors(segments)
    numbers, n = _connect(len(talkers), _links(talkers, jingles=False)), len(segments)
    ignored = dict(zip(owners[n:], numbers[n:], strict=True))
    return numbers[:n], [ignored.get(at, -1) for at in range(n)]


def _connect(n_items: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """Number the groups of linked items from 0, in order of appearance."""
    parent = list(range(n_items))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = index = parent[parent[index]]
        return index

    for first, second in links:
        parent[root(second)] = root(first)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(root(index), len(numbers)) for index in range(n_items)]


def are_known(known: Sequence[Segment], segments: Sequence[Segment]) -> list[bool]:
    """Return, for each segment, whether it shares content with one of ``known``."""
    stimuli = group_by_stimulus([*known, *segments])
    met = {*stimuli[: len(known)]}
    return [stimulus in met for stimulus in stimuli[len(known) :]]


def labels(segment: Segment) -> set[str]:
    """Return labels of a segment's stimuli: its sentences, event groups and sounds' hashes."""
    events, recording = segment.events, segment.recording
    heard = [
        s for s in recording.sounds if segment.start <= s.onset * recording.sfreq < segment.stop
    ]
    names = [
        *events["text"][events["kind"] == "sentence"],
        *(f"group: {group}" for group in events.get("group", ()) if group),
        *(digest_file(sound.path).hex() for sound in heard),
    ]
    return {" ".join(name.casefold().split()) for name in names}


class _Envelope:
    """A smoothed envelope, the samples of its peaks, and the indices of the segments with it."""

    def __init__(self, values: Floats, sfreq: float, digest: bytes) -> None:
        from scipy import ndimage

        self.sfreq, self.key, self.owners = sfreq, (digest, sfreq), list[int]()
        self.smooth = smooth = ndimage.gaussian_filter1d(values.astype(float), _SMOOTHING * sfreq)
        highest = ndimage.maximum_filter1d(smooth, 2 * round(_PEAK_SPACING * sfreq) + 1)
        (peaks,) = np.nonzero(((smooth == highest) & (np.diff(smooth, prepend=np.inf) > 0))[:-1])
        before, at, after = (smooth[peaks + shift] for shift in (-1, 0, 1))
        self.peaks = peaks + 0.5 * (before - after) / ((before - at) + (after - at))
        (loud,) = np.nonzero(smooth - smooth.min() >= 0.05 * np.ptp(smooth))
        self.audible = loud[[0, -1]]  # the samples between which it is not silent

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Envelope) and self.key == other.key

    def slopes(self, places: Doubles, offsets: Doubles) -> Doubles:
        """Return a unit vector per sample in ``places``, of the slope ``offsets`` s from it."""
        from scipy.ndimage import map_coordinates

        times = places[:, None] + offsets * self.sfreq
        slopes = np.diff(map_coordinates(self.smooth, times[None], mode="nearest"), axis=1)
        return slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(1e-300)

    def jingle(self, peaks: Doubles) -> Cut | None:
        """Return the head and tail that hold the shared ``peaks``; None if too long for jingles."""
        n_times, margin = len(self.smooth), _JINGLE_MARGIN * self.sfreq
        head, tail = (
            int(gaps[gaps < n_times / 2].max(initial=-margin) + margin)
            for gaps in (peaks, n_times - peaks)
        )
        is_brief = max(head, tail) <= min(0.45 * n_times, _JINGLE_SECONDS * self.sfreq)
        return (head, tail) if is_brief and head + tail <= 0.6 * n_times else None


def _distinct_envelopes(segments: Sequence[Segment]) -> list[_Envelope]:
    distinct: dict[bytes, _Envelope] = {}
    for index, segment in enumerate(segments):
        if (values := read_envelope(segment)) is not None:
            shape = (values - values.min()) / (np.ptp(values) or 1)  # whatever the gain
            digest = hashlib.sha256(np.rint(255 * shape).astype(np.uint8)).digest()
            if digest not in distinct:
                distinct[digest] = _Envelope(values, segment.recording.sfreq, digest)
            distinct[digest].owners.append(index)
    return list(distinct.values())


def _shared_stretches(
    envelopes: Sequence[_Envelope],
) -> Iterator[tuple[_Envelope, _Envelope, list[Cut] | None]]:
    """Yield the pairs that agree for two seconds; if only in a jingle, with what to cut of each."""
    if len(envelopes) < 2:
        return
    order = sorted(range(len(envelopes)), key=lambda at: envelopes[at].key)
    found = _search(tuple(envelopes[at] for at in order))
    pairs = [sorted(zip([order[a], order[b]], cuts, strict=True)) for (a, b), cuts in found.items()]
    for (first, one), (second, other) in sorted(pairs, key=lambda pair: (pair[0][0], pair[1][0])):
        yield envelopes[first], envelopes[second], [one, other] if one and other else None


@lru_cache(2)  # the split, its checks and the nulls all ask about the same envelopes
def _search(envelopes: tuple[_Envelope, ...]) -> dict[tuple[int, int], list[Cut | None]]:
    """Map the pairs that agree for two seconds to each one's `_Envelope.jingle`."""
    peaks, shapes = [], []
    for e in envelopes:
        inner = e.peaks[(e.peaks > e.sfreq) & (e.peaks < len(e.smooth) - e.sfreq - 1)]
        is_rich = _n_active(slopes := e.slopes(inner, _OFFSETS)) >= _MIN_ACTIVE_POINTS
        peaks.append(inner[is_rich])
        shapes.append(slopes[is_rich])
    return {
        pair: [envelopes[at].jingle(own) for at, own in zip(pair, places, strict=True)]
        for pair, places in _matching_peaks(peaks, shapes, _MIN_CORRELATION).items()
    }


def _copied_clips(envelopes: Sequence[_Envelope]) -> Iterator[tuple[int, int]]:
    """Link each clip of a few seconds to the envelopes that agree with it where both sound."""
    is_clip = [int(np.ptp(e.audible)) < _CLIP_SECONDS * e.sfreq for e in envelopes]
    if len(envelopes) < 2 or not any(is_clip):
        return
    peaks = [e.peaks[(e.peaks >= e.audible[0]) & (e.peaks <= e.audible[1])] for e in envelopes]
    shapes = [e.slopes(at, _CLIP_OFFSETS) for e, at in zip(envelopes, peaks, strict=True)]
    for pair, places in _matching_peaks(peaks, shapes, 0.95, is_clip).items():
        both = envelopes[pair[0]], envelopes[pair[1]]
        for place in places.T:
            spans = np.array([(e.audible - p) / e.sfreq for e, p in zip(both, place, strict=True)])
            first, last = spans[:, 0].max(), spans[:, 1].min()
            offsets = np.arange(first + 3 * _SMOOTHING, last - 2 * _SMOOTHING, _SMOOTHING)
            if last - first < 0.7 * np.diff(spans).min() or len(offsets) < 8:
                continue
            one, other = (e.slopes(p[None], offsets) for e, p in zip(both, place, strict=True))
            power = np.abs(np.fft.rfft(one[0])) ** 2
            detail = power @ np.arange(len(power)) / power.sum().clip(1e-300)  # in cycles
            # The fewer the rises and falls, the closer they must agree to be no coincidence.
            tolerance = min(1 - _MIN_CORRELATION, 0.01 ** (_CLIP_CYCLES / (detail + 0.01)))
            if 1 - one[0] @ other[0] < tolerance:
                yield both[0].owners[0], both[1].owners[0]
                break


def _matching_peaks(
    peaks: Sequence[Doubles],
    shapes: Sequence[Doubles],
    correlation: float,
    is_sought: Sequence[bool] | None = None,
) -> dict[tuple[int, int], Doubles]:
    """Map pairs of envelopes, at least one ``is_sought``, to their ``(2, n)`` similar peaks."""
    from scipy.fft import dct
    from scipy.spatial import KDTree

    vectors = dct(np.concatenate(shapes), norm="ortho")  # a rotation, onto axes that suit the tree
    owner, place = np.repeat(range(len(peaks)), list(map(len, peaks))), np.concatenate(peaks)
    # In the tree's own order, vectors that are compared lie close in memory, which is far faster.
    order = KDTree(vectors, balanced_tree=False).indices
    (sought,) = np.nonzero(np.array(is_sought or [True] * len(peaks))[owner[order]])
    radius = np.sqrt(2 * (1 - correlation))
    distance, neighbour = KDTree(vectors := vectors[order], balanced_tree=False).query(
        vectors[sought], _N_NEIGHBOURS, eps=0.5, distance_upper_bound=radius, workers=-1
    )
    rows, columns = np.nonzero(distance <= radius)
    matches = np.unique(np.sort(order[[sought[rows], neighbour[rows, columns]]], axis=0), axis=1)
    found = defaultdict(list)
    for match in matches[:, owner[matches[0]] != owner[matches[1]]].T:
        found[owner[match[0]], owner[match[1]]].append(place[match])
    return {pair: np.transpose(found[pair]) for pair in sorted(found)}


def _n_active(slopes: Doubles) -> Doubles:
    """Return each unit vector's effective number of non-zero points (participation ratio)."""
    fourth = (slopes**4).sum(axis=1)
    return np.divide(1, fourth, out=np.zeros_like(fourth), where=fourth > 0)
