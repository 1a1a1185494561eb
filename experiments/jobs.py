"""The runs of a grid, and running them in order."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from experiments.tiny import write_tiny_model
from neurolingua.common.storage.run_folder import RunFolder, write_text
from neurolingua.neurodata.errors import InputError, name_some

logger = logging.getLogger("neurolingua.experiments")

_TINY = "$tiny"
# These say where a run computes and logs, not what it is.
_FREE = (
    *("--wandb", "--data.cache", "--data.num_workers", "--trainer.accelerator"),
    *("--trainer.devices", "--trainer.num_nodes", "--trainer.strategy"),
)


@dataclass(frozen=True)
class Job:
    """One row with one seed.

    Attributes
    ----------
    package, experiment, row : str
    seed : int
    out : Path
        The grid's folder.
    options : sequence of str
        For ``fit``, each as ``--key=value``.
    origin : str or None
        The row to fine-tune, with the same seed.
    """

    package: str
    experiment: str
    row: str
    seed: int
    out: Path
    options: Sequence[str]
    origin: str | None = None

    @property
    def name(self) -> str:
        """Its folder within the grid's."""
        return f"{self.row}/seed-{self.seed}"

    @property
    def run(self) -> RunFolder:
        """Its run folder."""
        return RunFolder(self.out / self.name)

    @property
    def log(self) -> Path:
        """The file with all that it printed."""
        return self.run.path.with_suffix(".log")

    @property
    def arguments(self) -> list[str]:
        """The arguments of its package's command."""
        origin = [f"--from={self.out / self.origin / self.run.path.name}"] if self.origin else []
        options = [option.replace(_TINY, str(self._tiny_model)) for option in self.options]
        place = [f"--seed_everything={self.seed}", f"--out={self.run.path}", "--resume"]
        return ["fit", *origin, *options, *place]

    @property
    def environment(self) -> dict[str, str]:
        """The variables that place it in W&B."""
        names = {"RUN_GROUP": self.experiment, "JOB_TYPE": self.row, "NAME": self.name}
        return {f"WANDB_{key}": value for key, value in names.items()}

    @property
    def recipe(self) -> list[str]:
        """The options that make it what it is."""
        options = [option for option in self.options if option.partition("=")[0] not in _FREE]
        return options + [f"--from={self.origin}"] * bool(self.origin)

    @property
    def _tiny_model(self) -> Path:
        return self.out / ".tiny-model"

    def prepare(self) -> None:
        """Note its recipe beside its folder; refuse a run that was started with another."""
        record = self.run.path.with_suffix(".json")
        if self.run.is_started and record.exists():
            check_same(self.run.path, json.loads(record.read_bytes()), self.recipe)
        else:
            record.parent.mkdir(parents=True, exist_ok=True)
            write_text(record, json.dumps(self.recipe))
        if any(_TINY in option for option in self.options) and not self._tiny_model.exists():
            write_tiny_model(self._tiny_model)

    def execute(self, **variables: str) -> int:
        """Start or continue it in a process with these ``variables``; return the exit status."""
        if self.run.is_finished:
            return 0
        logger.info("Running %s; see %s", self.name, self.log)
        command = [sys.executable, "-m", f"neurolingua.{self.package}", *self.arguments]
        with self.log.open("a") as log:
            environment = os.environ | self.environment | variables
            return subprocess.call(command, stdout=log, stderr=log, env=environment)

    def failure(self, status: int) -> str | None:
        """Explain an exit status other than 0, by the end of the log."""
        if not status:
            return None
        last_lines = self.log.read_text(errors="replace").strip().splitlines()[-2:]
        return "\n  ".join([f"exit status {status}", *last_lines])


# Runs jobs that do not wait for each other, and yields for each why it failed, or None.
Launcher = Callable[[Sequence[Job]], Iterable[str | None]]


def run_here(jobs: Sequence[Job]) -> Iterable[str | None]:
    """Run one job after another."""
    return (job.failure(job.execute()) for job in jobs)


def run_all(jobs: Sequence[Job], launch: Launcher) -> list[Job]:
    """Launch the jobs, each once its origin has finished, and return those that did not finish."""
    waiting, finished, failed = list(jobs), set(), []
    while ready := [j for j in waiting if not j.origin or (j.origin, j.seed) in finished]:
        for job, failure in zip(ready, launch(ready), strict=True):
            waiting.remove(job)
            if failure:
                logger.warning("%s failed with %s", job.name, failure)
                failed.append(job)
            else:
                logger.info("%s is finished.", job.name)
                finished.add((job.row, job.seed))
    return failed + waiting


def check_same(folder: Path, earlier: Sequence[str], recipe: Sequence[str]) -> None:
    """Refuse to go on in ``folder`` with another recipe than the ``earlier``."""
    if changed := name_some(sorted({*earlier} ^ {*recipe}), 3):
        raise InputError(
            f"{folder} was started with other options: {changed}.\n"
            "Choose another --out, or delete that folder."
        )
