"""What is done with a BENJI run on simulated 306-channel MEG: ridges, test, decode, generate."""

import json
import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np
from sklearn.linear_model import Ridge

from experiments.benchmarks.timing import Command, race
from experiments.benji import plain
from neurolingua.benji import BenjiDataModule, Decoder, load
from neurolingua.benji.data.subject_transform import with_generic
from neurolingua.benji.data.trials import transformed
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.evaluation.baseline import PENALTIES, fit_ridges
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.neurodata import Words

READERS = {"modalities": "meg", "n_subjects": 2, "n_runs": 3, "n_repeats": 1}
SFREQ, PACE = 500.0, 1.2  # Hz of a new recording, and seconds from word to word


def ridge(model: Model, data: BenjiDataModule) -> None:
    """Fit both directions for six penalties, per subject and pooled, and then once more."""
    train, val = data.trials["train"], data.trials["val"]

    def peer() -> None:  # it is spared validating
        for trials, penalties in ((train, PENALTIES), (train + val, PENALTIES[:1])):
            for key, own in with_generic(trials).items():
                x = transformed(model.transforms[key].plain_features, own)
                y = model.vectors([trial.word for trial in own])
                for penalty in penalties:
                    Ridge(penalty * x.shape[1]).fit(x, y)
                    Ridge(penalty).fit(y, x)

    work = f"BENJI's tuned ridges, {len(train + val)} trials x 306 channels"
    race(work, "scikit-learn", peer, lambda: fit_ridges(model, train, val), rounds=1)


def decode(decoder: Decoder, run: Path, n_trials: int, rounds: int) -> None:
    """Decode a continuous recording of noise."""
    layout, rng = decoder.model.transforms["meg", "01"].layout, np.random.default_rng(0)
    info = mne.create_info(list(layout.channels), SFREQ, layout.channel_types)
    noise = 1e-13 * rng.standard_normal((layout.n_chans, round((n_trials + 2) * PACE * SFREQ)))
    raw = mne.io.RawArray(noise, info, verbose="error")
    raw.set_annotations(mne.Annotations(PACE * np.arange(1, 1 + n_trials), 0.3, "word"))
    raw.save(file := run.with_name("new_raw.fif"), overwrite=True, verbose="error")
    del raw, noise

    work, name = f"{n_trials} words in 306-channel MEG", "MNE, then the same model"
    peer, ours = partial(plain.decode, decoder, file, "01"), partial(decoder, file, subject="01")
    race(f"BENJI's decoder, {work}", name, peer, ours, rounds)
    out = run.with_name("ranked.csv")
    script = Command("python", plain.__file__, run, file, "01", out)
    command = Command("benji", "decode", run, file, "--subject=01", "--out", out, "--overwrite")
    race(f"`benji decode`, {work}", name, script, command, rounds=0)


def generate(decoder: Decoder, run: Path) -> None:
    """A command generates one word, so it is all start-up."""
    words = decoder.model.words["meg"]

    def ours(n_words: int) -> None:
        for word in words[:n_words]:
            decoder.generate(word, "01")

    for n_words in (4, 40):
        race(f"BENJI's generator, {n_words} evoked responses", "", None, partial(ours, n_words), 1)
    out = "--out", run.with_name("word-ave.fif"), "--overwrite"
    imports = Command("python", "-c", "import torch, pandas; from mne import EvokedArray")
    command = Command("benji", "generate", run, words[0], "--subject=01", *out)
    race("`benji generate`", "Importing torch, pandas and MNE", imports, command, rounds=0)


def run() -> None:
    """Train for two steps, which is enough to time, and use the run."""
    with TemporaryDirectory() as scratch:
        os.environ["NEUROLINGUA_CACHE"] = scratch
        folder = RunFolder(Path(scratch, "run"))
        source = "--data.reader=simulated", f"--data.simulation={json.dumps(READERS)}"
        short = "--trainer.max_steps=2", "--model.generator_epochs=1"
        Command("benji", "fit", *source, *short, "--out", folder.path)()
        decoder = load(folder.path)
        for key in decoder.model.transforms:  # all experts, the slowest case
            decoder.model.decoding_weights[key] = dict.fromkeys(
                decoder.model.ensemble(key).experts, 1.0
            )
        data = BenjiDataModule(reader="simulated", simulation=Words(**READERS))
        data.setup()
        ridge(decoder.model, data)
        imports, test = (
            Command("python", "-c", "import lightning"),
            Command("benji", "test", folder.path),
        )
        race("`benji test`", "Importing Lightning", imports, test, rounds=0)
        decode(decoder, folder.path, n_trials=50, rounds=1)
        decode(decoder, folder.path, n_trials=500, rounds=0)
        generate(decoder, folder.path)
