"""Confounds of fMRI, such as head motion: the user's own table, or fMRIPrep's."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.arrays import Matrix
from neurolingua.neurodata.formats.columns import read_columns
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal

# fMRIPrep writes hundreds of columns, which together would remove the signal too.
_USUAL = re.compile(r"(trans|rot)_[xyz]|csf|white_matter|(motion|non_steady_state)_outlier_?\d+")


def with_confounds(recording: Recording, source: Any) -> Recording:
    """Add a table or an array with a row per volume. Gaps in it count as their column's mean."""
    if source is None:
        return recording
    if recording.modality != "fmri" or recording.epoch_length:
        raise InputError(f"confounds are for runs of fMRI, which {recording.name} is not.")
    source, n_times = Path(source) if isinstance(source, str) else source, recording.signal.n_times
    if isinstance(source, np.ndarray) or (isinstance(source, Path) and source.suffix == ".npy"):
        values = Matrix(source).read()
        values = values if values.shape[1] == n_times else values.T
    else:
        values, names, _ = read_columns(source)
        names = [name.lower() for name in names or ()]
        if {"trans_x", "framewise_displacement"} <= {*names}:
            values = values[[bool(_USUAL.fullmatch(name)) for name in names]]
    if values.shape[1] != n_times or 2 * len(values) > n_times:
        raise InputError(
            f"{source if isinstance(source, Path) else 'confounds'} has {values.shape[1]} rows of "
            f"{len(values)} confounds, and the run {n_times} volumes. Give a row per volume, and "
            "at most half as many columns."
        )
    table = pd.DataFrame(values.T).replace([np.inf, -np.inf], np.nan)
    centred = (table - table.mean()).fillna(0).to_numpy(np.float32).T
    return replace(recording, confounds=ArraySignal(centred))
