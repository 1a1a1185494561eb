import numpy as np
import pytest

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import PRESETS, Preprocessing
from neurolingua.neurodata.sources import load_recordings, survey

FIRST, LAST = 165, 1364


def write_utterance(root, name):
    """Write an utterance with an impulse where its second word starts, and return its files."""
    samples = np.zeros((1500, 7), "<i2")
    samples[FIRST + 480, :6] = np.arange(-6, 0)
    samples[:, 6] = 3000
    speaker, session, _ = name.split("_")
    contents = {
        ("emg", f"e07_{name}.adc"): samples.tobytes(),
        ("offset", f"offset_{name}.txt"): f"3669 35669\n{FIRST} {LAST}\n".encode(),
        ("Transcripts", f"transcript_{name}.txt"): b"IT'S NULL\n",
        ("Alignments", f"words_{name}.txt"): b"0 49 $\n50 79 IT'S\n80 123 NULL\n124 198 $\n",
    }
    paths = [root / folder / speaker / session / file for folder, file in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return paths


def test_words_count_from_the_offset_cut(tmp_path):
    files = write_utterance(tmp_path, "002_101_0007")
    (recording,) = load_recordings(tmp_path, "emg-uka", Preprocessing())
    assert (recording.subject, recording.session, recording.modality) == ("002", "101", "emg")
    assert recording.events.to_numpy().tolist() == [
        [0.0, 2.0, "IT'S NULL", "sentence"],
        [0.5, 0.3, "IT'S", "word"],
        [0.8, 0.44, "NULL", "word"],
    ]
    expected = np.zeros((6, LAST + 1 - FIRST))
    expected[:, round(recording.events["onset"][2] * recording.sfreq)] = np.arange(-6, 0)
    np.testing.assert_array_equal(recording.signal.read(), expected)
    assert survey(tmp_path, "emg-uka")[0][0].files == tuple(files)


@pytest.mark.parametrize(
    ("labels", "names"),
    [("SIL IX TS XN SIL", ["IH", "TS", "N"]), ("SIL IX SIL IX TS", [""] * 3)],
    ids=["sound", "garbled"],
)
def test_garbled_phones_keep_only_their_times(tmp_path, labels, names):
    words = write_utterance(tmp_path, "002_101_0007")[3]
    spans = zip(["0 49", "50 59", "60 79", "80 123", "124 198"], labels.split(), strict=True)
    words.with_name("phones_002_101_0007.txt").write_text("\n".join(map(" ".join, spans)))
    (recording,) = load_recordings(tmp_path, "emg-uka", Preprocessing())
    phones = recording.events.query("kind == 'phone'")
    assert (phones["onset"].tolist(), phones["text"].tolist()) == ([0.5, 0.6, 0.8], names)


def test_the_official_reader_follows_the_subsets(tmp_path):
    for name in ("002_001_0001", "002_001_0002", "002_001_0003"):
        write_utterance(tmp_path, name)
    (tmp_path / "Subsets").mkdir()
    (tmp_path / "Subsets/train.audible").write_text("emg_002-001: emg_002-001-0002\n")
    (tmp_path / "Subsets/test.audible").write_text("emg_002-001: emg_002-001-0001\n")
    load_recordings(tmp_path, "emg-uka")  # whose cached recordings have no marks
    assert [r.split for r in load_recordings(tmp_path, "emg-uka-official")] == ["test", "train"]


def test_incomplete_utterances_are_skipped(tmp_path):
    write_utterance(tmp_path, "002_001_0001")
    write_utterance(tmp_path, "002_001_0002")[2].unlink()
    (link := write_utterance(tmp_path, "008_001_0003")[0]).unlink()
    link.symlink_to("absent")
    listings, skipped = survey(tmp_path, "emg-uka")
    assert [listing.name for listing in listings] == ["002_001_0001"]
    assert [item.reason for item in skipped] == [
        "its transcript is missing",
        "its signal is a link to a file that was not fetched",
    ]


@pytest.mark.parametrize("n_bytes", [14 * LAST, 14 * 1400 + 2])
def test_a_truncated_file_is_refused(tmp_path, n_bytes):
    path = write_utterance(tmp_path, "002_001_0001")[0]
    path.write_bytes(path.read_bytes()[:n_bytes])
    with pytest.raises(InputError, match=path.name):
        load_recordings(tmp_path, "emg-uka")


def test_the_real_corpus(real_data):
    listings, skipped = survey(real_data / "emg-uka", "emg-uka")
    assert (len(listings), skipped) == (1020, [])
    assert {listing.subject for listing in listings} == {"002", "008"}
    gains = []
    for listing in listings[::10]:
        (recording,) = PRESETS["emg"].prepare(listing.read())
        assert (recording.signal.n_chans, recording.sfreq, recording.notes) == (24, 100, ())
        sentence, *words = recording.events.query("kind != 'phone'").itertuples()
        assert sentence.text == " ".join(word.text for word in words)
        if (start := round(words[0].onset * 100)) >= 30:  # many alignments have no opening pause
            log_power = recording.signal.read()[2::4].mean(axis=0)
            gains.append(log_power[start] - log_power[start - 30])
    assert np.mean(gains) > 1.5  # the muscles set to work just as the first word starts
