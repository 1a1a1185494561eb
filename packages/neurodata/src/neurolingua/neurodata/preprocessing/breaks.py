"""Breaks: joins whose two sides were not recorded in a row, and which no filter may cross."""

import itertools
import math
from collections.abc import Iterator, Sequence

from neurolingua.neurodata.recordings.recording import Recording

Run = tuple[int, int]


def find_runs(recording: Recording) -> list[Run]:
    """Return the first sample and the end of each stretch between breaks."""
    n_times = recording.signal.n_times
    breaks = {n_resampled(a * recording.sfreq, 1) for a, b in recording.bad_spans if a == b}
    return [*itertools.pairwise([0, *sorted(at for at in breaks if 0 < at < n_times), n_times])]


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
