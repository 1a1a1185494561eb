import subprocess
import sys
from dataclasses import replace

import mne_bids
import numpy as np
import pytest
import soundfile
from bids_validator import BIDSValidator
from sklearn.linear_model import Ridge, RidgeClassifier

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import PRESETS
from neurolingua.neurodata.readers import bids
from neurolingua.neurodata.simulators import Listening, Typing, Words
from neurolingua.neurodata.simulators.dataset import new_dataset
from neurolingua.neurodata.vectors import read_vectors

SMALL = {
    "listening": Listening(n_subjects=1, n_stories=4, snr=0.02),
    "words": Words(n_subjects=1, n_words=16, n_runs=4, sfreq=50, sensors="grad", snr=0.3),
    "typing": Typing(n_subjects=1, n_sentences=30, sfreq=50),
}


def read(root):
    return [listing.read() for listing in bids.find(root)]


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    for task, settings in SMALL.items():
        settings.write(folder / task)
        replace(settings, snr=0).write(folder / f"{task}-silent")
    return folder


def scaled(recording):
    data = recording.signal.read().astype(float)
    return (data - data.mean(1, keepdims=True)) / data.std(1, keepdims=True).clip(1e-30)


def responses(recording, kind, start, stop):
    data, events = scaled(recording), recording.events.query("kind == @kind")
    edges = np.rint((events["onset"].to_numpy()[:, None] + [start, stop]) * recording.sfreq)
    return np.array([data[:, a:b].mean(1) for a, b in edges.astype(int)]), list(events["text"])


@pytest.mark.parametrize("task", SMALL)
def test_roots_are_valid_and_say_that_they_are_simulated(roots, task):
    root, validator = roots / task, BIDSValidator()
    names = [f"/{path.relative_to(root)}" for path in root.rglob("*") if path.is_file()]
    assert [name for name in names if not validator.is_bids(name)] == []
    assert (root / "README").read_text().startswith("Simulated")
    for recording in read(root):
        assert recording.simulated
        assert not recording.notes
        if recording.modality != "fmri":
            path = mne_bids.get_bids_path_from_fname(recording.origin)
            raw = mne_bids.read_raw_bids(path, verbose="error")
            assert len(raw.annotations) == len(recording.events) + len(recording.sounds)
            assert np.isfinite(recording.positions).all()
            size = {"eeg": 1e-5, "grad": 5e-12, "mag": 2e-13}[recording.channel_types[0]]
            assert size / 10 < raw.get_data(0).std() < size * 10


@pytest.mark.parametrize("task", SMALL)
def test_the_seed_decides_the_data(roots, tmp_path, task):
    SMALL[task].write(tmp_path / "same")
    replace(SMALL[task], seed=1).write(tmp_path / "other")
    first = read(roots / task)
    for a, b, c in zip(first, read(tmp_path / "same"), read(tmp_path / "other"), strict=True):
        assert np.array_equal(a.signal.read(), b.signal.read())
        assert a.events.equals(b.events)
        assert not np.array_equal(a.signal.read(0, 9), c.signal.read(0, 9))


@pytest.mark.parametrize(("name", "low", "high"), [("", 0.4, 1), ("-silent", -0.12, 0.12)])
def test_ridge_finds_the_envelope(roots, name, low, high):
    trials = PRESETS["shine"].prepare(*read(roots / f"listening{name}"))
    x = [np.vstack([np.roll(scaled(t), -lag, 1) for lag in range(16)]).T for t in trials]
    y = [trial.stimulus.read()[0] for trial in trials]
    model = Ridge(1000).fit(np.vstack(x[1:]), np.hstack(y[1:]))
    assert low < np.corrcoef(model.predict(x[0]), y[0])[0, 1] < high


def test_an_induced_response_is_in_the_signals_amplitude_and_not_in_the_signal(tmp_path):
    Listening(n_subjects=1, n_stories=1, sfreq=64, snr=100, induced=1).write(tmp_path / "data")
    (trial,) = PRESETS["shine"].prepare(*read(tmp_path / "data"))
    later, envelope = np.roll(scaled(trial), -6, 1), trial.stimulus.read()[0]  # by 0.1 s
    assert abs(np.corrcoef(envelope, later)[0, 1:]).max() < 0.1
    assert np.corrcoef(envelope, abs(later).mean(0))[0, 1] > 0.25


