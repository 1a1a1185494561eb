import ntpath
import os
import platform
import sys
import threading
from datetime import timedelta
from pathlib import Path, PureWindowsPath
from unittest import mock

import pytest
from lightning import Trainer
from lightning.fabric.plugins.environments import SLURMEnvironment

from neurolingua.common.network import pretrained
from neurolingua.common.training import processes
from neurolingua.common.training.hardware import is_first_process, trainer_settings
from neurolingua.common.training.loaders import numbered_loader
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.threads import in_threads
from tests.helpers import run_process

OPEN = {
    "accelerator": "cpu",
    "precision": None,
    "strategy": "auto",
    "devices": "auto",
    "num_nodes": 1,
}
CPU_INFO = Path("/proc/cpuinfo")
JOB = {"JOB_ID": 123, "JOB_NAME": "job.sh"}


@pytest.mark.skipif(not CPU_INFO.exists(), reason="only Linux lists the CPU's instructions")
def test_bf16_is_the_default_only_where_the_cpu_has_it():
    has_bf16 = "avx512_bf16" in CPU_INFO.read_text().split()
    assert trainer_settings(OPEN)["precision"] == ("bf16-mixed" if has_bf16 else "32-true")
    assert trainer_settings(OPEN | {"precision": "64-true"})["precision"] == "64-true"


@pytest.mark.parametrize("strategy", ["auto", "ddp", "ddp_find_unused_parameters_true"])
def test_processes_wait_for_hours_while_the_first_evaluates(monkeypatch, strategy):
    trainer = build(monkeypatch, {}, devices=2, strategy=strategy)
    with mock.patch("torch.distributed.init_process_group") as join, mock.patch("atexit.register"):
        trainer.strategy.setup_distributed()
    assert join.call_args.kwargs["timeout"] >= timedelta(hours=12)


def build(monkeypatch, slurm, **asked):
    """Return the Trainer that a command builds among these SLURM variables."""
    variables = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
    monkeypatch.setattr(os, "environ", os.environ | variables)
    return Trainer(**(OPEN | asked | trainer_settings(OPEN | asked)), logger=False)


@pytest.mark.parametrize("devices", [1, "1", [0], "0,"])
def test_one_device_is_not_distributed_however_it_is_written(devices):
    assert "strategy" not in trainer_settings(OPEN | {"accelerator": "cuda", "devices": devices})


def test_the_default_is_one_of_many_gpus():
    assert trainer_settings(OPEN | {"accelerator": "cuda"})["devices"] == 1


@pytest.mark.parametrize("more", [{}, {"NTASKS_PER_NODE": 4}, {"JOB_NAME": "interactive"}])
def test_the_tasks_of_an_srun_step_become_one_job(monkeypatch, more):
    step = {"NTASKS": 8, "STEP_NUM_TASKS": 8, "STEP_NUM_NODES": 2, "PROCID": 5, "LOCALID": 1}
    step |= {"NODEID": 1}
    trainer = build(monkeypatch, JOB | step | more)
    assert (trainer.num_devices, trainer.num_nodes, trainer.world_size) == (4, 2, 8)
    assert trainer.global_rank == 5
    assert not is_first_process()


@pytest.mark.parametrize(("has_terminal", "n_processes"), [(True, 1), (False, 2)])
def test_the_tasks_of_an_srun_shell_join_only_in_an_inner_srun(
    monkeypatch, has_terminal, n_processes
):
    step = {"NTASKS": 2, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1, "PTY_PORT": 1}
    step |= {"PROCID": 0, "LOCALID": 0, "NODEID": 0}
    terminal, open_ = os.devnull if has_terminal else "", os.open
    monkeypatch.setattr(
        os, "open", lambda p, *a, **k: open_(terminal if p == "/dev/tty" else p, *a, **k)
    )
    assert build(monkeypatch, JOB | step).world_size == n_processes


def test_an_srun_step_with_unequal_nodes_is_refused(monkeypatch):
    step = {"NTASKS": 4, "STEP_NUM_TASKS": 4, "STEP_NUM_NODES": 2, "STEP_TASKS_PER_NODE": "3,1"}
    with pytest.raises(InputError, match="--ntasks-per-node"):
        build(monkeypatch, JOB | step)


