"""Making Trainers from the user's ``--trainer`` settings."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar, RichProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from neurolingua.common.training.hardware import trainer_settings
from neurolingua.common.training.processes import children
from neurolingua.neurodata.errors import InputError

HARDWARE = ("accelerator", "strategy", "devices", "num_nodes", "precision", "enable_progress_bar")


@dataclass(frozen=True)
class Trainers:
    """Makes a Trainer for each use, from ``settings``: all of the Trainer's arguments."""

    settings: Mapping[str, Any]

    def for_training(
        self, root: Path, callbacks: Sequence[Callback], loggers: Sequence[Logger] = (), **own: Any
    ) -> Trainer:
        """Add ``callbacks`` and ``loggers`` to the user's, and let ``own`` settings win."""
        asked = {**self.settings, **own}
        asked["default_root_dir"] = asked["default_root_dir"] or root
        asked["callbacks"] = [*_as_list(asked["callbacks"]), *callbacks]
        asked["logger"] = [*_as_list(asked["logger"]), *loggers] or asked["logger"]
        return _make_trainer(asked)

    def for_prediction(self) -> Trainer:
        """Keep the user's hardware, but not their limits, callbacks or loggers."""
        asked = {key: self.settings[key] for key in HARDWARE}
        if not isinstance(asked["strategy"], str):  # an instance belongs to the first Trainer
            asked["strategy"] = "auto"
        return _make_trainer(asked | {"logger": False, "enable_checkpointing": False})


def _make_trainer(asked: dict[str, Any]) -> Trainer:
    """Fill in the hardware, and draw a bar on a terminal but none in a log file."""
    settings, callbacks = asked | trainer_settings(asked), asked.get("callbacks", [])
    if not any(isinstance(callback, ProgressBar) for callback in callbacks):
        has_bar = sys.stderr.isatty() and asked["enable_progress_bar"] is not False
        bars = [RichProgressBar()] * has_bar
        settings |= {"enable_progress_bar": has_bar, "callbacks": [*callbacks, *bars]}
    if re.search("spawn|fork|notebook", str(asked["strategy"])):
        raise InputError(f"--trainer.strategy {asked['strategy']} is not supported. Use ddp.")
    try:
        trainer = Trainer(**settings)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"--trainer: {str(error).splitlines()[0]}") from error
    if children and trainer.strategy.launcher:  # it passes signals on to them
        vars(trainer.strategy.launcher)["procs"] = children
    return trainer


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return value if isinstance(value, list) else [value]
