"""Finding stimuli that share content, whatever they are called.

Two envelopes share content if they are equal, or if two seconds of one are a scaled copy
of two seconds of the other. Comparing all pairs at all lags would take quadratic time.
Instead, each peak is summarised by the rises and falls of the second around it, and only
places with equal summaries are compared.
"""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.recording import Segment
from neurolingua.neurodata.signals import Floats

_SUMMARY_BITS = 64  # one per 1/64 s
_MIN_TURNS = 5  # fewer say too little to identify a sound
_MIN_CORRELATION = 0.995


def read_envelope(segment: Segment) -> Floats | None:
    """Return the first row of the segment's stimulus, ``(n_times,)``."""
    stimulus = segment.stimulus
    return None if stimulus is None else stimulus.pick([0]).read()[0]


def shared_content(segments: Sequence[Segment]) -> Iterator[tuple[int, int]]:
    """Yield pairs of indices that link all segments with a stretch of stimulus in common.

    Segments without stimulus features are compared by the text of their sentence events.
    """
    copies: dict[Hashable, list[int]] = defaultdict(list)
    distinct: dict[int, Floats] = {}
    for index, segment in enumerate(segments):
        if (envelope := read_envelope(segment)) is None:
            events = segment.events
            for text in events["text"][events["kind"] == "sentence"]:
                copies[" ".join(text.casefold().split())].append(index)
            continue
        digest = hashlib.sha256(envelope.tobytes()).digest()
        if digest not in copies:
            distinct[index] = envelope
        copies[digest].append(index)
    for indices in copies.values():
        yield from itertools.pairwise(indices)
    if distinct:
        owners = list(distinct)
        sfreq = segments[owners[0]].recording.sfreq
        for first, second in _shared_stretches(list(distinct.values()), sfreq):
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


def _shared_stretches(envelopes: Sequence[Floats], sfreq: float) -> Iterator[tuple[int, int]]:
    step = max(1, round(sfreq / _SUMMARY_BITS))
    peaks = [_summarise_peaks(envelope, step) for envelope in envelopes]
    summary, sample = (np.concatenate(column) for column in zip(*peaks, strict=True))
    owner = np.repeat(np.arange(len(envelopes)), [len(samples) for _, samples in peaks])
    order = np.argsort(summary, kind="stable")
    left, right = order[:-1], order[1:]
    is_candidate = (summary[left] == summary[right]) & (owner[left] != owner[right])
    left, right = left[is_candidate], right[is_candidate]

    places: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    columns = owner[left], owner[right], sample[right] - sample[left], sample[left]
    for first, second, lag, start in np.stack(columns, axis=1).tolist():
        places[first, second, lag].append(start)
    for (first, second, lag), starts in places.items():
        # The middle candidate is the likeliest to lie well inside the shared stretch.
        start = sorted(starts)[len(starts) // 2]
        if _are_copies(envelopes[first], envelopes[second], start, lag, _SUMMARY_BITS * step):
            yield first, second


def _summarise_peaks(envelope: Floats, step: int) -> tuple[NDArray[np.uint64], NDArray[np.intp]]:
    """Return, for each peak, a bit per ``step`` samples from there that says "rising"."""
    bits = (envelope[step:] > envelope[:-step]).astype(np.uint64)
    for n_bits in (1, 2, 4, 8, 16, 32):
        bits = bits[: -n_bits * step] | (bits[n_bits * step :] << np.uint64(n_bits))
    n_turns = np.bitwise_count((bits ^ (bits >> np.uint64(1))) << np.uint64(1))
    (samples,) = np.nonzero((bits & np.uint64(0b11) == 0b01) & (n_turns >= _MIN_TURNS))
    return bits[samples], samples


def _are_copies(first: Floats, second: Floats, start: int, lag: int, length: int) -> bool:
    """Compare twice ``length`` samples around the summarised ones, as far as both reach."""
    lowest, highest = max(0, -lag), min(len(first), len(second) - lag)
    begin = max(lowest, min(start - length // 2, highest - 2 * length))
    end = min(highest, begin + 2 * length)
    correlation = np.corrcoef(first[begin:end], second[begin + lag : end + lag])[0, 1]
    return bool(correlation > _MIN_CORRELATION)
