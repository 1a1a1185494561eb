"""Refusing trigger lines, whatever they are called and however they code the stimulus.

A line rests at a level and jumps to another, in time with the stimulus. Spike counts, coarsely
quantised EEG and popping electrodes jump too, but they also do so when nothing is presented.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import BLOCK_VALUES, Floats

Samples = NDArray[np.intp]

_SECONDS = 60.0  # of a recording that are examined
_SFREQ = 200.0  # Hz; faster signals are averaged down to about this
_CONTRAST = 8  # a jump over the channel's usual change; Gaussian noise reaches 6
_ISOLATION = 5  # a jump over the changes around it; a burst of noise reaches 4
_CLEAR_ISOLATION = 11  # needed where no onsets confirm a line; single motor units reach 8
_NEAR = 0.05  # s by which a trigger may miss its event's onset
_MIN_JUMPS = 10
_MIN_Z = 4.5


def check_no_trigger_line(raw: Recording, prepared: Recording) -> None:
    """Refuse the channels of ``raw`` that are trigger lines, if ``prepared`` has kept them."""
    if raw.modality == "fmri" or (raw.events.empty and prepared.stimulus is None):
        return
    changes, times = _read_changes(raw)
    if len(times) < _MIN_JUMPS:
        return
    sizes, sfreq = np.abs(changes), 1 / (times[1] - times[0])
    # The median of Gaussian noise, judged by the quietest quarter.
    usual = 2.1 * np.quantile(sizes[:, :: 1 + len(times) // 2000], 0.25, axis=1)
    usual = np.maximum(usual, 1e-4 * sizes.max(axis=1))
    names = raw.channels or [f"row {row}" for row in range(len(sizes))]
    jumps = {}
    for row in np.flatnonzero(sizes.max(axis=1) > _CONTRAST * usual):
        is_kept = not (raw.channels and prepared.channels) or names[row] in prepared.channels
        if is_kept and len(at := _find_jumps(sizes[row], usual[row], sfreq, _ISOLATION)):
            # At a join or a jolt, the other channels jump as well.
            contrast = np.median(sizes[usual > 0][:, at[:50]], axis=1) / usual[usual > 0]
            own = np.median(sizes[row, at]) / usual[row]
            if own > 0.6 * _CONTRAST * np.quantile(contrast, 0.2, method="lower") ** 2:
                jumps[row] = at
    if not jumps:
        return
    edges = {r: [at[changes[r, at] > 0], at[changes[r, at] < 0]] for r, at in jumps.items()}
    # A dead electrode flickers between two levels, by far less than live ones change.
    large = [row for row in jumps if sizes[row].max() > 0.5 * np.median(usual)]
    clear = {row: _find_jumps(sizes[row], usual[row], sfreq, _CLEAR_ISOLATION) for row in large}
    lines = {*_at_onsets(edges, raw.events, times)}
    # Counts have few levels on all channels, and a neuron may fire only during the task.
    is_counts = np.quantile([len(np.unique(row[:2000])) for row in sizes], 0.9) < 20
    if not is_counts:
        lines |= {
            *_during_events(clear, raw.events, times),
            *_with_envelope(edges, prepared, times),
        }
    if 2 * len(lines) > len(jumps) or (lines and not is_counts and 2 * len(jumps) < len(sizes)):
        listed = name_some([names[row] for row in sorted(lines)], limit=40)
        raise InputError(
            f"{raw.name} has trigger lines, which jump between levels in time with the stimulus: "
            f"{listed}.\nThey are not brain activity. Remove them, or name them AUX1 and so on."
        )


def _read_changes(raw: Recording) -> tuple[Floats, NDArray[np.float64]]:
    """Return the ``(n_chans, n_times)`` changes over about 10 ms, and their times in seconds."""
    signal, step = raw.signal, max(1, round(raw.sfreq / _SFREQ))
    length = min(signal.n_times, round(_SECONDS * raw.sfreq), 2 * BLOCK_VALUES // signal.n_chans)
    middle = raw.duration / 2 if raw.events.empty else raw.events["onset"].quantile(0.5, "lower")
    start = int(np.clip(middle * raw.sfreq - length / 2, 0, signal.n_times - length))
    block = np.nan_to_num(signal.read(start, start + length // step * step), copy=False)
    means = sum(block[:, first::step] for first in range(step)) / np.float32(step)
    span = 1 + (raw.sfreq / step > 120)
    samples = start + step * np.arange(means.shape[1] - span)
    changes = means[:, span:] - means[:, :-span]
    if raw.epoch_length:
        changes[:, samples % raw.epoch_length >= raw.epoch_length - (span + 1) * step + 1] = 0
    return changes, (samples + step * (span + 1) / 2) / raw.sfreq


def _find_jumps(sizes: Floats, usual: float, sfreq: float, isolation: float) -> Samples:
    """Return where a channel jumps, if its changes are either jumps or next to nothing."""
    is_peak = sizes == maximum_filter1d(sizes, 1 + 2 * round(0.025 * sfreq))
    peaks = np.flatnonzero(is_peak & (sizes > np.roll(sizes, 1)))
    heights = np.r_[np.sort(sizes[peaks])[::-1], np.zeros(len(peaks) + 3)]
    at = peaks[sizes[peaks] > max(_CONTRAST * usual, 0.2 * heights[2])]
    if not len(at):
        return at
    reach = max(3, round(0.1 * sfreq))
    around = sizes.take(at[:, None] + np.arange(-reach, reach + 1), mode="clip")
    # A jump is over within 20 ms, is alone, and is well above the peaks that are no jumps.
    step = max(1, round(0.02 * sfreq))
    flank = np.median(around[:, [reach - step, reach + step]].min(axis=1))
    rest = max(2.5 * flank, isolation * np.median(around), 2 * heights[3 * len(at) // 2 + 1])
    return at if np.median(sizes[at]) > rest else at[:0]


def _at_onsets(
    edges: dict[int, list[Samples]], events: pd.DataFrame, times: NDArray[np.float64]
) -> list[int]:
    """Return the channels that rise, or fall, only as events begin."""
    is_near = _covered(times, events["onset"] - _NEAR, events["onset"] + _NEAR)
    found = {r: at for r in edges for at in edges[r] if len(at) and is_near[at].mean() >= 0.9}
    n_jumps, chance = _count(found, times), is_near.mean()
    return [*found] * bool(n_jumps >= _MIN_JUMPS and n_jumps * (1 - chance) > _MIN_Z**2 * chance)


def _during_events(
    jumps: dict[int, Samples], events: pd.DataFrame, times: NDArray[np.float64]
) -> list[int]:
    """Return the channels that jump only during events, and about as often as the text asks."""
    onsets, ends = events["onset"], events["onset"] + events["duration"]
    is_during = _covered(times, onsets - 4 * _NEAR, ends + 8 * _NEAR)
    found = {row: at for row, at in jumps.items() if len(at) and is_during[at].mean() >= 0.95}
    texts = events["text"][(ends >= times[0]) & (onsets <= times[-1])]
    words = " ".join(texts[events["kind"] != "key"]).split()
    fewest, most = max(_MIN_JUMPS, len(words)), 3 * len(" ".join(words))
    return [*found] * (fewest <= _count(found, times) <= most)


def _with_envelope(
    edges: dict[int, list[Samples]], prepared: Recording, times: NDArray[np.float64]
) -> list[int]:
    """Return the channels that rise, or fall, as the sound swells or fades."""
    if prepared.stimulus is None:
        return []
    envelope, reach = prepared.stimulus.pick([0]).read()[0], max(1, round(_NEAR * prepared.sfreq))
    envelope = uniform_filter1d(envelope, reach)
    slope = (np.roll(envelope, -reach) - np.roll(envelope, reach)).take(
        (times * prepared.sfreq).astype(int), mode="clip"
    )
    scores = 12**0.5 * (pd.Series(slope).rank(pct=True).to_numpy() - 0.5)
    return [
        row
        for row in edges
        for at in edges[row]
        if len(at) and abs(scores[at].mean()) > max(0.6, _MIN_Z / len(at) ** 0.5)
    ]


def _covered(times: NDArray[np.float64], starts: pd.Series, stops: pd.Series) -> NDArray[np.bool_]:
    return np.sort(starts).searchsorted(times) > np.sort(stops).searchsorted(times)


def _count(jumps: dict[int, Samples], times: NDArray[np.float64]) -> int:
    """Count the moments at which any of the channels jumps."""
    return len({moment for at in jumps.values() for moment in times[at] // 0.025})
