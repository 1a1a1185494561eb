"""The options of ``demo``, ``fit`` and ``test``, parsed by LightningCLI."""

import json
import re
import sys
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar, RichProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from neurolingua.common.storage.configs import find_config, flatten, read_config
from neurolingua.common.storage.run_folder import HEADER, RunFolder
from neurolingua.common.storage.upgrade import upgrade_settings
from neurolingua.common.training.hardware import trainer_settings
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.commands import BriefErrors, parse_names

if TYPE_CHECKING:
    from neurolingua.common.cli.system import System

Settings = dict[str, Any]

_DESCRIPTIONS = {
    "demo": "Train on simulated data, test the best checkpoint and write a report.",
    "fit": "Train, test the best checkpoint and write a report.",
    "test": "Score a run again, on its own data or on --data.source. The run is not changed.",
}
_FREE_ON_RESUME = ("data.source", "data.cache", "data.num_workers", "model.compile")
_FREE_IN_TEST = (
    *_FREE_ON_RESUME,
    *("data.reader", "data.subjects", "data.fold", "data.allow_shared_stimuli"),
)
_OF_ONE_SOURCE = (
    *("source", "cache", "subjects", "test_subjects", "folds", "fold", "allow_shared_stimuli"),
    "subset",
)
_GENERIC_READERS = ("simulated", "manifest", "bids", "file")
_HARDWARE = ("accelerator", "strategy", "devices", "num_nodes", "precision", "enable_progress_bar")
_TRAINER_DEFAULTS = {"logger": False, "enable_model_summary": False, "num_sanity_val_steps": 0}


class _Parser(BriefErrors, LightningArgumentParser):
    pass


