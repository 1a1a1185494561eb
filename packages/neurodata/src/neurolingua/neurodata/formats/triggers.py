"""Finding when a trigger code or an annotation occurs in a recording.

Codes are also read from channels named like ``Trig``, ``Marker`` or ``Event``. A code that the port
only passes through, for one sample or up to 2 ms, is not a trigger. Where upper lines of the port
are always on, as BioSemi's are if unconnected, a code is found with or without them.
"""

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.recordings.channels import channel_key, is_trigger

if TYPE_CHECKING:
    import mne

_CODED = re.compile(r"(?:stimulus)?s?0*(\d+)")  # BrainVision writes code 7 as "Stimulus/S  7"
_TRANSITION = 0.002  # s, in which the lines of a port settle
_COMBINED_CHANNELS = ("STI101", "STI 014", "Status")


def read_triggers(source: "Path | mne.io.BaseRaw", part: str = "") -> list[tuple[float, str]]:
    """Return (seconds from the first stored sample, `trigger_key`) of each trigger, in order.

    They are read at the recording's own rate, so close triggers stay apart. ``part`` is what
    follows ``#`` in the file's name.
    """
    return sorted((labels := _labels(source, part)) | _without_idle_lines(labels))


def count_triggers(origin: str) -> dict[str, int]:
    """Count each code, and then each annotation, of the file that is a recording's ``origin``."""
    path, _, part = (origin, "", "") if Path(origin).exists() else origin.rpartition("#")
    try:
        counts = Counter(_without_idle_lines(_labels(Path(path), part) if path else {}).values())
    except InputError:  # arrays, images and epochs have no triggers
        return {}
    codes = sorted(filter(str.isdecimal, counts), key=int)
    return {code: counts[code] for code in codes} | dict(counts.most_common())


def _labels(source: "Path | mne.io.BaseRaw", part: str) -> dict[tuple[float, str], str]:
    """Return each trigger's code, or its text as the file has it, by its second and its key."""
    from neurolingua.neurodata.formats.meeg import annotation_onsets, load  # MNE is slow to import

    if isinstance(source, Path):
        with reading(source, "a continuous recording with triggers"):
            return _labels(load(source, part)[0], "")
    sfreq = source.info["sfreq"]
    samples = np.rint(annotation_onsets(source) * sfreq).tolist()
    marks = [*zip(samples, source.annotations.description, strict=True)]
    marks += read_pulses(source).tolist()
    keyed = ((sample / sfreq, trigger_key(str(text)), str(text)) for sample, text in marks)
    return {(time, key): key if key.isdecimal() else text for time, key, text in keyed}


def _without_idle_lines(labels: dict[tuple[float, str], str]) -> dict[tuple[float, str], str]:
    """Return the codes as they were sent, if the port starts with upper lines that stay on."""
    codes = sorted((time, int(key)) for time, key in labels if key.isdecimal())
    idle = codes[0][1] if len(codes) > 1 and not codes[0][0] else 0
    if not idle or idle & 0xFF or any(idle & ~code for _, code in codes):
        return labels
    sent = {(time, str(code - idle)): str(code - idle) for time, code in codes if code != idle}
    return sent | {at: text for at, text in labels.items() if not text.isdecimal()}


def read_pulses(raw: "mne.io.BaseRaw") -> np.ndarray:
    """Return ``(n_pulses, 2)`` rows of (stored sample, code), from the trigger channels."""
    stim = [raw.ch_names[row] for row in np.flatnonzero(np.equal(raw.get_channel_types(), "stim"))]
    named = [name for name in raw.ch_names if is_trigger(name) and name not in stim]
    pulses = [np.empty((0, 2), dtype=int)]
    for name in ([name for name in _COMBINED_CHANNELS if name in stim][:1] or stim) + named:
        values = np.nan_to_num(raw.get_data([name])[0])
        if name in named and np.abs(values).max() < 0.5:  # MNE took the codes for a voltage
            values *= 1e3 if raw._orig_units.get(name) == "mV" else 1e6
        codes = np.rint(values).astype(int) & 0xFFFF  # BioSemi's status lies above
        for longest in 1, _TRANSITION * raw.info["sfreq"]:  # a pulse may itself be brief
            codes = _without_transitions(codes, longest)
        (changes,) = np.nonzero(np.diff(codes, prepend=0))
        earlier, before, after = (np.pad(codes[changes], (n, 0))[: len(changes)] for n in (2, 1, 0))
        # A button that is pressed during a pulse adds its bit, and its release is no new pulse.
        is_return = (after == earlier) & (before & after == after)
        pulses.append(np.stack([changes, after], axis=1)[(after != 0) & ~is_return])
    return np.unique(np.concatenate(pulses), axis=0)


def _without_transitions(codes: np.ndarray, longest: float) -> np.ndarray:
    """Hold the old code while the port's lines change, for ``longest`` samples, one by one."""
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    values, lengths = codes[starts], np.diff(starts, append=len(codes))
    steady = np.flatnonzero(lengths > longest)
    following = np.searchsorted(steady, np.arange(len(starts)))
    old, new = (np.pad(values[steady], 1)[following + side] for side in (0, 1))
    is_between = (values & ~(old | new) == 0) & (old & new & ~values == 0)
    return np.repeat(np.where(is_between & (lengths <= longest), old, values), lengths)


def trigger_key(text: str) -> str:
    """Spell a code or an annotation so that ``7``, ``7.0`` and ``Stimulus/S  7`` are equal."""
    key = channel_key(re.sub(r"^(Comment|Interval|word|sentence|key)/|[.,]0+$", "", text))
    return "-" * text.startswith("-") + (coded[1] if (coded := _CODED.fullmatch(key)) else key)
