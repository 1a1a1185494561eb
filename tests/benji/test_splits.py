import itertools
import logging
from dataclasses import replace

import mne
import numpy as np
import pandas as pd
import pytest

from neurolingua.benji import BenjiDataModule
from neurolingua.benji.data.layouts import Layout
from neurolingua.benji.data.trials import cut_trials
from neurolingua.common.training.loaders import BatchNumbers
from neurolingua.neurodata import InputError, Preprocessing, make_events, open_recording
from tests.benji import people
from tests.benji.conftest import as_raw
from tests.benji.people import WORDS, run, runs, set_up
from tests.helpers import write_manifest


def of(data, part, what):
    return {what(trial) for trial in data.trials[part]}


def are_apart(data, what):
    parts = [of(data, part, what) for part in data.trials]
    return all(parts) and not any(a & b for a, b in itertools.combinations(parts, 2))


def story(number, n_words=30):
    return people.stream("story", number).choice(WORDS[:16], n_words).tolist()


def test_every_subject_gives_runs_to_every_part(vectors):
    data = set_up(runs("abc"), vectors)
    assert are_apart(data, lambda trial: trial.recording.name)
    assert all(of(data, part, lambda trial: trial.subject) == {*"abc"} for part in data.trials)


def test_a_story_is_known_by_its_words_whoever_heard_it_under_whatever_name(vectors):
    heard = {(s, n): (n + ord(s)) % 5 for s in "abc" for n in range(5)}
    recordings = [run(s, n, story("opening")[n:] + story(k, 70)) for (s, n), k in heard.items()]
    data = set_up(recordings, vectors)
    assert are_apart(data, lambda t: heard[t.subject, int(t.recording.name[-1])])

    marked = [replace(r, split=("train", "val", "test")[int(r.name[-1]) % 3]) for r in recordings]
    with pytest.raises(InputError, match="share a stimulus"):
        set_up(marked, vectors)
    assert set_up(marked, vectors, allow_shared_stimuli=True).split.shared_stimulus
    with pytest.raises(InputError, match="share a stimulus"):
        set_up(recordings, vectors, split="subject")


