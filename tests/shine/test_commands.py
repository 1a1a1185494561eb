import json
import re
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import yaml
from scipy.stats import pearsonr

from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.neurodata import ArraySignal
from neurolingua.shine import load
from tests.helpers import BIN, run_process, simulated_rows, write_manifest
from tests.shine.conftest import TINY

ALL_BUT_THREE = shutil.ignore_patterns("DTU_S[4-9]_*", "DTU_S1?_*")


def scores_of(run):
    return json.loads((run / "metrics.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_scores_follow_from_the_stored_predictions(run):
    saved, scores = np.load(run / "predictions.npz"), scores_of(run)
    cuts = saved["n_times"].cumsum()[:-1]
    for key, name in (("", "prediction"), ("_ridge", f"ridge_{saved['best_ridge']}")):
        outputs, targets = (np.split(saved[n], cuts, axis=1) for n in (name, "target"))
        r = pearsonr(outputs, targets, axis=-1).statistic.mean(axis=0)
        assert scores[f"test/envelope_r{key}"] == pytest.approx(r[0], abs=1e-5)
        assert scores[f"test/mel_r{key}"] == pytest.approx(r[1:].mean(), abs=1e-5)
    pooled = pearsonr(saved["prediction"][0], saved["target"][0]).statistic
    assert scores["test/envelope_r_pooled"] == pytest.approx(pooled, abs=1e-5)
    assert 0.4 < scores["test/envelope_r_low"] < scores["test/envelope_r"]
    assert abs(scores["test/envelope_r_null"]) < 0.03
    assert scores["test/envelope_r_p"] < 0.01


def test_test_repeats_the_scores_and_leaves_the_run_alone(shine, run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    before = contents(moved)
    assert json.loads(shine("test", moved, "--json").out) == pytest.approx(scores_of(run), abs=1e-6)
    assert "Envelope r" in shine("test", moved).out
    assert contents(moved) == before


def test_test_on_new_data_scores_what_is_new_but_never_a_training_story(shine, run, tmp_path):
    rows = simulated_rows(["new"], n_stories=7, n_features=11)
    unheard = write_manifest(
        tmp_path / "unheard",
        rows[:1] + [row | {"stimulus": row["stimulus"][0]} for row in rows[3:]],
    )
    printed = shine("test", run, "--data.source", unheard, "--json")
    assert re.search("in [34] of 5 recordings", printed.err)  # the run did not meet its test story
    assert json.loads(printed.out)["test/envelope_r/new"] > 0.4
    heard = write_manifest(tmp_path / "heard", [row | {"split": "test"} for row in rows])
    assert "share a stimulus" in shine("test", run, "--data.source", heard, status=2).err


def test_the_stored_config_repeats_the_run(shine, run, tmp_path):
    printed = shine("fit", "--config", run / "config.yaml", "--out", tmp_path, "--json")
    assert json.loads(printed.out) == scores_of(run)


def test_the_report_stands_alone_and_keeps_names_as_text(run):
    page = (run / "report.html").read_text()
    first_screen = page[: page.index("</section>")]
    for key in ("", "_low", "_high", "_ridge", "_p"):
        assert f"{scores_of(run)[f'test/envelope_r{key}']:.3f}" in first_screen
    assert "1 of 4 stimuli" in first_screen
    assert "&lt;script&gt;$x_$" in page
    assert "<script" not in page
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', page))


def test_the_demo_is_labelled_simulated_and_can_be_tested_and_decoded(shine, tmp_path):
    small = "--data.simulation.n_subjects", 2, "--data.simulation.duration", 10
    assert "simulated" in shine("demo", "--out", run := tmp_path / "run", *small, *TINY).out
    assert "simulated" in shine("test", run).out
    assert "simulated data" in (run / "report.html").read_text().split("</section>")[0]
    assert scores_of(run)["simulated"] is True
    decoded = shine("decode", run, run / "sample.npy", "--sfreq", 64, "--out", tmp_path / "p.npy")
    assert "simulated" in decoded.err


def test_held_out_subjects_make_the_headline(shine, source, tmp_path):
    names = "--data.subjects", "[01,10,08,no]", "--data.test_subjects", "08"
    shine("fit", "--data.source", source, "--out", tmp_path, *names, *TINY)
    scores = json.loads(shine("test", tmp_path, "--json").out)
    assert scores["test/envelope_r"] == pytest.approx(scores["test/envelope_r/subject/08"])
    seen = [scores[f"test/envelope_r/subject/{name}"] for name in ("01", "10", "no")]
    assert scores["test/envelope_r/seen"] == pytest.approx(np.mean(seen))
    assert "For the subject who was not in training" in (tmp_path / "report.html").read_text()


def test_shared_stimuli_are_refused_or_else_announced(shine, source, tmp_path):
    command = "fit", "--data.source", source, "--data.split", "subject", "--out", tmp_path / "run"
    assert "share a stimulus" in shine(*command, status=2).err
    assert not (tmp_path / "run").exists()
    assert "share a stimulus" in shine(*command, "--data.allow_shared_stimuli", *TINY).err
    first_screen = (tmp_path / "run/report.html").read_text().split("</section>")[0]
    assert "Stimuli are shared between splits" in first_screen


def test_folds_are_aggregated_and_one_can_run_alone(shine, fit):
    rows, options = simulated_rows(n_stories=3), ("--data.folds", 3, "--trainer.max_epochs", 1)
    run, scores = fit(rows, *options)
    each = [scores_of(run / f"fold-{index}")["test/envelope_r"] for index in range(3)]
    assert scores["test/envelope_r"] == pytest.approx(np.mean(each))
    assert "each of 3 folds" in (run / "report.html").read_text()
    assert json.loads(shine("test", run, "--json").out) == pytest.approx(scores, abs=1e-6)
    assert fit(rows, *options, "--data.fold", 1, name="one")[1]["test/envelope_r"] == each[1]
    assert "fold-0" in shine("decode", run, "x.npy", "--out", run / "p.npy", status=2).err


def test_resumed_folds_keep_their_scores_and_refuse_data_that_has_changed(shine, fit):
    rows = simulated_rows(["01"], n_stories=6)
    run, scores = fit(rows, "--data.folds", 3, "--config", "linear")
    (run / "metrics.json").unlink()
    shine("fit", "--out", run, "--resume")
    assert scores_of(run) == pytest.approx(scores, abs=1e-6)
    (run / "metrics.json").unlink()
    write_manifest(run.with_name("run-data"), rows[::-1])
    shine("fit", "--out", run, "--resume", status=2)


def test_later_configs_win_and_names_stay_text(shine, capfd, tmp_path):
    (tmp_path / "mine.yaml").write_text("data:\n  subjects: [01, 010, no]\nmodel: {lr: 1e-2}")
    configs = "--config", "paper", "--config=dtu", "-c", tmp_path / "mine.yaml"
    with pytest.raises(SystemExit, match="0"):
        shine("fit", *configs, "--print_config")
    config = yaml.safe_load(capfd.readouterr().out)
    assert (config["data"]["sampling"], config["data"]["window"]) == ("fixed", 2)
    assert (config["data"]["subjects"], config["model"]["lr"]) == (["01", "010", "no"], 0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data.sorce", "x"], "--data.sorce"),
        (["--data.split", "story"], "story"),
        (["--model.lr", "fast"], "model.lr"),
        (["--model.width", "10"], "multiple of 4"),
        (["--model.network", "wavenet"], "one of shine, brainmagick"),
        (["--model.ablations", "[gate]"], "ablations"),
        (["--config", "dtuu"], "neither a file nor one of"),
        (["--data.reader", "brainvision"], "reader must be one of"),
        (["--data.source", "nowhere.csv"], "nowhere.csv does not exist"),
        (["--data.subjects", "[1]"], "names 1, but the data has 01"),
        (["--data.window", "30"], "Lower --data.window"),
        (["--data.fold", "1"], "only with folds"),
        (["--trainer.precision", "12"], "precision"),
        (["--trainer.accelerator", "abacus"], "abacus"),
    ],
)
def test_a_mistake_is_two_lines_and_writes_nothing(shine, source, tmp_path, arguments, message):
    printed = shine("fit", "--data.source", source, "--out", tmp_path / "run", *arguments, status=2)
    assert message in printed.err
    assert len(printed.err.splitlines()) <= 2
    assert not printed.out
    assert not (tmp_path / "run").exists()


def test_no_run_or_foreign_folder_is_overwritten(shine, source, run, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    (tmp_path / "config.yaml").write_text("patience: 3")
    for out, message in ((run, "finished run"), (tmp_path, "is not a run")):
        before = contents(out)
        for resume in ([], ["--resume"]):
            assert (
                message
                in shine("fit", "--data.source", source, "--out", out, *resume, status=2).err
            )
        assert contents(out) == before
    with RunFolder(busy := tmp_path / "busy").claim(resume=False):
        assert "Another fit" in shine("fit", "--data.source", source, "--out", busy, status=2).err


def test_wandb_gets_settings_curves_and_scores_and_only_when_asked(source, run, tmp_path):
    run_process("shine", "fit", "--data.source", source, "--out", tmp_path, "--wandb", "p", *TINY)
    (log,) = (tmp_path / "wandb").glob("offline-run-*/*.wandb")
    for key in (b"average_decay", b"train/loss", b"val/envelope_r", b"test/envelope_r_ridge"):
        assert key in log.read_bytes()
    assert log.stat().st_size < 100_000  # far less than the signals
    assert not (run / "wandb").exists()


def test_two_processes_train_in_bf16_and_score_five_items_as_one_does(shine, source, tmp_path):
    two = "--trainer.devices", 2, "--trainer.precision", "bf16-mixed"
    options = "--data.source", source, "--out", tmp_path, "--json", *TINY, *two
    fitted = json.loads(run_process("lightning", "run", "shine", "fit", *options))
    assert fitted["test/envelope_r"] > 0.4
    tested = run_process("python", "-m", "neurolingua.shine", "test", tmp_path, "--json", *two)
    alone = json.loads(shine("test", tmp_path, "--json").out)
    assert json.loads(tested) == pytest.approx(alone, abs=1e-6)
    assert fitted == pytest.approx(alone, abs=1e-6)
    assert len(np.load(tmp_path / "predictions.npz")["subject"]) == 5


def test_fabric_run_starts_one_job_even_with_fewer_items_than_processes(tmp_path):
    source = write_manifest(tmp_path / "data", simulated_rows(["only"], n_stories=3))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = "fabric", "run", "--devices", 2, "--accelerator", "cpu", "--main-port", port
    options = "--data.source", source, "--out", tmp_path / "run", "--json", *TINY
    small = "--data.window=0.125", "--data.batch_size=1", "--trainer.max_epochs=1"
    printed = run_process(*launcher, BIN / "shine", "fit", *options, *small)
    assert json.loads(printed) == scores_of(tmp_path / "run")
    steps = (tmp_path / "run/history.csv").read_text().splitlines()[1].split(",")[1]
    assert steps == "48"  # each process takes half of the 96 windows in 12 s


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from neurolingua.shine.cli import main\n"
        "try: main(['--help'])\n"
        "finally: print({'torch', 'numpy'} & {*sys.modules})"
    )
    assert run_process(sys.executable, "-c", script).endswith("set()\n")


def test_real_eeg_through_the_dtu_config(shine, real_data, tmp_path):
    data = "--config", "dtu", "--data.source", real_data / "dtu", "--data.subjects", "[1,2]"
    shine("fit", *data, "--out", run := tmp_path / "run", *TINY)
    assert scores_of(run)["test/envelope_r_ridge"] > 0.08
    assert "tested on seconds 40 to 50" in (run / "report.html").read_text()
    shine("decode", run, real_data / "dtu/DTU_S3_000.npz", "--out", tmp_path / "pred.npy")
    assert np.load(tmp_path / "pred.npy").shape == (1, 3200)
    moved = shutil.copytree(real_data / "dtu", tmp_path / "moved", ignore=ALL_BUT_THREE)
    scores = json.loads(shine("test", run, "--data.source", moved, "--json").out)
    assert scores["test/envelope_r/seen"] == pytest.approx(scores_of(run)["test/envelope_r"])
    assert scores["test/envelope_r/new"] == scores["test/envelope_r/subject/3"]


def test_a_test_can_be_narrowed_but_not_redefined(shine, run):
    scores = json.loads(shine("test", run, "--data.subjects", "08", "--json").out)
    assert scores["test/envelope_r"] == pytest.approx(scores_of(run)["test/envelope_r/subject/08"])
    assert "run's own settings" in shine("test", run, "--data.test_fraction", 0.5, status=2).err


def test_limits_on_training_do_not_limit_the_test(shine, source, tmp_path):
    limits = "--trainer.fast_dev_run", "--trainer.callbacks+=ModelCheckpoint"
    shine("fit", "--data.source", source, "--out", tmp_path, *TINY, *limits)
    assert len(np.load(tmp_path / "predictions.npz")["subject"]) == 5


def test_a_terminated_fit_does_not_report_success(source, tmp_path):
    options = "--data.source", source, "--out", tmp_path, *TINY, "--trainer.max_epochs", "99"
    with subprocess.Popen([BIN / "shine", "fit", *options], stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"Epoch"))
        process.terminate()
        assert b"--resume" in process.stderr.read()
    assert process.returncode == 143


def test_simulated_listeners_of_real_speech_from_a_bids_root(shine, real_data, tmp_path):
    audio = "--audio", real_data / "speech/wavs", "--snr", 0.2, "--n_subjects", 3
    run_process("neurodata", "simulate", "listening", "--out", root := tmp_path / "bids", *audio)
    shine(
        "fit", "--data.source", root, "--data.test_fraction", 0.3, "--out", tmp_path / "run", *TINY
    )
    scores = scores_of(tmp_path / "run")
    assert scores["simulated"] is True
    assert max(scores["test/envelope_r_p"], scores["test/mel_r_p"]) < 0.05
    recording = next(root.rglob("*_eeg.vhdr"))
    shine("decode", tmp_path / "run", recording, "--out", tmp_path / "pred.npy")
    assert len(np.load(tmp_path / "pred.npy")) == 11
    (sidecar,) = recording.parent.glob(recording.name.replace("eeg.vhdr", "channels.tsv"))
    sidecar.write_text(sidecar.read_text("utf-8").replace("good", "bad", 1), "utf-8")
    decoded = shine("decode", tmp_path / "run", recording, "--out", tmp_path / "less.npy")
    assert "marked bad" in decoded.err


def test_fine_tuning_starts_from_the_runs_weights_and_settings(shine, run, source, tmp_path):
    command = "fit", "--from", run, "--data.source", source, "--trainer.max_epochs", "0", "--json"
    scores = json.loads(shine(*command, "--out", tmp_path / "same").out)
    assert scores["test/envelope_r"] == pytest.approx(scores_of(run)["test/envelope_r"], abs=0.01)
    signal = ArraySignal(np.random.default_rng(0).standard_normal((4, 200)))
    outputs = [load(folder).apply_network(signal) for folder in (run, tmp_path / "same")]
    np.testing.assert_array_equal(*outputs)
    assert (
        "keeps the run's"
        in shine(*command, "--out", tmp_path / "wide", "--model.width=12", status=2).err
    )
    leaky = shine(*command, "--out", tmp_path / "leaky", "--data.test_fraction", "0.5", status=2)
    assert "in earlier training and" in leaky.err


def test_each_data_sets_config_names_its_reader_and_leaves_the_papers_window(shine, capfd):
    for name, channels in {
        "sparrkulee": None,
        "pkueeg": None,
        "libribrain": "grad",
        "smn4lang": "grad",
    }.items():
        with pytest.raises(SystemExit, match="0"):
            shine("fit", "--config", "paper", "--config", name, "--print_config")
        data = yaml.safe_load(capfd.readouterr().out)["data"]
        assert (data["reader"], data["window"]) == (name, 30)
        assert (data["preprocessing"]["channels"], data["preprocessing"]["sfreq"]) == (channels, 64)