@pytest.mark.parametrize("modality", ["eeg", "meg", "fmri"])
@pytest.mark.parametrize(("name", "low", "high"), [("", 0.7, 1), ("-silent", 0.38, 0.62)])
def test_ridge_ranks_words_that_it_never_saw(roots, modality, name, low, high):
    root = roots / f"words{name}"
    vectors = read_vectors(root / "stimuli" / "vectors.txt")
    window = (4, 8) if modality == "fmri" else (0.3, 0.5)
    runs = [responses(r, "word", *window) for r in read(root) if r.modality == modality]
    x, words = np.vstack([x for x, _ in runs]), np.hstack([words for _, words in runs])
    y, wins = vectors.lookup(words), []
    for pair in np.reshape(vectors.words, (-1, 2)):
        is_new = np.isin(words, pair)
        predicted = Ridge(30).fit(x[~is_new], y[~is_new]).predict(x[is_new])
        score = predicted @ np.subtract(*vectors.lookup(pair))
        is_first = words[is_new] == pair[0]
        wins.append(np.mean(score[is_first, None] > score[~is_first]))
    assert low < np.mean(wins) <= high


@pytest.mark.parametrize(("name", "low", "high"), [("", 0.4, 1), ("-silent", 0, 0.22)])
def test_ridge_finds_the_keys(roots, name, low, high):
    train, test = (responses(r, "key", 0, 0.08) for r in read(roots / f"typing{name}"))
    assert low < RidgeClassifier(10).fit(*train).score(*test) < high


@pytest.mark.parametrize("slip_rate", [0, 0.3])
def test_keys_spell_the_users_sentences_but_for_slips(tmp_path, slip_rate):
    (tmp_path / "text").write_text("The café isn't\nopen now. No! We have 3 cats. So be it, then.")
    settings = Typing(1, 2, str(tmp_path / "text"), slip_rate=slip_rate, sensors="eeg")
    settings.write(tmp_path / "root")
    events = read(tmp_path / "root")[0].events
    prompts, keys = (events["text"][events["kind"] == kind] for kind in ("sentence", "key"))
    assert sorted(prompts) == ["so be it then", "the cafe isnt open now"]
    assert ("".join(keys) == "".join(prompts)) == (slip_rate == 0)
    with pytest.raises(InputError, match="has 2 distinct sentences"):
        replace(settings, n_sentences=3).write(tmp_path / "more")


def test_the_users_audio_and_vectors_are_used(tmp_path):
    (tmp_path / "audio").mkdir()
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, 44100)
    soundfile.write(tmp_path / "audio" / "a.flac", audio, 22050)
    Listening(1, audio=str(tmp_path / "audio")).write(tmp_path / "heard")
    (recording,) = read(tmp_path / "heard")
    (sound,) = recording.sounds
    assert recording.events.empty
    assert np.allclose(soundfile.read(sound.path)[0], audio, atol=1e-4)

    (tmp_path / "vectors").write_text("cat 1 0\nnull 0 2.5\ndog 3 3\n")
    (tmp_path / "words").write_text("null\ncat\n")
    files = {name: str(tmp_path / name) for name in ("words", "vectors")}
    Words(1, "fmri", n_runs=1, **files).write(tmp_path / "read")
    assert (tmp_path / "read/stimuli/vectors.txt").read_text() == "null 0 2.5\ncat 1 0\n"
    assert set(read(tmp_path / "read")[0].events["text"]) == {"null", "cat"}


@pytest.mark.parametrize(
    ("task", "name", "value"),
    [
        (Listening, "snr", float("nan")),
        (Listening, "montage", "nonesuch"),
        (Words, "modalities", "eeg,pet"),
        (Typing, "sensors", "ecog"),
        (Typing, "n_sentences", 0),
    ],
)
def test_a_wrong_setting_is_named_and_leaves_nothing(tmp_path, task, name, value):
    with pytest.raises(InputError, match=f"{name} must"):
        task(**{name: value}).write(tmp_path / "root")
    assert not list(tmp_path.iterdir())


def test_only_an_empty_folder_is_filled(tmp_path):
    simulator = Words(1, "fmri", n_words=2, n_runs=1)
    simulator.write(str(tmp_path))
    with pytest.raises(InputError, match="is not empty"):
        simulator.write(tmp_path)
    assert len(read(tmp_path)) == 1


def test_a_second_writer_leaves_the_first_ones_files_alone(tmp_path):
    with new_dataset(tmp_path / "root", "words", Words()) as dataset:
        dataset.stimulus("mine.txt").touch()
        with pytest.raises(InputError, match="Another process is writing"):
            Words().write(tmp_path / "root")
    assert [path.name for path in tmp_path.iterdir()] == ["root"]
    assert (tmp_path / "root/stimuli/mine.txt").exists()


def test_importing_does_without_mne():
    code = (
        "import sys, neurolingua.neurodata.simulators, neurolingua.neurodata.readers.bids;"
        "assert 'mne' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
