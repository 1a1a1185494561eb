import mne
import numpy as np
import pytest
import torch

from neurolingua.benji.cli import main
from tests.benji import people
from tests.helpers import call, command, write_manifest

TINY = [
    *("--model.width", "8", "--model.hidden", "[16]", "--model.n_components", "8"),
    *("--model.lr", "0.02", "--model.generator_lr", "0.02", "--model.generator_epochs", "1"),
    *("--data.batch_size", "24", "--trainer.max_epochs", "2", "--trainer.precision", "32-true"),
    *("--data.preprocessing.sfreq", "40", "--data.preprocessing.lag", "4"),
    *(f"--data.preprocessing.{name}=null" for name in ("notch", "highpass", "lowpass")),
]
SUBJECTS = "01", "<b>$x_$"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def benji(capfd):
    return command(main, capfd)


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    return people.write_vectors(tmp_path_factory.mktemp("vectors") / "vectors.txt")


def as_raw(recording, kind="eeg"):
    info = mne.create_info(list(recording.channels), recording.sfreq, kind)
    raw = mne.io.RawArray(1e-6 * recording.signal.read(), info, verbose="error")
    events = recording.events
    return raw.set_annotations(mne.Annotations(events["onset"], events["duration"], events["text"]))


def write_source(folder, subjects):
    """Write four runs each of EEG and of fMRI, whose mask is an atlas of two regions."""
    folder.mkdir(exist_ok=True)
    people.write_image(folder / "atlas.nii", np.repeat([1, 2, 0], [24, 20, 4]).reshape(4, 4, 3))
    rows = []
    for person, subject in enumerate(subjects):
        for number in range(4):
            name = f"p{person}r{number}"
            as_raw(people.run(subject, number)).save(folder / f"{name}_raw.fif", verbose="error")
            volumes, events = people.scan(subject, number)
            people.write_image(folder / f"{name}_bold.nii", volumes)
            events.to_csv(folder / f"{name}_events.tsv", sep="\t", index=False)
            scan = {"recording": f"{name}_bold.nii", "events": f"{name}_events.tsv"}
            rows += [{"recording": f"{name}_raw.fif"}, scan | {"mask": "atlas.nii"}]
            rows[-2:] = [row | {"subject": subject} for row in rows[-2:]]
    return write_manifest(folder, rows)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("data"), SUBJECTS)


@pytest.fixture(scope="session")
def run(source, vectors, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    data = "--data.source", source, "--data.vectors", vectors, "--data.unseen_words", 0.25
    assert call(main, "fit", *data, "--out", out, *TINY) == 0
    return out
