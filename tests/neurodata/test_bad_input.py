"""Damaged files and inputs past a limit end in an InputError, and in nothing else."""

import os
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurolingua.neurodata import (
    PRESETS,
    InputError,
    Preprocessing,
    find_recordings,
    open_recording,
    read_events,
    read_vectors,
)
from tests.helpers import write_manifest


def prepare(manifest):
    for listing in find_recordings(manifest):
        PRESETS["shine"].prepare(listing.read())


SAMPLES = {
    "manifest.csv": (prepare, "recording,subject,sfreq,onset\nx.npy,01,64,0\nx.npy,01,64,1\n"),
    "events.tsv": (read_events, 'onset\tduration\ttext\n0.5\t1\t"a b"\n2\tn/a\tc\n'),
    "voxels.csv": (open_recording, "word,v0,v1\ncat,0.5,1\ndog,2,-3\n"),
    "vectors.txt": (read_vectors, "2 2\ncat 0.5 1\ndog 2 -3\n"),
    "a.TextGrid": (
        read_events,
        '"ooTextFile"\n"TextGrid" 0 2 1 "IntervalTier" "words" 0 2 2 0 1 "a" 1 2 "b"',
    ),
}
ODD = [*'"\t,; \n\r\0!~.', "", "1e308", "1e999", "1e-320", "-1", "0", "nan", "1,500", "x" * 300]


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=60)
@given(edits=st.lists(st.tuples(st.integers(0, 99), st.sampled_from(ODD)), max_size=3))
def test_a_damaged_file_is_read_or_refused(tmp_path, name, edits):
    read, text = SAMPLES[name]
    pieces = re.split(r"([\t\n ,])", text)
    for at, piece in edits:
        pieces[at % len(pieces)] = piece
    np.save(tmp_path / "x.npy", np.ones((2, 128)))
    (tmp_path / name).write_text("".join(pieces))
    with suppress(InputError if edits else ()):
        read(tmp_path / name)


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
