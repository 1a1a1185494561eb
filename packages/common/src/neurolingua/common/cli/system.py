"""What a model package gives the shared commands."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from jsonargparse import Namespace

from neurolingua.common.cli.settings import RunSettings
from neurolingua.common.evaluation.findings import Findings, Section
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.common.training.datamodule import RecordingDataModule
from neurolingua.common.training.module import AveragingModule
from neurolingua.common.training.stages import Stages

Data = TypeVar("Data", bound=RecordingDataModule)
Predictions = TypeVar("Predictions")


class System(ABC, Generic[Data, Predictions]):
    """The steps of a fit that differ between model packages; `workflow` calls them in order.

    Attributes
    ----------
    title : str
        Its name in reports.
    module_class : type
        Its arguments are the ``--model`` options, and its ``data_class``'s the ``--data`` ones.
        Packaged configs lie in ``configs/`` of its package; ``defaults.yaml`` is always applied.
    has_neural_delay : bool
        Whether the signal must follow the stimulus, so that an effect without delay is an artefact.
    free_in_test : tuple of str
        Its own options that ``test`` may set otherwise than ``fit`` did.
    path_options : tuple of str
        Its own options that may name a file or folder, which is stored as an absolute path.
    hidden_options, rare_options : tuple of str
        Options, or groups such as ``model.llm``, that ``--help`` leaves out or lists last.
    """

    title: ClassVar[str]
    module_class: ClassVar[type[AveragingModule[Any]]]
    has_neural_delay: ClassVar[bool] = True
    free_in_test: ClassVar[tuple[str, ...]] = ()
    path_options: ClassVar[tuple[str, ...]] = ()
    hidden_options: ClassVar[tuple[str, ...]] = ()
    rare_options: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def of(package: str) -> "AnySystem":
        """Return the system of a model package."""
        return pkgutil.resolve_name(f"neurolingua.{package}.system:SYSTEM")

    def link_options(self, config: Namespace) -> None:
        """Set the parsed options that follow from others; by default, none."""

    def specialise(self, settings: RunSettings) -> tuple["AnySystem", RunSettings]:
        """Return the system and settings that suit the data; by default, these."""
        return self, settings

    def name_model(self, settings: Mapping[str, Any]) -> str:
        """Return what a report calls the model that has these ``--model`` settings."""
        return self.title

    def describe(self, config: Mapping[str, Any], data: Data) -> list[str]:
        """Return the sentences on the model for a paper's methods, from a run's settings.

        ``config["out"]`` is the folder of the first fold, whose data this is.
        """
        return []

    def train(self, module: Any, data: Data, stages: Stages) -> Checkpoint:
        """Train the built ``module`` through all its stages, and return the best checkpoint."""
        return stages.fit(module, data)

    def calibrate(
        self, checkpoint: Checkpoint, module: Any, data: Data, stages: Stages
    ) -> Checkpoint:
        """Add what the validation data decides after training, in the first process alone."""
        return checkpoint

    def predict(self, data: Data, run: RunFolder, stages: Stages) -> list[Any]:
        """Apply the stored model to the test part, and return all processes' outputs."""
        module = self.module_class.load_from_checkpoint(run.model, "cpu", weights_only=True)
        return stages.gather(module, data)

    @abstractmethod
    def fit_baseline(self, data: Data, run: RunFolder) -> None:
        """Train the linear baseline on the training part, and store it in ``run``."""

    @abstractmethod
    def collect(self, outputs: Sequence[Any], data: Data, run: RunFolder) -> Predictions:
        """Join the outputs of ``predict_step``, in no set order, with targets and baseline."""

    @abstractmethod
    def save(self, predictions: Predictions, data: Data, run: RunFolder) -> None:
        """Write ``predictions.*``."""

    def save_joint(self, folds: Sequence[Predictions], run: RunFolder) -> None:
        """Write the files that, like the report, cover all folds; by default, none."""

    @abstractmethod
    def assess(self, folds: Mapping[int, Predictions]) -> Findings:
        """Score the predictions of one run, or of all folds together."""

    @abstractmethod
    def illustrate(self, folds: Sequence[Predictions]) -> list[Section]:
        """Draw the predictions for the report."""

    def illustrate_scores(self, findings: Findings) -> list[Section]:
        """Draw scores beyond the headline, ahead of the predictions; by default, none."""
        return []


AnySystem = System[Any, Any]
