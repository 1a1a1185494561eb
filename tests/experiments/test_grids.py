import json
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from experiments import cloud, jobs
from experiments.caches import private_caches
from experiments.tables import Grid
from neurolingua.benji.system import BenjiSystem
from neurolingua.brain2text.system import Brain2TextSystem
from neurolingua.common.cli.options import parse
from neurolingua.neurodata import Cache, Preprocessing
from neurolingua.shine.system import ShineSystem
from tests.experiments.conftest import GRIDS, SEARCHES, main_of, write_grid
from tests.experiments.test_scale import assert_same_weights, mishap
from tests.helpers import ROOT, call, simulated_rows, write_manifest

SYSTEMS = {"shine": ShineSystem(), "benji": BenjiSystem(), "brain2text": Brain2TextSystem()}


def stem(path):
    return f"{path.parent.name}/{path.stem}"


@pytest.mark.parametrize("path", GRIDS + SEARCHES, ids=stem)
def test_fit_accepts_the_rows_of_every_grid(path, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # which parsing sets
    assert Grid.read(path, small=True).rows
    grid = Grid.read(path)
    # Of the rows that set the same options, the last stands for all.
    for row in {
        str([*own, own.get("config")]): row for row, (_, own, _) in grid.rows.items()
    }.values():
        parse(SYSTEMS[grid.package], "fit", [*grid.options(row, []), "--out=unused"]).build(None)


@pytest.mark.slow
@pytest.mark.parametrize("path", GRIDS, ids=stem)
def test_every_grid_runs_in_its_small_form(path, grid, fits, tmp_path):
    assert "simulated data" in grid(path, "--small", "--out", tmp_path).out
    table = pd.read_csv(tmp_path / "comparison/table.csv")
    assert {row.partition("@")[0] for row in Grid.read(path, small=True).rows} <= {*table["row"]}


def test_rows_vary_and_options_follow_configs(grid, tmp_path):
    (path := tmp_path / "a.yaml").write_text(
        "package: shine\nseeds: [3, 4]\nsettings: {config: dtu, model: {lr: 1e-3, width: 4}}\n"
        "vary: {w: [8, 16]}\n"
        "rows:\n  w$w: {model.width: $w, config: paper, data.subjects: [01]}\n  b: {from: w8}\n"
        "small: {seeds: [0], settings: {config: demo, model.lr: null}}"
    )
    assert grid(path, "--out", "/o", "--list", "-c", "x").out.count("-c=x --model.lr=1e-3") == 6
    listed = grid(path, "--out", "/o", "--list", "--small", "--rows", "b", "--wandb", "p").out
    end = "--wandb=p --seed_everything=0 --out=/o/{}/seed-0 --resume"
    assert listed.splitlines() == [
        "shine fit --config=dtu --config=paper --config=demo --model.lr=null --model.width=8 "
        """'--data.subjects=["01"]' """ + end.format("w8"),
        "shine fit --from=/o/w8/seed-0 --config=dtu --config=demo --model.lr=null --model.width=4 "
        + end.format("b"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row: {a: {}}", "'row' is not one of"),
        ("rows: [a]", "'rows' must be a dict"),
        ("rows: {}", "needs 'rows:'"),
        ("rows: {a: 3}", "write the row 'a' as"),
        ("rows: {../a: {}}", "suit a folder"),
        ("rows: {a: {from: b}, b: {}}", "no earlier row"),
        ("rows: {a$x: {}}", "give $x a list"),
        ("rows: {a: {}}\nseeds: [one]", "whole numbers"),
    ],
)
def test_a_faulty_grid_is_refused_before_anything_is_written(text, message, grid, tmp_path):
    assert message in grid(write_grid(tmp_path, text), "--out", tmp_path / "o", status=2).err
    assert not (tmp_path / "o").exists()


def test_a_grid_goes_past_a_failure_and_later_runs_only_what_is_left(grid, fits, tmp_path):
    rows = "rows:\n  broken: {model.lr: 7}\n  orphan: {from: broken}\n  good: {}\n"
    path, out = write_grid(tmp_path, rows + "  tuned: {from: good}"), tmp_path / "out"
    printed = grid(path, "--out", out, status=1)
    assert "lr must be from 0 to below 1" in printed.err
    assert "Unfinished: broken/seed-0, orphan/seed-0." in printed.err
    assert "| tuned" in printed.out
    assert len(fits) == 3
    assert str(out / "good/seed-0") in (out / "tuned/seed-0/config.yaml").read_text()

    (out / "tuned/seed-0/metrics.json").unlink()
    grid(path, "--out", out, "--rows", "tuned", "--data.num_workers", 0)
    assert len(fits) == 4
    assert (out / "tuned/seed-0.log").read_text().count("Epoch 1") == 1
    refused = grid(path, "--out", out, "--model.lr", 0.1, status=2)
    assert "started with other options: --model.lr=0.1" in refused.err
    assert len(fits) == 4


def test_submitit_requeues_an_evicted_run_which_ends_as_an_unbroken_one(grid, tmp_path):
    (resources := tmp_path / "local.yaml").write_text("cluster: local\ntimeout_min: 30")
    path = write_grid(tmp_path, "rows: {a: {}}")
    grid(path, "--out", tmp_path / "out", "--slurm", resources, mishap("Evict"))
    (log,) = tmp_path.glob("out/.submitit/*_log.out")
    assert log.read_text().count("Starting with") == 2
    options = Grid.read(path).options("a", [])
    assert call(main_of("shine"), "fit", *options, "--out", tmp_path / "whole", "--skip_test") == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "out/a/seed-0")


