import itertools
import json
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

from neurolingua.common.evaluation.comparison import page
from neurolingua.common.evaluation.comparison.scores import holm
from neurolingua.common.storage.run_folder import HEADER
from neurolingua.shine.cli import main
from tests.helpers import command, run_process

KEY = "test/envelope_r"
PEOPLE = np.linspace(0.1, 0.3, 7)
GAINS = np.array([1, 2, 3, 4, 5, 6, -1.5]) / 100


def write_run(path, scores, seed=0, settings=(), package="shine", **metrics):
    scores = scores if isinstance(scores, dict) else dict(enumerate(scores))
    path.mkdir(parents=True)
    config = {"seed_everything": seed, "data.source": "/a", "model.lr": 0.1, **dict(settings)}
    (path / "config.yaml").write_text(f"{HEADER}, for {package} fit\n{yaml.dump(config)}")
    (path / "history.csv").write_text("epoch,step,seconds,val/score\n0,1,2.0,0.1\n")
    values = {KEY: np.mean([*scores.values()]), f"{KEY}_ridge": 0.15, f"{KEY}_null": 0.0}
    values |= {f"{KEY}/subject/{name}": score for name, score in scores.items()}
    (path / "metrics.json").write_text(json.dumps({"simulated": False} | values | metrics))


