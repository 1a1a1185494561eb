"""Writing a decoder's output as an array, a table or a FIF file."""

from pathlib import Path

import numpy as np
import pandas as pd

from neurolingua.neurodata.io.files import atomic
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.decoding.decoder import Decoder


def write_output(path: Path, output: Floats, decoder: Decoder) -> None:
    """Write ``([n_epochs,] n_outputs, n_times)``, or the ``(n_times,)`` of ``detect_speech``."""
    bands = [f"mel_{band + 1}" for band in range(decoder.n_bands)]
    names = [name for kind in decoder.targets for name in (bands if kind == "mel" else [kind])]
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as scratch:
        if path.suffix == ".npy":
            np.save(scratch, output)
        elif path.suffix == ".fif":
            import mne

            info = mne.create_info(names, decoder.sfreq, "misc")
            info["description"] = "Trained on simulated data" * decoder.input_spec.simulated or None
            kind = mne.io.RawArray if output.ndim == 2 else mne.EpochsArray
            kind(output, info, verbose="error").save(scratch, verbose="error")
        elif output.ndim == 1:  # eight decimals keep every float32 on its own side of 0.5
            rows = np.c_[np.arange(len(output)), output]
            np.savetxt(scratch, rows, "%d,%.8f", header="idx,speech_prob", comments="")
        else:
            epochs = output.reshape(-1, *output.shape[-2:])
            axes = range(len(epochs)), np.arange(output.shape[-1]) / decoder.sfreq
            index = pd.MultiIndex.from_product(axes, names=["epoch", "time"])
            table = pd.DataFrame(np.hstack([*epochs]).T, index, names)
            (table if output.ndim == 3 else table.droplevel("epoch")).to_csv(scratch)