def test_sbatch_gets_an_array_with_a_task_per_gpu(grid, tmp_path, monkeypatch):
    for name in ("srun", "sbatch"):  # stand-ins, which refuse the job
        (tmp_path / name).write_text(f"#!/bin/sh\ncp $1 {tmp_path}/script; echo full >&2; exit 1")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    example = (ROOT / "experiments/slurm.yaml").read_text()
    (resources := tmp_path / "slurm.yaml").write_text(example.replace("node: 1", "node: 4"))
    arguments = write_grid(tmp_path, "rows: {a: , b: }"), "--out", tmp_path / "out"
    assert "refused: full" in grid(*arguments, "--slurm", resources, status=2).err
    for line in ("--array=0-1", "--ntasks-per-node=4", "--signal=USR2@90", "--time=720"):
        assert f"#SBATCH {line}" in (tmp_path / "script").read_text()
    resources.write_text("gpus: 4")
    assert "'gpus'" in grid(*arguments, "--slurm", resources, status=2).err


@pytest.mark.filterwarnings("ignore:.*executing locally")
def test_on_modal_one_container_fills_the_cache_and_the_jobs_only_read_it(
    grid, fits, tmp_path, monkeypatch
):
    monkeypatch.setenv("NEUROLINGUA_CACHE", str(cache := tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    source = write_manifest(tmp_path / "data", simulated_rows())
    path = write_grid(tmp_path, "rows: {broken: {model.lr: 7}, good: {}}")
    options = ["--data.reader=manifest", f"--data.source={source}"]
    both = Grid.read(path).jobs(tmp_path / "out", ["broken", "good"], [0], options)
    prepare, fit = cloud.with_resources(ROOT / "experiments/modal.yaml")

    def files():
        return {path: path.stat().st_mtime_ns for path in cache.rglob("*")}

    def side_by_side(ready, return_exceptions):
        filled, outcomes = files(), [*map(fit.local, ready)]
        assert filled == files() != {}
        return outcomes

    local = SimpleNamespace(remote=prepare.local), SimpleNamespace(map=side_by_side)
    monkeypatch.setattr(cloud, "with_resources", lambda path: local)
    monkeypatch.setattr(cloud, "app", SimpleNamespace(run=nullcontext))
    monkeypatch.setattr(Preprocessing, "prepare", None)  # for the jobs, which run in this process
    with cloud.on_modal(path) as launch:
        assert jobs.run_all(both, launch) == both[:1]
    assert "test/envelope_r" in json.loads(both[1].run.metrics.read_text())
    assert "in the volume /runs" in grid(path, "--out", "here", "--modal", "x", status=2).err


def test_a_private_cache_has_the_shared_files_and_cannot_change_them(tmp_path, monkeypatch):
    monkeypatch.setenv("NEUROLINGUA_CACHE", str(tmp_path / "shared"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))

    def fetch(root, key, value):
        def write(folder):
            folder.mkdir()
            np.save(folder / "x.npy", np.full(2**18, value))

        return Cache(root).fetch("vectors", key, write, lambda folder: np.load(folder / "x.npy"))[0]

    fetch(tmp_path / "shared", "old", 1)
    own = private_caches(tmp_path / "own")["NEUROLINGUA_CACHE"]
    assert (fetch(own, "old", 2), fetch(own, "new", 2)) == (1, 2)
    (record,) = (path.parent for path in Path(own).rglob("x.npy") if path.is_symlink())
    (record / ".checksums.json").write_text("damaged")
    assert fetch(own, "old", 3) == 3
    assert [fetch(tmp_path / "shared", key, 4) for key in ("old", "new")] == [1, 4]
