import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neurolingua.brain2text import Alphabet, Brain2TextDataModule
from neurolingua.brain2text.data.batches import shuffled_buckets
from neurolingua.brain2text.data.corpus import read_corpus, without
from neurolingua.brain2text.data.examples import Example, splice
from neurolingua.brain2text.data.sentences import cut_sentences, draw_for
from neurolingua.brain2text.decoding.segments import read_segments, split_at_pauses
from neurolingua.neurodata import ArraySignal, Recording
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.sources import find_recordings
from tests.brain2text.typists import LETTERS, SFREQ, typing, write_source

ENGLISH = Alphabet()


def recording(*events, **fields):
    signal = ArraySignal(np.random.default_rng(0).standard_normal((2, 1000)))
    return Recording("run", signal, 100.0, "01", events=make_events(events), **fields)


@pytest.mark.parametrize(
    ("letters", "text", "expected"),
    [
        (ENGLISH.letters, "\ufeff  ¿El NIÑO—don\u2019t, 4 Straße?", "el nino dont strasse"),
        ("AEILNÑO'", "El nin\u0303o l'a", "el niño l'a"),
        ("жд", "ЖЯ, Д", "ж д"),
    ],
)
def test_text_is_reduced_to_the_alphabet(letters, text, expected):
    assert Alphabet(letters).normalise(text) == expected


@given(st.text())
def test_normalised_text_is_stable_and_can_be_encoded(text):
    once = ENGLISH.normalise(text)
    assert ENGLISH.normalise(once) == once == ENGLISH.decode(ENGLISH.encode(once))


def test_the_split_is_the_papers(real_data):
    assert draw_for("hello world") == pytest.approx(0.591833, abs=1e-6)
    assert draw_for("we like green tea") == pytest.approx(0.868519, abs=1e-6)
    utterances = [listing.read() for listing in find_recordings(real_data / "emg-uka", "emg-uka")]
    split = Brain2TextDataModule().splitter.split(cut_sentences(utterances, ENGLISH))
    assert [len(part) for part in split.parts.values()] == [866, 78, 76]


def test_ctc_learns_the_keys_and_scores_use_the_prompt():
    keys = [(2.0, "H"), (2.2, "#"), (2.4, "<SPACE>"), (2.6, "F1"), (2.8, "o")]
    events = [(2, 1, "Hi, yo!", "sentence"), *((at, 0.1, key, "key") for at, key in keys)]
    (sentence,) = cut_sentences([recording(*events)], ENGLISH)
    assert (sentence.text, sentence.typed, sentence.start, sentence.stop) == (
        "hi yo",
        "h o",
        160,
        345,
    )
    np.testing.assert_allclose(sentence.times, [40, 80, 120])


@pytest.mark.parametrize("name", [" ", "Space ", "Key.space", "space bar"])
def test_the_space_bar_has_many_names_but_must_have_one(name):
    def typed(key):
        events = (1, 1, "a b", "sentence"), (1, 0, "a", "key"), (1.5, 0, key, "key")
        return cut_sentences([recording(*events)], ENGLISH)[0].typed

    assert typed(name) == "a "
    with pytest.raises(InputError, match="no key is the space bar"):
        typed("Backspace")


def test_words_alone_make_a_sentence_and_rows_without_kind_are_sentences():
    (timed,) = cut_sentences([recording((1, 0.4, "ab", "word"), (1.6, 0.2, "c", "word"))], ENGLISH)
    np.testing.assert_allclose(timed.times + timed.start, [110, 130, 150, 170])
    plain = cut_sentences([recording((1, 1, "a b", "word"), (2.2, 1, "null", "word"))], ENGLISH)
    assert [(s.text, s.times) for s in (timed, *plain)][1:] == [("a b", None), ("null", None)]
    assert plain[0].stop == plain[1].start == 210


def test_unusable_sentences_are_counted(caplog):
    rows = (0.5, 1, "ok"), (2, 0, "no length"), (3, 1, "42"), (5, 1, "bad"), (9, 3, "cut off")
    events = [(*row, "sentence") for row in rows]
    (kept,) = cut_sentences([recording(*events, bad_spans=((5.5, 5.6),)), recording()], ENGLISH)
    assert kept.text == "ok"
    assert caplog.text.count("1 of 5 sentences (20%)") == 4
    with pytest.raises(InputError, match=r"Set --data\.alphabet"):
        cut_sentences([recording((1, 1, "привет мир", "sentence"))], ENGLISH)


def test_a_sentence_is_in_one_part_however_it_is_written(tmp_path):
    texts = [f"{a} {b}" for a in "abcd" for b in "xy"]
    recordings = [
        replace(
            recording(*((at + 0.5, 0.5, write(t), "sentence") for at, t in enumerate(texts))),
            subject=s,
        )
        for s, write in (("01", str), ("02", lambda text: text.upper().replace(" ", ", ") + "."))
    ]
    settings = {"preprocessing": Preprocessing(sfreq=100), "cache": tmp_path, "test_fraction": 0.25}
    data = Brain2TextDataModule.from_recordings(recordings, **settings)
    data.setup()
    rows = pd.DataFrame((s.text, part) for part, ss in data.split.parts.items() for s in ss)
    assert rows.groupby(0)[1].agg(["nunique", "size"]).to_numpy().tolist() == [[1, 2]] * 8


