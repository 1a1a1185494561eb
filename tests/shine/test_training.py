import os
from types import SimpleNamespace

import mne
import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer, seed_everything
from torch.utils.data import DataLoader

from neurolingua.common.training.callbacks import RunKeeper
from neurolingua.neurodata import ArraySignal, InputError, open_recording
from neurolingua.shine import Shine, ShineDataModule, ShineModule, load
from tests.helpers import run_process, simulated_rows, write_manifest
from tests.shine.conftest import CHANNELS, TINY

UNFILTERED = "--data.preprocessing.highpass", "null"  # a filter lets rounding errors through


def weights(run):
    return torch.load(run / "model.ckpt", weights_only=True)["state_dict"]


def test_a_plain_trainer_fits_tests_and_saves_a_safe_checkpoint(source, tmp_path):
    seed_everything(0)
    data, module = ShineDataModule(source, batch_size=8), ShineModule(width=8, lr=0.01)
    trainer = Trainer(max_epochs=2, default_root_dir=tmp_path, accelerator="cpu")
    trainer.fit(module, data)
    (scores,) = trainer.test(module, data)
    assert scores["test/envelope_r"] > 0.5
    assert scores["test/mel_r"] > 0.2

    trainer.save_checkpoint(path := tmp_path / "plain.ckpt")
    restored = ShineModule.load_from_checkpoint(path, weights_only=True)
    assert trainer.test(restored, ShineDataModule(source)) == [pytest.approx(scores, abs=1e-6)]
    signal = data.examples("test")[0].signal
    np.testing.assert_allclose(
        load(path).reconstruct(signal), module.decoder.reconstruct(signal), atol=1e-4
    )
    predicted = trainer.predict(module, data)[0][0]
    np.testing.assert_allclose(predicted, load(path).reconstruct(signal, "01"), atol=1e-4)


def test_noise_in_gives_chance_out_on_one_shared_stimulus(fit):
    rows = simulated_rows("abcdef", n_stories=1, duration=60, snr=0)
    _, scores = fit(rows, "--data.test_fraction", 0.3, "--trainer.max_epochs", 4)
    assert abs(scores["test/envelope_r"]) < 0.07
    assert abs(scores["test/envelope_r_ridge"]) < 0.07
    assert scores["test/envelope_r_p"] > 0.05


def test_changing_only_the_test_span_changes_no_weight(fit):
    rows = simulated_rows(n_stories=1, duration=40)
    first, before = fit(rows, *UNFILTERED, name="first")
    for row in rows:
        row["recording"][:, -380:] = 50 * row["recording"][::-1, -380:] + 1
        row["stimulus"][:, -380:] = row["stimulus"][:, :-381:-1]
    second, after = fit(rows, *UNFILTERED, name="second")
    assert after["test/envelope_r"] < before["test/envelope_r"] - 0.2
    torch.testing.assert_close(weights(first), weights(second), atol=0, rtol=0)
    ridges = [np.load(run / "ridge.npz")["weights"] for run in (first, second)]
    np.testing.assert_array_equal(*ridges)


def test_tesla_score_as_any_other_unit(fit):
    rows = simulated_rows()
    _, usual = fit(rows, name="usual")
    _, tiny = fit([row | {"recording": row["recording"] * 1e-8} for row in rows], name="tiny")
    assert usual["test/envelope_r"] > 0.5
    assert tiny == pytest.approx(usual, abs=2e-3)
    assert "test/mel_r" not in usual


def test_a_run_killed_in_mid_epoch_resumes_to_the_same_result(
    shine, source, run, tmp_path, monkeypatch
):
    def die(self, trainer, *_):
        if trainer.global_step == 55:
            raise RuntimeError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(RunKeeper, "on_train_batch_end", die)
        with pytest.raises(RuntimeError, match="killed"):
            shine("fit", "--data.source", source, "--out", tmp_path, *TINY)
    assert "--resume" in shine("test", tmp_path, status=2).err
    assert "--resume" in shine("fit", "--data.source", source, "--out", tmp_path, status=2).err
    changed = shine("fit", "--out", tmp_path, "--resume", "--data.test_fraction", 0.5, status=2)
    assert "started with data.test_fraction = 0.15, not 0.5" in changed.err

    assert "Epoch 0" not in shine("fit", "--out", tmp_path, "--resume").err
    torch.testing.assert_close(weights(tmp_path), weights(run), atol=0, rtol=0)
    histories = [pd.read_csv(r / "history.csv").drop(columns="seconds") for r in (tmp_path, run)]
    pd.testing.assert_frame_equal(*histories)


