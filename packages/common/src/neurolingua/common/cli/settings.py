"""The parsed settings of a fit or a test, and the objects that they describe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from lightning import seed_everything
from lightning.pytorch.loggers import WandbLogger

from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.common.training.stages import Stages
from neurolingua.common.training.trainers import Trainers


@dataclass(frozen=True)
class RunSettings:
    """Every option's value. Each method makes new objects, so folds share no state.

    Attributes
    ----------
    package : str
    config : Namespace
        The values, nested as in ``config.yaml``.
    stored : Namespace
        The same as the run has them, if one is tested or resumed.
    parser : ArgumentParser
        It knows the class that each group of options belongs to.
    in_memory : mapping
        Attributes of the DataModule that hold data, which ``config`` only has placeholders for.
    """

    package: str
    config: Namespace
    stored: Namespace
    parser: ArgumentParser
    in_memory: Mapping[str, Any]

    def has_changed(self, *keys: str) -> bool:
        """Return whether any of these options differs from the stored run's."""
        return any(self.config[key] != self.stored.get(key) for key in keys)

    def build(self, fold: int | None) -> tuple[Any, Any]:
        """Reseed, and return a new LightningModule and a new DataModule for ``fold``."""
        if self.config.seed_everything is not False:
            seed_everything(self.config.seed_everything, workers=True, verbose=False)
        objects = self.parser.instantiate(self._of_fold(fold))
        vars(objects.data).update(self.in_memory)
        trainer = Trainers(dict(objects.trainer.items())).for_prediction()
        objects.data.device = trainer.strategy.root_device
        return objects.model, objects.data

    def stages(self, run: RunFolder, loggers: Sequence[WandbLogger] = ()) -> Stages:
        """Return what trains and applies the modules of ``run``."""
        objects = self.parser.instantiate(self._of_fold(0 if self.config.data.folds else None))
        trainers = Trainers(dict(objects.trainer.items()))
        return Stages(self.package, run, trainers, self.config.get("patience"), loggers)

    def dump(self, fold: int | None) -> str:
        """Return the YAML that repeats the run, or one fold of it."""
        config = self._of_fold(fold)
        for key in ("out", "resume", "skip_test", "json"):
            config.pop(key)
        return str(self.parser.dump(config, skip_unset=False))

    def _of_fold(self, fold: int | None) -> Namespace:
        config = self.config.clone()
        config.data.fold = fold
        return config
