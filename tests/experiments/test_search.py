import shlex
from unittest import mock

import pandas as pd
import pytest

from experiments import command as commands
from experiments import jobs
from experiments.search import read_space
from experiments.search import search as search_command
from experiments.tables import Grid
from neurolingua.common.training.stages import Stages
from tests.experiments.conftest import SEARCHES, main_of, write_grid
from tests.helpers import call, command

SPACE = "rows: {a: {}}\nspace: {model.lr: {low: 1e-4, high: 0.1, log: true}, model.width: [4, 8]}"


@pytest.fixture
def search(capfd):
    return command(lambda arguments: commands.run(search_command, arguments), capfd)


def test_a_search_never_tests_and_continues_where_it_was_stopped(
    search, fits, tmp_path, monkeypatch
):
    path, out = write_grid(tmp_path, SPACE), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(Stages, "gather", lambda *_: pytest.fail("It tested."))
        search(path, "--out", out, "--trials", 1)
        with monkeypatch.context() as stopped:
            stopped.setattr(jobs.Job, "execute", mock.Mock(side_effect=KeyboardInterrupt))
            search(path, "--out", out, "--trials", 2, status=130)
        printed = search(path, "--out", out, "--trials", 2).out
    trials = pd.read_csv(out / "trials.csv")
    assert [*trials["state"]] == ["COMPLETE"] * 2
    assert len(fits) == trials["model.lr"].nunique() == 2
    histories = [pd.read_csv(out / f"trial-{number}/seed-0/history.csv") for number in (0, 1)]
    assert [*trials["val/score"]] == pytest.approx([h["val/score"].max() for h in histories])
    assert not [*out.rglob("metrics.json"), *out.rglob("predictions.*")]
    assert "other options" in search(path, "--out", out, "--patience", 1, status=2).err

    assert call(main_of("shine"), *shlex.split(printed.rpartition("To test it: shine")[2])) == 0
    assert (out / f"trial-{trials['val/score'].idxmax()}/seed-0/metrics.json").exists()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{}", "needs 'space:'"),
        ("{model.lr: {low: 1}}", "a list, or a range"),
        ("{data.test_fraction: [0.1, 0.2]}", "validate on test data"),
        ("{model.lr: [7]}", "5 trials in a row failed"),
    ],
)
def test_a_hopeless_search_stops(space, message, search, fits, tmp_path):
    path = write_grid(tmp_path, f"rows: {{a: }}\nspace: {space}")
    assert message in search(path, "--out", tmp_path / "out", status=2).err


def test_the_spaces_can_be_read():
    assert all(len(read_space(path, Grid.read(path).form["space"])) == 4 for path in SEARCHES)


@pytest.mark.slow
@pytest.mark.parametrize("path", SEARCHES, ids=lambda path: path.stem)
def test_every_search_runs_in_its_small_form(path, search, fits, tmp_path):
    assert "Best: trial-" in search(path, "--small", "--out", tmp_path).out
    assert not list(tmp_path.glob("trial-*/*/metrics.json"))