def test_training_stops_early_and_keeps_the_best_epoch(shine, fit, monkeypatch):
    scores, snapshots = iter([0.1, 0.3, 0.2, 0.25, 0.9]), []

    def validate(self):
        snapshots.append(self.export()["state_dict"])
        self.log("val/score", next(scores))

    monkeypatch.setattr(ShineModule, "on_validation_epoch_end", validate)
    options = "--patience", 2, "--trainer.max_epochs", 9, "--trainer.limit_train_batches", 2
    run, _ = fit(simulated_rows(), *options)
    assert len(snapshots) == 4
    torch.testing.assert_close(weights(run), snapshots[1], atol=0, rtol=0)

    (run / "metrics.json").unlink()  # as if killed while writing the report
    shine("fit", "--out", run, "--resume")
    assert len(snapshots) == 4


def test_the_paper_recipe_feeds_the_same_windows_in_order_and_learns(fit, source):
    data = ShineDataModule(source, sampling="fixed", window=4, batch_size=3)
    data.setup()
    first, _ = next(iter(data.train_dataloader()))
    signal = data.examples("train")[0].signal
    np.testing.assert_array_equal(first, [signal.read(s, s + 256) for s in (0, 128, 256)])
    options = "--config", "paper", "--data.window", 2, "--model.lr", 0.01, "--trainer.max_epochs", 8
    assert fit(simulated_rows(), *options)[1]["test/envelope_r"] > 0.4


def test_spawned_workers_give_the_batches_of_none(source):
    data = ShineDataModule(source, batch_size=2)
    data.setup()
    loader = data.train_dataloader()
    expected = list(loader)
    workers = DataLoader(
        loader.dataset, None, sampler=loader.sampler, num_workers=2, multiprocessing_context="spawn"
    )
    torch.testing.assert_close(list(workers), expected, atol=0, rtol=0)
    loader.sampler.set_epoch(1)
    assert not torch.equal(next(iter(loader))[0], expected[0][0])


def test_a_machine_without_a_compiler_still_trains(source, tmp_path):
    bare = os.environ | {"PATH": str(tmp_path), "CXX": "no-such-compiler"}
    options = "--data.source", source, "--out", tmp_path / "run", "--model.compile", "true"
    assert "Above chance" in run_process("shine", "fit", *options, *TINY, env=bare)


def test_the_training_step_compiles_as_one_graph():
    module = ShineModule(width=8)
    module.adopt(Shine(4, 11, 8))
    module.decoder = SimpleNamespace(n_bands=10)
    batch = torch.randn(2, 4, 128), torch.randn(2, 11, 128)
    module.eval()
    traced = torch.compile(module.loss, backend="eager", fullgraph=True)
    torch.testing.assert_close(traced(*batch), module.loss(*batch))
    module.train()
    assert traced(*batch) != traced(*batch)  # dropout is on


def test_mne_objects_and_arrays_train_without_files():
    seed_everything(0)
    recordings = []
    for number, row in enumerate(simulated_rows()):
        raw = mne.io.RawArray(row["recording"], mne.create_info(4, 64, "eeg"), verbose="error")
        signal = raw if number % 2 else row["recording"]
        stimulus = ArraySignal(row["stimulus"])
        recordings.append(open_recording(signal, 64, subject=row["subject"], stimulus=stimulus))
    data, module = ShineDataModule.from_recordings(recordings), ShineModule(width=8, lr=0.01)
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(module, data)
    assert trainer.test(module, data)[0]["test/envelope_r"] > 0.4


def test_a_loaded_module_refuses_data_in_another_channel_order(run, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(reversed(CHANNELS)))
    rows = [row | {"channels": "names.txt"} for row in simulated_rows(n_features=11)]
    module = ShineModule.load_from_checkpoint(run / "model.ckpt", weights_only=True)
    with pytest.raises(InputError, match="differs from the model's in its channels"):
        Trainer(logger=False).test(module, ShineDataModule(write_manifest(tmp_path, rows)))
    with pytest.raises(InputError, match="split must be one of"):
        ShineDataModule(split="subjects")
