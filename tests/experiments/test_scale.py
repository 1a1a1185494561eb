import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pandas as pd
import pytest
import torch

from neurolingua.common.training import callbacks
from tests.experiments.conftest import main_of
from tests.experiments.mishaps import CLOSED_FORM
from tests.helpers import BIN, ROOT, call, command, free_port, run_process

slow = pytest.mark.slow
PACKAGES = "shine", "benji", "brain2text"
ALWAYS = "benji", "srun"  # each package's own tests cover other launchers
STORIES = (
    *("--config=stories", "--data.reader=simulated", "--data.simulation.modalities=fmri"),
    *("--data.simulation.n_subjects=2", "--data.simulation.story_words=400"),
)
STAGES = {
    "shine": [],
    "benji": ["generator"],
    "brain2text": ["adapter-0", "adapter-1", "alignment"],
}


@pytest.fixture(autouse=True)
def usual_checkpoints(monkeypatch):
    """Undo what a mishap does to them in this process."""
    for name in ("SAVE_SECONDS", "LOOK_STEPS"):
        monkeypatch.setattr(callbacks, name, getattr(callbacks, name))


@pytest.fixture
def options(package, request):
    """Two epochs of every stage, in batches so small that most lack a subject or a modality."""
    small = f"--config=experiments/grids/small/{package}.yaml"
    own = {
        "shine": ["--model.width=8", "--data.batch_size=4", "--data.simulation.duration=8"],
        "benji": [small, "--model.generator_epochs=2", "--data.batch_size=3"],
        "brain2text": [small, "--data.batch_size=2", "--data.simulation.n_sentences=30"],
    }[package]
    if package == "brain2text":
        llm = {"name": request.getfixturevalue("tiny"), "read_from": 1, "align_epochs": 2}
        llm |= {"epochs": 2, "adapters": "soup", "batch_size": 2}
        own += [f"--model.llm.{key}={value}" for key, value in llm.items()]
    return ["--config=demo", *own, "--trainer.max_epochs=2", "--trainer.limit_train_batches=3"]


def mishap(name, **arguments):
    callback = {"class_path": f"tests.experiments.mishaps.{name}", "init_args": arguments}
    return f"--trainer.callbacks={json.dumps([callback])}"


def tensors(value, path=""):
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in items for k, v in tensors(item, f"{path}/{key}").items()}
    return {path: value} if isinstance(value, torch.Tensor) else {}


def assert_same_weights(run, other):
    """Compare the kept model, and each stage's last weights and optimiser."""
    names = ["model.ckpt", *(path.relative_to(run) for path in run.rglob("last.ckpt"))]
    for name in names:
        ours, theirs = (torch.load(folder / name, weights_only=True) for folder in (run, other))
        expected = tensors(theirs)
        assert expected.keys() == tensors(ours).keys()
        for key, tensor in tensors(ours).items():
            rounding = 1e-5 * key.endswith("/covariance")  # SHINE packs it again when it resumes
            torch.testing.assert_close(tensor, expected[key], atol=rounding, rtol=0, equal_nan=True)
        assert ours.get("lr_schedulers") == theirs.get("lr_schedulers")


def starting_at_zero(run):
    """Return the layers that only a later stage changes."""
    weights = tensors(torch.load(run / "model.ckpt", weights_only=True))
    return [layer for name, layer in weights.items() if re.search("lora_B|mixing.shared", name)]


def with_tests():
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}


def in_slurm(n_tasks, port, task=None):
    """Return the environment of ``sbatch -n N``'s script or, with a ``task``, of ``srun -n N``."""
    job = {"JOB_ID": 7, "JOB_NAME": "job.sh", "NTASKS": n_tasks, "NNODES": 1, "NODEID": 0}
    job |= {"NODELIST": "127.0.0.1", "PROCID": task or 0, "LOCALID": task or 0}
    if task is not None:
        job |= {"STEP_NUM_TASKS": n_tasks, "STEP_NUM_NODES": 1, "STEP_TASKS_PER_NODE": n_tasks}
    variables = {f"SLURM_{name}": str(value) for name, value in job.items()}
    return with_tests() | variables | {"MASTER_PORT": str(port)}


def on_two_processes(launcher, package, *arguments):
    """Return all that the processes printed."""
    environment, port, script = with_tests(), free_port(), [BIN / package, *arguments]
    if launcher in ("devices", "sbatch -n 1", "sbatch -n 8"):
        environment = environment if launcher == "devices" else in_slurm(launcher[-1], port)
        return run_process(*script, "--trainer.devices=2", env=environment)
    if launcher == "fabric":
        fabric = "fabric", "run", "--devices=2", "--accelerator=cpu", f"--main-port={port}"
        return run_process(*fabric, *script, env=environment)

    def node(rank):
        if launcher == "srun":
            return run_process(*script, env=in_slurm(2, port, rank))
        place = "--nnodes=2", f"--node-rank={rank}", "--master-addr=127.0.0.1"
        return run_process("torchrun", *place, f"--master-port={port}", *script, env=environment)

    with ThreadPoolExecutor() as pool:
        return "".join(pool.map(node, range(2)))


