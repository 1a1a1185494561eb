"""Parsing the options of ``demo``, ``fit`` and ``test``, with LightningCLI."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from neurolingua.common.cli.help import Formatter, arrange, is_among
from neurolingua.common.cli.keywords import placeholder, spell_out
from neurolingua.common.cli.settings import RunSettings
from neurolingua.common.cli.system import AnySystem
from neurolingua.common.storage.configs import find_config, flatten, read_config
from neurolingua.common.storage.run_folder import HEADER, RunFolder
from neurolingua.common.storage.upgrade import upgrade_settings
from neurolingua.common.training.datamodule import IN_MEMORY
from neurolingua.common.training.trainers import HARDWARE
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.commands import BriefErrors, parse_names
from neurolingua.neurodata.vectors import read_vectors

Config = dict[str, Any]

_DESCRIPTIONS = {
    "demo": "Train on simulated data, test the best checkpoint and write a report.",
    "fit": "Train, test the best checkpoint and write a report.",
    "test": "Score a run on its own data or on --data.source. --data options default to the run's.",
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
_TRAINER_DEFAULTS = {"logger": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
_RARE = ("skip_test", "data.allow_shared_stimuli", "data.cache", "data.subset", "model.compile")


def parse(
    system: AnySystem, verb: str, arguments: Sequence[str], keywords: Config | None = None
) -> RunSettings:
    """Return the settings of ``demo``, ``fit`` or ``test``. Python's ``keywords`` come last."""
    return _Options(system, verb, arguments, keywords or {}).settings


class _OptionParser(BriefErrors, LightningArgumentParser):
    pass


