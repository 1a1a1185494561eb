import errno
import multiprocessing
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from neurolingua.neurodata import (
    ArraySignal,
    Cache,
    InputError,
    Listing,
    Preprocessing,
    Recording,
    find_recordings,
    load_recordings,
)
from tests.helpers import simulated_rows, write_manifest

DATA = np.arange(600.0).reshape(2, 300)


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "events.csv").write_text("onset,duration,text\n1,0,cat\n")
    row = simulated_rows(["01"], 1)[0] | {"events": "events.csv", "split": "Test", "session": "2"}
    return write_manifest(tmp_path, [row])


def entries(cache):
    return [path for path in (cache.root / "recordings").iterdir() if path.is_dir()]


def test_a_warm_cache_gives_the_same_recording_without_reading_it(cache, source):
    (listing,) = find_recordings(source)
    cache.load(listing, Preprocessing())
    (warm,) = cache.load(replace(listing, read=pytest.fail), Preprocessing(clip=5))
    direct = listing.read()
    np.testing.assert_array_equal(warm.signal.read(), direct.signal.read())
    np.testing.assert_array_equal(warm.stimulus.read(), direct.stimulus.read())
    assert warm.events.equals(direct.events)
    assert (warm.subject, warm.session, warm.split) == ("01", "2", "test")


def test_an_edited_label_shows_even_with_the_same_size_and_time(cache, source):
    load_recordings(source, cache=cache)
    before = (events := source.with_name("events.csv")).stat()
    events.write_text(events.read_text().replace("cat", "dog"))
    os.utime(events, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_recordings(source, cache=cache)[0].events["text"].tolist() == ["dog"]


def test_an_edited_row_or_setting_is_not_stale(cache, source):
    load_recordings(source, cache=cache)
    source.write_text(source.read_text().replace(",01,", ",02,"))
    assert load_recordings(source, cache=cache)[0].subject == "02"
    assert load_recordings(source, "manifest", Preprocessing(sfreq=32), cache)[0].sfreq == 32


READER = """
import numpy as np
from neurolingua.neurodata import Listing, open_recording

def find(folder):
    for path in folder.glob("recording*.npy"):
        yield Listing(path.name, "me", lambda: open_recording(path, 64, session="old"), (path,))
"""


def test_a_users_reader_works_and_an_edit_to_it_is_not_stale(cache, source):
    for session in ("old", "new"):
        (reader := source.with_name("my_reader.py")).write_text(READER.replace("old", session))
        assert load_recordings(source.parent, str(reader), cache=cache)[0].session == session


def test_a_damaged_entry_is_rebuilt(cache, source):
    expected = load_recordings(source, cache=cache)[0].signal.read()
    os.truncate(entries(cache)[0] / "signal-0.npy", 500)
    np.testing.assert_array_equal(load_recordings(source, cache=cache)[0].signal.read(), expected)


class Failing(ArraySignal):
    def __init__(self, fail):
        super().__init__(DATA)
        self._read = lambda start, stop: fail()


def listing_of(signal):
    return Listing("r", "s", lambda: Recording("r", signal, 64), (), {})


def test_a_full_disk_leaves_no_entry(cache):
    def fill_disk():
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(InputError, match="cannot be written: No space left"):
        cache.load(listing_of(Failing(fill_disk)), Preprocessing())
    assert entries(cache) == []


fork = multiprocessing.get_context("fork")


def test_a_killed_writer_is_cleaned_up_after(cache):
    dying = listing_of(Failing(partial(os._exit, 1)))
    (process := fork.Process(target=cache.load, args=(dying, Preprocessing()))).start()
    process.join()
    assert [path.suffix for path in entries(cache)] == [".partial"]
    (recording,) = cache.load(listing_of(ArraySignal(DATA)), Preprocessing())
    np.testing.assert_array_equal(recording.signal.read(), DATA)
    assert [path.suffix for path in entries(cache)] == [""]


def test_processes_that_fill_together_compute_an_entry_once(cache, tmp_path):
    def read():
        (tmp_path / f"read-by-{os.getpid()}").touch()
        time.sleep(0.3)
        return Recording("r", ArraySignal(DATA), 64)

    def load():
        (recording,) = cache.load(Listing("r", "s", read, (), {}), Preprocessing())
        np.testing.assert_array_equal(recording.signal.read(), DATA)

    processes = [fork.Process(target=load) for _ in range(4)]
    for step in (fork.Process.start, fork.Process.join):
        for process in processes:
            step(process)
    assert [process.exitcode for process in processes] == [0] * 4
    assert len(list(tmp_path.glob("read-by-*"))) == 1


def test_loaded_recordings_hold_no_open_files(cache, tmp_path):
    path = write_manifest(tmp_path, simulated_rows(n_stories=10))
    n_open = len(list(Path("/dev/fd").iterdir()))
    recordings = load_recordings(path, cache=cache)
    assert all(recording.signal.read().any() for recording in recordings)
    assert len(list(Path("/dev/fd").iterdir())) <= n_open


def test_a_users_reader_need_not_repeat_the_subject_and_its_faults_are_located(cache, source):
    (reader := source.with_name("my_reader.py")).write_text(READER.replace("path,)", "str(path),)"))
    assert load_recordings(source.parent, str(reader), cache=cache)[0].subject == "me"
    reader.write_text("def find(folder):\n    yield {}['subject']")
    with pytest.raises(InputError, match=r"my_reader\.py, line 2: KeyError"):
        find_recordings(source.parent, str(reader))
    reader.write_text("def find(folder): yield folder.name")
    with pytest.raises(InputError, match=r"gave a str\. Yield a Listing"):
        find_recordings(source.parent, str(reader))
