import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from torch.utils.data import DataLoader

from neurolingua.benji import BenjiModule, load
from neurolingua.benji.system import BenjiSystem
from neurolingua.benji.training.reconstruction import ReconstructionModule
from neurolingua.common.cli.options import parse
from neurolingua.neurodata.io.tables import unquote
from neurolingua.neurodata.recordings.recording import PARTS
from tests.benji import people
from tests.benji.conftest import SUBJECTS, TINY, write_source
from tests.helpers import write_manifest


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def checkpoint(run):
    return torch.load(run / "model.ckpt", weights_only=True)


def test_a_fit_learns_both_stages_and_reports_them(run):
    scores, page = metrics(run), (run / "report.html").read_text()
    for modality in ("eeg", "fmri"):
        assert scores[f"test/top1/{modality}"] > 0.6
        assert scores[f"test/rank_accuracy_network/{modality}"] > 0.75
        assert scores[f"test/generation_accuracy/{modality}"] > 0.7
    assert scores["test/top1_p"] < 0.01
    assert pd.read_csv(run / "stages/generator/history.csv")["val/score"].max() > 0.02
    for title in ("Confusions", "ERPs and topographies: eeg", "N400", "label 2", "Round trip"):
        assert title in page
    assert SUBJECTS[1] not in page
    table = pd.read_csv(run / "predictions.csv").query("is_headline")
    right = (table["word"] == table["prediction"]).groupby([table["subject"], table["modality"]])
    assert right.mean().mean() == pytest.approx(scores["test/top1"])


def test_agreement_is_found_in_the_region_that_is_tuned(run):
    with np.load(run / "predictions.npz") as stored:
        regions = pd.Series(stored["regions/r"]).groupby(stored["regions/region"]).mean()
    assert regions["label 1"] > 0.5 > 0.25 > abs(regions["label 2"])


def test_test_repeats_the_scores_even_from_a_moved_source(benji, run, source, tmp_path):
    moved = shutil.copytree(source.parent, tmp_path / "moved")
    printed = benji("test", run, "--json", "--data.source", moved)
    assert json.loads(printed.out) == pytest.approx(metrics(run), abs=1e-5)


def test_a_fit_that_is_stopped_in_stage_2_resumes_to_the_same_model(
    benji, run, source, vectors, tmp_path, monkeypatch
):
    def stop(*_):
        raise KeyboardInterrupt

    data = "--data.source", source, "--data.vectors", vectors, "--data.unseen_words", 0.25
    with monkeypatch.context() as patch:
        patch.setattr(ReconstructionModule, "__init__", stop)
        benji("fit", *data, *TINY, "--out", tmp_path / "run", status=130)
    refused = benji("generate", tmp_path / "run", "bat", "--out", tmp_path / "a.fif", status=2)
    assert "--resume" in refused.err
    assert len(load(tmp_path / "run")(source.with_name("p0r0_raw.fif"), top=1)) == 32
    benji("fit", "--out", tmp_path / "run", "--resume")
    assert metrics(tmp_path / "run") == pytest.approx(metrics(run))
    ours, theirs = checkpoint(tmp_path / "run"), checkpoint(run)
    torch.testing.assert_close(ours["model"]["generators"], theirs["model"]["generators"])


def test_from_adds_a_subject_and_keeps_the_others(benji, run, source, tmp_path):
    new, out = write_source(tmp_path / "new", ["10"]), tmp_path / "tuned"
    before = json.loads(benji("test", run, "--json", "--data.source", new).out)
    assert before["test/top1/subjects"] > 0.5
    assert "test/top1/fmri" not in before

    benji("fit", "--from", run, "--data.source", new, "--out", out, "--trainer.max_epochs", 1)
    assert metrics(out)["test/top1/fmri"] > metrics(out)["test/top1_chance/fmri"]
    decoder, hits = load(out), []
    for number in range(4, 24):  # the run's own dozen test trials are too few to measure this
        volumes, events = people.scan("10", number)
        people.write_image(file := tmp_path / "fresh.nii", volumes)
        best = decoder(file, subject="10", events=events, top=1)
        words = events["text"].to_numpy()[best["trial"]]
        hits += [*(best["word"] == words)[np.isin(words, decoder.model.words["fmri"])]]
    assert np.mean(hits) > 0.7
    # A second newcomer has no fMRI, and the first is now absent too.
    again = tmp_path / "again"
    other = pd.read_csv(write_source(tmp_path / "other", ["11"]), dtype=str)
    other[other["mask"].isna()].to_csv(eeg := tmp_path / "other/eeg.csv", index=False)
    benji("fit", "--from", out, "--data.source", eeg, "--out", again, "--trainer.max_steps", 2)
    for earlier, later, subject in ((run, out, "01"), (run, again, "01"), (out, again, "10")):
        old, tuned = load(earlier), load(later)
        for name, who in (("bold.nii", subject), ("raw.fif", subject), ("raw.fif", None)):
            file = source.with_name(f"p0r0_{name}")
            pd.testing.assert_frame_equal(tuned(file, subject=who), old(file, subject=who))
            generated = (decoder.generate("bat", who, "eeg").data for decoder in (old, tuned))
            np.testing.assert_array_equal(*generated)

    namesake = new.with_name("namesake.csv")
    pd.read_csv(new, dtype=str).assign(subject="01").to_csv(namesake, index=False)
    refused = benji(
        "fit", "--from", run, "--data.source", namesake, "--out", tmp_path / "x", status=2
    )
    assert "Include their earlier recordings" in refused.err


