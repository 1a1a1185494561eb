"""Saying when a stream's channels fail, and when they are back."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import name_some

_CALM = 1.0  # s without a fault, after which the next one is news


class FaultLog:
    """Reports one kind of fault once per channel and episode.

    Parameters
    ----------
    kind : str
        The start of a message.
    names : sequence of str
        The channels.
    """

    def __init__(self, kind: str, names: Sequence[str]) -> None:
        self.kind, self.names = kind, names
        self._latest = np.full(len(names), np.nan)  # the end of each channel's latest fault

    def note(self, is_faulty: NDArray[np.bool_], start: float, stop: float) -> list[str]:
        """Return what is new, given which channels failed from ``start`` to ``stop`` seconds."""
        messages = []
        if (is_new := is_faulty & np.isnan(self._latest)).any():
            messages.append(f"{self.kind} at {start:.1f} s on {self._name(is_new)}.")
        self._latest[is_faulty] = stop
        if (is_back := self._latest <= stop - _CALM).any():
            since = self._latest[is_back].max()
            messages.append(f"The signal is back since {since:.1f} s on {self._name(is_back)}.")
            self._latest[is_back] = np.nan
        return messages

    def _name(self, is_named: NDArray[np.bool_]) -> str:
        if is_named.all():
            return "all channels"
        return name_some(list(itertools.compress(self.names, is_named)))
