import mne
import nibabel
import pandas as pd

from neurolingua.benji import fit
from neurolingua.neurodata import read_vectors
from tests.benji import people

TINY = {"width": 8, "hidden": [16], "n_components": 8, "generator_epochs": 0, "max_epochs": 1}
PREPROCESSING = {"sfreq": 40, "lag": 4, "notch": None, "highpass": None, "lowpass": None}


def test_objects_and_a_mapping_of_vectors_make_a_run(benji, source, vectors, tmp_path):
    frame = pd.read_csv(source, dtype=str).query("subject == '01'")
    readers = {
        "fif": lambda path: mne.io.read_raw(path, verbose="error"),
        "nii": nibabel.load,
        "tsv": pd.read_table,
    }
    for column in "recording", "events", "mask":
        names = frame[column].dropna()
        frame[column] = names.map(lambda name: readers[name[-3:]](source.with_name(name)))
    read = read_vectors(vectors)
    mapping = dict(zip(read.words, read.matrix, strict=True))
    result = fit(frame, vectors=mapping, preprocessing=PREPROCESSING, **TINY)
    assert {"test/top1/eeg", "test/top1/fmri"} <= result.metrics.keys()
    result.save(run := tmp_path / "run")
    methods = (run / "methods.txt").read_text()
    assert "EEG from -0.1 to 0.8 s" in methods
    assert "4 s of fMRI from 4 s after" in methods
    assert "(an EEGNet and an MLP, with a layer per subject)" in methods
    assert "Linear models" in methods
    assert "generate" not in methods
    benji("test", run, "--data.source", source, "--data.subjects", "01")

    files = [source.with_name(f"p0r{number}_raw.fif") for number in range(2)]
    benji("decode", run, *files, "--out", tmp_path / "ranked")
    written = pd.read_csv(tmp_path / "ranked/p0r1_raw.csv")
    assert [*written["word"]] == [*result.decoder(files[1])["word"]]


def test_one_epochs_object_is_a_source():
    words = people.WORDS[:30]
    trials = people.voxels("a", words, gain=2).reshape(30, 6, 8).repeat(5, axis=2)
    info, metadata = mne.create_info(6, 40, "eeg"), pd.DataFrame({"word": words})
    epochs = mne.EpochsArray(trials, info, tmin=-0.1, metadata=metadata, verbose="error")
    model = people.TINY | {"generator_epochs": 0}
    result = fit(epochs, vectors=people.VECTORS, model=model, max_epochs=1, limit_train_batches=1)
    assert {*result.scores["subject"]} == {"01"}
