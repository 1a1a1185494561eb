import gc
import html
import json
import logging
import os
import re
import signal
import sys
import tempfile
import warnings

import mne
import numpy as np
import pandas as pd
import pytest
import torch

from neurolingua.common.cli.keywords import spell_out
from neurolingua.neurodata import InputError
from neurolingua.shine import fit, load
from tests.helpers import simulated_rows, write_manifest

TINY = {"width": 8, "model": {"lr": 0.01}, "data.batch_size": 8, "precision": "32-true"}
SIGNAL = simulated_rows()[0]["recording"]


def process_state():
    loggers = map(logging.getLogger, ("", "neurolingua", "lightning.pytorch"))
    return (
        [(logger.level, [*logger.handlers], logger.propagate) for logger in loggers],
        [*warnings.filters],
        dict(os.environ),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        (sys.stdout, gc.get_threshold(), torch.get_rng_state().tolist()),
        np.random.get_state()[1].tolist(),  # noqa: NPY002 (the state that seeding overwrites)
    )


def test_arrays_score_as_the_command_scores_files_and_leave_no_trace(
    run, source, tmp_path, monkeypatch
):
    frame = pd.read_csv(source, dtype={"subject": str})
    for column in "recording", "stimulus":
        frame[column] = [np.load(source.with_name(name)) for name in frame[column]]
    frame["channels"] = source.with_name("channels.txt")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)
    before = process_state()
    result = fit(frame, max_epochs=np.int64(2), **TINY)
    assert process_state() == before
    assert not [*tmp_path.iterdir()]

    assert result.metrics == json.loads((run / "metrics.json").read_text())
    assert len(result.scores) == len(pd.read_csv(run / "scores.csv"))
    assert "chance" in repr(result)
    np.testing.assert_array_equal(result.decoder(SIGNAL, 64), load(run)(SIGNAL, 64))
    result.save("kept")
    page = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<]*)"[^<>]*></iframe>', result._repr_html_())
    assert html.unescape(page[1]) == (tmp_path / "kept/report.html").read_text()
    with pytest.raises(InputError, match="finished run"):
        result.save("kept")


def test_a_run_from_memory_works_with_the_commands(shine, tmp_path, caplog, monkeypatch):
    rows, out = simulated_rows(), tmp_path / "run"
    logger = logging.getLogger("neurolingua")  # as it is before any command has run
    logger.setLevel(logging.NOTSET)
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    result = fit(pd.DataFrame(rows), out=out, folds=2, config="linear")
    assert "Fold 1: Training" in caplog.text
    assert len(repr(result.decoder)) < 100
    second = load(out / "fold-1")
    np.testing.assert_array_equal(result.decoders[1](SIGNAL, 64), second(SIGNAL, 64))
    assert "in memory" in shine("test", out, status=2).err
    tested = shine("test", out, "--data.source", write_manifest(tmp_path / "data", rows), "--json")
    key = "test/envelope_r"
    assert json.loads(tested.out)[key] == pytest.approx(result.metrics[key])
    shine("compare", out, "--out", tmp_path / "compared")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("a.csv", {"epochs": 2}, "trainer.max_epochs"),
        ("a.csv", {"seed": 1}, "seed_everything"),
        ("a.csv", {"data": {"flods": 2}}, "data.folds"),
        ("a.csv", {"folds": "many"}, "folds"),
        ("a.csv", {"batch_size": None}, "batch_size"),
        ("a.csv", {"data": "b.csv"}, "group of options"),
        ("a.csv", {"skip_test": True}, "run folder"),
        ("a.csv", {"config": ["paper", "nothing"]}, "nothing"),
        ([], {}, "empty"),
        ({"recording": [SIGNAL]}, {}, "subject"),
    ],
)
def test_mistakes_raise(source, options, message):
    with pytest.raises(InputError, match=message):
        fit(source, **options)


def test_short_names():
    options = ["from", "data.subjects", "data.size", "model.size", "data.filter.low"]
    keywords = {"from_": "a", "subjects": "01", "filter": {"low": 1}, "data__size": 2}
    assert spell_out(keywords, options) == {
        "from": "a",
        "data.subjects": ["01"],
        "data.filter.low": 1,
        "data.size": 2,
    }
    with pytest.raises(InputError, match=r"ambiguous. Try data.size or model.size"):
        spell_out({"size": 1}, options)


@pytest.fixture
def files(tmp_path):
    np.save(tmp_path / "a.npy", SIGNAL)
    np.save(tmp_path / "b.1.npy", np.stack([SIGNAL[:, :100], SIGNAL[:, 100:200]]))
    (tmp_path / "bad.npy").write_text("no array")
    return [tmp_path / name for name in ("a.npy", "bad.npy", "b.1.npy")]


@pytest.mark.parametrize("kind", ["npy", "csv", "fif"])
def test_many_files_decode_as_each_alone_and_a_bad_one_loses_none(shine, run, files, kind):
    out, decoder = files[0].with_name("out"), load(run)
    options = "--sfreq", 64, "--out", out, "--format", kind, "--json"
    printed = shine("decode", run, *files, *options, status=2)
    assert "bad.npy" in printed.err
    assert [*json.loads(printed.out)] == [str(files[0]), str(files[2])]
    paths = sorted(out.iterdir())
    assert [path.name for path in paths] == [f"a.{kind}", f"b.1.{kind}"]
    if kind == "npy":
        read = map(np.load, paths)
    elif kind == "fif":
        raw = mne.io.read_raw(paths[0], verbose="error")
        assert (raw.ch_names[:2], raw.info["sfreq"]) == (["envelope", "mel_1"], 64)
        read = raw.get_data(), mne.read_epochs(paths[1], verbose="error").get_data()
    else:
        whole, epochs = (pd.read_csv(path, index_col="time") for path in paths)
        assert (whole.index[64], whole.columns[0], whole.columns[-1]) == (1, "envelope", "mel_10")
        read = whole.T, [epoch.drop(columns="epoch").T for _, epoch in epochs.groupby("epoch")]
    for output, file in zip(read, files[::2], strict=True):
        np.testing.assert_allclose(output, decoder(file, 64), rtol=1e-6)


def test_clashing_outputs_are_refused_before_the_run_is_read(shine, files, tmp_path):
    def refusal(*arguments):
        return shine("decode", "no-run", *arguments, "--overwrite", status=2).err

    assert "both write" in refusal(files[0], "other/A.fif.gz", "--out", tmp_path / "out")
    assert "input itself" in refusal(*files, "--out", tmp_path)
    assert "folder" in refusal(*files, "--out", tmp_path / "one.npy")
