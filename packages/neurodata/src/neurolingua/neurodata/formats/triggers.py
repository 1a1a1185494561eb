"""Finding when a trigger code or an annotation occurs in a recording."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurolingua.neurodata.channels import channel_key

if TYPE_CHECKING:
    import mne

_CODED = re.compile(r"(?:stimulus)?s?0*(\d+)")  # BrainVision writes code 7 as "Stimulus/S  7"
_COMBINED_CHANNELS = ("STI101", "STI 014", "Status")


def read_triggers(source: "Path | mne.io.BaseRaw") -> list[tuple[float, str]]:
    """Return (seconds from the first stored sample, `trigger_key`) of each trigger, in order.

    They are read at the recording's own rate, so close triggers stay apart.
    """
    from neurolingua.neurodata.formats.meeg import annotation_onsets, load  # MNE is slow to import

    raw = load(source)[0] if isinstance(source, Path) else source
    marks = zip(annotation_onsets(raw).tolist(), raw.annotations.description, strict=True)
    triggers = {(round(onset * raw.info["sfreq"]), trigger_key(text)) for onset, text in marks}
    triggers |= {(sample, str(code)) for sample, code in read_pulses(raw).tolist()}
    return [(sample / raw.info["sfreq"], key) for sample, key in sorted(triggers)]


def read_pulses(raw: "mne.io.BaseRaw") -> np.ndarray:
    """Return ``(n_pulses, 2)`` rows of (stored sample, code), from the trigger channel if any."""
    stim = [
        name
        for name, kind in zip(raw.ch_names, raw.get_channel_types(), strict=True)
        if kind == "stim"
    ]
    if not stim:
        return np.empty((0, 2), dtype=int)
    name = next((name for name in _COMBINED_CHANNELS if name in stim), stim[0])
    codes = np.rint(raw.get_data(name)[0]).astype(int) & 0xFFFF  # BioSemi's status lies above
    (samples,) = np.nonzero((np.diff(codes, prepend=0) != 0) & (codes != 0))
    return np.stack([samples, codes[samples]], axis=1)


def trigger_key(text: str) -> str:
    """Spell a code or an annotation so that ``7``, ``7.0`` and ``Stimulus/S  7`` are equal."""
    key = channel_key(re.sub(r"[.,]0+$", "", text))
    return coded[1] if (coded := _CODED.fullmatch(key)) else key
