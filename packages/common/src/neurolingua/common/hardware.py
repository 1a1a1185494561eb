"""Defaults that depend on the machine, and on the launcher that started this process."""

import os
import shutil
from typing import Any, TypeVar

import torch
from lightning.fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

Value = TypeVar("Value")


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

    Processes that ``torchrun``, ``fabric run`` or ``srun`` started become one job.
    """
    env = os.environ
    accelerator = asked["accelerator"]
    if accelerator == "auto":
        accelerator = env.get("LT_ACCELERATOR", "auto")  # set by fabric run
    if accelerator == "auto":  # never Apple's MPS, which lacks the float64 that scores need
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    precision = asked["precision"] or env.get("LT_PRECISION") or default_precision(accelerator)
    settings: dict[str, Any] = {"accelerator": accelerator, "precision": precision}
    if TorchElasticEnvironment.detect():
        n_processes, per_node = int(env["WORLD_SIZE"]), int(env["LOCAL_WORLD_SIZE"])
    elif SLURMEnvironment.detect() and int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        n_processes = int(env["SLURM_STEP_NUM_TASKS"])
        per_node = n_processes // int(env["SLURM_STEP_NUM_NODES"])
    else:
        return settings
    settings |= {"devices": per_node, "num_nodes": n_processes // per_node}
    if asked["strategy"] == "auto" and n_processes > 1:
        settings["strategy"] = "ddp"
    return settings
