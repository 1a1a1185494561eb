"""The options of ``demo``, ``fit`` and ``test``, parsed by LightningCLI."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from neurolingua.common.configs import find_config, read_config
from neurolingua.common.hardware import trainer_settings
from neurolingua.common.runs import HEADER, RunFolder
from neurolingua.common.system import System
from neurolingua.neurodata.commands import BriefErrors, parse_names
from neurolingua.neurodata.errors import InputError

Settings = dict[str, Any]

_DESCRIPTIONS = {
    "demo": "Train on simulated data, test the best checkpoint and write a report.",
    "fit": "Train, test the best checkpoint and write a report.",
    "test": "Score a run again, on its own data or on --data.source. The run is not changed.",
}
_FREE_ON_RESUME = ("data.source", "data.cache", "data.num_workers", "model.compile")
_TRAINER_DEFAULTS = {"logger": False, "enable_model_summary": False, "num_sanity_val_steps": 0}


class _Parser(BriefErrors, LightningArgumentParser):
    pass


class Options(LightningCLI):
    """Parses the arguments of one command. Objects are built on request, anew for each fold."""

    def __init__(self, system: System[Any, Any], verb: str, arguments: Sequence[str]) -> None:
        self.verb, self.package = verb, system.module_class.package
        super().__init__(
            system.module_class,
            system.data_class,
            args=list(arguments),
            run=False,
            seed_everything_default=0,
            trainer_defaults=_TRAINER_DEFAULTS,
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
            parser.add_argument("--wandb", metavar="PROJECT", type=str | None, help="Log to W&B.")
            parser.add_argument(
                "--patience",
                type=int | None,
                help="Stop after this many epochs without a better validation score.",
            )
        parser.add_argument("--json", action="store_true", help="Print the scores as JSON.")
        super().add_default_arguments_to_parser(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Apply packaged defaults, then a stored run's settings, then the user's arguments."""
        names = {"test": [], "fit": ["defaults"], "demo": ["defaults", "demo"]}[self.verb]
        defaults = [_as_option(read_config(find_config(name, self.package))) for name in names]
        arguments = self._normalise(args)
        self.config = parser.parse_args([*defaults, *arguments])
        if self.verb != "test" and self.config.out is None:
            parser.error("--out is required: name the folder to write the run to.")
        stored = self._stored_settings()
        self.stored = parser.parse_object(stored, self.config.clone())
        self.config = parser.parse_args([*defaults, _as_option(stored), *arguments])
        data = self.config.data
        for key in ("source", "cache"):  # so that stored settings work from any folder
            data[key] = data[key] and str(Path(data[key]).expanduser().absolute())
        if self.verb == "test":
            self._choose_reader(is_named=any(a.startswith("--data.reader") for a in arguments))
        elif stored:
            self._check_resumable()

    def has_changed(self, key: str) -> bool:
        """Return whether the arguments change a setting of the run that is tested or resumed."""
        return bool(self.config[key] != self.stored[key])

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
        self, callbacks: Sequence[Callback], loggers: Sequence[Logger] = (), **fixed: Any
    ) -> Trainer:
        """Return a Trainer with the user's settings, callbacks and loggers, and these."""
        asked = dict(self.config_init.trainer.items())
        settings = asked | trainer_settings(asked) | fixed
        settings["callbacks"] = [*_as_list(asked["callbacks"]), *callbacks]
        settings["logger"] = [*_as_list(asked["logger"]), *loggers] or asked["logger"]
        try:
            return Trainer(**settings)
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise InputError(f"--trainer: {str(error).splitlines()[0]}") from error

    def dump(self, fold: int | None) -> str:
        """Return the settings that repeat the run, or one fold of it, as YAML."""
        config = self.config.clone()
        config.data.fold = fold
        for key in ("out", "resume", "json"):
            config.pop(key)
        return str(self.parser.dump(config, skip_unset=False))

    def _stored_settings(self) -> Settings:
        if self.verb == "test":
            (run := RunFolder(self.config.run)).check_finished()
            # Nothing else is taken: a trainer section can name classes to import.
            return {"data": read_config(run.config).get("data", {})}
        run = RunFolder(self.config.out)
        return read_config(run.config) if self.config.resume and run.is_started else {}

    def _choose_reader(self, is_named: bool) -> None:
        """Keep the run's reader for another folder of its data set, but not for other sources."""
        data = self.config.data
        if is_named:
            return
        is_generic = data.reader in ("simulated", "manifest", "bids", "file")
        if self.has_changed("data.source") and (is_generic or Path(data.source or "").is_file()):
            data.reader = "auto"
        if data.reader.endswith(".py"):  # a run folder, which may be a stranger's, runs no code
            raise InputError(f"The run was read by {data.reader}. Name it with --data.reader.")

    def _check_resumable(self) -> None:
        if not any(RunFolder(self.config.out).path.rglob("last.ckpt")):
            return  # nothing was trained yet
        for key in self.config.keys():  # noqa: SIM118 (iterating a Namespace is not recursive)
            is_fixed = key.startswith(("model.", "data.", "seed")) and key not in _FREE_ON_RESUME
            if is_fixed and self.has_changed(key):
                raise InputError(
                    f"{self.config.out} was started with {key} = {self.stored[key]}, not "
                    f"{self.config[key]}. Resume it as it was, or choose another --out."
                )

    def _normalise(self, arguments: Sequence[str]) -> list[str]:
        """Inline configs, quote subjects' names, and let a switch stand without ``true``."""
        switches = {
            f"--{key}" for key, value in self.parser.get_defaults().items() if value is False
        } - {"--resume", "--json"}
        pending, result = list(arguments), []
        while pending:
            option, equals, value = (argument := pending.pop(0)).partition("=")
            has_value = bool(equals or (pending and not pending[0].startswith("--")))
            if option in ("-c", "--config") and has_value:
                name = value if equals else pending.pop(0)
                argument = _as_option(read_config(find_config(name, self.package)))
            elif option in ("--data.subjects", "--data.test_subjects") and has_value:
                names = parse_names(value if equals else pending.pop(0))
                argument = f"{option}={json.dumps(names)}"
            elif option in switches and not has_value:
                argument += "=true"
            result.append(argument)
        return result


def _as_option(settings: Settings) -> str:
    return f"--config={json.dumps(settings, default=str)}"


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return value if isinstance(value, list) else [value]