@pytest.mark.parametrize("code", [ord, lambda key: ord(key) % 32, lambda key: 5])
@pytest.mark.parametrize("n_samples", [3, 50])
def test_a_trigger_channel_with_an_electrodes_name_is_refused(tmp_path, code, n_samples):
    rng, text = np.random.default_rng(0), "the quick brown fox jumps"
    onsets, signal = 2 + np.cumsum(rng.uniform(0.1, 0.3, len(text))), np.zeros((2, 10_000))
    signal[0] = rng.standard_normal(10_000)
    for onset, key in zip(onsets, text, strict=True):
        signal[1, round(onset * 1000) + 8 :][:n_samples] = code(key) or 27
    keys = [(onset, 0, key, "key") for onset, key in zip(onsets, text, strict=True)]
    events = make_events([(onsets[0], np.ptp(onsets), text, "sentence"), *keys])
    wired = Recording(
        "run", ArraySignal(signal), 1000.0, "01", channels=("Cz", "Pz"), events=events
    )
    with pytest.raises(InputError, match=r"trigger lines.*: Pz"):
        Brain2TextDataModule.from_recordings([wired], cache=tmp_path).setup()


def test_an_edited_sentence_is_not_stale_and_workers_get_the_same_batches(tmp_path):
    texts = [f"{a} ant {b}" for a in ("bat", "ten", "net") for b in ("bee", "tea", "tab")]
    source = write_source(tmp_path, {"01": typing(texts)})
    for word in ("ant", "nab"):
        events = tmp_path / "events00.tsv"
        events.write_text(events.read_text().replace("ant", word))
        settings = {"preprocessing": Preprocessing(sfreq=SFREQ), "test_fraction": 0.25}
        (data := Brain2TextDataModule(source, alphabet=LETTERS, **settings)).setup()
        assert all(word in sentence.text for sentence in data.sentences("train"))
    batches = data.train_dataloader().dataset
    first = batches[0, 0]
    sent = pickle.loads(pickle.dumps(batches))[0, 0]  # as a spawned worker receives them
    torch.testing.assert_close(sent[:2], first[:2], equal_nan=True)


def test_segments_of_a_mistyped_kind_are_not_skipped_silently(tmp_path, caplog):
    (path := tmp_path / "events.csv").write_text("onset,duration,kind\n1,2,Sentence\n4,2,sentense")
    assert read_segments(path, ENGLISH)[0].tolist() == [[1, 2]]
    assert "'sentense'" in caplog.text


def test_too_much_text_is_refused_unread(tmp_path):
    for name in "ab":
        with (tmp_path / f"{name}.txt").open("wb") as file:
            file.truncate(33 * 2**20)
    with pytest.raises(InputError, match="over 64 MiB"):
        read_corpus(tmp_path, ENGLISH, ())


def test_held_out_sentences_leave_the_text_even_across_lines_and_full_stops(tmp_path):
    prose = "Stay here. Then Mr. Holmes lit\r\nhis pipe, and left. No! No way.\r\n\r\nCAFÉ open."
    (tmp_path / "a.TXT").write_bytes(prose.encode("utf-16"))
    (tmp_path / "b.txt").write_text("clips/LJ01.wav|first line\nclips/LJ02.wav|second line.\n")
    kept = read_corpus(tmp_path, ENGLISH, {"mr holmes lit his pipe", "no"})
    assert kept == ["stay here", "no way", "cafe open", "first line", "second line"]
    assert without(["a b c d e"], ["b c d x"]) == ["a b c d e"]


@given(st.integers(0, 999))
def test_spliced_signals_still_say_their_text(seed):
    def spoken(text):  # each character fills four samples with its code
        signal = ArraySignal(ENGLISH.encode(text).repeat(4)[None])
        return Example(signal, 0, text, text, 4 * np.arange(len(text)) + 2.0)

    donors = [spoken(text) for text in ("one two three four five", "a bb ccc dddd e", "x y z")]
    spliced = splice(donors[0], donors, np.random.default_rng(seed))
    assert (
        ENGLISH.decode(spliced.signal.read()[0, spliced.times.astype(int)].astype(int))
        == spliced.typed
    )
    assert (spliced.text[:4], spliced.text[-5:]) == ("one ", " five")
    assert spliced.signal.n_times <= donors[0].signal.n_times


def test_buckets_hold_each_sentence_once_with_little_padding():
    lengths = np.random.default_rng(0).integers(100, 1000, 500)
    first, second = (shuffled_buckets(tuple(lengths), 8, (epoch,)) for epoch in (0, 1))
    assert sorted(np.concatenate(first)) == list(range(500))
    assert sorted(map(sorted, first)) != sorted(map(sorted, second))
    assert sum(len(bucket) * lengths[bucket].max() for bucket in first) < 1.1 * lengths.sum()


@given(st.lists(st.floats(0.04, 3), max_size=40))
def test_every_character_falls_in_one_piece_of_bounded_length(gaps):
    times = np.cumsum(gaps)
    spans = np.reshape(split_at_pauses(times, longest=4), (-1, 2))
    inside = (times[:, None] >= spans[:, 0]) & (times[:, None] <= spans.sum(axis=1) + 1e-9)
    assert (inside.sum(axis=1) == 1).all()
    assert (spans[:, 1] <= 4).all()
    assert (np.diff(spans[:, 0]) > 0).all()


def test_folds_test_every_sentence_once():
    texts = [f"{a} {b}" for a in "abcdefghij" for b in "uvwxyz"]
    rows = [(at / 8, 0.1, text, "sentence") for at, text in enumerate(texts)]
    found, rule = cut_sentences([recording(*rows)], ENGLISH), Brain2TextDataModule(folds=3, fold=0)
    tested = [[s.text for s in rule.splitter.split(found, fold).test] for fold in range(3)]
    assert tested == [[t for t in texts if int(3 * draw_for(t)) == fold] for fold in range(3)]