@pytest.fixture
def shine(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return command(main, capfd)


@pytest.fixture
def compare(shine, tmp_path, monkeypatch):
    """Return the cautions, the table by row, and the slopes, without drawing."""
    monkeypatch.setattr(page, "write", lambda *_: None)

    def run(*options):
        found = json.loads(shine("compare", tmp_path, "--json", *options).out)
        table = pd.DataFrame(found["scores"]).set_index("row")
        return " ".join(found["cautions"]), table, found["slopes"]

    return run


def test_means_over_seeds_and_tests_across_subjects(compare, tmp_path):
    for seed, shift in enumerate((-0.01, 0, 0.01)):
        write_run(tmp_path / f"default/seed-{seed}", PEOPLE + shift, seed)
        write_run(tmp_path / f"better/seed-{seed}", PEOPLE + GAINS - shift, seed)
        write_run(tmp_path / f"same/seed-{seed}", PEOPLE + shift, seed)
    cautions, table, _ = compare()
    assert not cautions
    assert [*table.loc["default", ["seeds", "mean", "sd"]]] == pytest.approx([3, 0.2, 0.01])
    assert table.loc["(ridge)", "mean"] == pytest.approx(0.15)
    ranks = np.abs(GAINS).argsort().argsort() + 1
    sums = np.abs(np.array(list(itertools.product((-1, 1), repeat=7))) @ ranks)
    exact = np.mean(sums >= np.sign(GAINS) @ ranks)
    better = table.loc["better", ["subjects", "difference", "p", "p_holm"]]
    assert [*better] == pytest.approx([7, GAINS.mean(), exact, 2 * exact])
    assert table.loc["same", "p"] == 1
    assert compare("--against", "better")[1].loc["default", "difference"] < 0


def test_holm_steps_down_and_skips_what_was_not_tested():
    corrected = holm([0.04, np.nan, 0.01, 0.03, 0.005, 0.9])
    np.testing.assert_allclose(corrected, [0.09, np.nan, 0.04, 0.09, 0.025, 0.9])


def test_loose_runs_form_rows_by_their_settings(compare, tmp_path):
    for name, seed, lr in (("a", 0, 0.1), ("b", 1, 0.1), ("c", 0, 0.2), ("copy", 0, 0.1)):
        write_run(tmp_path / name, PEOPLE, seed, {"model.lr": lr})
    assert compare()[1]["seeds"].to_dict() == {"a": 2, "c": 1, "copy": 1, "(ridge)": 2}


def test_parts_join_and_only_held_out_subjects_count(compare, tmp_path):
    write_run(tmp_path / "joint/seed-0", {"x": 0.5, "y": 0.7})
    for who, score in (("x", 0.1), ("y", 0.2)):
        scores, new = {"x": 0.9, "y": 0.9, who: score}, {KEY: score, f"new_subject/{who}": True}
        write_run(tmp_path / f"out@{who}/seed-0", scores, 0, {"data.test_subjects": [who]}, **new)
    cautions, table, _ = compare()
    assert [*table.loc["out", ["seeds", "mean", "difference"]]] == pytest.approx([1, 0.15, -0.45])
    assert "cannot fall below 0.05" in cautions


def test_it_says_what_makes_runs_incomparable(compare, tmp_path):
    write_run(tmp_path / "a/seed-0", PEOPLE)
    write_run(tmp_path / "a/seed-1", PEOPLE, 1, {"model.lr": 0.5})
    write_run(tmp_path / "b/seed-0", PEOPLE, 0, {"data.source": "/b"}, simulated=True)
    write_run(tmp_path / "c/seed-0", PEOPLE, 0, {"data.allow_shared_stimuli": True})
    write_run(tmp_path / "d/seed-0", PEOPLE)
    (tmp_path / "d/seed-0/metrics.json").unlink()
    cautions, table, _ = compare()
    assert cautions == (
        "The scores of b are on simulated data. "
        "The rows were tested on different data, differing in data.source. "
        "Test stimuli were allowed in training, which inflates c. "
        "The runs of a differ in model.lr. Unfinished, and left out: d/seed-0."
    )
    assert table.loc["b", "subjects"] == 0


def test_a_page_with_a_slope_per_decade_and_without_torch(tmp_path):
    for share in (0.01, 0.1, 0.5, 1):
        scores = PEOPLE + 0.05 * np.log10(share)
        write_run(tmp_path / f"runs/=<i>|{share}", scores, 0, {"data.subset.amount": share})
    script = (
        "import sys; from neurolingua.shine.cli import main\n"
        "print(main(['compare', 'runs']), 'torch' in sys.modules)"
    )
    printed = run_process(sys.executable, "-c", script, cwd=tmp_path)
    out = tmp_path / "comparison"
    assert printed == (out / "table.md").read_text() + "0 False\n"
    assert "| 0.050 ± 0.000 | decade | 1.000 |" in printed
    assert "\n| Row " in printed
    assert (out / "index.html").read_text().count(">Row</th>") == 2
    assert r"=\<i\>\|0.5" in printed
    assert pd.read_csv(out / "table.csv")["row"][0] == "'=<i>|0.01"
    assert "=&lt;i&gt;|0.5" in (out / "index.html").read_text()
    assert "+0.050 per decade" in (out / "data.subset.amount.svg").read_text()


def test_mistakes_are_named_and_no_file_of_the_users_is_lost(shine, tmp_path):
    write_run(tmp_path / "ours", PEOPLE)
    write_run(tmp_path / "theirs", PEOPLE, package="benji")
    for arguments, message in {
        ("theirs",): "trained by benji",
        ("absent",): "holds no run",
        ("ours", "--out", "theirs"): "is not a comparison",
        ("ours", "--against", "x"): "is not one of ours",
        ("ours", "--scores", "test/x"): "No run has the score test/x",
    }.items():
        assert message in shine("compare", *arguments, status=2).err
    (tmp_path / "ours/metrics.json").write_text("{")
    assert "metrics.json cannot be read" in shine("compare", "ours", status=2).err


def test_runs_are_paired_only_on_the_same_test_items_and_show_their_verdicts(compare, tmp_path):
    for name, fold in {"default": 0, "alike": 0, "other": 1}.items():
        verdict = {"above_chance": name != "other", "better_than_ridge": False}
        write_run(tmp_path / name, PEOPLE + GAINS, settings={"data.vectors": name}, **verdict)
        items = {
            "subject": range(7),
            "fold": [0] * 5 + [fold] * 2,
            "recording": "r",
            "item": "null",
        }
        pd.DataFrame(items).to_csv(tmp_path / name / "scores.csv")
    cautions, table, _ = compare("--against=default")
    assert table["subjects"][["alike", "other"]].tolist() == [7, 5]
    assert table["above_chance"][["alike", "other"]].tolist() == ["yes", "no"]
    assert "The test items or folds of other are not those of default" in cautions
    assert "Not above chance: other" in cautions
