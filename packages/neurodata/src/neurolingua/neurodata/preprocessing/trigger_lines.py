"""Refusing trigger lines, whatever they are called and however they code the stimulus.

A line rests at a level and jumps to another, in time with the stimulus. Spike counts, coarsely
quantised EEG and popping electrodes jump too, but they also do so when nothing is presented.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recordings.events import without_phones
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import BLOCK_VALUES, Floats

Times = NDArray[np.float64]
Samples = NDArray[np.intp]

_SECONDS, _SFREQ = 60.0, 200.0  # how much is examined, and the rate that it is averaged down to
_CONTRAST = 8  # a jump over the channel's usual change; Gaussian noise reaches 6
# A jump over the changes around it. Bursts of noise reach 4, and single motor units in EMG 8.
_ISOLATION, _CLEAR_ISOLATION = 5, 11
_NEAR = 0.05  # s by which a trigger may miss its event's onset
_MIN_JUMPS, _MIN_Z = 10, 4.5


def check_no_trigger_line(raw: Recording, prepared: Recording) -> None:
    """Refuse the channels of ``raw`` that are trigger lines, if ``prepared`` has kept them."""
    if raw.sfreq < 20 or raw.duration < 1 or (raw.events.empty and not prepared.stimulus):
        return
    changes, times, sfreq = _read_changes(raw)
    sizes, names = np.abs(changes), raw.row_names
    # The median change of Gaussian noise, judged by the quietest quarter.
    usual = 2.1 * np.quantile(sizes[:, :: 1 + len(times) // 2000], 0.25, axis=1)
    usual = np.maximum(usual, 1e-4 * sizes.max(axis=1))
    kept = {*names} & {*(prepared.channels or ())} or {*names}  # EMG features have new names
    # Beside steady noise, only a line has a contrast of 100. Smoothed spikes have gaps too.
    silence = 100 if np.mean(sizes.std(axis=1) < 1.2 * usual) > 0.15 else np.inf
    edges, clear = {}, {}
    for row in np.flatnonzero(sizes.max(axis=1) > _CONTRAST * usual).tolist():
        at, isolation = _find_jumps(sizes[row], usual[row], sfreq, silence)
        if isolation < _ISOLATION or names[row] not in kept:
            continue
        # At a join or a jolt, the other channels jump as well.
        size, others = np.median(sizes[row, at]), np.median(sizes[:, at[:50]], axis=1)
        contrast = np.quantile(others[usual > 0] / usual[usual > 0], 0.2, method="lower")
        if size > _ISOLATION * usual[row] * contrast**2:
            edges[row] = times[at[changes[row, at] > 0]], times[at[changes[row, at] < 0]]
            # A dead electrode flickers between levels too, but by less than live ones change.
            if isolation >= _CLEAR_ISOLATION and sizes[row].max() > 0.3 * np.median(usual):
                clear[row] = times[at]
    if not edges:
        return
    one_way = [(row, jumps) for row, both in edges.items() for jumps in both if len(jumps)]
    events = without_phones(raw.events)
    lines = _at_onsets(one_way, events, times)
    # Counts have few levels on all channels, and a neuron may fire only during the task.
    if raw.modality == "spikes" and 2 * len(lines) > len(sizes):  # a tuned array, and no wiring
        return
    n_levels = np.quantile([len(np.unique(row[:2000])) for row in sizes], 0.9)
    if not (is_counts := raw.modality == "spikes" or n_levels < 20):
        lines |= _during_events(clear, events, times) | _with_envelope(one_way, prepared)
    if 2 * len(lines) > len(edges) or (lines and not is_counts and 2 * len(edges) < len(sizes)):
        listed = name_some([names[row] for row in sorted(lines)], limit=40)
        raise InputError(
            f"{raw.name} has trigger lines, which jump between levels in time with the stimulus: "
            f"{listed}.\nThey are not brain activity. Remove them, or name them AUX1 and so on."
        )


def _read_changes(raw: Recording) -> tuple[Floats, Times, float]:
    """Return the ``(n_chans, n_times)`` changes over 10 to 20 ms, their seconds and their rate."""
    signal, step = raw.signal, max(1, round(raw.sfreq / _SFREQ))
    length = min(signal.n_times, round(_SECONDS * raw.sfreq), 2 * BLOCK_VALUES // signal.n_chans)
    middle = raw.duration / 2 if raw.events.empty else raw.events["onset"].quantile(0.5, "lower")
    start = int(np.clip(middle * raw.sfreq - length / 2, 0, signal.n_times - length))
    block = np.nan_to_num(signal.read(start, start + length // step * step), posinf=0, neginf=0)
    means = np.mean([block[:, first::step] for first in range(step)], axis=0)
    span = 1 + (raw.sfreq / step > 80)
    changes = means[:, span:] - means[:, :-span]
    samples = start + step * np.arange(changes.shape[1])
    if raw.epoch_length:
        changes[:, samples % raw.epoch_length > raw.epoch_length - (span + 1) * step] = 0
    return changes, (samples + step * (span + 1) / 2) / raw.sfreq, raw.sfreq / step


def _find_jumps(sizes: Floats, usual: float, sfreq: float, silence: float) -> tuple[Samples, float]:
    """Return where a channel jumps, and its isolation: 0 unless it does little but jump."""
    is_peak = sizes == maximum_filter1d(sizes, 1 + 2 * round(0.025 * sfreq))
    peaks = np.flatnonzero(is_peak & (sizes > np.roll(sizes, 1)))
    heights = np.r_[np.sort(sizes[peaks])[::-1], np.zeros(len(peaks) + 3)]
    if not len(at := peaks[sizes[peaks] > max(_CONTRAST * usual, 0.1 * heights[2])]):
        return at, 0
    step, size = max(1, round(0.02 * sfreq)), np.median(sizes[at])
    around = sizes.take(at[:, None] + np.arange(-5 * step, 5 * step + 1), mode="clip")
    if size < 2.5 * np.median(around[:, [4 * step, 6 * step]].min(axis=1)):  # lasts over 20 ms
        return at, 0
    # Slow sampling runs pulses together, but they stay equal, and the rests stay silent.
    is_even = np.quantile(sizes[at], 0.9) < 1.3 * size and len(at) > 2 * len(sizes) / sfreq
    at_least = (_CLEAR_ISOLATION if is_even else _ISOLATION) * (size > silence * usual)
    is_distinct = size > 2 * heights[3 * len(at) // 2 + 1]  # from the peaks that are no jumps
    return at, float(max(at_least, is_distinct * size / (np.median(around) + 1e-4 * size)))


def _at_onsets(one_way: list[tuple[int, Times]], events: pd.DataFrame, times: Times) -> set[int]:
    """Return the channels that rise, or fall, only as events begin."""
    spans = events["onset"] - _NEAR, events["onset"] + _NEAR
    found = {row: jumps for row, jumps in one_way if _share_within(jumps, *spans) >= 0.9}
    n_jumps, chance = _count(found), _share_within(times, *spans)
    is_beyond_chance = n_jumps >= _MIN_JUMPS and n_jumps * (1 - chance) > _MIN_Z**2 * chance
    return {*found} if is_beyond_chance else set()


def _during_events(clear: dict[int, Times], events: pd.DataFrame, times: Times) -> set[int]:
    """Return the channels that jump only during events, and about as often as the text asks."""
    starts, ends = events["onset"] - 0.2, events["onset"] + events["duration"] + 0.4
    found = {r: jumps for r, jumps in clear.items() if _share_within(jumps, starts, ends) >= 0.95}
    is_met = (ends >= times[0]) & (starts <= times[-1]) & (events["kind"] != "key")
    text = " ".join(events["text"][is_met])
    return {*found} if max(_MIN_JUMPS, text.count(" ")) <= _count(found) <= 3 * len(text) else set()


def _with_envelope(one_way: list[tuple[int, Times]], prepared: Recording) -> set[int]:
    """Return the channels that rise, or fall, as the sound swells or fades."""
    if prepared.stimulus is None:
        return set()
    envelope, reach = prepared.stimulus.pick([0]).read()[0], max(1, round(_NEAR * prepared.sfreq))
    slope = pd.Series(np.roll(envelope, -reach) - np.roll(envelope, reach))
    z, seconds = 12**0.5 * (slope.rank(pct=True) - 0.5), slope.index / prepared.sfreq
    scores = [(row, np.interp(jumps, seconds, z)) for row, jumps in one_way]
    return {row for row, own in scores if abs(own.mean()) > max(0.6, _MIN_Z / len(own) ** 0.5)}


def _share_within(times: Times, starts: pd.Series, stops: pd.Series) -> float:
    return float(np.mean(np.sort(starts).searchsorted(times) > np.sort(stops).searchsorted(times)))


def _count(jumps: dict[int, Times]) -> int:
    """Count the moments at which any of the channels jumps."""
    return len({moment for times in jumps.values() for moment in times // 0.025})
