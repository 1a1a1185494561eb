"""Test predictions with their targets: what every score in a run is computed from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from neurolingua.benji.evaluation.nuisances import as_arrays
from neurolingua.benji.evaluation.nulls import Stratum
from neurolingua.benji.evaluation.timecourse import TimeCourse
from neurolingua.neurodata.io.files import atomic
from neurolingua.neurodata.recordings.signals import Floats


class Ranked(NamedTuple):
    """A ``table`` with a row per trial, whose ``stratum`` and ``slot`` place it in ``strata``.

    ``rivals``, ``(2, n_trials, MAX_SLOTS)``, is for the null: the ranks that the model and ridge
    give to the word of each slot in the trial's stratum.
    """

    table: pd.DataFrame
    rivals: np.ndarray
    strata: list[Stratum]

    @classmethod
    def join(cls, folds: Mapping[int, "Ranked"]) -> "Ranked":
        """Put ``folds`` one below the other."""
        tables, strata = [], list[Stratum]()
        for at, fold in folds.items():
            tables.append(fold.table.assign(fold=at, stratum=fold.table["stratum"] + len(strata)))
            strata += fold.strata
        rivals = np.concatenate([fold.rivals for fold in folds.values()], axis=1)
        return cls(pd.concat(tables, ignore_index=True), rivals, strata)


class Evoked(NamedTuple):
    """Mean test responses of one EEG or MEG layout, in units of a channel's spread.

    Attributes
    ----------
    responses : array, shape (2, 2, n_chans, n_times)
        All words, then the difference between two halves of them; measured, then generated.
    errors : array, shape (2, n_chans, n_times)
        The standard errors of the measured ones, over trials.
    times : array, shape (n_times,)
    channels, types : array of str, shape (n_chans,)
    positions : array, shape (n_chans, 3)
        NaN where unknown.
    """

    responses: Floats
    errors: Floats
    times: np.ndarray
    channels: np.ndarray
    types: np.ndarray
    positions: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """One model's predictions for its test trials.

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
    sources : DataFrame
        The layer and weight of each source of vectors.
    """

    decoded: Ranked
    generated: Ranked | None
    regions: pd.DataFrame
    weights: pd.DataFrame
    evoked: dict[str, Evoked]
    simulated: bool
    courses: dict[str, TimeCourse]
    sources: pd.DataFrame

    def save(self, path: Path) -> None:
        """Write a ``.npz`` file, whose names are such as ``decoded/rank``."""
        groups = {"regions": as_arrays(self.regions), "weights": as_arrays(self.weights)}
        for name, ranked in (("decoded", self.decoded), ("generated", self.generated)):
            if ranked:
                groups[name] = as_arrays(ranked.table)
        groups |= {f"evoked/{name}": evoked._asdict() for name, evoked in self.evoked.items()}
        arrays = {f"{name}/{k}": v for name, group in groups.items() for k, v in group.items()}
        with atomic(path) as scratch:
            np.savez_compressed(scratch, allow_pickle=False, simulated=self.simulated, **arrays)
