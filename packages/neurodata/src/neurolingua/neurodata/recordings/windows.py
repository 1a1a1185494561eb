"""Windows of signals, and subsets or groups of items. Positions and lengths are in samples."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Item = TypeVar("Item")
Key = TypeVar("Key")


def fixed_windows(lengths: Sequence[int], window: int, hop: int) -> Indices:
    """Return ``(n_windows, 2)`` rows of (signal, start), in order; incomplete tails are dropped."""
    rows = [
        (index, start)
        for index, length in enumerate(lengths)
        for start in range(0, length - window + 1, hop)
    ]
    return np.array(rows, dtype=np.int64).reshape(-1, 2)


def random_crops(
    lengths: Sequence[int], window: int, n_crops: int, rng: np.random.Generator
) -> Indices:
    """Return ``(n_crops, 2)`` rows of (signal, start), uniform over all windows that fit."""
    n_starts = np.maximum(np.asarray(lengths) - window + 1, 0)
    ends = n_starts.cumsum()
    draws = rng.integers(ends[-1], size=n_crops)
    index = np.searchsorted(ends, draws, side="right")
    return np.stack([index, draws - (ends - n_starts)[index]], axis=1)


def covering_windows(n_times: int, window: int, hop: int) -> Indices:
    """Return starts, at most ``hop`` apart, of windows that cover ``n_times`` exactly."""
    last = max(0, n_times - window)
    return np.append(np.arange(0, last, hop), last)


def evenly_spaced(items: Sequence[Item], limit: int | None, endpoint: bool = False) -> list[Item]:
    """Return at most ``limit`` of ``items``, from the first on; with ``endpoint``, to the last."""
    n = len(items) if limit is None else min(len(items), limit)
    if endpoint:
        return [items[at] for at in np.linspace(0, len(items) - 1, n, dtype=int)]
    return [items[at * len(items) // n] for at in range(n)]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items that have each key. Keys and items keep the order in which they came."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