def test_names_and_words_stay_text_and_a_moved_run_needs_nothing_else(benji, tmp_path, monkeypatch):
    texts = ["=1+1", "<script>", "$x_$", "@dog", "-cat", "nan"]
    (data := tmp_path / "data").mkdir()
    people.write_vectors(data / "v.txt", dict(zip(texts, people.VECTORS.values(), strict=False)))
    for name, seed in (("train", 0), ("val", 1), ("test", 2)):
        responses = people.voxels("a", people.WORDS[:6] * 3, seed=seed)
        people.write_table(data / f"{name}.csv", texts * 3, responses)
    rows = [{"recording": f"{p}.csv", "subject": "=2<script>", "split": p} for p in PARTS]
    given = "--data.source", write_manifest(data, rows), "--data.vectors", data / "v.txt"
    short = "--trainer.max_steps=2", "--model.generator_epochs=0", "--data.cache", data / "cache"
    benji("fit", *given, *TINY, *short, "--out", tmp_path / "run")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    run, _ = (tmp_path / "run").rename("moved"), shutil.move(data / "test.csv", ".")
    shutil.rmtree(data)

    benji("decode", run, "test.csv", "--subject", "=2<script>", "--out", "ranked.csv")
    benji("generate", run, "=1+1", "--subject", "=2<script>", "--out", "response.csv")
    assert "<script>" not in (run / "report.html").read_text()
    for path in (run / "predictions.csv", "ranked.csv", "response.csv"):
        table = pd.read_csv(path, keep_default_na=False).select_dtypes(exclude=["number", "bool"])
        assert not any(cell.startswith(("=", "@", "-")) for cell in table.to_numpy().ravel())
        assert "=1+1" in {*map(unquote, table["word"])} <= {*texts}


def test_a_plain_trainer_fits_both_stages_and_saves_a_safe_checkpoint(vectors, tmp_path):
    data = people.set_up(people.runs(), vectors, batch_size=16)
    module = BenjiModule(**people.TINY, lr=0.02, generator_lr=0.02, linear_path=False)
    quiet = {"logger": False, "enable_checkpointing": False, "accelerator": "cpu"}
    trainer = Trainer(max_epochs=3, **quiet)
    trainer.fit(module, data)
    assert module.network.temperature != pytest.approx(0.07)
    frozen = {name: weights.clone() for name, weights in module.state_dict().items()}
    second = module.reconstruction()
    assert module.model.generators is None
    Trainer(max_epochs=2, **quiet).fit(second, data)
    torch.testing.assert_close(dict(module.state_dict()), frozen, atol=0, rtol=0)

    (scores,) = trainer.test(module, data)
    assert scores["test/rank_accuracy"] > 0.85
    trainer.save_checkpoint(path := tmp_path / "plain.ckpt")
    restored = BenjiModule.load_from_checkpoint(path, weights_only=True)
    assert trainer.test(restored, data) == [scores]
    bat, ben = (load(path).generate(word, "01").data for word in ("bat", "ben"))
    trials = [trial for trial in data.trials["test"] if trial.subject == "01"]
    measured = {w: sum(t.read() for t in trials if t.word == w) for w in ("bat", "ben")}
    assert ((bat - ben) * (measured["bat"] - measured["ben"])).sum() > 0
    with pytest.raises(ValueError, match="differs from the model's"):
        trainer.test(restored, people.set_up(people.runs(channels=[*"abcdef"]), vectors))


def test_spawned_workers_give_the_same_batches(vectors):
    data = people.set_up(people.runs(), vectors)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(accelerator="cpu", max_steps=1, **quiet).fit(BenjiModule(linear_path=False), data)
    loader = data.train_dataloader()
    alone = [loader.dataset[0, number] for number in range(2)]
    workers = DataLoader(
        loader.dataset,
        None,
        sampler=[(0, 0), (0, 1)],
        num_workers=1,
        multiprocessing_context="spawn",
    )
    for ours, theirs in zip(alone, workers, strict=True):
        assert ours.keys() == theirs.keys() == {"eeg"}
        assert all(map(torch.equal, ours["eeg"][1:5], theirs["eeg"][1:5]))


@pytest.mark.parametrize("name", ["demo", "n400", "libribrain", "huth", "all", "pereira", "haxby"])
def test_a_data_sets_config_goes_with_the_papers(name):
    options = parse(BenjiSystem(), "fit", ["--config", "paper", "--config", name, "--out", "x"])
    module, data = options.build(0 if options.config.data.folds else None)
    assert not module.hparams["linear_path"]
    assert data.reader in (name, "simulated") or data.datasets


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data.vektors", "x"], "vektors"),
        (["--data.tmax", "-1"], "tmax must be"),
        (["--data.unseen_words", "20"], "is a share"),
        (["--data.vectors", "missing.txt"], "missing.txt does not exist"),
        (["--data.subjects", "[01,10]"], "subjects names 10"),
        (["--model.band_weight", "-1"], "band_weight must not be negative"),
    ],
)
def test_a_mistake_in_fit_takes_two_lines_and_writes_nothing(
    benji, source, tmp_path, options, message
):
    printed = benji(
        "fit", "--data.source", source, "--out", tmp_path / "x", *TINY, *options, status=2
    )
    assert message in printed.err
    assert len(printed.err.splitlines()) <= 2
    assert not (tmp_path / "x").exists()
