"""Damaged files and inputs past a limit are read as written, or end in an InputError."""

import gzip
import os
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.sparse import csc_array

from neurolingua.neurodata import (
    PRESETS,
    InputError,
    Preprocessing,
    find_recordings,
    open_recording,
    read_events,
    read_vectors,
)
from neurolingua.neurodata.readers._gzipped_bdf import GzippedBdf
from tests.helpers import write_manifest
from tests.neurodata.recorders import write_edf


def prepare(manifest):
    for listing in find_recordings(manifest):
        PRESETS["shine"].prepare(listing.read())


def manifest_rows(path):
    prepare(path)
    return [(r.subject, r.sfreq, r.offset) for r in (x.read() for x in find_recordings(path))]


def event_rows(path):
    return [(e.text, e.duration, e.onset) for e in read_events(path).itertuples()]


def voxel_rows(path):
    table = open_recording(path)
    return list(zip(table.events["text"], *table.signal.read().tolist(), strict=True))


def vector_rows(path):
    vectors = read_vectors(path)
    return list(zip(vectors.words, *vectors.matrix.T.tolist(), strict=True))


# A reader, a file's head, its rows, and what they mean. The first row's last value is at {}.
SAMPLES = {
    "manifest.csv": (
        manifest_rows,
        "recording,subject,sfreq,onset\n",
        ["x.npy,01,64,{}", "x.npy,02,64,1"],
        [("01", 64, 0.5), ("02", 64, 1)],
    ),
    "events.tsv": (
        event_rows,
        "onset\tduration\ttext\n",
        ['{}\t1\t"a b"', "2\tn/a\tc"],
        [("a b", 1, 0.5), ("c", 0, 2)],
    ),
    "voxels.csv": (
        voxel_rows,
        "word,v0,v1\n",
        ["cat,1,{}", "dog,2,-3"],
        [("cat", 1, 0.5), ("dog", 2, -3)],
    ),
    "vectors.txt": (
        vector_rows,
        "2 2\n",
        ["cat 1 {}", "dog 2 -3"],
        [("cat", 1, 0.5), ("dog", 2, -3)],
    ),
    "a.TextGrid": (
        lambda path: [(text, onset + length, onset) for text, length, onset in event_rows(path)],
        '"ooTextFile"\n"TextGrid" 0 2 1 "IntervalTier" "words" 0 2 2\n',
        ['{} 1 "a"', '1 2 "b"'],
        [("a", 1, 0.5), ("b", 2, 1)],
    ),
}
ODD = [*'"\t,; \n\r\0!~.', "", "1e308", "1e999", "1e-320", "-1", "0", "nan", "1,500", "x" * 300]
ODD += ["~x", "n/a", "1" * 150_000 + "x"]


def read_sample(folder, name, text):
    np.save(folder / "x.npy", np.ones((2, 128)))
    (folder / name).write_text(text)
    return SAMPLES[name][0](folder / name)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_number_is_read_as_written_or_refused(tmp_path, name):
    _, head, lines, (first, second) = SAMPLES[name]
    text = head + "\n".join(lines) + "\n"
    assert read_sample(tmp_path, name, text.format("0.5")) == [first, second]
    for written in ("5e-1", "+.5", "0.50", "0", "1e-320", "1e30"):
        with suppress(InputError):
            rows = read_sample(tmp_path, name, text.format(written))
            assert second in rows
            assert pytest.approx((*first[:-1], float(written))) in rows
    infinite = () if name == "voxels.csv" else ("1e999", "-inf")  # a voxel may have gaps
    for written in ("0.5.1", "1,500", "0.5x", "x" * 300, *infinite):
        with pytest.raises(InputError, match=re.escape(name)):
            read_sample(tmp_path, name, text.format(written))


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=60)
@given(edits=st.lists(st.tuples(st.integers(0, 99), st.sampled_from(ODD)), max_size=3))
def test_damage_is_refused_or_spares_the_other_rows(tmp_path, name, edits):
    _, head, lines, expected = SAMPLES[name]
    pieces = re.split(r"([\t\n ,])", head + lines[0].format("0.5"))
    for at, piece in edits:
        pieces[at % len(pieces)] = piece
    damaged = "".join(pieces)
    with suppress(InputError if edits else ()):
        rows = read_sample(tmp_path, name, f"{damaged}\n{lines[1]}\n")
        assert np.isfinite([row[1:] for row in rows]).all() or name == "voxels.csv"
        assert expected[1] in rows or not damaged.startswith(head)


