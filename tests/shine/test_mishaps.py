"""A full disk, and fits that share a cache."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.helpers import room_for, run_process, simulated_rows
from tests.shine.conftest import TINY

BRIEF = *TINY, "--trainer.max_epochs=1", "--trainer.limit_train_batches=2"


def test_a_fit_on_a_full_disk_says_so_and_resumes(shine, source, run, tmp_path):
    fit = "fit", "--data.source", source, "--out", tmp_path, "--resume", "--json", *BRIEF

    def fails(n_bytes):
        with room_for(n_bytes):
            assert "File too large" in shine(*fit, status=2).err.splitlines()[-1]
        assert not list(tmp_path.glob(".*partial*"))
        return {path.name for path in tmp_path.glob("[!.]*")}

    assert fails(1000) == set()
    assert fails(50_000) == {"config.yaml"}
    shine(*fit, "--skip_test")
    model = (tmp_path / "model.ckpt").read_bytes()
    assert "metrics.json" not in fails(50_000)
    assert (tmp_path / "model.ckpt").read_bytes() == model
    assert "report.html" not in fails(len(model) + 10_000)
    assert json.loads(shine(*fit).out)["test/envelope_r"] > 0.4


def test_decode_and_compare_on_a_full_disk_keep_their_earlier_output(shine, run, tmp_path):
    np.save(new := tmp_path / "new.npy", simulated_rows()[0]["recording"])
    decode = "decode", run, new, "--sfreq", 64, "--out", tmp_path / "out/a.npy", "--overwrite"
    for arguments in (decode, ("compare", run, "--out", tmp_path / "table")):
        shine(*arguments)
        before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
        with room_for(20_000):
            assert len(shine(*arguments, status=2).err.splitlines()) <= 2
        assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


@pytest.mark.slow
def test_two_fits_fill_one_cache_together(source, tmp_path):
    environment = os.environ | {"NEUROLINGUA_CACHE": str(tmp_path / "cache")}

    def fit(name):
        options = "--data.source", source, "--out", tmp_path / name, "--json", *BRIEF
        return json.loads(run_process("shine", "fit", *options, env=environment))

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(fit, "ab")
    assert first == second
    assert first["test/envelope_r"] > 0.4
