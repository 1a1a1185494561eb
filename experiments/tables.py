"""Grid files: a table of a paper, as the options of its runs."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any, Self

from experiments.jobs import Job
from neurolingua.common.storage.configs import flatten, read_config
from neurolingua.neurodata.errors import InputError

PACKAGES = ("shine", "benji", "brain2text")

Settings = dict[str, Any]

_KEYS = {
    **dict.fromkeys(("package", "stage"), str),
    **dict.fromkeys(("seeds", "scores"), list),
    **dict.fromkeys(("settings", "vary", "rows", "space", "small"), dict),
    "trials": int,
}


@dataclass(frozen=True)
class Grid:
    """The rows of a table.

    Attributes
    ----------
    name : str
        The experiment, by which W&B groups its runs.
    package : str
    seeds : list of int
    rows : dict
        By name, the layers of settings of each row. Later layers win.
    form : dict
        All sections of the file, or of its small form.
    """

    name: str
    package: str
    seeds: list[int]
    rows: dict[str, list[Settings]]
    form: Settings

    @classmethod
    def read(cls, path: Path, small: bool = False) -> Self:
        """Read and check a grid file, or its small form."""
        full = _checked(path, read_config(path))
        changes = _checked(path, full.get("small", {})) if small else {}
        if small and not changes:
            raise InputError(f"{path} has no small form. Add 'small:', or leave --small out.")
        form = full | changes
        if form.get("package") not in PACKAGES:
            raise InputError(f"{path} needs 'package:', one of {', '.join(PACKAGES)}.")
        seeds = form.get("seeds", [0])
        if not seeds or not all(type(seed) is int for seed in seeds):
            raise InputError(f"{path}: seeds must be whole numbers, such as [0, 1, 2].")
        shared, last = (flatten(section.get("settings", {})) for section in (full, changes))
        rows: dict[str, list[Settings]] = {}
        for name, own in _rows(path, form.get("rows", {}), form.get("vary", {})):
            if not re.fullmatch(r"\w[\w.+@-]*", name) or name in rows:
                raise InputError(f"{path}: '{name}' must be one row's name, and suit a folder.")
            if (origin := own.get("from")) is not None and str(origin) not in rows:
                raise InputError(f"{path}: '{name}' is from '{origin}', which is no earlier row.")
            rows[name] = [shared, own, last]
        if not rows:
            raise InputError(f"{path} needs 'rows:', with a name and settings for each.")
        name = path.stem + "-small" * small
        return cls(name, form["package"], seeds, rows, form)

    def jobs(
        self, out: Path, rows: Sequence[str], seeds: Sequence[int], extra: Sequence[str]
    ) -> list[Job]:
        """Return the runs of ``rows`` and their origins, a seed at a time."""
        wanted = {name for row in rows for name in self.lineage(row)}
        return [
            Job(self.package, self.name, row, seed, out, self.options(row, extra), self.origin(row))
            for seed in dict.fromkeys(seeds)
            for row in self.rows
            if row in wanted
        ]

    def origin(self, row: str) -> str | None:
        """Return the row that ``row`` fine-tunes, if any."""
        origin = self.rows[row][1].get("from")
        return None if origin is None else str(origin)

    def lineage(self, row: str) -> list[str]:
        """Return ``row`` after the rows that must finish before it."""
        if row not in self.rows:
            raise InputError(f"{self.name} has no row '{row}', only {', '.join(self.rows)}.")
        return [*self.lineage(origin), row] if (origin := self.origin(row)) else [row]

    def options(self, row: str, extra: Sequence[str]) -> list[str]:
        """Return the row's options for ``fit``: its own and ``extra``, with all configs first."""
        configs, settings = [], {}
        for layer in self.rows[row]:
            names = layer.get("config", [])
            configs += names if isinstance(names, list) else [names]
            settings |= {key: value for key, value in layer.items() if key != "config"}
        if self.origin(row):
            del settings["from"]
        options = [f"--config={name}" for name in configs] + as_options(settings) + joined(extra)
        return sorted(options, key=lambda option: not option.startswith(("--config=", "-c=")))


def as_options(settings: Mapping[str, Any]) -> list[str]:
    """Spell ``settings`` as ``--key=value``."""
    return [f"--{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in settings.items()]


def joined(arguments: Sequence[str]) -> list[str]:
    """Spell each ``--key value`` as ``--key=value``."""
    options: list[str] = []
    for argument in arguments:
        if argument.startswith("--") or argument == "-c":
            options.append(argument)
        elif options and "=" not in options[-1]:
            options[-1] += f"={argument}"
        else:
            raise InputError(f"'{argument}' follows no option. Name one grid file, first.")
    return options


def _rows(path: Path, rows: Settings, vary: Settings) -> Iterator[tuple[str, Settings]]:
    """Repeat each row for all values of the ``$variables`` in its name."""
    for name, own in rows.items():
        if not isinstance(own or {}, dict):
            raise InputError(f"{path}: write the row '{name}' as '{name}: {{option: value}}'.")
        variables = Template(str(name)).get_identifiers()
        if unknown := [key for key in variables if not isinstance(vary.get(key), list)]:
            raise InputError(f"{path}: give ${unknown[0]} a list of values under 'vary:'.")
        for values in itertools.product(*(vary[key] for key in variables)):
            chosen = dict(zip(variables, values, strict=True))
            settings = {key: _fill(value, chosen) for key, value in flatten(own or {}).items()}
            yield _fill(str(name), chosen), settings


def _fill(value: Any, variables: Settings) -> Any:
    if isinstance(value, list):
        return [_fill(item, variables) for item in value]
    return Template(value).safe_substitute(variables) if isinstance(value, str) else value


def _checked(path: Path, section: Settings) -> Settings:
    for key, value in section.items():
        if key not in _KEYS:
            raise InputError(f"{path}: '{key}' is not one of {', '.join(_KEYS)}.")
        if not isinstance(value, _KEYS[key]):
            raise InputError(f"{path}: '{key}' must be a {_KEYS[key].__name__}, got {value!r}.")
    return section