@pytest.mark.parametrize(("devices", "n_processes"), [("auto", 1), (2, 2)])
@pytest.mark.parametrize("job", [{"NTASKS": 8}, {"NTASKS": 1}, {"NTASKS": 1, "NTASKS_PER_NODE": 1}])
def test_a_batch_script_starts_its_own_processes(monkeypatch, job, devices, n_processes):
    trainer = build(monkeypatch, JOB | job | {"PROCID": 0}, devices=devices)
    assert trainer.world_size == n_processes
    if n_processes > 1:
        assert not trainer.strategy.cluster_environment.creates_processes_externally


@pytest.mark.parametrize(("n_batches", "n_steps"), [(10, 10), (40, 40), (100, 40), (800, 100)])
def test_eight_processes_keep_an_epoch_of_some_length(n_batches, n_steps):
    trainer = Trainer(accelerator="cpu", devices=8, logger=False)
    trainer.training = True
    assert len(numbered_loader([], n_batches, trainer)) == n_steps
    trainer.validating = True
    assert len(numbered_loader([], n_batches, trainer)) == -(-n_batches // 8)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers do not fork")
@pytest.mark.parametrize(
    ("device", "training", "asked", "n_cores", "n_workers"),
    [
        *(("cuda", True, None, 64, 4), ("cuda", True, None, 6, 2), ("cuda", True, 0, 64, 0)),
        *(("cuda", False, None, 64, 0), ("cpu", True, None, 64, 0), ("cpu", True, 1, 64, 1)),
    ],
)
def test_only_training_on_gpus_has_workers_by_default(
    monkeypatch, device, training, asked, n_cores, n_workers
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(n_cores))
    trainer = mock.Mock(global_rank=0, world_size=2, num_devices=2, training=training)
    trainer.strategy.root_device.type = device
    assert numbered_loader([], 10, trainer, asked).num_workers == n_workers


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers do not fork")
def test_a_task_of_srun_does_not_divide_its_own_cores_again(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    trainer = mock.Mock(global_rank=0, world_size=8, num_devices=8)
    trainer.strategy.root_device.type = "cuda"
    trainer.strategy.cluster_environment = mock.Mock(SLURMEnvironment)
    assert numbered_loader([], 10, trainer, None).num_workers == 4


def test_the_first_process_works_on_recordings_with_the_cores_of_those_that_wait(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as torchrun sets it
    monkeypatch.setattr(processes, "dist", mock.Mock(get_world_size=lambda: 8))
    monkeypatch.setattr(processes, "_num_cpus_available", lambda: 3)
    all_three = threading.Barrier(3, timeout=10)
    with processes.idle_cores():
        assert sorted(in_threads(lambda _: all_three.wait(), range(3))) == [0, 1, 2]
    assert os.environ["OMP_NUM_THREADS"] == "1"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize("own", [{}, {"MALLOC_TRIM_THRESHOLD_": "0"}])
def test_freed_memory_is_kept_only_in_training_and_only_by_default(own):
    script = """if True:
        from neurolingua.common.network import allocator
        for change in (allocator.keep_freed_memory, allocator.release_freed_memory):
            change()
            [b"x" * 2**23 for _ in range(25)]
            print(open("/proc/self/status").read().split("VmRSS:")[1].split()[0])
    """
    during, after = map(int, run_process("python", "-c", script, env=os.environ | own).split())
    assert (during - after > 100_000) == (not own)  # kB


def test_a_hub_name_keeps_its_slash_on_windows(monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr(pretrained, "os", mock.Mock(path=ntpath))
    monkeypatch.setattr(pretrained, "Path", PureWindowsPath, raising=False)
    asked = mock.Mock(side_effect=OSError("offline"))
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", asked)
    with pytest.raises(InputError, match="offline"):
        pretrained.load_pretrained("Qwen/Qwen3-0.6B", "AutoModel")
    assert asked.call_args.args == ("Qwen/Qwen3-0.6B",)
