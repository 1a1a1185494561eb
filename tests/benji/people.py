"""Small data with a planted response that is linear in the word's vector."""

import zlib
from dataclasses import dataclass, replace

import nibabel
import numpy as np
import pandas as pd

from neurolingua.benji import BenjiDataModule, BenjiModule, Decoder
from neurolingua.benji.evaluation.baseline import fit_ridges
from neurolingua.benji.evaluation.ranks import evaluate
from neurolingua.benji.evaluation.scoring import assess
from neurolingua.benji.training.building import new_model
from neurolingua.benji.training.calibration import calibrate
from neurolingua.neurodata import Preprocessing, make_events, open_recording

SFREQ = 40.0
WORDS = [f"{a}{b}" for a in "bdfgklmnpr" for b in ("at", "en", "ig", "op", "ug", "ax")]
VECTORS = dict(zip(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 6)), strict=True))
CHANNELS = ["Fp1", "Cz", "MEG 0111", "Oz", "Pz", "Fz"]
PLAIN = Preprocessing(sfreq=SFREQ)  # no filter, which would let rounding errors through
TINY = {"width": 8, "hidden": (16,), "n_components": 8}


def stream(*purpose):
    return np.random.default_rng(zlib.crc32(repr(purpose).encode()))


def write_vectors(path, vectors=VECTORS):
    path.write_text("".join(f"{w} {' '.join(map(str, v))}\n" for w, v in vectors.items()), "utf-8")
    return path


def run(subject, number, words=None, gain=1.0, pace=1.0, channels=CHANNELS, **fields):
    """EEG of one run; by default, eight words four times each. The response peaks at 0.4 s."""
    rng = stream(subject, number, len(channels))
    words = rng.permutation(WORDS[:8] * 4).tolist() if words is None else words
    onsets = 1 + np.r_[0, np.broadcast_to(pace, len(words)).cumsum()[:-1]]
    signal = rng.normal(size=(len(channels), round((onsets[-1] + 2) * SFREQ)))
    mixing = stream("all").normal(size=(len(channels), 6))
    mixing += 0.3 * stream(subject).normal(size=mixing.shape)
    for onset, word in zip(onsets, words, strict=True):
        start, pattern = round((onset + 0.25) * SFREQ), mixing @ VECTORS.get(word, np.zeros(6))
        signal[:, start : start + 13] += 0.8 * gain * np.outer(pattern, np.hanning(13))
    events = make_events((t, 0.3, word, "word") for t, word in zip(onsets, words, strict=True))
    about = {"name": f"{subject}-{number}", "subject": subject, "events": events, "modality": "eeg"}
    return open_recording(signal, SFREQ, channels, **about | fields)


def runs(subjects=("01", "10"), n_runs=4, **options):
    return [run(subject, number, **options) for subject in subjects for number in range(n_runs)]


def voxels(subject, words, gain=1.0, n_voxels=48, seed=0):
    """Responses ``(n_words, n_voxels)``. Only the first half of the voxels is tuned."""
    tuning = stream(subject, "tuning").normal(size=(6, n_voxels))
    tuning[:, n_voxels // 2 :] = 0
    noise = stream(subject, seed).normal(size=(len(words), n_voxels))
    return 0.6 * gain * np.array([VECTORS[word] for word in words]) @ tuning + noise


def write_table(path, words, responses):
    table = pd.DataFrame(responses, pd.Index(words, name="word")).add_prefix("v")
    table.to_csv(path)
    return path


def table(folder, subject, words=WORDS, responses=None, **fields):
    responses = voxels(subject, words) if responses is None else responses
    path = write_table(folder / f"{subject}{fields.get('split', '')}.csv", words, responses)
    return open_recording(path, subject=subject, **fields)


def scan(subject, number, gain=1.0):
    """A run of volumes ``(4, 4, 3, n)`` 2 s apart, and events 6 s apart that act 4 to 8 s later."""
    words = stream(subject, number, "scan").permutation(WORDS[:8] * 2).tolist()
    series = 100 + 0.3 * stream(subject, number).normal(size=(3 * len(words) + 6, 48))
    for delay in (2, 3):
        series[delay::3][: len(words)] += voxels(subject, words, gain, seed=number)
    events = make_events((6.0 * index, 0.5, word, "word") for index, word in enumerate(words))
    return series.T.reshape(4, 4, 3, -1), events


def write_image(path, values):
    image = nibabel.Nifti1Image(values.astype(np.float32), np.diag([3.0, 3.0, 3.0, 1.0]))
    if values.ndim == 4:
        image.header.set_zooms((3, 3, 3, 2))
    nibabel.save(image, path)
    return path


def with_signal(recording, change):
    return replace(recording, signal=type(recording.signal)(change(recording.signal.read())))


def set_up(recordings, vectors, **options):
    data = BenjiDataModule.from_recordings(
        recordings, **{"vectors": vectors, "preprocessing": PLAIN} | options
    )
    data.setup()
    return data


@dataclass
class Fitted:
    """All of a fit but the networks' training, which takes most of its time."""

    data: BenjiDataModule

    def __post_init__(self):
        self.model = new_model(self.data, BenjiModule(**TINY).hparams, None)
        self.model.network.eval()
        calibrate(self.model, self.data.trials, True, self.data.cache)
        self.decoder = Decoder(self.model)

    def predictions(self):
        model, parts, embedded = self.model, self.data.trials, {}
        for trial in parts["test"]:
            experts = model.ensemble(trial.key).experts.items()
            embedded[trial] = {name: e.embed_trials(trial.read()[None])[0] for name, e in experts}
        ridges = fit_ridges(model, parts["train"], parts["val"])
        return evaluate(model, ridges, embedded, self.data)

    def scores(self):
        return assess({0: self.predictions()}).metrics()
