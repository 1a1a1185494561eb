"""Reporting when a stream's channels fail, and when they recover."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import name_some
from neurolingua.neurodata.preprocessing.causal import FLAT

_KINDS = {"A gap or NaN": 0.0, "A flat signal": FLAT}  # with the seconds until each is noticed
_CALM = 1.0  # s without any fault, after which a channel is back


class FaultLog:
    """Reports each kind of fault once per episode, for the channels ``names``."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._is_reported = np.zeros((len(_KINDS), len(names)), bool)
        self._latest = np.zeros(len(names))  # the end of each channel's latest fault

    def note(
        self, is_invalid: NDArray[np.bool_], is_flat: NDArray[np.bool_], start: float, stop: float
    ) -> list[str]:
        """Return what is new, given which channels failed from ``start`` to ``stop`` seconds."""
        are_new = np.array([is_invalid, is_flat]) & ~self._is_reported
        messages = [
            f"{kind} at {max(0, start - delay):.1f} s on {self._name(is_new)}."
            for (kind, delay), is_new in zip(_KINDS.items(), are_new, strict=True)
            if is_new.any()
        ]
        self._is_reported |= are_new
        self._latest[is_invalid | is_flat] = stop
        if (is_back := self._is_reported.any(axis=0) & (self._latest <= stop - _CALM)).any():
            since = self._latest[is_back].max()
            messages.append(f"The signal is back since {since:.1f} s on {self._name(is_back)}.")
            self._is_reported[:, is_back] = False
        return messages

    def _name(self, is_named: NDArray[np.bool_]) -> str:
        if is_named.all():
            return "all channels"
        return name_some(list(itertools.compress(self.names, is_named)))
