"""Finding stimuli that share content, whatever they are called.

Two envelopes share content if they are equal, or if they rise and fall alike for two
seconds. Comparing all pairs at all lags would take quadratic time. Instead, the seconds
around each peak make a vector, and a tree finds the vectors that nearly coincide. Peaks
move with the sound, so this survives cropping, resampling, scaling and slight noise.
"""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from neurolingua.neurodata.files import digest_file
from neurolingua.neurodata.recording import Segment
from neurolingua.neurodata.signals import Floats

_OFFSETS = np.linspace(-1, 1, 49)  # s around a peak
_SMOOTHING = 0.02  # s; leaves only what every sampling of a sound agrees on
_PEAK_SPACING = 0.15  # s
_MIN_CORRELATION = 0.985
_MIN_ACTIVE_POINTS = 7  # a lone burst in silence is like any other
_N_NEIGHBOURS = 8


def read_envelope(segment: Segment) -> Floats | None:
    """Return the first row of the segment's stimulus, ``(n_times,)``."""
    stimulus = segment.stimulus
    return None if stimulus is None else stimulus.pick([0]).read()[0]


def shared_content(segments: Sequence[Segment]) -> Iterator[tuple[int, int]]:
    """Yield pairs of indices that link all segments with a stretch of stimulus in common.

    Segments without stimulus features are compared by their sounds, the text of their
    sentences, and the ``group`` of their events.
    """
    copies: dict[Hashable, list[int]] = defaultdict(list)
    distinct: dict[int, Floats] = {}
    for index, segment in enumerate(segments):
        if (envelope := read_envelope(segment)) is None:
            for label in labels(segment):
                copies[label].append(index)
            continue
        shape = (envelope - envelope.min()) / (np.ptp(envelope) or 1)  # whatever the gain
        digest = hashlib.sha256(np.rint(255 * shape).astype(np.uint8)).digest()
        if digest not in copies:
            distinct[index] = envelope
        copies[digest].append(index)
    for indices in copies.values():
        yield from itertools.pairwise(indices)
    if len(owners := list(distinct)) > 1:
        rates = [segments[owner].recording.sfreq for owner in owners]
        for first, second in sorted(_shared_stretches(list(distinct.values()), rates)):
            yield owners[first], owners[second]


def group_by_stimulus(segments: Sequence[Segment]) -> list[int]:
    """Number the segments' stimuli from 0, in order of appearance; shared content is one."""
    parent = list(range(len(segments)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = index = parent[parent[index]]
        return index

    for first, second in shared_content(segments):
        parent[root(second)] = root(first)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(root(index), len(numbers)) for index in range(len(segments))]


def are_known(known: Sequence[Segment], segments: Sequence[Segment]) -> list[bool]:
    """Return, for each segment, whether it shares content with one of ``known``."""
    stimuli = group_by_stimulus([*known, *segments])
    met = {*stimuli[: len(known)]}
    return [stimulus in met for stimulus in stimuli[len(known) :]]


def labels(segment: Segment) -> set[str]:
    """Name what a segment presents: its sentences, the groups of its events, and its sounds."""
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


def _shared_stretches(envelopes: Sequence[Floats], rates: Sequence[float]) -> set[tuple[int, int]]:
    from scipy.spatial import KDTree

    shapes = list(map(_shapes_around_peaks, envelopes, rates))
    vectors = np.concatenate(shapes)
    owner = np.repeat(np.arange(len(shapes)), list(map(len, shapes)))
    radius = np.sqrt(2 * (1 - _MIN_CORRELATION))
    distance, neighbour = KDTree(vectors, leafsize=32).query(
        vectors, _N_NEIGHBOURS, eps=0.5, distance_upper_bound=radius, workers=-1
    )
    rows, columns = np.nonzero(distance <= radius)
    pairs = np.sort([owner[rows], owner[neighbour[rows, columns]]], axis=0).T
    return {(first, second) for first, second in pairs.tolist() if first != second}


def _shapes_around_peaks(envelope: Floats, sfreq: float) -> np.ndarray:
    """Return a unit vector per peak, of the envelope's slope around it."""
    from scipy import fft, ndimage

    smooth = ndimage.gaussian_filter1d(envelope.astype(float), _SMOOTHING * sfreq)
    highest = ndimage.maximum_filter1d(smooth, 2 * round(_PEAK_SPACING * sfreq) + 1)
    (peaks,) = np.nonzero((smooth == highest) & (np.diff(smooth, prepend=np.inf) > 0))
    peaks = peaks[(peaks > sfreq) & (peaks < len(smooth) - sfreq - 1)]
    before, at, after = (smooth[peaks + shift] for shift in (-1, 0, 1))
    vertices = peaks + 0.5 * (before - after) / ((before - at) + (after - at))  # between samples
    times = vertices[:, None] + _OFFSETS * sfreq
    slopes = np.diff(ndimage.map_coordinates(smooth, times[None], mode="nearest"), axis=1)
    slopes = slopes[slopes.any(axis=1)]
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
    is_rich = 1 / (slopes**4).sum(axis=1) >= _MIN_ACTIVE_POINTS
    return fft.dct(slopes[is_rich], norm="ortho")  # a rotation, onto axes that suit the tree