def test_sentences_in_one_recording_are_held_out_whatever_their_order(vectors):
    def reader(subject):
        order = people.stream(subject).permutation(10)
        recording = run(subject, 0, [word for k in order for word in story(k, 6)])
        sentences = make_events((1 + 6 * i, 6, f"S{k}", "sentence") for i, k in enumerate(order))
        events = pd.concat([sentences, recording.events]).sort_values("onset", kind="stable")
        return replace(recording, events=events), order

    readers = {subject: reader(subject) for subject in "ab"}
    data = set_up([recording for recording, _ in readers.values()], vectors)
    assert are_apart(data, lambda trial: readers[trial.subject][1][trial.number // 6])


def test_words_that_never_repeat_are_held_out_by_their_line_in_the_vector_file(tmp_path):
    lines = WORDS[::-1]
    vectors = people.write_vectors(tmp_path / "v.txt", {w: people.VECTORS[w] for w in lines})
    tables = [people.table(tmp_path, subject) for subject in "ab"]
    for fold in (0, 4):
        data = set_up(
            tables, vectors, folds=5, fold=fold, preprocessing=Preprocessing(sfreq=9, lag=5)
        )
        assert of(data, "test", lambda trial: trial.word) == {*lines[fold::5]}
        assert are_apart(data, lambda trial: trial.word)
        assert sum(map(len, data.trials.values())) == 120


def test_words_that_share_a_sentence_frame_stay_together(vectors):
    recordings = [run(subject, 0, WORDS) for subject in "ab"]
    frames = [f"frame {index // 2}" for index in range(len(WORDS))]
    data = set_up([replace(r, events=r.events.assign(group=frames)) for r in recordings], vectors)
    assert are_apart(data, lambda trial: frames[trial.number])
    with pytest.raises(InputError, match="too few to hold out"):
        set_up(
            [replace(r, events=r.events.assign(group="story")) for r in recordings],
            vectors,
            split="word",
        )


def test_close_words_are_two_trials_but_no_window_reaches_into_another_part(vectors):
    data = set_up([run("a", 0, people.stream(0).permutation(WORDS).tolist(), pace=0.5)], vectors)
    samples = {
        p: {s for t in own for s in range(t.start, t.stop)} for p, own in data.trials.items()
    }
    assert not any(a & b for a, b in itertools.combinations(samples.values(), 2))
    assert any(b.start < a.stop for a, b in itertools.pairwise(data.trials["train"]))


def test_one_fmri_run_is_cut_into_blocks_a_haemodynamic_response_apart(vectors):
    events = make_events((0.4 * i, 0.3, word, "word") for i, word in enumerate(story(0, 900)))
    signal = people.stream(0).normal(size=(20, 190))
    data = set_up(
        [open_recording(signal, 0.5, modality="fmri", subject="a", events=events)], vectors
    )
    train, val, test = (of(data, part, lambda trial: trial.start) for part in data.trials)
    assert 2 * (min(test) - max(train | val)) >= 16
    assert max(train) + 2 <= min(val)


def test_marks_are_followed_and_validation_words_come_from_training(vectors, tmp_path):
    words = {"train": WORDS[:45], "test": WORDS[45:]}
    tables = [
        people.table(tmp_path, s, own, people.voxels(s, own, seed=part), split=part)
        for s in "ab"
        for part, own in words.items()
    ]
    data = set_up(tables, vectors)
    assert of(data, "test", lambda trial: trial.word) == {*words["test"]}
    assert are_apart(data, lambda trial: trial.word)


def test_the_vocabulary_is_counted_in_training_alone(vectors):
    common = {"train": WORDS[:3], "val": WORDS[:3], "test": WORDS[3:6] * 3}
    recordings = [run("a", p, own * 5 + WORDS[:6], split=p) for p, own in common.items()]
    data = set_up(recordings, vectors, max_words=3)
    assert of(data, "test", lambda trial: trial.word) == {*WORDS[:3]}


def test_a_copy_of_a_training_run_is_refused_as_a_test(vectors):
    train, val = (run("a", part, split=part) for part in ("train", "val"))
    with pytest.raises(InputError, match="very samples"):
        set_up([train, val, replace(train, name="copy", split="test")], vectors)


def test_a_trigger_named_like_an_electrode_is_refused(vectors):
    def wired(recording):
        def add(signal):
            signal[1] = 0
            for onset, word in zip(
                recording.events["onset"], recording.events["text"], strict=True
            ):
                signal[1, round(onset * people.SFREQ) :][:4] = 1 + WORDS.index(word)
            return signal

        return people.with_signal(recording, add)

    with pytest.raises(InputError, match=r"trigger lines.*: Cz"):
        set_up(map(wired, runs("a")), vectors)
    names = ["Fp1", "TRIG", "A", "B", "C", "D"]
    assert (
        "TRIG" not in set_up(runs("a", channels=names), vectors).trials["test"][0].layout.channels
    )


def test_fmri_subjects_cannot_be_held_out(vectors, tmp_path):
    tables = [people.table(tmp_path, subject) for subject in "ab"]
    with pytest.raises(InputError, match=r"(?s)do not correspond.*--from"):
        set_up(tables, vectors, test_subjects=["b"])


def test_words_without_a_vector_are_reported_and_gaps_are_words(tmp_path, caplog):
    known = dict(
        zip(["null", "nan", "NA", '"', "it's", "dog"], people.VECTORS.values(), strict=False)
    )
    vectors = people.write_vectors(tmp_path / "v.txt", known)
    texts = ["null", "nan", "NA", '"', "It\u2019s", "Dog,", "don't"] * 3
    with caplog.at_level(logging.WARNING):
        data = set_up(runs("a", words=texts), vectors)
    assert data.words == {*known}
    assert """12 of 84 trials (14%) have no word vector: "don't".""" in caplog.text
    with pytest.raises(InputError, match=r"--data\.vectors"):
        set_up(runs("a"), vectors)


def test_an_edited_label_or_vector_is_not_taken_from_the_cache(tmp_path):
    def first_trial(words, scale):
        people.write_vectors(tmp_path / "v.txt", {w: scale * v for w, v in people.VECTORS.items()})
        people.write_table(tmp_path / "a.csv", words, people.voxels("a", WORDS))
        data = BenjiDataModule(manifest, vectors=tmp_path / "v.txt")
        data.setup()
        (word,) = (t.word for part in data.trials.values() for t in part if t.number == 0)
        return word, data.lexicon.vectors.lookup(["bat"])[0, 0] / people.VECTORS["bat"][0]

    manifest = write_manifest(tmp_path, [{"recording": "a.csv", "subject": "a"}])
    assert first_trial(WORDS, 1) == ("bat", pytest.approx(1))
    assert first_trial(["rax", *WORDS[1:]], 2) == ("rax", pytest.approx(2))


def test_two_processes_test_each_trial_once(vectors):
    data = set_up(runs("a"), vectors, batch_size=7)
    batches = data.test_dataloader().dataset
    shares = [list(BatchNumbers(batches.n_batches, rank, 2, 0)) for rank in range(2)]
    assert batches.n_batches == 5 < len(shares[0] + shares[1])
    tested = [at for key in shares[0] + shares[1] for g in batches[key] for at in g.positions]
    assert sorted(tested) == list(range(32))


def test_a_window_counts_from_the_first_stored_sample():
    signal = np.zeros((2, 400))
    signal[:, 200] = 1
    raw = mne.io.RawArray(signal, mne.create_info(2, 100, "eeg"), first_samp=500, verbose="error")
    recording = open_recording(raw.set_annotations(mne.Annotations([2.0], [0], ["dog"])))
    layout = Layout.of("eeg", [recording], -0.1, 0.5)
    (trial,) = cut_trials(recording, layout)
    assert layout.times[trial.read()[0].argmax()] == pytest.approx(0)


def test_windows_have_one_length_and_avoid_bad_spans_and_edges():
    events = make_events((t, t / 9, "dog", "word") for t in (0.05, 1, 3, 5, 9.9))
    recording = open_recording(np.ones((2, 400)), 40, events=events, bad_spans=((3.2, 3.3),))
    trials = cut_trials(recording, Layout.of("eeg", [recording], -0.1, 0.8))
    assert [(trial.number, trial.n_times) for trial in trials] == [(1, 36), (3, 36)]


def test_data_sets_keep_their_own_people_and_caps(vectors, tmp_path):
    for name in ("abc", "wxyz"):
        (tmp_path / name).mkdir()
        for number, recording in enumerate(runs(["01"], channels=[*name])):
            as_raw(recording).save(tmp_path / name / f"{number}_raw.fif", verbose="error")
        write_manifest(
            tmp_path / name, [{"recording": f"{n}_raw.fif", "subject": "01"} for n in range(4)]
        )
    with pytest.raises(InputError, match="by name"):
        BenjiDataModule(tmp_path, datasets={"abc": "stranger.py"})
    datasets = dict.fromkeys(("abc", "wxyz"), "manifest")
    data = BenjiDataModule(tmp_path, datasets=datasets, vectors=vectors, preprocessing=people.PLAIN)
    data.setup()
    assert of(data, "test", lambda trial: trial.key) == {("eeg", "abc/01"), ("eeg-2", "wxyz/01")}


def test_epochs_cut_at_another_rate_still_give_their_window():
    layout = Layout.of("eeg", [open_recording(np.ones((2, 999)), 256)], -0.1, 0.8)
    epochs = mne.EpochsArray(np.ones((3, 2, 58)), mne.create_info(2, 64, "eeg"), tmin=-6 / 64)
    resampled = Preprocessing(sfreq=256).prepare_signal(open_recording(epochs))
    assert [trial.start for trial in cut_trials(resampled, layout)] == [0, 232, 464]


def test_real_epochs_shorten_the_window_to_what_they_have(real_data):
    epochs = open_recording(real_data / "n400-priming" / "subject04-epo.fif")
    epochs = Preprocessing(lowpass=40, sfreq=256).prepare_signal(epochs)
    layout = Layout.of("eeg", [epochs], -5, 5)
    assert len(cut_trials(epochs, layout)) == 200
    assert epochs.epoch_length - 2 <= layout.n_times <= epochs.epoch_length


def test_a_span_that_holds_out_a_single_new_word_is_refused(vectors):
    sorted_words = np.repeat(WORDS[:8], 20).tolist()
    with pytest.raises(InputError, match="sorted by word"):
        set_up([run("a", 0, sorted_words)], vectors)


@pytest.mark.parametrize("folds", [None, 5])
def test_fmri_words_that_would_all_adjoin_are_held_out_by_time(folds):
    rng = np.random.default_rng(0)
    vectors = {f"w{n}": rng.normal(size=6) for n in range(180)}
    events = make_events((10.0 * n, 0.3, word, "word") for n, word in enumerate(vectors))
    scan = open_recording(
        rng.normal(size=(8, 910)), 0.5, events=events, modality="fmri", subject="a"
    )
    tested = []
    for fold in range(folds) if folds else [None]:
        data = set_up([scan], vectors, folds=folds, fold=fold)
        numbers = sorted(of(data, "test", lambda trial: trial.number))
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        assert len(data.trials["train"]) > 100
        tested += numbers
    assert not folds or tested == list(range(180))
