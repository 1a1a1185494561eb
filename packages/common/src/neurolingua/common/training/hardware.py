"""Defaults that depend on the machine, and on the launcher that started this process."""

import os
import re
import shutil
from datetime import timedelta
from typing import Any, TypeVar

import torch
from lightning.fabric.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy

from neurolingua.neurodata.errors import InputError

Value = TypeVar("Value")

_TIMEOUT = timedelta(hours=24)  # the other processes wait while the first evaluates a fold
_DDP = ("ddp", "ddp_find_unused_parameters_false", "ddp_find_unused_parameters_true")


def default_precision(accelerator: str) -> str:
    """Return ``"bf16-mixed"`` where the hardware computes in bfloat16, else ``"32-true"``.

    Elsewhere bfloat16 is emulated, and slower than float32.
    """
    if accelerator == "cpu":
        has_bf16 = torch.cpu._is_avx512_bf16_supported()
    else:
        has_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(False)
    return "bf16-mixed" if has_bf16 else "32-true"


def has_compiler() -> bool:
    """Return whether the C++ compiler that `torch.compile` would call is installed."""
    from torch._inductor import config

    return any(name and shutil.which(name) for name in config.cpp.cxx)


def is_first_process() -> bool:
    """Return whether this process is the one that writes, before any Trainer can say."""
    ranks = (os.environ.get(name) for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID"))
    return next((rank for rank in ranks if rank is not None), "0") == "0" and (
        os.environ.get("NODE_RANK", "0") == "0"
    )


def gathered(value: Value) -> list[Value]:
    """Return every process's ``value``, in their order. All of them must call this."""
    if not torch.distributed.is_initialized():
        return [value]
    values = [value] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def trainer_settings(asked: dict[str, Any]) -> dict[str, Any]:
    """Fill in the Trainer's hardware settings that ``asked`` leaves open.

    Processes that ``torchrun``, ``fabric run`` or ``srun`` started become one job. Without a
    launcher, the default is one device.
    """
    env = os.environ
    accelerator = asked["accelerator"]
    if accelerator == "auto":
        accelerator = env.get("LT_ACCELERATOR", "auto")  # set by fabric run
    if accelerator == "auto":  # never Apple's MPS, which lacks the float64 that scores need
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    precision = asked["precision"] or env.get("LT_PRECISION") or default_precision(accelerator)
    devices, n_nodes = 1 if asked["devices"] == "auto" else asked["devices"], asked["num_nodes"]
    settings: dict[str, Any] = {"accelerator": accelerator, "precision": precision}
    if TorchElasticEnvironment.detect():
        devices = int(env["LOCAL_WORLD_SIZE"])
        n_nodes = int(env["WORLD_SIZE"]) // devices
    elif int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not _is_in_srun_shell():
        devices, n_nodes = _srun_shape()
        settings["plugins"] = asked.get("plugins") or [SLURMEnvironment()]  # also under salloc
    elif SLURMEnvironment.detect():  # Lightning would wait for tasks that nothing has started
        settings["plugins"] = asked.get("plugins") or [LightningEnvironment()]
    count = len(devices) if isinstance(devices, list) else devices
    is_single = n_nodes == 1 and re.fullmatch(r"1|\d+,", str(count))  # options give "1", or "0,"
    if (name := asked["strategy"]) in _DDP or (name == "auto" and not is_single):
        finds_unused = name == "ddp_find_unused_parameters_true"
        settings["strategy"] = DDPStrategy(timeout=_TIMEOUT, find_unused_parameters=finds_unused)
    return settings | {"devices": devices, "num_nodes": n_nodes}


def _is_in_srun_shell() -> bool:
    """Return whether this was typed under ``srun --pty``, whose other tasks do not run it."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))  # the tasks of an inner srun have none
    except OSError:
        return False
    return "SLURM_PTY_PORT" in os.environ


def _srun_shape() -> tuple[int, int]:
    """Return this step's tasks per node and its nodes, and have Lightning check against them."""
    env = os.environ
    n_tasks, n_nodes = int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_STEP_NUM_NODES"])
    if n_tasks % n_nodes or "," in env.get("SLURM_STEP_TASKS_PER_NODE", ""):  # such as 3,1
        raise InputError("srun gave the nodes unequal numbers of tasks. Use --ntasks-per-node.")
    env["SLURM_NTASKS_PER_NODE"] = str(n_tasks // n_nodes)
    return n_tasks // n_nodes, n_nodes
