import json
import os
import subprocess
import time

import numpy as np
import pytest

from neurolingua.neurodata import PRESETS, Cache, load_recordings
from neurolingua.neurodata.cli import main
from neurolingua.neurodata.readers.registry import PLUGIN_GROUP
from tests.helpers import BIN, command, room_for, simulated_rows, write_manifest


@pytest.fixture
def neurodata(capfd):
    return command(main, capfd)


def test_inspect_describes_a_source(neurodata, tmp_path):
    source = write_manifest(tmp_path, simulated_rows())
    text = neurodata("inspect", source).out
    for fact in ("8, 96 s", "2: 01, 10", "4 signal at 64 Hz", "4 distinct"):
        assert fact in text
    first, *others = json.loads(neurodata("inspect", tmp_path, "--json", "--subjects", "01").out)
    expected = {"subject": "01", "n_channels": 4, "sfreq": 64, "duration": 12, "n_events": 0}
    assert first.items() >= expected.items()
    assert len(others) == 3


def test_inspect_gives_a_shared_note_once_and_knows_sentences(neurodata, tmp_path):
    (tmp_path / "said.csv").write_text("onset,duration,text\n1,2,a cat ran\n5,2,a dog sat\n")
    rows = [row | {"events": "said.csv", "bads": "Cz"} for row in simulated_rows(["01"])]
    (tmp_path / "names.txt").write_text("Fz\nCz\nPz\nOz\n")
    rows[0]["recording"][0] = 0
    write_manifest(tmp_path, [row | {"channels": "names.txt"} for row in rows])
    text = neurodata("inspect", tmp_path).out
    assert "8 sentences (2 distinct)" in text
    assert text.count("Marked bad") == text.count("Every recording: Marked bad: Cz") == 1
    assert "Every recording: Flat" not in text
    assert "Flat: Fz" in text


@pytest.fixture
def damaged(tmp_path):
    rows = simulated_rows(["01"], n_stories=5)
    rows[0]["recording"][1, 64] = np.nan
    rows[1]["recording"][2] = 3
    rows[2]["recording"][0] = rows[2]["stimulus"][0]
    rows[3]["sfreq"] = "fast"
    return write_manifest(tmp_path / "data", rows)


def test_inspect_lists_every_problem_at_once(neurodata, damaged):
    printed = neurodata("inspect", damaged, status=2)
    for problem in ("NaN or infinite values at 1.00 s", "Flat: row 2", "nearly equals", "line 5"):
        assert problem in printed.out
    assert "3 of 5 recordings cannot be used" in printed.err
    found = json.loads(neurodata("inspect", damaged, "--json", "--quick", status=2).out)
    assert [bool(item["error"]) for item in found] == [False, False, False, True, False]


def test_prepare_goes_on_past_bad_files_and_leaves_no_half_entry(neurodata, damaged, tmp_path):
    line = "prepare", damaged, "--preset", "shine", "--cache", (cache := tmp_path / "cache")
    assert "2 of 5 recordings" in neurodata(*line, status=2).err
    assert len(list(Cache(cache).entries())) == 3


def test_a_killed_prepare_goes_on_and_training_finds_the_entries(neurodata, tmp_path):
    source = write_manifest(tmp_path / "data", simulated_rows(n_stories=40, duration=3))
    cache = Cache(tmp_path / "cache")
    line = ["prepare", source, "--preset", "shine", "--cache", cache.root]
    with subprocess.Popen([BIN / "neurodata", *line]) as process:
        while len(list(cache.entries())) < 3 and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    done = {path: path.stat().st_mtime_ns for path in cache.entries() if path.name[0] != "."}
    assert 0 < len(done) < 80

    assert json.loads(neurodata(*line, "--json").out)["n_recordings"] == 80
    assert {path: path.stat().st_mtime_ns for path in done} == done
    load_recordings(source, "auto", PRESETS["shine"], cache)
    assert len(list(cache.entries())) == 80


@pytest.mark.parametrize(
    "line",
    [
        "prepare data --preset shine --cache out",
        "simulate listening --n_subjects 1 --n_stories 1 --duration 2 --out out",
    ],
)
def test_a_full_disk_is_named_and_the_next_run_works(neurodata, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    write_manifest(tmp_path / "data", simulated_rows(n_stories=1))
    with room_for(8000):
        printed = neurodata(*line.split(), status=2)
    assert "out cannot be written: File too large" in printed.err
    assert not list(tmp_path.rglob("*.partial"))
    neurodata(*line.split())


def test_the_cache_is_listed_and_cleared_but_not_a_users_files(neurodata, tmp_path):
    source = write_manifest(tmp_path / "recordings" / "mine", simulated_rows(n_stories=1))
    neurodata("prepare", source, "--preset=benji", "--preprocessing.sfreq=32", "--cache", tmp_path)
    assert "recording00.npy (01, 32 Hz)" in neurodata("cache", "list", "--cache", tmp_path).out
    assert "Removed 2 entries" in neurodata("cache", "clear", "--cache", tmp_path).out
    assert json.loads(neurodata("cache", "--cache", tmp_path, "--json").out) == []
    assert source.exists()


def test_an_installed_reader_is_found_by_name(neurodata, tmp_path, monkeypatch):
    (info := tmp_path / "lab-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{PLUGIN_GROUP}]\nlab = lab_reader:find\n")
    (tmp_path / "lab_reader.py").write_text(
        "from neurolingua.neurodata import Skipped\n"
        "def find(root): yield Skipped('pilot', 'fell asleep')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "pilot: fell asleep" in neurodata("inspect", tmp_path, "--reader", "lab", status=2).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "nowhere"], "nowhere does not exist"),
        (["inspect", ".", "--reader", "mine"], "reader must be one of"),
        (["inspect", "manifest.xls"], "Save the manifest as CSV"),
        (["prepare", ".", "--preset", "best"], "best"),
        (["simulate", "listening", "--out", "."], "is the working folder"),
        (["simulate", "listening", "--out=x", "--duration=3600", "--sfreq=5000"], "too long"),
        (["simulate", "typing", "--out", "x", "--snr", "-1"], "snr"),
        (["frobnicate"], "frobnicate"),
    ],
)
def test_mistakes_are_two_lines(neurodata, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "manifest.xls").touch()
    printed = neurodata(*arguments, status=2)
    assert message in printed.err
    assert len(printed.err.splitlines()) <= 2


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([BIN / "neurodata", "cache"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
