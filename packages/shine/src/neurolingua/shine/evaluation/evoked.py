"""A run's response functions in the signal's own unit, as ``mne.Evoked``.

A channel that is always bad in a subject is NaN. Characters that FIF cannot hold in a name are
written as escapes. With folds, the responses are the mean over folds.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.neurodata.io.files import atomic
from neurolingua.neurodata.io.tables import write_table
from neurolingua.shine.evaluation.forward import ForwardModel, mean_of_known
from neurolingua.shine.evaluation.responses import Responses, ResponseScores

_TYPES = {"meg": "mag", "ieeg": "seeg"}  # of unnamed channels


def mean_kernels(models: Sequence[ForwardModel], scaled: bool) -> dict[tuple[str, str], Doubles]:
    """Return ``(n_chans, n_lags)`` by subject and predictor, averaged over the folds' models."""
    found = defaultdict(list)
    for model in models:
        kernels = model.kernels(model.responses * (1 if scaled else model.deviations[:, None]))
        keys = itertools.product(model.subjects, model.predictors.names)
        for key, kernel in zip(keys, kernels.reshape(-1, *kernels.shape[2:]), strict=True):
            found[key].append(kernel)
    return {key: mean_of_known(each) for key, each in found.items()}


def write_responses(run: RunFolder, folds: Sequence[Responses], positions: Doubles) -> None:
    """Write the response functions, and the scores of each channel."""
    import mne

    write_table(run.path / "channels.csv", ResponseScores(folds).channels())
    models, sensors = [fold.model for fold in folds], folds[0].segments[0].recording
    kernels, tmin = mean_kernels(models, scaled=False), models[0].lags[0] / sensors.sfreq
    values = np.array([*kernels.values()], np.float32)
    # FIF has no other names than ASCII, and only MNE's types.
    names = np.char.encode(sensors.row_names, "ascii", "backslashreplace").astype(str)
    known = {kind: kind for kind in mne.io.get_channel_type_constants()} | _TYPES
    types = [known.get(kind, "misc") for kind in sensors.row_types]
    info = mne.create_info(names.tolist(), sensors.sfreq, types)
    for channel, position in zip(info["chs"], positions, strict=True):
        channel["loc"][:3] = position
    is_bad = np.isnan(values).all(axis=(0, 2))
    values[:, is_bad], info["bads"] = 0, names[is_bad].tolist()
    info["description"] = "Response functions" + " of simulated data" * sensors.simulated
    evokeds = [
        mne.EvokedArray(kernel, info, tmin, "/".join(key), verbose="error")
        for key, kernel in zip(kernels, values, strict=True)
    ]
    with atomic(run.responses) as scratch:
        mne.write_evokeds(scratch, evokeds, verbose="error")
