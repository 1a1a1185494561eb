"""What all simulators share: their events, the checks of their settings, and their seeding."""

import zlib
from typing import Any, Literal, NamedTuple

import numpy as np

from neurolingua.neurodata.errors import InputError, check_choice

Sensors = Literal["eeg", "meg", "grad"]

_SHARED_RANGES = {"n_subjects": (1, 999), "sfreq": (50, 5000), "snr": (0, 1e6), "seed": (0, 2**32)}


class Event(NamedTuple):
    """A row of ``events.tsv``, with times in seconds."""

    onset: float
    duration: float
    text: str
    trial_type: str
    stim_file: str = "n/a"


def check_settings(settings: Any, **ranges: tuple[float, float]) -> None:
    """Refuse unknown ``sensors``, and numbers outside the shared ranges or the given ones."""
    check_choice("sensors", getattr(settings, "sensors", "eeg"), Sensors)
    for name, (low, high) in (_SHARED_RANGES | ranges).items():
        if not low <= (value := getattr(settings, name, low)) <= high:
            raise InputError(f"{name} must be from {low:,.10g} to {high:,.10g}, got {value}.")


def seeded_rng(seed: int, *purpose: object) -> np.random.Generator:
    """Return a generator for ``purpose`` alone, so that adding subjects changes no earlier one."""
    return np.random.default_rng([seed, zlib.crc32(repr(purpose).encode())])
