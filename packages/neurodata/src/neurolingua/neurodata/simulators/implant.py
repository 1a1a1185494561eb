"""A simulated array in the motor cortex, whose channels drift from day to day.

Each key moves 12 hidden factors, in which each channel's Poisson rate is log-linear. Nothing drifts
within a day. The folder has a manifest for each day, and ``manifest.csv`` for all.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurolingua.neurodata.io.tables import write_table
from neurolingua.neurodata.simulators.settings import Event, check_settings, seeded_rng
from neurolingua.neurodata.simulators.typing import Typing

_KEYS, _N_FACTORS = ascii_lowercase + " ", 12
_SENTENCES_PER_RUN = 50
_RATE, _RATE_SPREAD = 15.0, 0.8  # Hz, of the median channel at rest; the deviation of its logarithm
_SILENT = 0.05  # share of channels that never fire
_PEAK, _WIDTH = 0.12, 0.04  # s, of the burst around a key
_REST = 4.0  # s after the last sentence


@dataclass(frozen=True)
class Implant:
    """Simulated spike counts of one person who attempts to type, on one day or several.

    Attributes
    ----------
    days : int
        Number of days, each with sentences of its own.
    drift : float
        Share of the variance of each channel's tuning and baseline that is new each day.
    n_sentences : int
        Sentences on the first day.
    n_later : int
        Sentences on each later day.
    text : str or None
        A text file from which to draw sentences of 3 to 12 words, instead of generating them.
    n_chans : int
        Number of electrodes.
    sfreq : float
        Bins per second.
    depth : float
        Deviation of a channel's log firing rate over the keys; at 0 there is nothing to decode.
    seed : int
        The same seed gives the same data.

    Examples
    --------
    >>> Implant(days=2, n_sentences=2, n_later=1).write("implant")
    """

    days: int = 1
    drift: float = 0.15
    n_sentences: int = 300
    n_later: int = 50
    text: str | None = None
    n_chans: int = 128
    sfreq: float = 50.0
    depth: float = 0.35
    seed: int = 0

    def __post_init__(self) -> None:
        counts = dict.fromkeys(("n_sentences", "n_later"), (1, 10_000))
        check_settings(self, days=(1, 99), drift=(0, 1), n_chans=(1, 1024), depth=(0, 2), **counts)

    def write(self, root: str | Path) -> None:
        """Create the folder ``root``, with a manifest of all days and one of each."""
        from neurolingua.neurodata.simulators.dataset import new_dataset

        sizes = [self.n_sentences] + [self.n_later] * (self.days - 1)
        prompts = iter(Typing(n_sentences=sum(sizes), text=self.text, seed=self.seed).prompts())
        with new_dataset(root, "implant", self, is_bids=False) as dataset:
            rows: list[tuple[str, str, str]] = []
            for day, size in enumerate(sizes):
                session, today = f"day{day + 1:02d}", itertools.islice(prompts, size)
                while batch := list(itertools.islice(today, _SENTENCES_PER_RUN)):
                    name = f"{session}_run{sum(row[2] == session for row in rows) + 1:02d}"
                    counts, events = self.record(day, batch, take=len(rows))
                    np.save(dataset.root / f"{name}.npy", counts)
                    table = pd.DataFrame(events).iloc[:, :4].rename(columns={"trial_type": "kind"})
                    write_table(dataset.root / f"{name}_events.csv", table)
                    rows.append((f"{name}.npy", f"{name}_events.csv", session))
            manifest = pd.DataFrame(rows, columns=["recording", "events", "session"])
            manifest = manifest.assign(subject="01", sfreq=self.sfreq, modality="spikes")
            for label, table in [("manifest", manifest), *manifest.groupby("session")]:
                write_table(dataset.root / f"{label}.csv", table.assign(simulated="yes"))

    def record(
        self, day: int, prompts: list[str], take: int = 0, rest: float = _REST
    ) -> tuple[NDArray[np.uint8], list[Event]]:
        """Return the ``(n_chans, n_times)`` counts and the events of a run on a ``day``, from 0.

        Each ``take`` has its own timing and noise. It ends with ``rest`` seconds without typing.
        """
        from neurolingua.neurodata.simulators.head import evoke, waves

        array, rng = seeded_rng(self.seed, "array"), seeded_rng(self.seed, "take", day, take)
        factors = array.normal(size=(len(_KEYS), _N_FACTORS))
        factors /= np.linalg.norm(factors, axis=1, keepdims=True)
        is_alive = array.random((self.n_chans, 1)) >= _SILENT
        channels = array.normal(size=(self.n_chans, 1 + _N_FACTORS))
        for _ in range(day):
            change = array.normal(size=channels.shape)
            channels = (1 - self.drift) ** 0.5 * channels + self.drift**0.5 * change
        baselines, tuning = np.hsplit(channels, [1])

        events = Typing(slip_rate=0).type_out(prompts, Typing.key_interval, rng)
        keys = [event for event in events if event.trial_type == "key"]
        onsets = np.array([key.onset for key in keys]) - _PEAK
        heights = factors[[_KEYS.index(key.text) for key in keys]]
        bursts = waves(self.sfreq, [_PEAK], [_WIDTH], 2 * _PEAK)
        activity = evoke(onsets, heights, bursts, self.sfreq, onsets.max(initial=0) + rest)
        rates = _RATE * np.exp(_RATE_SPREAD * baselines + self.depth * tuning @ activity)
        return rng.poisson(rates * is_alive / self.sfreq).clip(max=255).astype(np.uint8), events