@pytest.mark.parametrize(
    ("package", "launcher"),
    [
        pytest.param(package, launcher, marks=[slow] * ((package, launcher) != ALWAYS))
        for package in PACKAGES
        for launcher in ("devices", "fabric", "torchrun", "srun", "sbatch -n 1")
    ],
)
def test_two_processes_train_every_stage_in_bf16_and_one_writes(
    package, launcher, options, tmp_path, capfd
):
    out = tmp_path / "run"
    watched = "--trainer.precision=bf16-mixed", mishap("OneWriter", folder=str(out))
    watched += (
        mishap("Tally", file=str(tally := tmp_path / "tally"), route=package).replace("=", "+=", 1),
    )
    fit = "fit", *options, *watched, "--out", out, "--json", "--wandb=p"
    fitted = json.loads(on_two_processes(launcher, package, *fit))
    assert sorted(path.name for path in out.glob("stages/*")) == (stages := STAGES[package])
    assert {*tally.read_text().splitlines()} == {f"{name} True" for name in CLOSED_FORM[package]}
    for history in out.rglob("history.csv"):  # as many steps as one process takes
        assert [*pd.read_csv(history)["step"]] == [3, 6]
    assert len(list(out.glob("wandb/offline-run-*"))) == 1
    assert {bool(layer.any()) for layer in starting_at_zero(out)} == ({True} if stages else set())
    alone = json.loads(command(main_of(package), capfd)("test", out, "--json").out)
    assert fitted == pytest.approx(alone, abs=1e-6)
    if launcher == "devices":
        tested = on_two_processes(launcher, package, "test", out, "--json")
        assert json.loads(tested) == pytest.approx(alone, abs=1e-6)


@slow
@pytest.mark.parametrize(
    ("route", "options"),
    [
        (
            "shine",
            [
                "--config=demo",
                "--config=experiments/grids/small/shine.yaml",
                "--model.network=null",
            ],
        ),
        ("stories", STORIES),
    ],
)
def test_two_processes_fit_a_closed_form_once_and_score_as_one(route, options, tmp_path, capfd):
    package, fit = route.replace("stories", "benji"), ("fit", *options, "--json", "--out")
    counting = mishap("Tally", file=str(tally := tmp_path / "tally"), route=route)
    two = on_two_processes("sbatch -n 8", package, *fit, tmp_path / "two", counting)
    assert sorted(tally.read_text().splitlines()) == sorted(f"{n} True" for n in CLOSED_FORM[route])
    one = command(main_of(package), capfd)(*fit, tmp_path / "one").out
    assert json.loads(two) == pytest.approx(json.loads(one), abs=1e-5)


@pytest.mark.parametrize("package", ["shine"])
def test_a_batch_script_with_eight_tasks_trains_as_outside_slurm(package, options, tmp_path):
    fit = "fit", *options, "--skip_test", "--model.linear=false", "--out"
    with mock.patch.dict(os.environ, in_slurm(8, free_port())):
        assert call(main_of(package), *fit, tmp_path / "job") == 0
    assert call(main_of(package), *fit, tmp_path / "plain") == 0
    assert_same_weights(tmp_path / "plain", tmp_path / "job")


@slow
@pytest.mark.parametrize("package", ["shine"])
def test_no_task_of_srun_is_left_waiting_when_the_first_refuses(package, options, tmp_path):
    (tmp_path / "notes.txt").touch()
    port, fit = free_port(), [BIN / package, "fit", *options, "--out", tmp_path]

    def task(rank):
        return subprocess.run(fit, env=in_slurm(2, port, rank), capture_output=True, timeout=400)

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(task, range(2))
    assert first.returncode == 2
    assert b"Traceback" not in second.stderr
    assert b"exists and is not a run" in first.stderr


