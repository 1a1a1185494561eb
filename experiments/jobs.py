"""One run of a grid, and running it on this machine."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from neurolingua.common.runs import RunFolder, write_text
from neurolingua.neurodata.errors import InputError, name_some

logger = logging.getLogger("neurolingua.experiments")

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
        place = [f"--seed_everything={self.seed}", f"--out={self.run.path}", "--resume"]
        return ["fit", *origin, *self.options, *place]

    @property
    def environment(self) -> dict[str, str]:
        """The variables that place it in W&B."""
        names = {"RUN_GROUP": self.experiment, "JOB_TYPE": self.row, "NAME": self.name}
        return {f"WANDB_{key}": value for key, value in names.items()}

    def claim(self) -> None:
        """Note its options beside its folder; refuse a run that was started with others."""
        record = self.run.path.with_suffix(".json")
        options = [option for option in self.options if option.partition("=")[0] not in _FREE]
        options += [f"--from={self.origin}"] if self.origin else []
        if self.run.is_started and record.exists():
            if changed := sorted({*options} ^ {*json.loads(record.read_text(encoding="utf-8"))}):
                raise InputError(
                    f"{self.run.path} was started with other options: {name_some(changed, 3)}.\n"
                    "Choose another --out, or delete that run."
                )
        else:
            record.parent.mkdir(parents=True, exist_ok=True)
            write_text(record, json.dumps(options))

    def __call__(self) -> str | None:
        """Start or continue it in a process of its own, and return why it failed, if it did."""
        self.claim()
        if self.run.is_finished:
            return None
        logger.info("Running %s; see %s", self.name, self.log)
        command = [sys.executable, "-m", f"neurolingua.{self.package}", *self.arguments]
        with self.log.open("a") as log:
            environment = os.environ | self.environment
            status = subprocess.call(command, stdout=log, stderr=log, env=environment)
        if self.run.is_finished:
            return None
        last_lines = self.log.read_text(errors="replace").strip().splitlines()[-2:]
        return "\n  ".join([f"exit status {status}", *last_lines])
