import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.experiments.conftest import main_of
from tests.helpers import BIN, ROOT, call, command, free_port, run_process

slow = pytest.mark.slow
PACKAGES = "shine", "benji", "brain2text"
ALWAYS = "benji", "torchrun"  # each package's own tests cover other launchers
STAGES = {
    "shine": [],
    "benji": ["generator"],
    "brain2text": ["adapter-0", "adapter-1", "alignment"],
}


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


def on_two_processes(launcher, package, *arguments):
    """Return all that the processes printed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    port, script = free_port(), [BIN / package, *arguments]
    if launcher == "devices":
        return run_process(*script, "--trainer.devices=2", env=environment)
    if launcher == "fabric":
        fabric = "fabric", "run", "--devices=2", "--accelerator=cpu", f"--main-port={port}"
        return run_process(*fabric, *script, env=environment)

    def node(rank):
        place = "--nnodes=2", f"--node-rank={rank}", "--master-addr=127.0.0.1"
        return run_process("torchrun", *place, f"--master-port={port}", *script, env=environment)

    with ThreadPoolExecutor() as pool:
        return "".join(pool.map(node, range(2)))


@pytest.mark.parametrize(
    ("package", "launcher"),
    [
        pytest.param(package, launcher, marks=[slow] * ((package, launcher) != ALWAYS))
        for package in PACKAGES
        for launcher in ("devices", "fabric", "torchrun")
    ],
)
def test_two_processes_train_every_stage_in_bf16_and_one_writes(
    package, launcher, options, tmp_path, capfd
):
    out = tmp_path / "run"
    watched = "--trainer.precision=bf16-mixed", mishap("OneWriter", folder=str(out))
    fit = "fit", *options, *watched, "--out", out, "--json", "--wandb=p"
    fitted = json.loads(on_two_processes(launcher, package, *fit))
    assert sorted(path.name for path in out.glob("stages/*")) == (stages := STAGES[package])
    assert len(list(out.glob("wandb/offline-run-*"))) == 1
    assert {bool(layer.any()) for layer in starting_at_zero(out)} == ({True} if stages else set())
    alone = json.loads(command(main_of(package), capfd)("test", out, "--json").out)
    assert fitted == pytest.approx(alone, abs=1e-6)
    if launcher == "devices":
        tested = on_two_processes(launcher, package, "test", out, "--json")
        assert json.loads(tested) == pytest.approx(alone, abs=1e-6)


@pytest.mark.parametrize(
    ("package", "how", "devices"),
    [
        *((package, "Crash", 1) for package in PACKAGES[1:]),
        *(pytest.param(package, "Kill", 1, marks=slow) for package in PACKAGES),
        pytest.param("benji", "Kill", 2, marks=slow),
    ],
)
def test_a_fit_that_dies_in_mid_epoch_of_every_stage_ends_as_an_unbroken_one(
    package, how, devices, options, tmp_path
):
    def fit(name, *more):
        arguments = "fit", *options, f"--trainer.devices={devices}", "--out", tmp_path / name, *more
        if how == "Kill":
            return subprocess.call([sys.executable, "-m", f"neurolingua.{package}", *arguments])
        try:
            return call(main_of(package), *arguments)
        except SystemExit as stop:
            return stop.code

    statuses = [fit("broken", mishap(how), "--resume") for _ in range(2 + len(STAGES[package]))]
    assert statuses == [-9 if how == "Kill" else 130] * (len(statuses) - 1) + [0]
    assert fit("whole", "--skip_test") == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("package", ["shine"])
def test_a_plateau_schedule_misses_no_epoch_when_resumed(package, options, tmp_path):
    fit = "fit", *options, "--model.schedule=plateau", "--trainer.max_epochs=3", "--skip_test"
    fit += ("--model.linear=false",)
    broken = *fit, mishap("Crash"), "--out", tmp_path / "broken", "--resume"
    with pytest.raises(SystemExit):
        call(main_of(package), *broken)
    assert call(main_of(package), *broken) == 0
    assert call(main_of(package), *fit, "--out", tmp_path / "whole") == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("package", ["shine"])
def test_the_steps_before_a_time_limit_are_validated(package, options, tmp_path):
    limits = "--trainer.max_time={seconds: 1}", "--trainer.check_val_every_n_epoch=100000"
    endless = "--trainer.max_epochs=-1", "--skip_test", "--model.linear=false"
    assert call(main_of(package), "fit", *options, *limits, *endless, "--out", tmp_path) == 0
    (_, row) = (tmp_path / "history.csv").read_text().splitlines()
    last = torch.load(tmp_path / "last.ckpt", weights_only=True)
    assert int(row.split(",")[1]) == last["global_step"] > 0
