"""Test predictions with their targets: what every score in a run is computed from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.files import atomic
from neurolingua.neurodata.signals import Floats


class Ranked(NamedTuple):
    """A row per trial, and the ranks ``(n_trials, n_permutations)`` of wrong words in its place."""

    table: pd.DataFrame
    null: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Ranked"]) -> "Ranked":
        """Put ``parts`` one below the other."""
        tables, nulls = zip(*parts, strict=True)
        return cls(pd.concat(tables, ignore_index=True), np.vstack(nulls))

    def where(self, is_kept: Any) -> "Ranked":
        """Keep some rows."""
        return Ranked(self.table[is_kept].reset_index(drop=True), self.null[np.asarray(is_kept)])


class Evoked(NamedTuple):
    """Mean test responses of one EEG or MEG layout, in units of a channel's spread.

    Attributes
    ----------
    responses : array, shape (2, 2, n_chans, n_times)
        All words, then the difference between two halves of them; measured, then generated.
    times : array, shape (n_times,)
    channels, types : array of str, shape (n_chans,)
    positions : array, shape (n_chans, 3)
        NaN where unknown.
    """

    responses: Floats
    times: np.ndarray
    channels: np.ndarray
    types: np.ndarray
    positions: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """What one model did with its test trials.

    Attributes
    ----------
    decoded : Ranked
        The words, ranked for each trial.
    generated : Ranked or None
        The words' generated responses, ranked by their likeness to each trial.
    regions : DataFrame
        Agreement of generated with measured fMRI, by subject and region.
    weights : DataFrame
        The experts' weights.
    evoked : dict of str to Evoked
    simulated : bool
    """

    decoded: Ranked
    generated: Ranked | None
    regions: pd.DataFrame
    weights: pd.DataFrame
    evoked: dict[str, Evoked]
    simulated: bool

    def save(self, path: Path) -> None:
        """Write a ``.npz`` file, whose names are such as ``decoded/rank``."""
        groups = {"regions": _columns(self.regions), "weights": _columns(self.weights)}
        for name, ranked in (("decoded", self.decoded), ("generated", self.generated)):
            if ranked:
                groups[name] = _columns(ranked.table) | {"null": ranked.null.astype(np.int32)}
        groups |= {f"evoked/{name}": evoked._asdict() for name, evoked in self.evoked.items()}
        arrays = {f"{name}/{k}": v for name, group in groups.items() for k, v in group.items()}
        with atomic(path) as scratch:
            np.savez_compressed(scratch, allow_pickle=False, simulated=self.simulated, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        """Read what `save` wrote."""
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        with reading(path, "predictions"), np.load(path) as file:
            for key, array in file.items():
                group, _, name = key.rpartition("/")
                groups[group][name] = array

        def ranked(name: str) -> Ranked:
            null = groups[name].pop("null")
            return Ranked(pd.DataFrame(groups[name]), null)

        evoked = {n.partition("/")[2]: Evoked(**g) for n, g in groups.items() if "/" in n}
        return cls(
            ranked("decoded"),
            ranked("generated") if "generated" in groups else None,
            pd.DataFrame(groups["regions"]),
            pd.DataFrame(groups["weights"]),
            evoked,
            bool(groups[""]["simulated"]),
        )


def _columns(table: pd.DataFrame) -> dict[str, np.ndarray]:
    return {str(name): np.array(column.tolist()) for name, column in table.items()}