@pytest.mark.parametrize(
    ("package", "how", "devices", "timed"),
    [
        *((package, "Crash", 1, True) for package in PACKAGES),
        *(pytest.param(package, "Kill", 1, False, marks=slow) for package in PACKAGES),
        *(pytest.param(package, "Kill", 2, True, marks=slow) for package in PACKAGES),
    ],
)
def test_a_fit_that_dies_in_mid_epoch_of_every_stage_ends_as_an_unbroken_one(
    package, how, devices, timed, options, tmp_path
):
    def fit(name, *more):
        arguments = "fit", *options, f"--trainer.devices={devices}", "--out", tmp_path / name, *more
        if how == "Kill":
            return subprocess.call([sys.executable, "-m", f"neurolingua.{package}", *arguments])
        try:
            return call(main_of(package), *arguments)
        except SystemExit as stop:
            return stop.code

    broken = "broken", mishap(how, timed=timed), "--resume", "--skip_test"
    statuses = [fit(*broken) for _ in range(2 + len(STAGES[package]))]
    trained = [path.read_text() for path in tmp_path.glob("broken/**/batches")]
    again = "1.1 1.2 " if timed else "1.0 1.1 1.2 "  # only what the last checkpoint lacked
    assert trained == ["0.0 0.1 0.2 1.0 1.1 " + again] * (1 + len(STAGES[package]))
    assert statuses == [-9 if how == "Kill" else 130] * (len(statuses) - 1) + [0]
    assert fit("whole", "--skip_test") == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    ("package", "timed", "more"),
    [
        ("shine", False, []),
        ("shine", True, ["--trainer.val_check_interval=1", "--trainer.max_steps=9"]),
        ("shine", True, ["--data.num_workers=1", "--trainer.limit_train_batches=5"]),
    ],
)
def test_no_schedule_validation_or_worker_loses_its_place_when_resumed(
    package, timed, more, options, tmp_path
):
    fit = "fit", *options, "--model.schedule=plateau", "--trainer.max_epochs=3", "--skip_test"
    fit += "--model.linear=false", "--patience=null", *more
    broken = *fit, mishap("Crash", timed=timed), "--out", tmp_path / "broken", "--resume"
    with pytest.raises(SystemExit):
        call(main_of(package), *broken)
    assert call(main_of(package), *broken) == 0
    assert call(main_of(package), *fit, "--out", tmp_path / "whole") == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    whole, resumed = (pd.read_csv(tmp_path / name / "history.csv") for name in ("whole", "broken"))
    pd.testing.assert_frame_equal(*(rows.filter(regex="step|val/") for rows in (whole, resumed)))


@pytest.mark.parametrize("package", ["shine"])
def test_an_epoch_starts_over_if_its_batches_are_dealt_otherwise(package, options, tmp_path):
    fit = "fit", *options, "--model.linear=false", "--skip_test", "--out", tmp_path, "--resume"
    with pytest.raises(SystemExit):
        call(main_of(package), *fit, mishap("Crash", timed=True))
    assert call(main_of(package), *fit, "--trainer.limit_train_batches=1") == 0
    assert [*pd.read_csv(tmp_path / "history.csv")["step"]] == [3, 5]


@pytest.mark.parametrize("package", ["shine"])
def test_the_steps_before_a_time_limit_are_validated(package, options, tmp_path):
    limits = "--trainer.max_time={seconds: 1}", "--trainer.check_val_every_n_epoch=100000"
    endless = "--trainer.max_epochs=-1", "--skip_test", "--model.linear=false"
    assert call(main_of(package), "fit", *options, *limits, *endless, "--out", tmp_path) == 0
    (_, row) = (tmp_path / "history.csv").read_text().splitlines()
    last = torch.load(tmp_path / "last.ckpt", weights_only=True)
    assert int(row.split(",")[1]) == last["global_step"] > 0


@slow
@pytest.mark.parametrize("package", ["shine"])
def test_terminating_the_first_process_ends_those_that_it_started(package, options, tmp_path):
    endless = "--trainer.max_epochs=-1", "--patience=null", "--model.linear=false"
    fit = [BIN / package, "fit", *options, *endless, "--trainer.devices=2", "--out", tmp_path]
    with subprocess.Popen(fit, stderr=subprocess.PIPE, text=True) as first:
        next(line for line in first.stderr if line.startswith("Epoch 1"))
        first.terminate()
        _, printed = first.communicate(timeout=120)  # the pipe stays open while any process lives
    assert first.returncode == 143, printed


@pytest.mark.parametrize("package", ["brain2text"])
def test_an_adapter_has_no_optimiser_state_until_a_loss_trains_it(package, options, tmp_path):
    aligning = "--model.llm.read_from=null", "--model.llm.adapters=joint", "--skip_test"
    assert call(main_of(package), "fit", *options, *aligning, "--out", tmp_path) == 0
    last = torch.load(tmp_path / "last.ckpt", weights_only=True)
    (optimizer,) = last["optimizer_states"]
    n_weights = sum(len(group["params"]) for group in optimizer["param_groups"])
    n_adapter = sum(name.startswith("reader.adapter.") for name in last["state_dict"])
    assert n_weights - len(optimizer["state"]) == n_adapter > 0
    assert all(layer.any() for layer in starting_at_zero(tmp_path))