class Options(LightningCLI):
    """Parses the arguments of one command. Objects are built on request, anew for each fold."""

    def __init__(self, system: "System[Any, Any]", verb: str, arguments: Sequence[str]) -> None:
        self.verb, self.package = verb, system.module_class.package
        self._system = system
        super().__init__(
            system.module_class,
            system.module_class.data_class,
            args=list(arguments),
            run=False,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={
                "prog": f"{self.package} {verb}",
                "usage": "%(prog)s " + ("RUN" if verb == "test" else "--out RUN") + " [options]",
                "dump_header": [f"{HEADER.lstrip('# ')}, for {self.package} fit --config."],
                "description": _DESCRIPTIONS[verb],
            },
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        if self.verb == "test":
            parser.add_argument("run", help="The folder of a finished run.")
        else:
            parser.add_argument("--out", metavar="RUN", help="The run folder to create.")
            parser.add_argument("--resume", action="store_true", help="Continue an unfinished run.")
            parser.add_argument(
                "--from",
                metavar="RUN",
                type=str | None,
                help="Fine-tune a finished run, whose settings become the defaults.",
            )
            parser.add_argument(
                "--skip_test", action="store_true", help="Stop before testing; --resume goes on."
            )
            parser.add_argument("--wandb", metavar="PROJECT", type=str | None, help="Log to W&B.")
            parser.add_argument(
                "--patience",
                type=int | None,
                help="Stop after this many validations without a better score.",
            )
        parser.add_argument("--json", action="store_true", help="Print the scores as JSON.")
        super().add_default_arguments_to_parser(parser)

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """As LightningCLI does, but with the Trainer's many options last in the help."""
        parser.add_lightning_class_args(self._datamodule_class, "data")
        parser.add_lightning_class_args(self._model_class, "model")
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in _TRAINER_DEFAULTS.items()})
        for name in {"test": [], "fit": ["defaults"], "demo": ["defaults", "demo"]}[self.verb]:
            parser.set_defaults(flatten(read_config(find_config(name, self.package))))

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Apply the user's arguments over the settings of a run that is tested or resumed."""
        arguments = self._normalise(args)
        self.config = parser.parse_args(
            [a for a in arguments if not a.startswith("--print_config")]
        )
        stored = self._stored_settings()
        self.stored = parser.parse_object(deepcopy(stored), self.config.clone())  # it alters lists
        self.config = parser.parse_args([_as_option(stored or self._inherited()), *arguments])
        for key in ("from", *self._system.path_options):  # a hub's model looks like a path
            if (name := self.config.get(key)) and (path := Path(name).expanduser()).exists():
                self.config[key] = str(path.absolute())
        data, seed = self.config.data, self.config.seed_everything
        for key in ("source", "cache"):  # so that stored settings work from any folder
            data[key] = data[key] and str(Path(data[key]).expanduser().absolute())
        if not 0 <= seed < 2**32:
            parser.error(f"--seed_everything must be from 0 to 2**32 - 1, got {seed}.")
        if self.verb == "test":
            self._adapt_to_test({argument.partition("=")[0] for argument in arguments})
        elif self.config.out is None:
            parser.error("--out is required: name the folder to write the run to.")
        elif stored and any(RunFolder(self.config.out).path.rglob("last.ckpt")):
            self._refuse_changes(_FREE_ON_RESUME, "Resume it as it was, or choose another --out.")

    @property
    def is_own_data(self) -> bool:
        """Whether a test is on the very data that the run was split from."""
        return not any(map(self._has_changed, ("data.source", "data.reader", "data.subjects")))

    def instantiate_classes(self) -> None:
        """Build nothing while parsing; see `build`."""

    def build(self, fold: int | None) -> tuple[Any, Any]:
        """Reseed, and return a new module and a new DataModule for ``fold``."""
        self._set_seed()
        config = self.config.clone()
        config.data.fold = fold
        self.config_init = self.parser.instantiate(config)
        return self.config_init.model, self.config_init.data

    def build_trainer(
        self,
        callbacks: Sequence[Callback],
        loggers: Sequence[Logger] = (),
        root: Path | None = None,
        **overrides: Any,
    ) -> Trainer:
        """Return a Trainer with the user's settings, callbacks and loggers, and these."""
        asked = dict(self.config_init.trainer.items()) | overrides
        asked["default_root_dir"] = asked["default_root_dir"] or root
        asked["callbacks"] = [*_as_list(asked["callbacks"]), *callbacks]
        asked["logger"] = [*_as_list(asked["logger"]), *loggers] or asked["logger"]
        return _make_trainer(asked)

    def build_tester(self) -> Trainer:
        """Return a Trainer on the user's hardware, without their limits, callbacks or loggers."""
        asked = {key: self.config_init.trainer[key] for key in _HARDWARE}
        if not isinstance(asked["strategy"], str):  # an instance belongs to the first Trainer
            asked["strategy"] = "auto"
        return _make_trainer(asked | {"logger": False, "enable_checkpointing": False})

    def dump(self, fold: int | None) -> str:
        """Return the settings that repeat the run, or one fold of it, as YAML."""
        config = self.config.clone()
        config.data.fold = fold
        for key in ("out", "resume", "skip_test", "json"):
            config.pop(key)
        return str(self.parser.dump(config, skip_unset=False))

    def _stored_settings(self) -> Settings:
        if self.verb == "test":
            return self._recipe(RunFolder(self.config.run))
        if self.config.resume and (run := RunFolder(self.config.out or "")).is_started:
            return self._read(run.config)
        return {}

    def _read(self, path: Path) -> Settings:
        """Read a config. A run's own, if an earlier release wrote it, keeps its meaning."""
        settings = read_config(path)
        if path.read_bytes().startswith(HEADER.encode()) and "model" in settings:
            settings["model"] = {**self._system.earlier_settings, **settings["model"]}
            upgrade_settings(settings, self.package)
        return settings

    def _recipe(self, run: RunFolder) -> Settings:
        """Return a finished run's data and model settings. Its trainer's can name code to run."""
        run.check_finished()
        if run.is_started and run.package != self.package:
            raise InputError(
                f"{run.path} was trained by {run.package}, not {self.package}. "
                f"Open it with {run.package}."
            )
        settings = self._read(run.config)
        return {key: settings.get(key, {}) for key in ("data", "model")}

    def _inherited(self) -> Settings:
        """Return the settings of the run to fine-tune, less those that describe its own data."""
        if not self.config.get("from"):
            return {}
        RunFolder(self.config["from"]).find_model()  # for its clear errors
        recipe = self._recipe(RunFolder(self.config["from"]))
        reader = recipe["data"].get("reader", "")
        own = _OF_ONE_SOURCE + ("reader",) * (reader in _GENERIC_READERS or reader.endswith(".py"))
        return recipe | {"data": {k: v for k, v in recipe["data"].items() if k not in own}}

    def _has_changed(self, key: str) -> bool:
        return bool(self.config[key] != self.stored.get(key))

    def _adapt_to_test(self, named: set[str]) -> None:
        """Refuse what a test cannot honour, and drop what suits only the run's own source."""
        free = *_FREE_IN_TEST, *self._system.free_in_test
        self._refuse_changes(free, "A test uses the run's own settings.")
        data = self.config.data
        if self._has_changed("data.source"):
            if "--data.subjects" not in named:
                data.subjects = None
            is_generic = data.reader in _GENERIC_READERS
            if "--data.reader" not in named and (is_generic or Path(data.source or "").is_file()):
                data.reader = "auto"
        # A run folder, which may be a stranger's, runs no code.
        if data.reader.endswith(".py") and "--data.reader" not in named:
            raise InputError(f"The run was read by {data.reader}. Name it with --data.reader.")

    def _refuse_changes(self, free: tuple[str, ...], mend: str) -> None:
        for key in self.config.keys():  # noqa: SIM118 (iterating a Namespace is not recursive)
            is_fixed = key.startswith(("model.", "data.", "seed")) and key not in free
            if is_fixed and self._has_changed(key):
                raise InputError(
                    f"The run was started with {key} = {self.stored[key]}, not "
                    f"{self.config[key]}. {mend}"
                )

    def _normalise(self, arguments: Sequence[str]) -> list[str]:
        """Inline configs, quote subjects' names, and let a switch stand without ``true``."""
        switches = {
            f"--{key}" for key, value in self.parser.get_defaults().items() if value is False
        } - {"--resume", "--skip_test", "--json"}
        pending, result = list(arguments), []
        while pending:
            option, equals, value = (argument := pending.pop(0)).partition("=")
            has_value = bool(equals or (pending and not pending[0].startswith("--")))
            if option in ("-c", "--config") and has_value:
                name = value if equals else pending.pop(0)
                argument = _as_option(self._read(find_config(name, self.package)))
            elif option in ("--data.subjects", "--data.test_subjects") and has_value:
                names = parse_names(value if equals else pending.pop(0))
                argument = f"{option}={json.dumps(names)}"
            elif option in switches and not has_value:
                argument += "=true"
            result.append(argument)
        return result


def _make_trainer(asked: Settings) -> Trainer:
    """Fill in the hardware, and draw a bar on a terminal but none in a log file."""
    settings, callbacks = asked | trainer_settings(asked), asked.get("callbacks", [])
    if not any(isinstance(callback, ProgressBar) for callback in callbacks):
        has_bar = sys.stderr.isatty() and asked["enable_progress_bar"] is not False
        bars = [RichProgressBar()] * has_bar
        settings |= {"enable_progress_bar": has_bar, "callbacks": [*callbacks, *bars]}
    if re.search("spawn|fork|notebook", str(asked["strategy"])):
        raise InputError(f"--trainer.strategy {asked['strategy']} is not supported. Use ddp.")
    try:
        return Trainer(**settings)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"--trainer: {str(error).splitlines()[0]}") from error


def _as_option(settings: Settings) -> str:
    return f"--config={json.dumps(settings, default=str)}"


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return value if isinstance(value, list) else [value]
