import pytest
import torch

from neurolingua.common.hardware import is_first_process, trainer_settings

OPEN = {"accelerator": "cpu", "precision": None, "strategy": "auto"}


@pytest.mark.parametrize(("has_bf16", "precision"), [(True, "bf16-mixed"), (False, "32-true")])
def test_bf16_is_the_default_only_where_the_cpu_has_it(monkeypatch, has_bf16, precision):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    assert trainer_settings(OPEN)["precision"] == precision
    assert trainer_settings(OPEN | {"precision": "64-true"})["precision"] == "64-true"


def test_the_tasks_of_an_srun_step_become_one_job(monkeypatch):
    step = {"NTASKS": 8, "STEP_NUM_TASKS": 8, "STEP_NUM_NODES": 2, "PROCID": 5, "JOB_NAME": "fit"}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "4")
    settings = trainer_settings(OPEN)
    assert (settings["devices"], settings["num_nodes"], settings["strategy"]) == (4, 2, "ddp")
    assert not is_first_process()
