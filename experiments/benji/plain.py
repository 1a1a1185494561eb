"""What a user would write in place of ``benji decode``: MNE, and then the same model.

Usage: python -m experiments.benji.plain RUN FILE SUBJECT OUT
"""

import sys
from pathlib import Path

import mne
import pandas as pd
import torch

from neurolingua.benji import Decoder, load
from neurolingua.benji.data.trials import Key


def decode(decoder: Decoder, file: Path | str, subject: str) -> pd.DataFrame:
    """Rank the words of training for each annotation of an MEG file."""
    model = decoder.model
    ensemble = model.ensemble(Key("meg", subject))
    settings, layout = model.preprocessing, ensemble.transform.layout
    with mne.use_log_level("error"):
        raw = mne.io.read_raw(file, preload=True).notch_filter(settings.notch)
        raw.filter(settings.highpass, settings.lowpass).resample(settings.sfreq)
        epochs = mne.Epochs(raw, tmin=layout.tmin, tmax=layout.times[-1])
        windows = epochs.get_data(picks=list(layout.channels)).astype("f4")
    words = model.words["meg"]
    candidates = ensemble.embed_words(model.vectors(words))
    logits = torch.from_numpy(ensemble.embed_trials(windows) @ candidates.T)
    table = pd.DataFrame(logits.softmax(dim=1).numpy(), columns=words).rename_axis("trial")
    table = table.melt(var_name="word", value_name="probability", ignore_index=False).reset_index()
    return table.sort_values(["trial", "probability"], ascending=[True, False])


if __name__ == "__main__":
    decode(load(sys.argv[1]), *sys.argv[2:4]).to_csv(sys.argv[4], index=False)
