"""What the DataModules refuse, leave out and report, given what a run has met."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from neurolingua.brain2text import Brain2TextDataModule
from neurolingua.common.storage.checkpoints import read_checkpoint
from neurolingua.common.storage.known_stimuli import KnownStimuli
from neurolingua.neurodata import ArraySignal, InputError, make_events, open_recording
from neurolingua.shine import ShineDataModule
from tests.benji import people
from tests.helpers import envelope, simulated_rows, write_manifest

STORED = Path(__file__).parents[1] / "shine/format2/run"


def set_up(folder, rows, **options):
    data = ShineDataModule(write_manifest(folder, rows), **options)
    data.setup()
    return data


def remembered(folder, data):
    KnownStimuli.save(folder / "stimuli.npz", data.split)
    return KnownStimuli.load(folder / "stimuli.npz")


def disguised(rows):
    """The same signal in microvolts, with stories that no run has heard."""
    return [
        row | {"recording": 1e6 * row["recording"] + 9, "stimulus": envelope(50 + number, 12)}
        for number, row in enumerate(rows)
    ]


def scored(folder, rows, known):
    data = ShineDataModule(write_manifest(folder, rows))
    data.setup_for_model(read_checkpoint(STORED, "shine"), known, is_own_data=False)
    return data.split


def places(segments):
    return sorted((Path(s.recording.name).name, s.start, s.stop) for s in segments)


def test_copied_signal_is_refused_in_every_package(tmp_path):
    rows = simulated_rows(["01"])
    with pytest.raises(InputError, match="very samples"):
        set_up(tmp_path, rows + disguised(rows), folds=4, fold=0)

    runs = [people.run("a", part, split=part) for part in ("train", "val")]
    copy = replace(people.with_signal(runs[0], lambda x: 1e6 * x), name="copy", split="test")
    with pytest.raises(InputError, match="very samples"):
        people.set_up([*runs, copy], people.write_vectors(tmp_path / "vectors.txt"))

    signal = np.random.default_rng(0).standard_normal((4, 6000))
    texts = [f"{a} {b}" for a in people.WORDS[:6] for b in people.WORDS[:4]]
    typists = [
        open_recording(
            gain * signal,
            100,
            subject=str(gain),
            events=make_events((1 + 4 * k, 3, text, "sentence") for k, text in enumerate(own)),
        )
        for gain, own in ((1, texts[:12]), (1000, texts[12:]))
    ]
    with pytest.raises(InputError, match="very samples"):
        Brain2TextDataModule.from_recordings(typists).setup()


@pytest.mark.parametrize("split", ["stimulus", "span"])
def test_of_the_same_signal_with_other_stories_only_what_was_held_out_is_scored(split, tmp_path):
    data = set_up(tmp_path / "own", rows := simulated_rows(), split=split)
    tested = scored(tmp_path / "other", disguised(rows), remembered(tmp_path, data))
    assert len(tested.test) == len(data.split.test)
    for (name, start, stop), held_out in zip(
        places(tested.test), places(data.split.test), strict=True
    ):
        assert (name, stop) == held_out[::2]
        assert start <= held_out[1]
        assert all(s.stop <= start for s in data.learnt if s.recording.name.endswith(name))
    assert any("signal that the run has met" in sentence for sentence in tested.left_out)


def test_a_test_or_a_fine_tuning_with_no_new_signal_to_score_is_refused(tmp_path):
    rows = simulated_rows(["01"], n_stories=5)
    marks = ["train", "train", "train", "val", "test"]
    data = set_up(tmp_path / "own", [r | {"split": m} for r, m in zip(rows, marks, strict=True)])
    known = remembered(tmp_path, data)
    with pytest.raises(InputError, match="nothing is left to score"):
        scored(tmp_path / "other", disguised(rows[:4]), known)
    tuning = ShineDataModule(write_manifest(tmp_path / "new", disguised(rows[:4])))
    tuning.preprocessing = type(tuning.preprocessing)(
        **read_checkpoint(STORED, "shine")["schema"]["preprocessing"]
    )
    with pytest.raises(InputError, match="nothing is left to score"):
        tuning.setup_for_tuning(read_checkpoint(STORED, "shine"), known)


def test_an_old_run_knows_its_signal_while_its_data_is_there(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    known = KnownStimuli.load(shutil.copytree(STORED, tmp_path / "run") / "stimuli.npz")
    rows = simulated_rows()
    assert len(scored(tmp_path / "other", disguised(rows), known).test) == 8
    assert "may go unnoticed" in caplog.text
    write_manifest(tmp_path, rows)
    assert len(scored(tmp_path / "other", disguised(rows), known).test) == 2


def test_epochs_that_overlap_a_held_out_one_are_left_out(tmp_path):
    signal = np.random.default_rng(0).standard_normal((8, 60 * 120 + 256))
    starts, words = 120 * np.arange(60), people.stream().permutation(people.WORDS).tolist()
    recording = replace(
        people.run("a", 0, channels=list("abcdefgh")),
        signal=ArraySignal(np.hstack([signal[:, start : start + 256] for start in starts])),
        sfreq=256,
        epoch_length=256,
        events=make_events((k + 0.125, 0, word, "word") for k, word in enumerate(words)),
    )
    options = {"preprocessing": replace(people.PLAIN, sfreq=256), "split": "word"}
    data = people.set_up([recording], people.write_vectors(tmp_path / "vectors.txt"), **options)
    train, test = ([trial.number for trial in data.trials[part]] for part in ("train", "test"))
    assert np.abs(np.subtract.outer(train, test)).min() > 1


def test_the_datas_own_folds_are_followed(tmp_path):
    folds = ["2", "10", "2", "1", "10", "1"]
    rows = [r | {"fold": f} for r, f in zip(simulated_rows(["01"], 6), folds, strict=True)]
    assert ShineDataModule(write_manifest(tmp_path, rows)).count_marked_folds() == 3
    for index, name in enumerate(["1", "2", "10"]):
        split = set_up(tmp_path, rows, folds=3, fold=index).split
        assert [segment.recording.fold for segment in split.test] == [name, name]
        assert name not in {segment.recording.fold for segment in split.train + split.val}
    assert set_up(tmp_path, rows).split.held_out == "the recordings of fold 10"
    with pytest.raises(InputError, match="fold column has 3"):
        set_up(tmp_path, rows, folds=4, fold=0)


def test_the_split_says_what_was_left_out(tmp_path):
    rows = simulated_rows(["01"], 5)
    del rows[0]["stimulus"]
    (sentence,) = set_up(tmp_path, rows).split.left_out
    assert sentence.startswith("1 of 5 recordings (20%) have no stimulus")

    some = {word: people.VECTORS[word] for word in people.WORDS[:6]}
    data = people.set_up(people.runs("a"), people.write_vectors(tmp_path / "vectors.txt", some))
    assert data.split.left_out[0].startswith("32 of 128 trials (25%) have no word vector")
