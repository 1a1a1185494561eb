"""What the settings of all tasks share: checks, and random streams that follow from the seed."""

import zlib
from typing import Any, Literal, get_args

import numpy as np

from neurolingua.neurodata.errors import InputError

Sensors = Literal["eeg", "meg", "grad"]

_SHARED_RANGES = {"n_subjects": (1, 999), "sfreq": (50, 5000), "snr": (0, 1e6), "seed": (0, 2**32)}


def check_settings(settings: Any, **ranges: tuple[float, float]) -> None:
    """Refuse unknown ``sensors``, and numbers outside the shared ranges or the given ones."""
    if settings.sensors not in get_args(Sensors):
        raise InputError(f"sensors must be eeg, meg or grad; got '{settings.sensors}'.")
    for name, (low, high) in (_SHARED_RANGES | ranges).items():
        if not low <= (value := getattr(settings, name)) <= high:
            raise InputError(f"{name} must be from {low:,.10g} to {high:,.10g}, got {value}.")


def stream(seed: int, *purpose: object) -> np.random.Generator:
    """Return the generator for one purpose, so that more subjects leave the first ones alone."""
    return np.random.default_rng([seed, zlib.crc32(repr(purpose).encode())])
