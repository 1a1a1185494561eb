"""Logging to Weights & Biases: settings, curves, scores and predictions, never signals."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from neurolingua.common.evaluation.dashboard import STEP, Dashboard
from neurolingua.common.evaluation.findings import Findings, Section
from neurolingua.common.storage.run_folder import RunFolder, read_csv, write_text
from neurolingua.common.training.hardware import is_first_process
from neurolingua.neurodata.errors import InputError

_MAX_ROWS = 10_000  # W&B keeps no more of a run's table
_TEXTS = ("subject", "recording", "word", "reference", "prediction")


@contextmanager
def wandb_loggers(
    project: str | None, top: RunFolder, run: RunFolder, config: dict[str, Any], simulated: bool
) -> Iterator[list[WandbLogger]]:
    """Yield a list with the logger of ``run`` or, without a project, an empty one.

    ``run`` is ``top``, or one of its folds. A resumed run continues its W&B run.
    """
    if project is None:
        yield []
        return
    entity, _, project = project.rpartition("/")
    if not is_first_process():  # it logs nothing, but Lightning wants all processes alike
        yield [WandbLogger(project=project)]
        return
    import wandb

    id_file = run.path / "wandb" / "run-id"
    id_file.parent.mkdir(exist_ok=True)
    if not id_file.exists():
        write_text(id_file, secrets.token_hex(4))
    name = os.environ.get("WANDB_NAME", top.path.resolve().name)
    try:
        experiment = wandb.init(
            entity=entity or None,
            project=project,
            name=name if run.path == top.path else f"{name}/{run.path.name}",
            group=os.environ.get("WANDB_RUN_GROUP", name),
            job_type=os.environ.get("WANDB_JOB_TYPE", "fit"),
            dir=run.path,
            id=id_file.read_text(),
            resume="allow",
            config=config | {"package": run.package},
            tags=["simulated"] if simulated else None,
            save_code=False,
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B did not start: {str(error).splitlines()[0]}\n"
            "Check --wandb, run 'wandb login' or set WANDB_MODE=offline, and add --resume."
        ) from error
    experiment.define_metric("*", step_metric=STEP, step_sync=True)
    exit_code = 1
    try:
        yield [WandbLogger(experiment=experiment)]
        exit_code = 0
    finally:
        experiment.finish(exit_code)


def for_stage(loggers: Sequence[WandbLogger], name: str) -> list[WandbLogger]:
    """Return loggers that put ``name`` before each key, since a stage counts its own steps."""
    return [WandbLogger(experiment=logger.experiment, prefix=name) for logger in loggers]


def log_results(
    logger: WandbLogger, run: RunFolder, findings: Findings, sections: Sequence[Section]
) -> None:
    """Log the tables, and those of the report's figures that the package's dashboard names."""
    import wandb

    tables = {"subjects": findings.evidence[0].subjects.reset_index(names="subject")}
    if (path := run.path / "predictions.csv").exists():
        tables["predictions"] = read_csv(path, _TEXTS, nrows=_MAX_ROWS)
    wanted = Dashboard.of(run.package).figures
    drawn = {section.title: section.figure for section in sections if section.figure}
    logger.experiment.log(
        {key: wandb.Table(dataframe=table) for key, table in tables.items()}
        | {key: wandb.Image(drawn[title]) for key, title in wanted.items() if title in drawn}
    )
