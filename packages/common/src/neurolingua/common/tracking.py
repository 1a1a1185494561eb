"""Logging to Weights & Biases: settings, curves and scores, never signals."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from neurolingua.common.hardware import is_first_process
from neurolingua.common.runs import RunFolder, write_text
from neurolingua.neurodata.errors import InputError


@contextmanager
def wandb_loggers(
    project: str | None, run: RunFolder, name: str, config: dict[str, Any], simulated: bool
) -> Iterator[list[WandbLogger]]:
    """Yield a list with the run's logger or, without a project, an empty one.

    A resumed run continues its W&B run.
    """
    if project is None:
        yield []
        return
    if not is_first_process():  # it logs nothing, but Lightning wants all processes alike
        yield [WandbLogger(project=project)]
        return
    import wandb

    id_file = run.path / "wandb" / "run-id"
    id_file.parent.mkdir(exist_ok=True)
    if not id_file.exists():
        write_text(id_file, secrets.token_hex(4))
    try:
        experiment = wandb.init(
            project=project,
            name=name,
            dir=run.path,
            id=id_file.read_text(),
            resume="allow",
            config=config,
            tags=["simulated"] if simulated else None,
            save_code=False,
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B did not start: {str(error).splitlines()[0]}\n"
            "Run 'wandb login' or set WANDB_MODE=offline, and add --resume."
        ) from error
    experiment.define_metric("*", step_metric="trainer/global_step", step_sync=True)
    try:
        yield [WandbLogger(experiment=experiment)]
    finally:
        experiment.finish(exit_code=0 if run.is_finished else 1)