class _Options(LightningCLI):
    """A LightningCLI that only parses."""

    settings: RunSettings

    def __init__(
        self, system: AnySystem, verb: str, arguments: Sequence[str], keywords: Config
    ) -> None:
        self.verb, self.package, self.keywords = verb, system.module_class.package, keywords
        self.system, self.free_in_test = system, (*_FREE_IN_TEST, *system.free_in_test)
        super().__init__(
            system.module_class,
            system.module_class.data_class,
            args=list(arguments),
            run=False,
            parser_class=_OptionParser,
            parser_kwargs={
                "prog": f"{self.package} {verb}",
                "usage": "%(prog)s " + ("RUN" if verb == "test" else "--out RUN") + " [options]",
                "dump_header": [f"{HEADER.lstrip('# ')}, for {self.package} fit --config."],
                "description": _DESCRIPTIONS[verb],
                "formatter_class": Formatter,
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
            parser.add_argument(
                "--wandb",
                metavar="PROJECT",
                type=str | None,
                help="Log to W&B; also ENTITY/PROJECT.",
            )
            parser.add_argument(
                "--patience",
                type=int | None,
                help="Stop after this many validations without a better score.",
            )
        parser.add_argument("--json", action="store_true", help="Print the scores as JSON.")
        parser.add_argument(
            "--seed_everything",
            metavar="SEED",
            type=bool | int,
            default=0,
            help="The seed of all random draws; true draws one.",
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """As LightningCLI does, but with the Trainer's many options last in the help."""
        parser.add_lightning_class_args(self._datamodule_class, "data")
        parser.add_lightning_class_args(self._model_class, "model")
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in _TRAINER_DEFAULTS.items()})
        for name in {"test": [], "fit": ["defaults"], "demo": ["defaults", "demo"]}[self.verb]:
            parser.set_defaults(flatten(read_config(find_config(name, self.package))))

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse once or, to apply the arguments over a stored run's settings, again."""
        defaults, in_memory = parser.get_defaults(), {}
        keywords = spell_out(self.keywords, [*defaults.keys()])
        if isinstance(vectors := keywords.get("data.vectors"), Mapping):
            in_memory["vectors"], read = vectors, read_vectors(vectors)
            keywords["data.vectors"] = placeholder([read.words, zlib.crc32(read.matrix.data)])
        arguments = self._normalise(args, defaults) + [_as_option(keywords)] * bool(keywords)
        # A config may set anything to null, whereas an argument's type is checked.
        arguments += [f"--{key}=null" for key, value in keywords.items() if value is None]
        if {"-h", "--help"} & {*arguments}:
            arrange(parser, self._applies, (*_RARE, *self.system.rare_options))
        silent = [argument for argument in arguments if not argument.startswith("--print_config")]
        self.config = as_stored = parser.parse_args(silent)
        if stored := self._stored_config():
            as_stored = parser.parse_object(deepcopy(stored), self.config.clone())  # alters lists
        if (base := stored or self._inherited_config()) or silent != arguments:
            self.config = parser.parse_args([_as_option(base), *arguments])
        self.settings = RunSettings(self.package, self.config, as_stored, parser, in_memory)
        self._make_paths_absolute()
        self.system.link_options(self.config)
        if not 0 <= (seed := self.config.seed_everything) < 2**32:
            parser.error(f"--seed_everything must be from 0 to 2**32 - 1, got {seed}.")
        if self.verb == "test":
            self._adapt_to_test({argument.partition("=")[0] for argument in arguments})
        elif self.config.out is None:
            parser.error("--out is required: name the folder to write the run to.")
        elif stored and any(RunFolder(self.config.out).path.rglob("last.ckpt")):
            self._refuse_changes(_FREE_ON_RESUME, "Resume it as it was, or choose another --out.")

    def instantiate_classes(self) -> None:
        """Leave that to `RunSettings`, which does so for each fold."""

    def _applies(self, option: str) -> bool:
        """Return whether ``--help`` shows ``option`` for this package and verb."""
        if self.verb == "test":
            hardware = [f"trainer.{name}" for name in HARDWARE]
            shown = {"help", "run", "json", "print_config", *self.free_in_test, *hardware}
            return option in shown - {"model.compile"}
        unused = ("data.source", "data.reader") if self.verb == "demo" else ("data.simulation",)
        return not is_among(option, (*unused, *self.system.hidden_options))

    def _make_paths_absolute(self) -> None:
        """Let the stored settings work from any folder."""
        for key in ("from", *self.system.path_options):  # a hub's model looks like a path
            if (name := self.config.get(key)) and not isinstance(name, list):
                self.config[key] = _absolute(name)
            elif name and key == "data.vectors":  # other lists are of words
                self.config[key] = [*map(_absolute, name)]
        for key in ("data.source", "data.cache"):
            if (name := self.config[key]) and not str(name).startswith(IN_MEMORY):
                self.config[key] = str(Path(name).expanduser().absolute())

    def _stored_config(self) -> Config:
        if self.verb == "test":
            return self._recipe(RunFolder(self.config.run))
        if self.config.resume and (run := RunFolder(self.config.out or "")).is_started:
            return self._read(run.config)
        return {}

    def _read(self, path: Path) -> Config:
        """Read a config. A run's own, if an earlier release wrote it, keeps its meaning."""
        settings = read_config(path)
        if path.read_bytes().startswith(HEADER.encode()) and "model" in settings:
            upgrade_settings(settings, self.package)
        return settings

    def _recipe(self, run: RunFolder) -> Config:
        """Return a finished run's data and model settings. Its trainer's can name code to run."""
        run.check_finished()
        if run.is_started and run.package != self.package:
            raise InputError(
                f"{run.path} was trained by {run.package}, not {self.package}. "
                f"Open it with {run.package}."
            )
        settings = self._read(run.config)
        return {key: settings.get(key, {}) for key in ("data", "model")}

    def _inherited_config(self) -> Config:
        """Return the settings of the run to fine-tune, less those that describe its own data."""
        if not self.config.get("from"):
            return {}
        RunFolder(self.config["from"]).find_model()  # for its clear errors
        recipe = self._recipe(RunFolder(self.config["from"]))
        reader = recipe["data"].get("reader", "")
        own = _OF_ONE_SOURCE + ("reader",) * (reader in _GENERIC_READERS or reader.endswith(".py"))
        return recipe | {"data": {k: v for k, v in recipe["data"].items() if k not in own}}

    def _adapt_to_test(self, named: set[str]) -> None:
        """Refuse what a test cannot honour, and drop what suits only the run's own source."""
        self._refuse_changes(self.free_in_test, "A test uses the run's own settings.")
        data = self.config.data
        if self.settings.has_changed("data.source"):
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
            if is_fixed and self.settings.has_changed(key):
                raise InputError(
                    f"The run was started with {key} = {self.settings.stored[key]}, not "
                    f"{self.config[key]}. {mend}"
                )

    def _normalise(self, arguments: Sequence[str], defaults: Namespace) -> list[str]:
        """Inline configs, quote subjects' names, and let a switch stand without ``true``."""
        switches = {f"--{key}" for key, value in defaults.items() if value is False}
        switches -= {"--resume", "--skip_test", "--json"}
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


def _absolute(name: str) -> str:
    """Make a file's or folder's name absolute, keeping any ``@LAYER``."""
    path = Path(name).expanduser()
    return str(path.absolute()) if Path(re.sub(r"@\d+$", "", str(path))).exists() else name


def _as_option(config: Config) -> str:
    return f"--config={json.dumps(config, default=str)}"
