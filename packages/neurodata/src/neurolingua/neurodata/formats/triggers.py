"""Finding when a trigger code or an annotation occurs in a recording."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurolingua.neurodata.channels import channel_key
from neurolingua.neurodata.errors import reading

if TYPE_CHECKING:
    import mne

_CODED = re.compile(r"(?:stimulus)?s?0*(\d+)")  # BrainVision writes code 7 as "Stimulus/S  7"
_COMBINED_CHANNELS = ("STI101", "STI 014", "Status")


def read_triggers(source: "Path | mne.io.BaseRaw") -> list[tuple[float, str]]:
    """Return (seconds from the first stored sample, `trigger_key`) of each trigger, in order.

    They are read at the recording's own rate, so close triggers stay apart.
    """
    from neurolingua.neurodata.formats.meeg import annotation_onsets, load  # MNE is slow to import

    if isinstance(source, Path):
        with reading(source, "a continuous recording with triggers"):
            return read_triggers(load(source)[0])
    raw = source
    marks = zip(annotation_onsets(raw).tolist(), raw.annotations.description, strict=True)
    triggers = {(round(onset * raw.info["sfreq"]), trigger_key(text)) for onset, text in marks}
    triggers |= {(sample, str(code)) for sample, code in read_pulses(raw).tolist()}
    return [(sample / raw.info["sfreq"], key) for sample, key in sorted(triggers)]


def read_pulses(raw: "mne.io.BaseRaw") -> np.ndarray:
    """Return ``(n_pulses, 2)`` rows of (stored sample, code), from the trigger channels."""
    stim = [
        name
        for name, kind in zip(raw.ch_names, raw.get_channel_types(), strict=True)
        if kind == "stim"
    ]
    pulses = [np.empty((0, 2), dtype=int)]
    for name in [name for name in _COMBINED_CHANNELS if name in stim][:1] or stim:
        codes = np.rint(raw.get_data(name)[0]).astype(int) & 0xFFFF  # BioSemi's status lies above
        (changes,) = np.nonzero(np.diff(codes, prepend=0))
        earlier, before, after = (np.pad(codes[changes], (n, 0))[: len(changes)] for n in (2, 1, 0))
        # A button that is pressed during a pulse adds its bit, and its release is no new pulse.
        is_return = (after == earlier) & (before & after == after)
        pulses.append(np.stack([changes, after], axis=1)[(after != 0) & ~is_return])
    return np.unique(np.concatenate(pulses), axis=0)


def trigger_key(text: str) -> str:
    """Spell a code or an annotation so that ``7``, ``7.0`` and ``Stimulus/S  7`` are equal."""
    key = channel_key(re.sub(r"[.,]0+$", "", text))
    return "-" * text.startswith("-") + (coded[1] if (coded := _CODED.fullmatch(key)) else key)