def test_columns_that_describe_a_row_are_not_taken_for_misspellings(tmp_path):
    columns = dict.fromkeys(("stimulus_name", "trigger_name", "session_id"), "a")
    row = {"recording": np.ones((2, 300)), "subject": "01", "sfreq": 64} | columns
    (listing,) = find_recordings(write_manifest(tmp_path, [row]))
    assert listing.read().ignored_columns == tuple(columns)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recording": np.ones((1025, 1025), "i1")}, "1024 are allowed"),
        ({"recording": np.ones((2, 1025, 2))}, "1024 are allowed"),
        ({"stimulus": np.ones((257, 300))}, "256 are allowed"),
        ({"sfreq": 200_001}, "to 200000 Hz"),
        ({"sfreq": 1e-320}, "from 0.001"),
        ({"sfreq": 3}, "too slowly"),
        ({"onset": 1e308}, "no trial can start"),
        ({"events": "huge.csv"}, "64 MiB"),
        ({"events": "titled.csv"}, "no column 'onset'"),
    ],
)
def test_input_past_a_limit_is_refused(tmp_path, changes, message):
    (tmp_path / "titled.csv").write_text("title\n" * 20 + "onset,duration,text\n1,1,a\n")
    (tmp_path / "huge.csv").touch()
    os.truncate(tmp_path / "huge.csv", 2**26 + 1)
    row = {"recording": np.ones((2, 300)), "subject": "01", "sfreq": 64} | changes
    with pytest.raises(InputError, match=message):
        prepare(write_manifest(tmp_path, [row]))


@pytest.mark.parametrize("setting", ["highpass", "sfreq"])
def test_a_filter_too_long_to_hold_is_refused(setting):
    with pytest.raises(InputError, match="taps"):
        Preprocessing(**{setting: 1e-6}).prepare(open_recording(np.ones((2, 300)), 1000))


@pytest.mark.parametrize("name", [*SAMPLES, "signal.csv"])
@pytest.mark.parametrize("cell", ["~nobody-at-all", "x" * 300, "1" * 150_000 + "x"], ids=len)
def test_a_strange_first_or_last_cell_is_read_or_refused_briefly(tmp_path, name, cell):
    read, head, lines, _ = SAMPLES.get(name, (lambda p: open_recording(p, 64), "", ["1,2"], ()))
    head = "" if name == "vectors.txt" else head
    for line in re.sub(r"^[^\t ,]+", cell, lines[0]), re.sub(r"[^\t ,]+$", cell, lines[0]):
        (tmp_path / name).write_text(head + line.format(1))
        try:
            read(tmp_path / name)
        except InputError as error:
            assert len(str(error)) < 1000  # noqa: PT017


@given(
    at=st.sampled_from([244, *range(256 + 3 * 104, 256 + 3 * 136, 8)]),  # the rate, and the ranges
    value=st.sampled_from(["0", "-1", "nan", "inf", "1e308", "8388607", "-8388608", "x", ""]),
)
def test_a_gzipped_bdf_with_a_damaged_header_is_finite_or_refused(tmp_path, at, value):
    channels = dict.fromkeys(("Fz", "Status"), np.ones((2, 200), int))
    content = bytearray(write_edf(tmp_path / "a.bdf", channels).read_bytes())
    content[at : at + 8] = value.ljust(8).encode()
    (path := tmp_path / "a.bdf.gz").write_bytes(gzip.compress(content))
    with suppress(InputError), np.errstate(all="ignore"):
        signal = GzippedBdf(path)
        assert 0 < signal.sfreq < np.inf
        assert np.isfinite(signal.read()).all()


def test_a_vast_sparse_matrix_does_not_hide_the_signal_beside_it(tmp_path):
    savemat(tmp_path / "a.mat", {"eeg": np.ones((2, 300)), "links": csc_array((2**30, 2**12))})
    assert open_recording(tmp_path / "a.mat", 64).signal.n_times == 300
