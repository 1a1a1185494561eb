"""A run's response functions in the signal's own unit, as ``mne.Evoked`` and as a table."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.neurodata.io.files import atomic
from neurolingua.neurodata.io.tables import write_table
from neurolingua.shine.evaluation.forward import ForwardModel, mean_of_known
from neurolingua.shine.evaluation.responses import Responses, ResponseScores

_TYPES = {"meg": "mag", "ieeg": "seeg", "eeg+meg": "misc", "fmri": "misc"}  # of unnamed channels


def mean_kernels(models: Sequence[ForwardModel], scaled: bool) -> dict[tuple[str, str], Doubles]:
    """Return ``(n_chans, n_lags)`` by subject and predictor, averaged over the folds' models."""
    found = defaultdict(list)
    for model in models:
        kernels = model.kernels(model.weights[:, 0] * (1 if scaled else model.deviations[:, None]))
        keys = itertools.product(model.subjects, model.predictors.names)
        for key, kernel in zip(keys, kernels.reshape(-1, *kernels.shape[2:]), strict=True):
            found[key].append(kernel)
    return {key: mean_of_known(each) for key, each in found.items()}


def write_responses(run: RunFolder, folds: Sequence[Responses], positions: Doubles) -> None:
    """Write the response functions, and the scores of each channel."""
    import mne

    write_table(run.path / "channels.csv", ResponseScores(folds).channels())
    models, sensors = [fold.model for fold in folds], folds[0].segments[0].recording
    kernels, times = mean_kernels(models, scaled=False), np.array(models[0].lags) / sensors.sfreq
    values, names = np.array([*kernels.values()], np.float32), np.array(sensors.row_names)
    axes = range(len(kernels)), names, times.round(6)
    index = pd.MultiIndex.from_product(axes, names=["at", "channel", "time"])
    rows = index.to_frame(index=False).astype({"channel": "category"}).assign(weight=values.ravel())
    labels = pd.DataFrame([*kernels], columns=["subject", "predictor"], dtype="category")
    write_table(run.path / "responses.csv", labels.join(rows.set_index("at")))

    types = [_TYPES.get(kind, kind) for kind in sensors.row_types]
    info = mne.create_info(names.tolist(), sensors.sfreq, types)
    for channel, position in zip(info["chs"], positions, strict=True):
        channel["loc"][:3] = position
    is_bad = np.isnan(values).all(axis=(0, 2))
    values[:, is_bad], info["bads"] = 0, names[is_bad].tolist()
    info["description"] = "Response functions" + " of simulated data" * sensors.simulated
    evokeds = [
        mne.EvokedArray(kernel, info, times[0], "/".join(key), verbose="error")
        for key, kernel in zip(kernels, values, strict=True)
    ]
    with atomic(run.responses) as scratch:
        mne.write_evokeds(scratch, evokeds, verbose="error")
