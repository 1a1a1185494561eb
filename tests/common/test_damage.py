"""Zeros written into a stored file are never taken for its content."""

import os
import time
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from neurolingua.common.storage.checkpoints import read_checkpoint, stamp, write_checkpoint
from neurolingua.neurodata import InputError
from neurolingua.neurodata.cache import Cache


def damage(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(min(4096, path.stat().st_size - offset)))


def test_a_checkpoint_with_zeros_anywhere_is_refused(tmp_path):
    stored, path = Path(__file__).parents[1] / "benji/format1/model.ckpt", tmp_path / "model.ckpt"
    for offset in range(0, stored.stat().st_size - 100, 3001):
        path.write_bytes(stored.read_bytes())
        damage(path, offset)
        with pytest.raises(InputError, match=r"model\.ckpt is damaged"):
            read_checkpoint(path, "benji")


def test_what_a_fine_tuned_model_shares_with_the_earlier_one_is_stored_once(tmp_path):
    shared, own = torch.arange(50_000.0), torch.ones(50_000)
    checkpoint = {"a": shared, "b": own, "earlier": {"checkpoint": {"a": shared.clone()}}}
    write_checkpoint(path := tmp_path / "model.ckpt", stamp("shine") | checkpoint)
    assert path.stat().st_size < 410_000
    restored = torch.load(path, weights_only=True)
    torch.testing.assert_close({name: restored[name] for name in checkpoint}, checkpoint)


@pytest.fixture
def fetch(tmp_path):
    def write(folder):
        (folder / "inner").mkdir(parents=True)
        np.save(folder / "inner/ones.npy", np.ones(10_000))

    return lambda: Cache(tmp_path).fetch("simulated", 1, write, lambda f: f / "inner/ones.npy")


def test_a_damaged_entry_is_rebuilt_though_its_date_is_kept(fetch):
    before = (path := fetch()).stat()
    fetch()
    damage(path, 20_000)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.load(fetch()).all()


def test_a_checked_entry_is_read_again_only_after_an_hour(fetch):
    fetch()
    time.sleep(0.05)  # past the file system's tick
    fetch()
    with mock.patch("zlib.crc32", wraps=zlib.crc32) as checksum:
        fetch()
        assert not checksum.called
        with mock.patch("time.time", return_value=time.time() + 4000):
            fetch()
        assert checksum.called
