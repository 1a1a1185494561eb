"""What a data set's module gives the rehearsal, as ``DATA_SET``."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_WORKFLOW, _MODULE = "neurolingua.common.cli.workflow", "neurolingua.common.training.module"
_LOOPS = "lightning.pytorch.loops"

TRAINING = "training steps"  # cut short, so never projected


@dataclass(frozen=True)
class DataSet:
    """A generator of data in one layout, and the commands that take it to a report.

    Attributes
    ----------
    package, config, reader : str
        Whose ``fit`` to run, with which packaged config; and the reader that the config names.
    write : callable
        Given a folder and a share of the full size, writes the data and returns its true share.
    prepare : sequence of str
        Options of ``neurodata prepare`` that give the config's preprocessing.
    fit : sequence of str
        Further options of ``fit``, which cut training short.
    stages : mapping
        Further functions to time, as ``module:name``, with the stage of each.
    """

    package: str
    config: str
    reader: str
    write: Callable[[Path, float], float]
    prepare: Sequence[str]
    fit: Sequence[str] = ("--trainer.max_epochs=1", "--trainer.limit_train_batches=2")
    stages: Mapping[str, str] = field(default_factory=dict)

    def stages_of_fit(self) -> dict[str, str]:
        """Return the stage of each function to time, named where its callers look it up."""
        system = f"neurolingua.{self.package}.system:SYSTEM"
        return {
            "neurolingua.neurodata.cache:Cache.load": "open the cache",
            f"{_WORKFLOW}:_prepare": "split and leak checks",
            f"{_MODULE}:AveragingModule.build": "linear path",
            f"{_LOOPS}:_TrainingEpochLoop.advance": TRAINING,
            f"{_LOOPS}:_EvaluationLoop.run": "validation, once",
            f"{system}.calibrate": "calibration and refit",
            f"{system}.fit_baseline": "ridge",
            f"{_WORKFLOW}:_predict": "test",
            f"{_WORKFLOW}:_judge": "scores and nulls",
            f"{_WORKFLOW}:_write_report": "report",
            **self.stages,
        }
